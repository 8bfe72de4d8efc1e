"""Capacity, the prefix cache, and reasoning."""

import seaborn as sns

from bench_core.analysis.comparisons import compare, grouped
from bench_core.analysis.runs import Runs, frame_of
from bench_core.analysis.speed import Figures
from bench_core.report.parts import (
    SETTINGS,
    Heading,
    Parts,
    Plot,
    Text,
    at_most,
    fixed_words,
    keyed,
    number,
    of_notebook,
    ratio_words,
    seconds,
    shown,
)
from bench_core.report.table import build


def _limits(runs: Runs) -> str:
    slos = {s.name: slo for run in runs.sources for s in run.study.scenarios if (slo := getattr(s, "slo", None))}
    sentences = []
    for name, slo in slos.items():
        limits = [
            f"{word} ≤ {seconds(limit)}"
            for word, limit in (("TTFT", slo.ttft), ("TPOT", slo.tpot), ("latency", slo.latency))
            if limit
        ]
        sentences.append(
            f"Limits{f' of {name}' * (len(slos) > 1)}: {', '.join(limits)} for {slo.attainment * 100:g}% of requests."
        )
    return " ".join(sentences)


def _bracket(row: Figures) -> str:
    met, missed = row["max_rate_rps"], row["missed_rate_rps"]
    if row["unchecked_steps"] and not missed:
        shown_at = f"met the limits at {number(met)} requests/s. Its" if met else "has no result. Its"
        return f"{row['label']} {shown_at} other steps were invalid or cut short, so its capacity is not known."
    if met is None:
        return f"{row['label']} was not shown to meet the limits at any rate" + (
            f"; it missed them at {number(missed)} requests/s." if missed else "."
        )
    ending = (
        f" and missed them at {number(missed)}" if missed else ", the highest rate tried; its capacity may be higher"
    )
    return f"{row['label']} met the limits at {number(met)} requests/s{ending}."


def capacity(runs: Runs) -> Parts:
    points = of_notebook(runs, "capacity")
    if not points:
        return
    yield Heading("How much traffic can it take?")
    if found := runs.summary["capacity"]:
        by_id = {point["id"]: point for point in points}
        rows = [by_id[row["point"]] | row for row in found]
        yield Text(at_most([_bracket(row) for row in rows]))
        columns = (
            keyed(rows) | dict.fromkeys(["max_rate_rps", "missed_rate_rps", "goodput_rps"]) | {"steps": "Rates tried"}
        )
        yield build(
            "capacity",
            "Capacity within the limits",
            rows,
            columns,
            f"{_limits(runs)} The capacity lies between the two rates.",
            points,
        )
    figures = [
        "offered_rps",
        "attainment",
        "limits_met",
        "goodput_rps",
        "ttft_from_schedule_p50_s",
        "ttft_from_schedule_p95_s",
    ]
    figures += ["latency_from_schedule_p50_s", "latency_from_schedule_p95_s", "throughput_tok_s", "send_delay_p99_s"]
    columns = keyed(points) | dict.fromkeys([*figures, "requests_ok", "requests_failed", "verdict", "because"])
    yield build("capacity-steps", "Each rate", shown(points), columns, f"{fixed_words(points)} {_limits(runs)}".strip())
    if len(measured := [point for point in points if point["requests_ok"] and point["offered_rps"]]) > 1:
        yield Plot(
            "capacity-latency",
            "Latency against the offered rate",
            "The curve bends upward where requests begin to queue.",
            frame_of(measured),
            lambda ax, part, colours: sns.lineplot(
                part,
                x="offered_rps",
                y="latency_from_schedule_p50_s",
                hue="label",
                palette=colours,
                marker="o",
                errorbar=None,
                ax=ax,
            ),
            [key for key in SETTINGS if key != "time_scale"],
        )


def prefix_cache(runs: Runs) -> Parts:
    points = of_notebook(runs, "prefix_cache")
    if not points:
        return
    rows, lines = [], []
    others = [key for key in SETTINGS if key != "shared_tokens"]
    for group in grouped(points, lambda point: (point["label"], *(str(point[key]) for key in others))).values():
        cold, *warm = sorted(group, key=lambda point: point["shared_tokens"])
        results = [compare(point, cold, "ttft_p50_s", runs.settings.margin) for point in warm]
        rows += [cold | {"state": "cold"}]
        for point, result in zip(warm, results, strict=True):
            codes = {found["code"] for found in point["findings"]}
            hits = "not reported" if "cache_unconfirmed" in codes else "no" if "cache_missed" in codes else "yes"
            rows.append(
                point | {"state": "warm", "ratio": ratio_words(result), "hits": hits if point["requests_ok"] else None}
            )
        if results and results[-1]:
            lines.append(
                f"{cold['label']}: with {warm[-1]['shared_tokens']:,} tokens shared, the first token took "
                f"{seconds(warm[-1]['ttft_p50_s'])}, against {seconds(cold['ttft_p50_s'])} cold."
            )
    yield Heading("What does the prefix cache gain?")
    if lines:
        yield Text(at_most(lines))
    columns = keyed(points, "shared_tokens") | {
        "state": "Cache",
        "cached_tokens_p50": None,
        "hits": "Hits confirmed",
        "ttft_p50_s": None,
    }
    columns |= {"ratio": "TTFT ÷ cold", "requests_ok": None, "verdict": None, "because": None}
    yield build("prefix-cache", "Cold against warm", shown(rows), columns, fixed_words(points))


def reasoning(runs: Runs) -> Parts:
    if points := of_notebook(runs, "reasoning"):
        figures = [
            "visible_tokens_mean",
            "hidden_tokens_mean",
            "output_tokens_mean",
            "reasoning_tokens_mean",
            "limit_covers_reasoning",
        ]
        figures += [
            "ttft_p50_s",
            "first_answer_p50_s",
            "requests_ok",
            "requests_unanswered",
            "requests_at_limit",
            "cost_per_answer",
        ]
        columns = (
            keyed(points, "output_tokens")
            | {"output_tokens": "Limit"}
            | dict.fromkeys([*figures, "verdict", "because"])
        )
        note = (
            "Billed = visible + hidden; reasoning may be either, and is estimated from the chunks where the server "
            "does not count it. Whether the limit covers reasoning is known only where a reply reached it."
        )
        yield Heading("What does reasoning cost?")
        yield build("reasoning", "Tokens, time and cost of an answer", shown(points), columns, note)
