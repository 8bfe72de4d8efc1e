"""Whether a point needs more repeats."""

from collections.abc import Iterable

from bench_core.analysis.comparisons import METRICS, Comparison
from bench_core.analysis.summary import Summary


def imprecision(point: Summary) -> float:
    """How far the widest interval reaches beyond its figure, as a share. Infinite without an interval."""
    figures = [(getattr(point, name), getattr(point, f"{name}_high")) for name in METRICS if getattr(point, name)]
    return max((high / value - 1 if high else float("inf") for value, high in figures), default=float("inf"))


def undecided(comparisons: Iterable[Comparison]) -> set[str]:
    """The ids on both sides of each comparison that has no verdict, and that more repeats could give one."""
    return {side for found in comparisons if found.repeats_needed for side in (found.a, found.b)}


def reasons_to_stop(points: Iterable[Summary], comparisons: Iterable[Comparison]) -> dict[str, str]:
    """By id, for each point that is measured until settled and may stop now."""
    waiting, reasons = undecided(comparisons), {}
    for point in (point for point in points if point.precision_wanted and point.verdict != "skipped"):
        if point.verdict == "invalid":
            reasons[point.id] = "invalid"
        elif imprecision(point) <= (point.precision_wanted or 0) and point.id not in waiting:
            reasons[point.id] = "settled"
    return reasons


def to_redo(points: Iterable[Summary], comparisons: Iterable[Comparison], which: str) -> list[Summary]:
    """`which` is invalid or unsettled."""
    if which == "invalid":
        return [point for point in points if point.verdict == "invalid"]
    waiting = undecided(comparisons)
    return [p for p in points if p.is_usable and (p.id in waiting or {"unsettled", "wide_interval"} & p.codes)]
