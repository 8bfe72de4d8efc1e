"""Accuracy between models on the same items, and which model to choose."""

import math

from bench_core.analysis import statistics
from bench_core.analysis.comparisons import baselines, grouped, same_setting, usable
from bench_core.analysis.deployments import apart_from
from bench_core.analysis.speed import Figures
from bench_core.study.model import ReportSettings

DECISION_LATENCY_S = 0.3


def graded(points: list[Figures]) -> list[Figures]:
    return [point for point in points if point.get("accuracy") is not None]


def difference(a: Figures, b: Figures) -> Figures | None:
    """a minus b, item by item. None if they did not answer the same items."""
    pairs = [x + y for x, y in zip(a["marks"], b["marks"], strict=False) if "-" not in x + y]
    if not pairs or a["setup"]["prompts"] != b["setup"]["prompts"]:
        return None
    value, low, high, p_value = statistics.paired_difference(pairs.count("10"), pairs.count("01"), len(pairs))
    verdict = "cannot_tell" if p_value >= statistics.ALPHA else "better" if value > 0 else "worse"
    return {
        "a": a["id"],
        "b": b["id"],
        "difference": value,
        "low": low,
        "high": high,
        "p_value": p_value,
        "verdict": verdict,
        "items": len(pairs),
    }


def differences(points: list[Figures], settings: ReportSettings) -> list[Figures]:
    return [found for a, b in baselines(usable(graded(points)), settings) if (found := difference(a, b))]


def by_size(points: list[Figures]) -> list[Figures]:
    """Smallest first: by parameters, then by weights. Those of unknown size come last, in the study's order."""
    return sorted(
        points, key=lambda point: [point["facts"].get(name) or math.inf for name in ("params_b", "weights_gb")]
    )


def quantizing(points: list[Figures]) -> list[Figures]:
    """Each precision against the first of the same model."""
    known = [point for point in usable(graded(points)) if point["facts"].get("precision")]
    groups = grouped(known, lambda point: (apart_from(point, "precision"), same_setting(point))).values()
    return [found for first, *others in groups for point in others if (found := difference(point, first))]


def decisions(points: list[Figures], settings: ReportSettings) -> list[Figures]:
    """The smallest model within the latency limit, unless a larger one there is shown better by the margin."""
    limit, rows = settings.latency_limit or DECISION_LATENCY_S, []
    for group in grouped(usable(graded(points)), lambda point: (point["family"], same_setting(point))).values():
        fitting = by_size(
            [point for point in group if (point.get("with_failures", point)["latency_p50_s"] or 1e9) <= limit]
        )
        row = {"limit_s": limit, "smallest": None, "gain": None}
        if not fitting:
            rows.append(min(group, key=lambda point: point["latency_p50_s"]) | row)
            continue
        choice, gain = fitting[0], None
        for larger in fitting[1:]:
            if (
                (found := difference(larger, choice))
                and found["verdict"] == "better"
                and found["low"] > settings.accuracy_margin
            ):
                gain, choice = found | {"over": choice["label"]}, larger
        rows.append(choice | row | {"smallest": fitting[0]["label"], "gain": gain})
    return rows


def smallest_at_bar(points: list[Figures], bar: float) -> list[Figures]:
    """For each task, the smallest model whose whole interval is at or above the bar."""
    rows = []
    for group in grouped(usable(graded(points)), same_setting).values():
        passing = [point for point in group if point["accuracy_low"] >= bar]
        sized = by_size(passing)
        rows.append(
            (sized[0] if sized else max(group, key=lambda point: point["accuracy"])) | {"meets_bar": bool(sized)}
        )
    return rows
