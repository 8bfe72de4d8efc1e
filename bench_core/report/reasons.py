"""Why two points differ: the part of the latency that holds the gap."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np

from bench_core.analysis.rule import Pair
from bench_core.analysis.runs import Runs
from bench_core.analysis.split import ESTIMATED, PARTS
from bench_core.report import words

_WHOLES = {"ttft_p50_s": "first_token_s", "latency_p50_s": "total_s", "throughput_tok_s": "total_s"}
_MOST, _WORTH_SAYING = 0.5, 0.25  # shares of the gap
_CLEAR_GAP = 1.05


def with_usual_cause(runs: Runs, pairs: Sequence[Pair], metric: str) -> Sequence[Pair]:
    """Those whose gap lies mostly in the same part as that of most, so that no exception stands for them."""
    parts = runs.whole.split.set_index("id")[_parts_of(_WHOLES.get(metric))]
    if not (known := [pair for pair in pairs if pair.a.id in parts.index and pair.b.id in parts.index]):
        return pairs
    first, second = (parts.loc[[getattr(pair, side).id for pair in known]].to_numpy(float) for side in "ab")
    largest = np.abs(first - second).argmax(axis=1)
    return list(compress(known, largest == np.bincount(largest).argmax()))


def _parts_of(whole: str | None) -> list[str]:
    return [part for part in PARTS if whole == "total_s" or part != "decode_s"]


def explained(runs: Runs, pair: Pair, metric: str) -> tuple[str, list[dict[str, Any]]]:
    """A sentence without its opening, and rows for the table of pairs. Empty if the gap cannot be split."""
    known = runs.whole.split.set_index("id")
    if metric not in _WHOLES or not {pair.a.id, pair.b.id} <= set(known.index):
        return "", []
    first, second, whole = known.loc[pair.a.id], known.loc[pair.b.id], _WHOLES[metric]
    is_sooner = ((pair.found.ratio or 1) > 1) == pair.a.is_higher_better(metric)
    if (second[whole] / first[whole] if is_sooner else first[whole] / second[whole]) < _CLEAR_GAP:
        return "", []
    parts = _parts_of(whole)
    shares = {part: (first[part] - second[part]) / (first[whole] - second[whole]) for part in parts}
    values = {part: f"{words.seconds(first[part])} against {words.seconds(second[part])}" for part in parts}
    largest, *_, least = sorted(parts, key=lambda part: -shares[part])
    noun = "latency" if whole == "total_s" else "time to first token"
    said = f"{'most' if shares[largest] > _MOST else 'the largest part'} of the gap in mean {noun} was "
    said += f"{PARTS[largest]} ({values[largest]})"
    said += f", while {PARTS[least]} went the other way ({values[least]})" * bool(shares[least] < -_WORTH_SAYING)
    is_assumed = ESTIMATED in (first.source, second.source) and {largest, least} & {"queue_s", "prefill_s"}
    if is_assumed and largest != "decode_s":
        if {pair.a.concurrency, pair.b.concurrency} != {1}:
            said += ", taking prefill to be as long as for a request sent alone"
        elif whole == "total_s":
            said += ", taking the wait for the first token to be prefill"
        else:
            return "", []  # a lone request's wait is its prefill by assumption, which explains nothing
    return f"{said}.", [{"what": f"Mean time for {PARTS[part]}", "values": values[part]} for part in parts]
