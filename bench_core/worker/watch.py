"""The worker watches itself: a late event loop stamps every stream late."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter, process_time

from bench_core.record.schema import Health

TICK_S = 0.005
_BIN_S = 0.0001


class Watch:
    def __init__(self) -> None:
        self._seconds_at: dict[int, float] = defaultdict(
            float
        )  # weighted by time, so that one long stall counts as long
        self._cpu_s = self._wall_s = 0.0

    @contextmanager
    def watching(self) -> Iterator[None]:
        self._loop = asyncio.get_running_loop()
        cpu, began = process_time(), perf_counter()
        self._last, self._timer = began, self._loop.call_later(TICK_S, self._tick)
        try:
            yield
        finally:
            self._timer.cancel()
            self._note()
            self._cpu_s += process_time() - cpu
            self._wall_s += perf_counter() - began

    def _tick(self) -> None:
        self._note()
        self._timer = self._loop.call_later(TICK_S, self._tick)

    def _note(self) -> None:
        now = perf_counter()
        self.add(now - self._last)
        self._last = now

    def add(self, between_ticks_s: float) -> None:
        self._seconds_at[round(max(between_ticks_s - TICK_S, 0) / _BIN_S)] += between_ticks_s

    def health(self) -> Health:
        if not self._seconds_at:
            return Health()
        allowed = 0.01 * sum(self._seconds_at.values())
        for lag in sorted(self._seconds_at, reverse=True):
            allowed -= self._seconds_at[lag]
            if allowed < 0:
                break
        return Health(
            lag_p99_s=round(lag * _BIN_S, 4),
            lag_max_s=round(max(self._seconds_at) * _BIN_S, 4),
            cpu_share=self._cpu_s / self._wall_s if self._wall_s > 0.5 else None,
        )
