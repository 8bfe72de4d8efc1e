"""How far the client's own timing errors may have moved each figure. One that they may have ruined is withheld."""

import numpy as np

from bench_core import metrics
from bench_core.analysis.evidence import Evidence
from bench_core.analysis.speed import Figures

_WITH_TTFT = ("first_answer_p{}_s", "ttft_from_schedule_p{}_s")
# The figures that rest on another, and go with it.
_FOLLOWERS = {
    "ttft_p50_s": ("prefill_tok_s", "first_chunk_p50_s", "ttft_first_turn_p50_s", "ttft_later_turns_p50_s"),
    "latency_p50_s": ("latency_mean_s", "end_to_end_tok_s"),
    "tpot_p50_s": ("decode_tok_s", "decode_tok_s_low", "decode_tok_s_high"),
}


def figures(item: Evidence, known: Figures) -> Figures:
    """Nothing where the requests keep no bounds: with the SDK, off Linux, and in older runs."""
    ok, limits = item.ok, item.thresholds
    if ok.end_error_s.isna().all():
        return {"timestamps": "process" if len(ok) and not item.is_imported else None}
    first, last = ok.ttft_error_s.astype(float).fillna(0), ok.end_error_s.astype(float).fillna(0)
    decoding_s = ok.last_token_s - ok.ttft_s
    times = {"ttft": (first, ok.ttft_s), "latency": (last, ok.latency_s), "tpot": (np.maximum(first, last), decoding_s)}
    shifts, worst = {}, 0.0
    for name, (error, span) in times.items():
        share = (error.where(error > limits.client_lag, 0) / span.where(span > 0)).clip(upper=1).fillna(0)
        worst = max(worst, float(np.percentile(share, 99, method="higher")))
        for rank in (rank for rank in (50, 95, 99) if known[f"{name}_p{rank}_s"]):
            least = metrics.percentile(ok[f"{name}_s"] * (1 - share), rank) or 0
            shifts[f"{name}_p{rank}_s"] = 1 - least / known[f"{name}_p{rank}_s"]
    gap_error_s = ok.gap_error_s.astype(float).fillna(0).max()
    if known["longest_gap_s"] > 0 and gap_error_s > limits.client_lag:
        shifts["longest_gap_s"] = min(gap_error_s / known["longest_gap_s"], 1)
    withheld = [name for name, shift in shifts.items() if shift > limits.client_lag_invalid]
    gone = {key for name in withheld for key in (name, f"{name}_low", f"{name}_high", *_FOLLOWERS.get(name, ()))}
    gone |= {form.format(rank) for rank in (50, 95, 99) if f"ttft_p{rank}_s" in withheld for form in _WITH_TTFT}
    gone |= {"stalled_share"} if "longest_gap_s" in withheld and gap_error_s > limits.stall / 2 else set()
    stamped = ok.kernel_time.fillna(False).mean()
    return dict.fromkeys(gone & known.keys()) | {
        "timestamps": "kernel" if stamped == 1 else "mixed" if stamped else "process",
        "ttft_error_p99_s": float(np.percentile(first, 99)),
        "gap_error_max_s": gap_error_s,
        "request_error_p99": worst,
        "error_shifts": {name: shift for name, shift in shifts.items() if shift > limits.client_lag_share},
        "withheld": withheld,
    }
