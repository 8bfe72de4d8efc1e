"""Whether a difference is real, and whether it comes from the thing that was compared."""

from collections.abc import Callable, Hashable, Iterable
from itertools import pairwise
from typing import Any

from bench_core.analysis import statistics
from bench_core.analysis.facts import MODEL_FACTS
from bench_core.analysis.speed import Figures
from bench_core.analysis.statistics import Welch
from bench_core.study.model import ReportSettings

# The compared figures, and whether more is better. TPOT stands for decode speed, its inverse.
METRICS = {"ttft_p50_s": False, "latency_p50_s": False, "tpot_p50_s": False, "throughput_tok_s": True}
_NO_FACTORS = ("name", "url", "address", "price", "provider_name")
_MATTER = ("precision", "gpu", "gpus", "engine", "speculative")
_NEVER_POOLED = ("method version", "timing level")
# Varying a factor changes these with it.
_FOLLOWS = {
    "model": (*MODEL_FACTS, "model file"),
    "precision": ("model file", "weights_gb"),
    "engine": ("engine build", "engine settings"),
    "gpu": ("driver", "server machine"),
}


def grouped(points: Iterable[Figures], key: Callable[[Figures], Hashable]) -> dict[Any, list[Figures]]:
    groups: dict[Any, list[Figures]] = {}
    for point in points:
        groups.setdefault(key(point), []).append(point)
    return groups


def usable(points: Iterable[Figures]) -> list[Figures]:
    return [point for point in points if point["verdict"] in ("valid", "caveats")]


def same_setting(point: Figures) -> tuple[str, str, str]:
    return point["notebook"], point["scenario"], point["setting"]


def confounders(a: Figures, b: Figures, varies: Iterable[str]) -> tuple[list[str], list[str]]:
    """What else differs between two points, and what matters but is not known of both."""
    meant = {name for factor in varies for name in (factor, *_FOLLOWS.get(factor, ()))}
    first, second = (point["facts"] | point["setup"] for point in (a, b))
    if any(first.get(factor) != second.get(factor) for factor in varies):  # that is how the factor was varied
        meant.add("command")
    differing, unknown = [], []
    both_on_cpu = all(
        p["facts"].get("engine") in ("llama-server", "llama-cpp-python") and not p["facts"].get("gpu") for p in (a, b)
    )
    for name in dict.fromkeys([*first, *second, *_MATTER]):
        ours, theirs = first.get(name), second.get(name)
        if name in meant or name in _NO_FACTORS:
            continue
        if ours is None or theirs is None:
            is_fact = name in a["facts"] or name in b["facts"] or name in _MATTER
            if is_fact and name not in MODEL_FACTS[1:] and not (both_on_cpu and name in ("gpu", "gpus")):
                unknown.append(name)
        elif str(ours).casefold() != str(theirs).casefold() and ours != theirs:
            differing.append(name)
    follow_precision = _FOLLOWS["precision"] if "precision" in differing else ()
    named = ("model" if name in _FOLLOWS["model"] else name for name in differing if name not in follow_precision)
    return list(dict.fromkeys(named)), unknown


def compare(a: Figures, b: Figures, metric: str, margin: float) -> Figures | None:
    """a ÷ b. None where either side lacks the figure."""
    if not a.get(metric) or not b.get(metric):
        return None
    ratio, values = a[metric] / b[metric], [point["repeat_values"][metric] for point in (a, b)]
    result = {
        "a": a["id"],
        "b": b["id"],
        "metric": metric,
        "ratio": ratio,
        "low": None,
        "high": None,
        "verdict": "cannot_tell",
    }
    result |= {"p_value": None, "repeats_needed": None, "reason": None}
    if apart := [name for name in _NEVER_POOLED if a["setup"][name] != b["setup"][name]]:
        return result | {"reason": f"different {apart[0]}"}
    if "invalid" in (a["verdict"], b["verdict"]):
        return result | {"reason": "a side is invalid"}
    if (test := Welch.of(*values)) is None:
        return result | {"reason": "one repeat gives no interval", "repeats_needed": 3}
    low, high = test.interval(ratio)
    verdict = statistics.verdict(low, high, margin, METRICS[metric])
    needed = test.repeats_needed(ratio, margin, min(map(len, values))) if verdict == "cannot_tell" else None
    return result | {
        "low": low,
        "high": high,
        "verdict": verdict,
        "p_value": test.p_value(ratio),
        "repeats_needed": needed,
    }


def baselines(points: list[Figures], settings: ReportSettings) -> list[tuple[Figures, Figures]]:
    """Each measured point with the baseline's point at the same setting. Where that has none, the family's first."""
    pairs = []
    for group in grouped((point for point in points if point["requests_ok"]), same_setting).values():
        named = [point for point in group if point["target"] == settings.baseline]
        for family in grouped(group, lambda point: point["family"]).values():
            base = next(iter([point for point in named if point in family] or named or family))
            pairs += [(point, base) for point in family if point is not base]
    return pairs


def against_baseline(points: list[Figures], settings: ReportSettings, varies: dict[str, list[str]]) -> list[Figures]:
    results = []
    for a, b in baselines(points, settings):
        differing, unknown = confounders(a, b, varies[a["family"]])
        interleaved = (a["run"], a["part"]) == (b["run"], b["part"]) and not (a["launched"] or b["launched"])
        context = {"confounders": differing, "possible_confounders": unknown, "interleaved": interleaved}
        results += [found | context for metric in METRICS if (found := compare(a, b, metric, settings.margin))]
    return results


def rank(points: list[Figures], metric: str, margin: float) -> dict[str, int]:
    """Ranks by point id. Neighbours share one unless they differ after Holm's correction, and by more than a tie."""
    ordered = sorted((p for p in usable(points) if p.get(metric)), key=lambda p: p[metric], reverse=METRICS[metric])
    gaps = [compare(a, b, metric, margin) or {} for a, b in pairwise(ordered)]
    stands = statistics.holm([gap["p_value"] if gap["verdict"] in ("better", "worse") else 1.0 for gap in gaps])
    ranks = [1]
    for place, separated in enumerate(stands, 2):
        ranks.append(place if separated else ranks[-1])
    return {point["id"]: place for point, place in zip(ordered, ranks, strict=False)}
