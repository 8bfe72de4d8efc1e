"""A point's times, rates, load and cost, with their intervals."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from bench_core import metrics
from bench_core.analysis import per_repeat, statistics
from bench_core.analysis.evidence import Evidence
from bench_core.analysis.summary import Estimate

Figures = dict[str, Any]
MEDIANS = {"ttft_p50_s": "ttft_s", "latency_p50_s": "latency_s", "tpot_p50_s": "tpot_s"}
_NEVER_S = 1e30
_WINDOW_BIAS = 0.02


def mean(values: pd.Series | np.ndarray) -> float | None:
    numbers = values if isinstance(values, np.ndarray) else values.to_numpy(float, na_value=np.nan)
    return None if np.isnan(numbers).all() else float(np.nanmean(numbers))


def _per(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return np.asarray(above / np.where(below > 0, below, np.nan))


def ratio(above: float | None, below: float | None) -> float | None:
    return above / below if above is not None and below else None


def interval(name: str, value: float | None, factor: float | None) -> Figures:
    if value is None or factor is None:
        return {f"{name}_low": None, f"{name}_high": None}
    return {f"{name}_low": value / factor, f"{name}_high": value * factor}


def times(item: Evidence) -> Figures:
    ok = item.ok
    figures: Figures = {}
    for name in ("ttft", "latency", "tpot", "first_answer"):
        values = item.numbers(f"{name}_s")
        figures |= {f"{name}_p{rank}_s": metrics.percentile(values, rank) for rank in (50, 95, 99)}
    figures["over_timeout"] = {}
    if len(ok) < len(item.measured):  # for judging limits, where a failure is a miss
        figures |= _with_timeouts(item)
        misses = np.full(len(item.measured) - len(ok), _NEVER_S)
        ranked = {
            f"{name}_p{rank}_s": metrics.percentile([*ok[f"{name}_s"], *misses], rank)
            for name in ("ttft", "latency")
            for rank in (50, 95, 99)
        }
        figures["with_failures"] = {name: value if (value or 0) < 1e6 else None for name, value in ranked.items()}
    is_one_pass = item.recipe.grader or item.point.traits.IS_SCHEDULED  # so a median has no repeats to rest on
    ranks = (50, 95, 99) if is_one_pass else (95, 99)
    figures["upper_ends"] = {
        f"{name}_p{rank}_s": statistics.percentile_upper_end(ok[f"{name}_s"].to_numpy(), len(item.measured), rank)
        for name in ("ttft", "latency")
        for rank in ranks
        if figures[f"{name}_p{rank}_s"]
    }
    stated_s, tokens, cached = map(item.numbers, ("engine_prefill_s", "output_tokens", "cached_tokens"))
    prefill_s = np.where(np.isnan(stated_s) & (item.point.concurrency == 1), item.numbers("ttft_s"), stated_s)
    medians = {
        "first_chunk_p50_s": ok.first_chunk_s,
        "tool_call_p50_s": ok.tool_call_s,
        "connect_p50_s": item.rows.connect_s,
        "tls_p50_s": item.rows.tls_s,
        "end_to_end_tok_s": _per(tokens, item.numbers("latency_s")),
        "engine_prefill_p50_s": stated_s,
        "engine_tpot_p50_s": _per(item.numbers("engine_decode_s"), tokens - 1),
        "prefill_tok_s": _per(item.numbers("input_tokens") - np.nan_to_num(cached), prefill_s),
        "cached_tokens_p50": cached,
    }
    figures |= {name: metrics.percentile(values, 50) for name, values in medians.items()}
    gaps = item.chunk_gaps.sort_index().cumsum() if item.chunk_gaps is not None else pd.Series()
    lag_s = max((worker.lag_p99_s or 0 for block in item.blocks for worker in block.workers), default=0)
    if ok.gap_error_s.notna().any():  # with the kernel's stamps, waking late does no harm in itself
        lag_s = ok.gap_error_s.median()
    if lag_s > max(figures["tpot_p50_s"] or 0, item.study.thresholds.client_lag):
        gaps = gaps.iloc[:0]  # a worker that is more than a token behind reads several at once
    return figures | {
        "decode_tok_s": ratio(1, figures["tpot_p50_s"]),
        "latency_mean_s": mean(ok.latency_s),
        "chunk_gap_p50_s": gaps.index[gaps.searchsorted(gaps.iloc[-1] / 2)] / 1e6 if len(gaps) else None,
        "longest_gap_s": item.longest_gap_s.max(),
        "stalled_share": ratio(item.stalled, len(item.longest_gap_s)),
    }


def _with_timeouts(item: Evidence) -> Figures:
    """A request that timed out took longer than any that did not. Leaving it out would make the tail look well."""
    late, figures, over = item.measured[item.measured.status == "timeout"], dict[str, Any](), dict[str, float]()
    for name in ("ttft", "latency") if len(late) else ():
        known = late.ttft_s.fillna(_NEVER_S) if name == "ttft" else [_NEVER_S] * len(late)
        for rank in (50, 95, 99):
            key, value = f"{name}_p{rank}_s", metrics.percentile([*item.ok[f"{name}_s"], *known], rank)
            figures[key] = value if (value or 0) < 1e6 else None
            over |= {key: item.recipe.timeout_s} if (value or 0) >= 1e6 else {}
    return figures | {"over_timeout": over}


def counts(item: Evidence) -> Figures:
    ok, measured = item.ok, item.measured
    failures = Counter(measured.status[measured.status != "ok"] if len(ok) < len(measured) else ())
    hidden, inputs = np.nan_to_num(item.numbers("hidden_tokens")), np.nan_to_num(item.numbers("inputs"), nan=1)
    answered = ok.first_answer_s.notna() if item.recipe.stream else ok.output_tokens > ok.reasoning_tokens.fillna(0)
    answered |= ok.tool_calls.notna()
    return {
        "requests_ok": len(ok),
        "requests_failed": len(measured) - len(ok),
        "requests_rate_limited": failures["rate_limited"],
        # Another tool's file may not say where an answer began, or why it ended.
        "requests_unanswered": None
        if (item.is_imported and not answered.any()) or not item.recipe.main.generates
        else int((~answered).sum()),
        "requests_at_limit": None if item.is_imported else int((ok.finish_reason == "length").sum()),
        "failures": dict(sorted(failures.items())),
        "output_tokens_total": int(ok.output_tokens.sum()),
        "counted_lengths": {
            side: [int(np.nanmin(counted)), int(np.nanmax(counted))]
            for side in ("input", "output")
            if not np.isnan(counted := item.numbers(f"{side}_tokens") / inputs).all()
        },
        "input_tokens_mean": mean(ok.input_tokens),
        "output_tokens_mean": mean(ok.output_tokens),
        "reasoning_tokens_mean": mean(ok.reasoning_tokens),
        "hidden_tokens_mean": mean(hidden) if ok.reasoning_tokens.notna().any() else None,
        "visible_tokens_mean": mean(item.numbers("output_tokens") - hidden),
        "schema_ok_share": mean(ok.schema_ok),
        "limit_covers_reasoning": _limit_covers_reasoning(ok),
        "token_sources": sorted(ok.token_source.dropna().unique()),
        "served_by": sorted(ok.served_by.dropna().unique())[:10],
    }


def _limit_covers_reasoning(ok: pd.DataFrame) -> bool | None:
    """Only a reply that reached the limit can tell. A server may pass it by a token, to finish a character."""
    if not (thought := ok.reasoning_tokens > 0).any():
        return None
    if (thought & (ok.output_tokens > ok.output_tokens_asked + 2)).any():
        return False
    return True if (thought & (ok.finish_reason == "length")).any() else None


def _steady(item: Evidence, block: int, begin: float, end: float) -> float:
    requests, sent_s, end_s, tokens = item.successes_of(block)
    chunks = item.edge_chunks or {}
    at_edge = np.isin(requests, [request for request, times in chunks.items() if len(times)])
    total = metrics.accrued(sent_s[~at_edge], end_s[~at_edge], tokens[~at_edge], begin, end)
    for at in np.flatnonzero(at_edge):
        total += metrics.tokens_between(sent_s[at], sent_s[at] + chunks[requests[at]], tokens[at], begin, end)
    return total


def whole_cycles(item: Evidence) -> dict[int, tuple[float, float]] | None:
    """The windows of whole cycles, if the steady ones would give another rate.

    Streams that are in step deliver in bursts, and a short window may hold one too many in every repeat.
    """
    if not (windows := item.cycle_windows):
        return None
    usual, cycled = (
        ratio(sum(_steady(item, block, *each[block]) for block in each), sum(b - a for a, b in each.values())) or 0
        for each in (item.steady_windows, windows)
    )
    return windows if cycled and abs(usual / cycled - 1) > _WINDOW_BIAS else None


def _basis(item: Evidence) -> str:
    if item.recipe.over_time:
        return "wall"
    basis = item.point.traits.BASIS
    return "wall" if basis == "steady" and not item.steady_windows else basis


def throughput(item: Evidence, figures: Figures) -> Figures:
    """Throughput on the basis that fits the load, and each repeat's value of every compared figure."""
    basis, unit = _basis(item), "block" if item.recipe.over_time else "repeat"
    rows = item.whole
    units, blocks, sent_s, end_s = (rows[name].to_numpy() for name in (unit, "block", "sent_s", "end_s"))
    delivered = np.where(rows.status == "ok", np.nan_to_num(rows.output_tokens.to_numpy(float)), 0)
    block_of = {int(units[at]): int(blocks[at]) for at in np.sort(np.unique(units, return_index=True)[1])}
    tokens, seconds, numbers, cycles = [], [], [], whole_cycles(item)
    for number in sorted(block_of):
        if basis == "steady":
            begin, end = (cycles or item.steady_windows)[number]
            amount, duration = _steady(item, number, begin, end), end - begin
        else:
            at = units == number
            first_s, last_s = sent_s[at].min(), np.fmax.reduce(end_s[at])
            if item.recipe.is_mix:  # a class of a mix had the whole trial
                beside = item.ok_of_all_loads.query("repeat == @number")
                first_s, last_s = np.fmin(first_s, beside.sent_s.min()), np.fmax(last_s, beside.end_s.max())
            amount = delivered[at].sum()
            duration = last_s - first_s if basis == "wall" else metrics.union_s(sent_s[at], end_s[at])
        if duration > 0:
            tokens.append(float(amount))
            seconds.append(float(duration))
            numbers.append(number)
    has_tokens = item.ok.output_tokens.notna().any()
    rate = ratio(sum(tokens), sum(seconds)) if has_tokens else None
    result: Figures = {
        "throughput_tok_s": rate,
        "throughput_basis": basis,
        "over_whole_cycles": cycles is not None,
        "active_throughput_tok_s": ratio(delivered.sum(), metrics.union_s(sent_s, end_s)) if has_tokens else None,
        "repeats": int(rows.repeat.nunique()),
        "alpha": item.alpha,
    }
    each = {name: {n: v for n, v in values.items() if n in block_of} for name, values in item.per_repeat.items()}
    each["throughput_tok_s"] = {int(n): t / s for n, t, s in zip(numbers, tokens, seconds, strict=True)}
    values = {name: list(each.get(name, {}).values()) for name in (*MEDIANS, "throughput_tok_s")}
    factors = {"throughput_tok_s": statistics.jackknife_factor(tokens, seconds, item.alpha)}
    what = "rounds" if basis == "active" else "repeats"
    result |= {"repeat_values": values, "interval_over": what, "per_repeat": each}
    if item.target.engine and len(rows):
        start_of = {number: item.start_of_block.get(block, 0) for number, block in block_of.items()}
        starts = len(set(start_of.values()))
        by_start = {name: list(per_repeat.by_start(each.get(name, {}), start_of).values()) for name in values}
        result |= {"starts": starts, "start_values": by_start, "start_of_repeat": start_of}
        result["interval_over"] = f"{what} within {'one server start' if starts == 1 else 'two server starts'}"
        if starts >= per_repeat.ENOUGH_STARTS:
            values, factors, result["interval_over"] = by_start, {}, "server starts"
    factors = {name: statistics.t_factor(values[name], item.alpha) for name in values} | factors
    return result | intervals_from(factors, figures | result)


def estimates(item: Evidence, figures: Figures, each: dict[str, per_repeat.Values]) -> dict[str, Estimate]:
    """Of every metric that has a value in each repeat, and of those that follow from one."""
    if item.recipe.over_time:
        each = {name: dict(enumerate(values)) for name, values in figures["repeat_values"].items()}
    start_of = {} if item.recipe.over_time else figures.get("start_of_repeat", {})
    found = {
        name: per_repeat.estimate(figures[name], values, start_of, item.alpha)
        for name, values in each.items()
        if values and figures.get(name) is not None
    }
    for name in found.keys() & figures["repeat_values"].keys():
        found[name].low, found[name].high = (
            float(end) if (end := figures[f"{name}_{side}"]) else None for side in ("low", "high")
        )
    hourly = ("cost_per_mtok", "cost_per_request") if item.target.per_hour is not None else ()
    follow = {"decode_tok_s": ("tpot_p50_s", -1), "throughput_per_gpu_tok_s": ("throughput_tok_s", 1)}
    follow |= {"cost_per_input_mtok": ("input_tok_s", -1)} if hourly else {}
    follow |= dict.fromkeys([*hourly, "gpu_s_per_request"], ("throughput_tok_s", -1))
    for name, (source, power) in follow.items():
        if figures.get(name) and source in found and min(found[source].repeats.values()) > 0:
            found[name] = _following(found[source], figures[name], power)
    return found


def _following(source: Estimate, value: float, power: int) -> Estimate:
    """Of a metric that is in proportion to another, or to its inverse."""

    def scaled(other: float) -> float:
        return float(value * (other / (source.value or 1)) ** power)

    low, high = sorted(map(scaled, (source.low, source.high))) if source.low and source.high else (None, None)
    repeats = {number: scaled(each) for number, each in source.repeats.items()}
    return Estimate(float(value), low, high, repeats, list(map(scaled, source.starts)))


def intervals_from(factors: dict[str, float | None], figures: Figures) -> Figures:
    result = interval("decode_tok_s", figures["decode_tok_s"], factors["tpot_p50_s"])
    for name, factor in factors.items():
        result |= interval(name, figures[name], factor)
    return result


def load(item: Evidence) -> Figures:
    """How much of the planned load was really offered."""
    rows, point = item.whole, item.point
    health = [worker for block in item.blocks for worker in block.workers]
    figures: Figures = {
        f"client_{name}": max(
            (value for worker in health if (value := getattr(worker, name)) is not None), default=None
        )
        for name in ("lag_p99_s", "lag_max_s", "first_token_lag_p99_s", "cpu_share", "clock_error_s")
    }
    if rows.empty:
        return figures
    if item.steady_windows:
        busy = span = 0.0
        blocks, sent_s, end_s = (item.rows[name].to_numpy() for name in ("block", "sent_s", "end_s"))
        for block, (begin, end) in item.steady_windows.items():
            busy += metrics.mean_in_flight(sent_s[blocks == block], end_s[blocks == block], begin, end) * (end - begin)
            span += end - begin
        figures["achieved_concurrency"] = busy / span
    elif point.traits.BASIS == "active":
        figures |= _rounds(rows, point.concurrency or 1)
    elif not point.traits.IS_SCHEDULED:
        figures["achieved_concurrency"] = metrics.peak_in_flight(rows.sent_s, rows.end_s)
    return figures | (open_loop(item) if item.has_rate else {})


def _rounds(rows: pd.DataFrame, streams: int) -> Figures:
    rounds, ok = rows.groupby("repeat"), rows[rows.status == "ok"]
    last_send = rounds.sent_s.transform("max")
    ends = (
        ok.assign(first_s=ok.sent_s + ok.ttft_s)
        .groupby("repeat")
        .agg(first_s=("first_s", "max"), end_s=("end_s", "min"))
    )
    common = metrics.common_interval_s(ends.first_s, ends.end_s)
    common = common[~np.isnan(common)]
    return {
        "achieved_concurrency": float((rows.end_s >= last_send).groupby(rows.repeat).sum().median()),
        "start_spread_max_s": float((rounds.sent_s.max() - rounds.sent_s.min()).max()),
        "common_active_min_s": float(common.min()) if len(common) else None,
        "rounds_without_overlap": int((common == 0).sum()) if streams > 1 else 0,
    }


def open_loop(item: Evidence) -> Figures:
    rows, slo = item.measured, item.recipe.slo
    delay, ok = (rows.sent_s - rows.scheduled_s).fillna(0), rows.status == "ok"
    trials = rows.groupby("repeat")
    planned_s = float((trials.scheduled_s.max() - trials.scheduled_s.min()).sum())
    taken_s = float((trials.sent_s.max() - trials.scheduled_s.min()).sum())
    offered = (item.point.rate_rps or 0) * (item.recipe.main.part_of_arrivals or 1) or ratio(
        len(rows) - len(trials), planned_s
    )
    figures: Figures = {
        "offered_rps": offered,
        "achieved_rps": offered * planned_s / taken_s if offered and planned_s and taken_s else None,
        "send_delay_p99_s": float(np.percentile(delay, 99)),
    }
    for name in ("ttft", "latency"):
        waited = (rows[f"{name}_s"] + delay)[ok]
        figures |= {f"{name}_from_schedule_p{rank}_s": metrics.percentile(waited, rank) for rank in (50, 95, 99)}
        figures |= {f"{name}_from_schedule_mean_s": mean(waited), f"{name}_from_schedule_max_s": waited.max()}
    if item.recipe.slos and item.recipe.main.has_even_rate:
        trials = (item.ok_of_all_loads if item.recipe.is_mix else item.ok).groupby("block")
        figures["backlog_grew"] = any(
            metrics.backlog_grows(t.scheduled_s.fillna(t.sent_s), t.end_s, t.load.astype(str)) for _, t in trials
        )
    # A trial that was cut short holds only its early, easy requests. One that was failing missed the rest.
    if slo and all(block.is_done for block in item.blocks):
        planned = (item.point.requests or 0) * len(item.blocks)
        attained = metrics.attainment(
            metrics.within_limits(slo, rows, rows.request.map(item.longest_gap_s)).sum(), len(rows), planned
        )
        low, high = statistics.wilson(round(attained * max(len(rows), planned)), max(len(rows), planned))
        grew = bool(figures.get("backlog_grew"))
        figures |= {
            "attainment_low": low,
            "attainment_high": high,
            "attainment": attained,
            "limits_met": attained >= slo.attainment and (item.recipe.is_mix or not grew),
            "goodput_rps": None if grew else offered and offered * attained,
        }
    return figures


def cost(item: Evidence, figures: Figures) -> Figures:
    """What one request costs at this point's throughput."""
    tokens, price = figures["output_tokens_mean"], item.target.price
    seconds = ratio(tokens, figures["throughput_tok_s"])
    if seconds is None or (
        (item.is_further or item.recipe.is_mix) and item.target.per_hour is not None
    ):  # the hour is not one load's
        return {}
    input_tokens = figures["input_tokens_mean"] or item.point.input_tokens
    cached, written = (mean(np.nan_to_num(item.numbers(name))) or 0 for name in ("cached_tokens", "cache_write_tokens"))
    unpriceable = price and price.input_per_mtok and input_tokens is None
    each = None if unpriceable else metrics.cost(item.target, input_tokens or 0, tokens, seconds, cached, written)
    gpus, answers = figures["facts"].get("gpus"), figures["requests_ok"] - (figures["requests_unanswered"] or 0)
    return {
        "cost_per_hour": item.target.per_hour,
        "cost_per_request": each,
        "cost_per_mtok": None if each is None else each / tokens * 1e6,
        "cost_per_answer": None if each is None else ratio(each * figures["requests_ok"], answers),
        "gpu_s_per_request": gpus * seconds if gpus else None,
        "throughput_per_gpu_tok_s": ratio(figures["throughput_tok_s"], gpus),
    }


def accuracy(item: Evidence) -> Figures:
    """A failed request is no answer, right or wrong."""
    if not item.ok.correct.count():
        return {}
    rows = item.ok[item.ok.correct.notna()]
    low, high = statistics.wilson(int(rows.correct.sum()), len(rows))
    marks = dict(zip(rows["item"].astype(int), rows.correct.astype(int), strict=True))
    return {
        "items": len(rows),
        "accuracy": float(rows.correct.mean()),
        "accuracy_low": low,
        "accuracy_high": high,
        "format_valid": float(rows.format_ok.mean()),
        "marks": "".join(str(marks.get(number, "-")) for number in range(max(marks) + 1)),
    }
