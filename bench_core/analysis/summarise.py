"""From the evidence on a point to its summary."""

import math
from typing import Any

import msgspec
import numpy as np

from bench_core.analysis import (
    batches,
    checks,
    conversations,
    cross_checks,
    divergence,
    facts,
    needs,
    over_time,
    resources,
    speed,
    split,
    timing_error,
)
from bench_core.analysis.evidence import Evidence
from bench_core.analysis.summary import Finding, Summary
from bench_core.record.folder import part_name

_PLANNED_ONLY = ("blocks", "warmup", "requests", "recipe")


def summarise(item: Evidence) -> Summary:
    point, manifest = item.point, item.manifest
    is_direct = not (item.target.engine or item.preflight.get("proxied"))
    figures: speed.Figures = {
        name: value for name, value in msgspec.structs.asdict(point).items() if name not in _PLANNED_ONLY
    } | {
        "run": manifest.id,
        "date": manifest.started,
        "part": part_name(point.family, point.scenario),
        "name": next(iter(item.recipe.loads)),
        "length": item.recipe.length,
        "speed_test": item.recipe.is_speed_test,
        "scheduled": point.traits.IS_SCHEDULED,
        "launched": bool(item.target.engine),
        "has_limits": bool(item.recipe.slos),
        "share": item.recipe.main.part_of_arrivals,
        "keeps_replies": item.recipe.main.logprobs,
        "under_load": item.alone and divergence.compared(item.alone, item.replies, item.thresholds.same_kl) or None,
        "slo": msgspec.to_builtins(item.recipe.slo),
        "facts": facts.stated_and_seen(item),
        "setup": facts.setup(item),
        "sent": facts.sent(item),
        "sent_between_s": [item.measured.sent_s.min(), item.measured.sent_s.max()] if len(item.measured) else None,
        "command": facts.command(item),
        "currency": item.target.price and item.target.price.currency,
        "spread_s": item.recipe.spread_s,
        "precision_wanted": item.recipe.settle and item.recipe.settle.precision,
        "stopped_because": item.enough and item.enough.reason,
        "round_trip_s": item.preflight.get("round_trip_s") if is_direct else None,
    }
    figures |= speed.counts(item) | speed.times(item) | speed.load(item)
    figures |= speed.throughput(item, figures)
    figures |= {} if item.recipe.main.generates else batches.figures(item, figures)
    figures |= speed.cost(item, figures) | speed.accuracy(item) | over_time.steadiness(item)
    figures |= {} if item.is_further else resources.summarise(item)
    figures |= cross_checks.counters(item) | cross_checks.streaming(item)
    if point.traits.HAS_TURNS:
        figures |= conversations.figures(item, figures)
    if item.recipe.over_time:
        figures |= over_time.windows(item, figures)
    figures |= timing_error.figures(item, figures)
    figures |= needs.withheld(item, figures)
    figures |= resources.bandwidth(figures) | split.figures(item, figures)
    estimates = speed.estimates(item, figures, figures.pop("per_repeat"))
    summary = checks.judged(item, Summary(**plain(figures), metrics=estimates))
    summary.witnesses = cross_checks.outcomes(item, summary) if summary.requests_ok else {}
    if item.further or (item.recipe.is_mix and not item.is_further):
        summary.classes = [msgspec.structs.replace(summary), *map(summarise, item.further)]
    if item.recipe.is_mix and not item.is_further:
        _as_a_whole(summary)
    return summary


def _as_a_whole(mix: Summary) -> None:
    """A mix meets its SLO only if every class does, and is valid only if every class is."""
    judged = [each.limits_met for each in mix.classes if each.limits_met is not None]
    mix.limits_met = all(judged) and not mix.backlog_grew if judged else None
    shared = set.intersection(*({found.code for found in each.findings} for each in mix.classes))
    mix.findings = [found for found in mix.findings if found.code in shared]
    for each in mix.classes:
        known = {(found.code, found.severity) for found in mix.findings}
        new = (found for found in each.findings if (found.code, found.severity) not in known)
        mix.findings = [*mix.findings, *(Finding(f.code, f.severity, f"{each.name}: {f.message}") for f in new)]
    if any(each.requests_ok for each in mix.classes):  # a small class may have had no request
        mix.findings = [found for found in mix.findings if found.code != "skipped"]
    checks.conclude(mix)


def plain(value: Any) -> Any:
    """As JSON can hold it: no numpy types, and null for NaN."""
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value
