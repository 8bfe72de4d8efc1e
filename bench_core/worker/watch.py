"""The worker watches itself, since a late event loop stamps every stream late; and it looks out for first tokens."""

import asyncio
import os
import select
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from time import perf_counter, process_time

from bench_core.record.schema import Health

TICK_S = 0.005
LOOK_S = 0.0004
_BIN_S = 0.0001


class Lag:
    """How far past a tick the worker's attention came, weighted by time, so that one long stall counts as long."""

    def __init__(self) -> None:
        self._seconds_at: dict[int, float] = defaultdict(float)
        self.last = 0.0

    def attend(self, now: float) -> None:
        gap, self.last = now - self.last, now
        self._seconds_at[round((gap - TICK_S) / _BIN_S) if gap > TICK_S else 0] += gap

    def exceeded_s(self, share: float) -> float | None:
        """The lag that was exceeded for this share of the time."""
        allowed = share * sum(self._seconds_at.values())
        for lag in sorted(self._seconds_at, reverse=True):
            allowed -= self._seconds_at[lag]
            if allowed < 0:
                return round(lag * _BIN_S, 4)
        return None


class FirstTokenPoller:
    """Reads the sockets that await a first token out of turn.

    A busy loop visits a thousand sockets in some 20 ms. That is nothing in a latency, but a fifth of a short TTFT.
    It needs epoll, and cannot read through TLS.
    """

    def __init__(self) -> None:
        self.lag, self.next_look = Lag(), 0.0
        self._poll = select.epoll()
        self._readers: dict[int, Callable[[bytes], None]] = {}

    def add(self, socket: int, reader: Callable[[bytes], None]) -> None:
        self.remove(socket)  # the number may be that of a socket whose end has not been handled yet
        self._readers[socket] = reader
        self._poll.register(socket, select.EPOLLIN)

    def remove(self, socket: int) -> None:
        if self._readers.pop(socket, None):
            with suppress(OSError):  # a closed socket has left by itself
                self._poll.unregister(socket)

    def look(self, now: float) -> None:
        self.next_look = float("inf")  # a reader must not start another look
        self.lag.attend(now)
        for socket, _ in self._poll.poll(0, 64) if self._readers else ():
            try:
                data = os.read(socket, 65536)
            except OSError:
                data = b""
            if data:
                self._readers[socket](data)
            else:  # the loop sees the same end, and handles it
                self.remove(socket)
        self.next_look = perf_counter() + LOOK_S

    def close(self) -> None:
        self._poll.close()


class Watch:
    def __init__(self, poller: FirstTokenPoller | None = None) -> None:
        self.lag, self._poller = Lag(), poller
        self._cpu_s = self._wall_s = 0.0

    @contextmanager
    def watching(self) -> Iterator[None]:
        self._loop = asyncio.get_running_loop()
        cpu, began = process_time(), perf_counter()
        self.lag.last, self._timer = began, self._loop.call_later(TICK_S, self._tick)
        if self._poller:
            self._poller.lag.last = began
        try:
            yield
        finally:
            self._tick()
            self._timer.cancel()
            self._cpu_s += process_time() - cpu
            self._wall_s += perf_counter() - began

    def _tick(self) -> None:
        self.lag.attend(perf_counter())
        if self._poller:
            self._poller.look(perf_counter())
        self._timer.cancel()
        self._timer = self._loop.call_later(TICK_S, self._tick)

    def health(self) -> Health:
        return Health(
            lag_p99_s=self.lag.exceeded_s(0.01),
            lag_max_s=self.lag.exceeded_s(0),
            first_token_lag_p99_s=(self._poller or self).lag.exceeded_s(0.01),
            cpu_share=self._cpu_s / self._wall_s if self._wall_s > 0.5 else None,
        )
