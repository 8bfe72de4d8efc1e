"""Accuracy, and whether a larger model is worth it."""

import seaborn as sns

from bench_core.analysis import accuracy
from bench_core.analysis.comparisons import usable
from bench_core.analysis.runs import Runs, frame_of
from bench_core.analysis.speed import Figures
from bench_core.report.parts import SETTINGS, Heading, Parts, Plot, keyed, of_notebook, seconds, shown
from bench_core.report.table import build

_FAILURES_SHOWN, _EXCERPT = 9, 320


def _points(found: Figures) -> str:
    return f"{found['difference'] * 100:+.1f} points ({found['low'] * 100:+.1f} to {found['high'] * 100:+.1f})"


def _decision(row: Figures, margin: float) -> Figures:
    if row["smallest"] is None:
        return row | {
            "label": "none",
            "why": (
                f"No model is within {seconds(row['limit_s'])}. These are the figures of the quickest, {row['label']}."
            ),
        }
    if row["gain"]:
        why = f"More accurate than {row['gain']['over']} by {_points(row['gain'])}."
    else:
        why = f"The smallest within the limit. No larger one there is shown to be over {margin * 100:g} points better."
    return row | {"why": why + (" But it is wrong more often than right." if row["accuracy"] < 0.5 else "")}


def quality(runs: Runs) -> Parts:
    points, settings = of_notebook(runs, "quality"), runs.settings
    if not points:
        return
    yield Heading("Is the larger model worth it?")
    if decided := accuracy.decisions(points, settings):
        columns = (
            {"task": None}
            | keyed(decided)
            | {"label": "Choose", "accuracy": (None, None, 1), "latency_p50_s": None, "why": None}
        )
        note = (
            f"The latency limit is {seconds(decided[0]['limit_s'])} at p50. Size is by parameters, then weights, and "
            "an unknown size counts as the largest."
        )
        yield build(
            "decision",
            "Decision for each task",
            [_decision(row, settings.accuracy_margin) for row in decided],
            columns,
            note,
            usable(points),
        )
    by_id, paired = (
        {point["id"]: point for point in points},
        {found["a"]: found for found in runs.summary["accuracy_differences"]},
    )
    rows = shown(points)
    for row in rows:
        row["requests_at_limit"] = row.get("requests_at_limit") or None
        if row.get("accuracy") is not None:
            row["interval"] = f"{row['accuracy_low'] * 100:.1f}–{row['accuracy_high'] * 100:.1f}"
        if found := paired.get(row["id"]):
            row["paired"] = f"{_points(found)} {found['verdict'].replace('_', ' ')}"
    names = ", ".join(dict.fromkeys(by_id[found["b"]]["label"] for found in paired.values()))
    columns = keyed(points, "task") | {
        "items": None,
        "accuracy": (None, None, 1),
        "interval": "Interval (%)",
        "format_valid": (None, None, 1),
        "requests_at_limit": None,
        "paired": "Against the baseline",
    }
    columns |= dict.fromkeys(["latency_p50_s", "gpu_s_per_request", "cost_per_request", "verdict", "because"])
    note = (
        f"The difference from the baseline ({names}) is paired by item; its verdict is McNemar's exact test."
        if names
        else ""
    )
    yield build("accuracy", "Accuracy on each task", rows, columns, note)
    if costs := accuracy.quantizing(points):
        rows = [
            by_id[found["a"]]
            | {
                "against": by_id[found["b"]]["label"],
                "change": f"{_points(found)} {found['verdict'].replace('_', ' ')}",
            }
            for found in costs
        ]
        columns = keyed(rows, "task") | {"against": None, "change": "Change in accuracy"}
        yield build("quantizing", "What quantizing costs", rows, columns, "Paired by item, with the 95% interval.")
    if graded := usable(accuracy.graded(points)):
        yield Plot(
            "speed-accuracy",
            "Speed against accuracy",
            "Up and to the left is better.",
            frame_of(graded),
            lambda ax, part, colours: sns.scatterplot(
                part, x="latency_p50_s", y="accuracy", hue="label", palette=colours, s=50, ax=ax
            ),
            SETTINGS,
        )
    if settings.quality_bar is not None and (smallest := accuracy.smallest_at_bar(points, settings.quality_bar)):
        rows = [row if row["meets_bar"] else row | {"label": f"none (the best is {row['label']})"} for row in smallest]
        columns = {"task": None} | keyed(rows) | {"label": "Smallest model", "accuracy": None}
        title = f"The smallest model with {settings.quality_bar:.0%} accuracy"
        yield build("quality-bar", title, rows, columns, "A model meets the bar if its whole interval does.")
    yield from _failures(runs, by_id)


def _failures(runs: Runs, by_id: dict[str, Figures]) -> Parts:
    requests = runs.requests
    wrong = requests[
        ~requests.correct.fillna(True)
        & requests.reply.notna()
        & (requests.phase == "measured")
        & (requests.status == "ok")
    ]
    wrong = wrong[wrong.point.isin(by_id)].sort_values("item", kind="stable")
    turns = wrong.assign(turn=wrong.groupby("point", observed=True).cumcount()).sort_values("turn", kind="stable")
    rows = [
        by_id[row.point]
        | {
            key: text[:_EXCERPT] + "…" * (len(text) > _EXCERPT)
            for key in ("prompt", "reply", "expected")
            if (text := getattr(row, key))
        }
        for row in turns.head(_FAILURES_SHOWN).itertuples()
    ]
    if rows:
        columns = dict.fromkeys(["label", "task", "prompt", "reply", "expected"])
        yield build(
            "failures", "A few wrong answers", rows, columns, "The first of each point. All are in requests.parquet."
        )
