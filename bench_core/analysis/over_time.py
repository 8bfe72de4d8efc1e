"""Whether a point held steady: time windows, drift, a step, and slow first requests."""

from itertools import pairwise

import numpy as np

from bench_core import metrics
from bench_core.analysis import speed, statistics
from bench_core.analysis.evidence import Evidence
from bench_core.analysis.speed import Figures

WINDOWS = 12
_NOTICEABLE_S = 0.05  # a slow start smaller than this is scheduling noise


def windows(item: Evidence, figures: Figures) -> Figures:
    """Neighbouring rounds are correlated, so intervals and drift come from time windows."""
    rows = item.measured[["sent_s", "end_s", "status", *speed.MEDIANS.values()]]
    if item.ok.empty:
        return {}
    begin, finish = rows.sent_s.min(), rows.end_s.max()
    end = item.steady_windows[0][1] if item.steady_windows else finish  # a closed loop drains after its last send
    count = int(np.clip(len(rows) // (item.point.concurrency or 1), 1, WINDOWS))
    carried = item.rows.loc[item.rows.status == "ok", ["sent_s", "end_s", "output_tokens"]]
    spans: list[Figures] = []
    for number, (low, high) in enumerate(pairwise(np.linspace(begin, end, count + 1))):
        inside = rows[(rows.sent_s >= low) & ((rows.sent_s < high) | (number == count - 1))]
        ok = inside[inside.status == "ok"]
        tokens = metrics.accrued(carried.sent_s, carried.end_s, carried.output_tokens, low, high)
        spans.append(
            {"from_s": low - begin, "to_s": high - begin, "throughput_tok_s": tokens / (high - low)}
            | {name: metrics.percentile(ok[column], 50) for name, column in speed.MEDIANS.items()}
            | {"requests_ok": len(ok), "requests_failed": len(inside) - len(ok)}
        )
    values = {name: [w[name] for w in spans if w[name] is not None] for name in (*speed.MEDIANS, "throughput_tok_s")}
    result = {"duration_s": finish - begin, "windows": spans, "interval_over": "time windows"}
    result |= {"rounds": figures["repeats"] if item.point.traits.BASIS == "active" else None}
    result |= {"repeat_values": values}
    result |= speed.intervals_from({name: statistics.t_factor(each) for name, each in values.items()}, figures)
    usual = np.percentile(values["throughput_tok_s"], 75)
    if stalls := [window for window in spans if window["throughput_tok_s"] < usual / 2 or not usual]:
        return result | {"drift_verdict": "stalled", "stall_at_s": stalls[0]["from_s"]}
    drift = statistics.drift(values["throughput_tok_s"], item.thresholds.drift)
    if drift is None:
        return result | {"drift_verdict": "too short to tell"}
    verdict = "steady" if not drift.is_real else "slowing" if (drift.step or drift.trend) < 0 else "speeding up"
    result |= {"drift_verdict": verdict, "drift": drift.trend, "drift_per_hour": drift.trend * 3600 / (end - begin)}
    if drift.step is not None:
        edges = np.linspace(begin, end, 10 * count + 1)
        fine = [
            metrics.accrued(carried.sent_s, carried.end_s, carried.output_tokens, *span) for span in pairwise(edges)
        ]
        result |= {"step": drift.step, "step_at_s": edges[statistics.change_point(np.array(fine))] - begin}
    return result


def steadiness(item: Evidence) -> Figures:
    """For requests that are all alike: a trend in their latency, and slow ones at the start of a block."""
    point, ok, limits = item.point, item.ok, item.thresholds
    if point.traits.IS_SCHEDULED or point.input_tokens is None or point.input_spread or point.output_spread:
        return {}
    wave = point.concurrency or 1
    figures: Figures = {}
    blocks, latency_s = ok.block.to_numpy(), ok.latency_s.to_numpy()
    for times in (times for block in np.unique(blocks) if len(times := latency_s[blocks == block]) >= wave + 3):
        first, rest = np.median(times[:wave]), np.median(times[wave:])
        if first > max(limits.slow_start * rest, rest + _NOTICEABLE_S):
            figures["slow_start"] = max(first / rest, figures.get("slow_start", 0))
    count = min(len(ok) // (2 * wave), WINDOWS)
    if count >= statistics.MIN_WINDOWS and not (item.recipe.spread_s or item.recipe.restarts):  # those sample it
        medians = [np.median(part) for part in np.array_split(latency_s, count)]
        drift = statistics.drift(medians, limits.drift) if np.ptp(medians) > limits.drift / 2 * min(medians) else None
        if drift and drift.is_real:
            figures["latency_trend"] = drift.step or drift.trend
    return figures
