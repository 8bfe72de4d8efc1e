"""The one place that says which of two points wins."""

import json
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

from msgspec import Struct

from bench_core.analysis import statistics
from bench_core.analysis.confounders import confounders
from bench_core.analysis.facts import MODEL_FACTS
from bench_core.analysis.statistics import Welch
from bench_core.analysis.summary import QUANTITIES, Summary

# TPOT stands for decode speed, its inverse.
METRICS = ("ttft_p50_s", "latency_p50_s", "tpot_p50_s", "throughput_tok_s")
NEVER_POOLED = ("method version", "timing level")

Pair = tuple[Summary, Summary]


class Comparison(Struct, kw_only=True):
    """Point a against point b. Speed is a ratio; accuracy is a difference, item by item."""

    a: str
    b: str
    metric: str
    ratio: float | None = None
    difference: float | None = None
    low: float | None = None
    high: float | None = None
    verdict: str = "cannot_tell"
    beyond_margin: bool = False  # the difference is real, and larger than the margin
    p_value: float | None = None
    repeats_needed: int | None = None
    reason: str | None = None
    items: int | None = None
    confounders: list[str] = []
    possible_confounders: list[str] = []
    interleaved: bool = False


def grouped(points: Iterable[Summary], key: Callable[[Summary], Hashable]) -> list[list[Summary]]:
    groups: dict[Hashable, list[Summary]] = {}
    for point in points:
        groups.setdefault(key(point), []).append(point)
    return list(groups.values())


def alike(point: Summary, but: Sequence[str]) -> str:
    """Equal for points that differ in nothing but these: axes, facts, `target`, `family`, `scenario` or `run`."""
    key: dict[str, Any] = {
        "family": point.family,
        "scenario": [point.notebook, point.scenario],
        "target": point.target,
        "run": point.edition,
        "load": point.load,
    }
    key |= point.axes
    facts = [name for name in but if name not in key and name not in QUANTITIES]
    if facts:  # then the other facts stand for the target
        follow = {*facts, "weights_gb", *(MODEL_FACTS if "model" in facts else ())}
        key["target"] = {name: str(value) for name, value in point.facts.items() if name not in follow}
    if "target" in but:
        del key["run"]
    return json.dumps({name: value for name, value in key.items() if name not in but}, sort_keys=True)


def rivals(point: Summary) -> Hashable:
    """Equal for the points that may be ranked together."""
    return alike(point, ["target"]), *(point.setup[name] for name in NEVER_POOLED)


def level(point: Summary, name: str) -> Any:
    if name in point.axes:
        return point.axes[name]
    return getattr(point, name) if name in Summary.__struct_fields__ else point.facts.get(name)


def with_first(points: Iterable[Summary], across: str) -> Iterator[Pair]:
    """Each point with the first one that is like it."""
    for first, *others in grouped(points, lambda point: alike(point, [across])):
        yield from ((point, first) for point in others if level(point, across) != level(first, across))


def with_each(points: Iterable[Summary], bases: Iterable[Summary], across: str) -> Iterator[Pair]:
    groups = {alike(group[0], [across]): group for group in grouped(bases, lambda point: alike(point, [across]))}
    for point in points:
        yield from ((point, base) for base in groups.get(alike(point, [across]), []) if base is not point)


def with_baseline(points: Iterable[Summary], baseline: str | None) -> Iterator[Pair]:
    """Each measured point with the baseline's point at the same setting. Where that has none, the family's first."""
    measured = (point for point in points if point.requests_ok)
    for group in grouped(measured, lambda point: alike(point, ["target", "family"])):
        named = [point for point in group if point.target == baseline]
        for family in grouped(group, lambda point: point.family):
            base = next(iter([point for point in named if point.family == family[0].family] or named or family))
            yield from ((point, base) for point in family if point is not base)


class Judge(Struct):
    """Compares points by a report's settings."""

    margin: float
    accuracy_margin: float

    def compare(self, a: Summary, b: Summary, metric: str, varied: Iterable[str] = ()) -> Comparison | None:
        """None where either side lacks the figure. `varied` names what is meant to differ."""
        result = self._accuracy(a, b) if metric == "accuracy" else self._speed(a, b, metric)
        if result:
            result.confounders, result.possible_confounders = confounders(a, b, varied)
            result.interleaved = (a.run, a.part) == (b.run, b.part) and not (a.launched or b.launched)
        return result

    def _speed(self, a: Summary, b: Summary, metric: str) -> Comparison | None:
        if not getattr(a, metric) or not getattr(b, metric):
            return None
        ratio = getattr(a, metric) / getattr(b, metric)
        result = Comparison(a=a.id, b=b.id, metric=metric, ratio=ratio)
        values = a.repeat_values[metric], b.repeat_values[metric]
        if apart := [name for name in NEVER_POOLED if a.setup[name] != b.setup[name]]:
            result.reason = f"different {apart[0]}"
        elif "invalid" in (a.verdict, b.verdict):
            result.reason = "a side is invalid"
        elif (test := Welch.of(*values)) is None:
            result.reason, result.repeats_needed = "one repeat gives no interval", 3
        else:
            result.low, result.high = low, high = test.interval(ratio)
            result.p_value = test.p_value(ratio)
            result.verdict = statistics.verdict(low, high, self.margin, QUANTITIES[metric].better == "higher")
            result.beyond_margin = result.verdict in ("better", "worse") and max(ratio, 1 / ratio) > 1 + self.margin
            if result.verdict == "cannot_tell":
                result.repeats_needed = test.repeats_needed(ratio, self.margin, min(map(len, values)))
        return result

    def _accuracy(self, a: Summary, b: Summary) -> Comparison | None:
        """None if they did not answer the same items."""
        pairs = [x + y for x, y in zip(a.marks or "", b.marks or "", strict=False) if "-" not in x + y]
        if not pairs or a.setup["prompts"] != b.setup["prompts"]:
            return None
        value, low, high, p_value = statistics.paired_difference(pairs.count("10"), pairs.count("01"), len(pairs))
        result = Comparison(a=a.id, b=b.id, metric="accuracy", difference=value, low=low, high=high, items=len(pairs))
        result.p_value = p_value
        if p_value < statistics.ALPHA:
            result.verdict = "better" if value > 0 else "worse"
            result.beyond_margin = max(low, -high) > self.accuracy_margin
        return result

    def rank(self, points: Iterable[Summary], metric: str) -> dict[str, int]:
        """Ranks by id. Neighbours share one unless they differ after Holm's correction, and by more than a tie."""
        ordered = sorted(
            (point for point in points if point.is_usable and getattr(point, metric)),
            key=lambda point: getattr(point, metric),
            reverse=QUANTITIES[metric].better == "higher",
        )
        gaps = [self._speed(a, b, metric) for a, b in pairwise(ordered)]
        p_values = [gap.p_value or 0.0 if gap and gap.verdict in ("better", "worse") else 1.0 for gap in gaps]
        ranks = [1]
        for place, separated in enumerate(statistics.holm(p_values), 2):
            ranks.append(place if separated else ranks[-1])
        return {point.id: place for point, place in zip(ordered, ranks, strict=False)}
