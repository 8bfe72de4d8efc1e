"""The rates of embeddings and rerank, which count what goes in."""

import numpy as np

from bench_core import metrics
from bench_core.analysis.evidence import Evidence
from bench_core.analysis.speed import Figures, mean, ratio


def figures(item: Evidence, known: Figures) -> Figures:
    """A request's inputs accrue evenly from its send to its end. Adds each repeat's values to the known ones."""
    done = item.rows[item.rows.status == "ok"]
    spans = item.whole.groupby("block").agg(begin=("sent_s", "min"), end=("end_s", "max"))
    windows = item.steady_windows or {
        block: (row.begin, row.end) for block, row in spans.iterrows() if row.end > row.begin
    }
    found: Figures = {}
    for name, column in (("inputs_per_s", "results"), ("input_tok_s", "input_tokens")):
        if len(done) and done[column].notna().all():
            amounts = {
                b: metrics.accrued(done.sent_s, done.end_s, done[column] * (done.block == b), *window)
                for b, window in windows.items()
            }
            found[name] = ratio(sum(amounts.values()), float(sum(map(np.ptp, windows.values()))))
            known["per_repeat"][name] = {int(b): amounts[b] / np.ptp(windows[b]) for b in windows}
    tokens, rate = mean(item.ok.input_tokens), found.get("input_tok_s")
    if tokens and rate and (cost := metrics.cost(item.target, tokens, 0, tokens / rate)) is not None:
        found |= {
            "cost_per_request": cost,
            "cost_per_input_mtok": cost / tokens * 1e6,
            "cost_per_hour": item.target.per_hour,
        }
    return found
