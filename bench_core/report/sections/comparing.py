"""Which target is faster, whether that is real, and what else differs."""

from functools import partial
from typing import Any

import pandas as pd
import seaborn as sns

from bench_core.analysis import deployments
from bench_core.analysis.comparisons import METRICS, grouped, rank, same_setting, usable
from bench_core.analysis.runs import Runs, frame_of
from bench_core.record.folder import slug
from bench_core.report.parts import (
    SETTINGS,
    Heading,
    Parts,
    Plot,
    Text,
    at_most,
    fixed_words,
    keyed,
    ratio_words,
    setting_words,
    shown,
    varying,
)
from bench_core.report.table import build

_NAMES = {
    "ttft_p50_s": "TTFT",
    "latency_p50_s": "Latency",
    "tpot_p50_s": "Time per token",
    "throughput_tok_s": "Throughput",
}


def _verdict_words(runs: Runs) -> str:
    return (
        "Brackets hold the 95% interval (Welch on the logs of repeats). Tie: it lies within "
        f"{runs.settings.margin:.0%}. Better or worse: it excludes 1."
    )


def comparison(runs: Runs) -> Parts:
    by_id = {point["id"]: point for point in deployments.speed_points(runs.entries)}
    pairs = grouped(
        (found for found in runs.summary["comparisons"] if found["a"] in by_id), lambda found: (found["a"], found["b"])
    )
    if not pairs:
        return
    rows = [
        shown([by_id[a]])[0]
        | {"baseline": by_id[b]["label"], "confounders": found[0]["confounders"] or None}
        | {f"{item['metric']} ratio": ratio_words(item) for item in found}
        for (a, b), found in pairs.items()
    ]
    firsts = [found[0] for found in pairs.values()]
    unknown = ", ".join(dict.fromkeys(name for found in firsts for name in found["possible_confounders"]))
    baselines = {row["baseline"] for row in rows}
    notes = [
        f"Each cell is the target ÷ the baseline; a lower time is better. {_verdict_words(runs)}",
        fixed_words(rows),
    ]
    notes += [f"Not known of both sides, so possible confounders: {unknown}."] * bool(unknown)
    apart = sum(not found["interleaved"] for found in firsts)
    notes += [
        f"In {apart} of {len(firsts)} rows the sides were not interleaved, so drift of the machine may favour one."
    ] * bool(apart)
    columns = keyed(rows, "concurrency") | ({"baseline": None} if len(baselines) > 1 else {})
    columns |= {f"{metric} ratio": name for metric, name in _NAMES.items()} | {"confounders": "Also differs"}
    title = "Each target against its baseline" if len(baselines) > 1 else f"Each target against {rows[0]['baseline']}"
    yield Heading("Is the difference real?")
    yield build(
        "comparison",
        title,
        rows,
        columns,
        " ".join(filter(None, notes)),
        [by_id[key] for pair in pairs for key in pair if key in by_id],
    )


def ranking(runs: Runs) -> Parts:
    points = usable(deployments.speed_points(runs.entries))
    groups = grouped(
        points,
        lambda point: (
            point["family"],
            same_setting(point),
            point["setup"]["timing level"],
            point["setup"]["method version"],
        ),
    )
    rows = []
    for group in (group for group in groups.values() if len(group) > 2):
        ranks = {metric: rank(group, metric, runs.settings.margin) for metric in METRICS}
        for point in sorted(group, key=lambda point: point["tpot_p50_s"] or 1e9):
            places = {metric: found[point["id"]] for metric, found in ranks.items() if point["id"] in found}
            tied = {metric: list(ranks[metric].values()).count(place) > 1 for metric, place in places.items()}
            rows.append(
                shown([point])[0]
                | {f"{metric} rank": f"{place}{' (tied)' * tied[metric]}" for metric, place in places.items()}
            )
    if not rows:
        return
    yield Heading("Ranking")
    swapped = deployments.reversals(points, runs.settings.margin)
    if swapped is None:
        yield Text(["One repeat gives no interval, so no two targets could be told apart. Raise `repeats`."])
    elif len({(same_setting(point), point["run"]) for point in points}) > 1:
        across = "loads and runs" if len(runs.sources) > 1 else "loads"
        swaps = [f"{a} and {b} change places in decode speed across the {across}." for a, b in swapped]
        yield Text(at_most(swaps) or [f"No two targets change places in decode speed across the {across} measured."])
    columns = keyed(rows, "concurrency") | {"tpot_p50_s rank": "Decode rank", "decode_tok_s": None}
    columns |= {f"{metric} rank": f"{name} rank" for metric, name in _NAMES.items() if metric != "tpot_p50_s"}
    note = (
        "Ranks are within one family and setting. Neighbours share a rank unless they differ after Holm's "
        "correction, and by more than a tie; so the ends of a long shared rank may still differ."
    )
    yield build("ranking", "Ranks at each load", rows, columns, f"{note} Invalid points are left out.")


def factors(runs: Runs) -> Parts:
    by_id = {point["id"]: point for point in runs.entries}
    varied = [fact for names in runs.varies.values() for fact in names if fact not in ("model", "provider", "gpus")]
    for fact in dict.fromkeys(runs.settings.factors or varied):
        results = deployments.ratios(runs.entries, fact, runs.settings.margin)
        if not results:
            if len({str(point["facts"].get(fact)) for point in usable(deployments.speed_points(runs.entries))}) > 1:
                yield Text(
                    [
                        f"No two targets differ in {fact} alone, so there is no ratio for it. If two are one model, "
                        "give them the same `model` fact."
                    ]
                )
            continue
        rows, flips = [], []
        points = [by_id[result["a"]] for result in results]
        for result, point in zip(results, points, strict=True):
            levels = f"{result['level']} ÷ {result['base_level']}"
            rows.append(
                shown([point])[0]
                | {"levels": levels, "ratio": ratio_words(result), "confounders": result["confounders"] or None}
            )
            if result["flips_from"]:
                early, late = (result["base_level"], result["level"])[:: 1 if result["verdict"] == "better" else -1]
                where = setting_words(point, varying(points, without=["concurrency"]))
                flips.append(
                    f"The winner flips for {point['label']}{f' ({where})' if where else ''}: {early} has the higher "
                    f"throughput at a concurrency of {result['flips_from']}, and {late} at {point['concurrency']}."
                )
        yield Heading(f"What does {fact} change?")
        yield Text(at_most(flips) or ["No change of winner is shown between the loads measured."])
        columns = keyed(points, "concurrency") | {
            "levels": fact.capitalize(),
            "ratio": "Throughput ratio",
            "confounders": "Also differs",
        }
        sides = [by_id[result[side]] for result in results for side in "ab"]
        yield build(
            f"ratio-{slug(fact)}", f"Throughput by {fact}, all else equal", rows, columns, _verdict_words(runs), sides
        )


def size(runs: Runs) -> Parts:
    points = [point for point in usable(deployments.speed_points(runs.entries)) if point["facts"].get("params_b")]
    if len({point["facts"]["params_b"] for point in points}) < 3:
        return
    data = frame_of(points)
    yield Heading("Speed against model size")
    lightest = data[data.concurrency == data.concurrency.min()]
    for key, kind in (("params_b", "total"), ("active_params_b", "active")):
        if key in data:
            rows = lightest.fillna({key: data.params_b})  # a dense model uses all its parameters
            title, draw = f"Decode speed against {kind} parameters", partial(_draw_sizes, rows, key)
            yield Plot(
                f"speed-{key.replace('_', '-')}",
                title,
                "At the lightest load. Any grey marks belong to other panels.",
                rows,
                draw,
                SETTINGS,
            )


def _draw_sizes(rows: pd.DataFrame, key: str, ax: Any, part: pd.DataFrame, colours: dict[str, str]) -> None:
    """Each panel shows the other panels' targets in grey, so that all share one scale."""
    ax.set_xscale("log")
    ax.scatter(rows[key], rows.decode_tok_s, s=14, color="#c4c4c4")
    sns.scatterplot(part, x=key, y="decode_tok_s", hue="label", palette=colours, s=50, ax=ax)
