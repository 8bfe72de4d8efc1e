"""One point's entry in summary.json."""

import math
from typing import Any

import numpy as np
from msgspec import structs

from bench_core.analysis import checks, facts, over_time, resources, speed
from bench_core.analysis.evidence import Evidence
from bench_core.analysis.speed import Figures
from bench_core.record.folder import part_name
from bench_core.study.scenarios import Sustained


def summarise(item: Evidence) -> Figures:
    point, manifest = item.point, item.manifest
    planned = {
        name: value for name, value in structs.asdict(point).items() if name not in ("blocks", "warmup", "requests")
    }
    figures = planned | {
        "notebook": item.scenario.notebook,
        "run": manifest.id,
        "date": manifest.started,
        "part": part_name(point.family, point.scenario),
        "launched": bool(item.target.engine),
        "has_limits": getattr(item.scenario, "slo", None) is not None,
        "facts": facts.stated_and_seen(item),
        "setup": facts.setup(item),
        "round_trip_s": None
        if item.target.engine or item.preflight.get("proxied")
        else item.preflight.get("round_trip_s"),
    }
    figures |= speed.counts(item) | speed.times(item) | speed.load(item)
    figures |= speed.throughput(item, figures)
    figures |= speed.cost(item, figures) | speed.accuracy(item) | resources.summarise(item) | over_time.steadiness(item)
    if isinstance(item.scenario, Sustained):
        figures |= over_time.sustained(item, figures)
    figures = plain(figures)
    return figures | checks.judge(item, figures)


def plain(value: Any) -> Any:
    """As JSON can hold it: no numpy types, and null for NaN."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value
