"""The little that must be known of a block while it runs."""

from array import array

import numpy as np

from bench_core import metrics
from bench_core.record.schema import UNJUDGED, Request
from bench_core.study.recipe import Recipe


class Tally:
    def __init__(self, recipe: Recipe) -> None:
        self._slo, self._main = recipe.slo, next(iter(recipe.loads))
        self._first_s, self._last_s = float("inf"), float("-inf")
        self._has_rate = recipe.slo is not None and recipe.main.has_even_rate
        self._due, self._ends = array("d"), array("d")
        self.measured = self.met = self.failed = self.unreachable = 0
        self.used = {"requests": 0.0, "generated_tokens": 0.0}  # what the server's counters must come to hold

    def add(self, row: Request) -> None:
        if row.status == "ok":
            self.used["requests"] += 1
            self.used["generated_tokens"] += row.output_tokens or 0
        else:
            self.failed += 1
            self.unreachable += row.status == "connect_error"
        if row.phase != "measured" or row.load != self._main or row.status in UNJUDGED:
            return
        self.measured += 1
        self._first_s = min(self._first_s, row.sent_s)
        self._last_s = max(self._last_s, row.sent_s + (row.latency_s or row.ended_s or 0))
        if self._has_rate and row.status == "ok":
            self._due.append(row.sent_s if row.scheduled_s is None else row.scheduled_s)
            self._ends.append(row.sent_s + (row.latency_s or 0))
        if self._slo:
            longest_gap_s = np.diff(row.chunks_us or []).max(initial=0) / 1e6 if self._slo.gap_s else None
            self.met += bool(metrics.within_limits(self._slo, row, longest_gap_s))

    def backlog_grew(self) -> bool:
        return metrics.backlog_grows(self._due, self._ends)

    def measured_s(self) -> float:
        return self._last_s - self._first_s
