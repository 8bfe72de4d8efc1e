"""The little that must be known of a block while it runs."""

from bench_core import metrics
from bench_core.record.schema import UNJUDGED, Request
from bench_core.study.recipe import Recipe


class Tally:
    def __init__(self, recipe: Recipe) -> None:
        self._slo, self._main = recipe.slo, next(iter(recipe.loads))
        self._first_s, self._last_s = float("inf"), float("-inf")
        self.measured = self.met = self.failed = 0

    def add(self, row: Request) -> None:
        self.failed += row.status != "ok"
        if row.phase != "measured" or row.load not in (None, self._main) or row.status in UNJUDGED:
            return
        self.measured += 1
        self._first_s = min(self._first_s, row.sent_s)
        self._last_s = max(self._last_s, row.sent_s + (row.latency_s or row.ended_s or 0))
        if self._slo:
            self.met += bool(metrics.within_limits(self._slo, row))

    def measured_s(self) -> float:
        return self._last_s - self._first_s
