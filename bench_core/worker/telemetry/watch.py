"""The worker watches itself, since a late event loop sends late, and without the kernel's stamps times late."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter, process_time

from bench_core.record.schema import Health
from bench_core.worker.http.wire import Poller

TICK_S = 0.002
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


class Watch:
    def __init__(self, poller: Poller | None = None) -> None:
        self.lag, self._poller = Lag(), poller
        self._cpu_s = self._wall_s = 0.0

    @contextmanager
    def watching(self) -> Iterator[None]:
        self._loop = asyncio.get_running_loop()
        cpu, began = process_time(), perf_counter()
        self.lag.last, self._timer = began, self._loop.call_later(TICK_S, self._tick)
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
            self._poller.sweep()  # to know how lately there was nothing to read, which bounds the next read's error
        self._timer.cancel()
        self._timer = self._loop.call_later(TICK_S, self._tick)

    def health(self) -> Health:
        return Health(
            lag_p99_s=self.lag.exceeded_s(0.01),
            lag_max_s=self.lag.exceeded_s(0),
            cpu_share=self._cpu_s / self._wall_s if self._wall_s > 0.5 else None,
        )
