"""How a deployment scales, where it ends, what it costs, and which one to take."""

from bench_core.analysis import deployments
from bench_core.analysis.comparisons import usable
from bench_core.analysis.runs import Runs
from bench_core.analysis.speed import Figures
from bench_core.report.parts import (
    Heading,
    Parts,
    Text,
    at_most,
    fixed_words,
    keyed,
    seconds,
    setting_words,
    shown,
    varying,
)
from bench_core.report.table import build
from bench_core.study.model import UseCase


def _named(point: Figures, points: list[Figures], *without: str) -> str:
    where = setting_words(point, varying(points, without))
    return f"{point['label']} ({where})" if where else point["label"]


def streams(runs: Runs) -> Parts:
    rows = deployments.stream_scaling(runs.entries, runs.settings.margin)
    if not rows:
        return
    for row in rows:
        row["interval"] = row["gain_interval"] and "{:.2f}–{:.2f}".format(*row["gain_interval"])
    yield Heading("What do more streams gain?")
    lines = [
        f"{_named(row, rows, 'concurrency')}: {row['concurrency']} streams give {row['gain']:.2f}× the throughput of "
        f"{row['base_concurrency']} ({row['interval'] or 'no interval'}), and each reply takes {row['wait']:.2f}× as "
        "long."
        for row in (sweep[-1] for sweep in deployments.sweeps(rows))
    ]
    yield Text(at_most(lines, 6))
    columns = (
        keyed(rows, "concurrency")
        | {"base_concurrency": "Against", "gain": None, "interval": "Its 95% interval"}
        | dict.fromkeys(["wait", "efficiency", "decode_tok_s"])
    )
    note = (
        "Each load against the target's lightest. Efficiency: the gain ÷ the growth in streams. Queueing is taken to "
        f"start at the first load whose median TTFT is over {deployments.QUEUEING_FACTOR} times that of the lightest."
    )
    marked = [row | {"queueing": "starts here" if row["queueing_starts"] else None} for row in shown(rows)]
    yield build("stream-scaling", "Scaling with streams", marked, columns | {"queueing": None}, note)


def gpus(runs: Runs) -> Parts:
    rows = deployments.gpu_scaling(runs.entries, runs.settings.margin)
    if not rows:
        return
    yield Heading("What do more GPUs gain?")
    slower = [
        f"More GPUs are slower: {_named(row, rows)} has less throughput on {row['facts']['gpus']:g} GPUs than on "
        f"{row['slower_than']:g}."
        for row in rows
        if row["slower_than"]
    ]
    yield Text(at_most(slower) or ["No GPU count is shown to be slower than a smaller one."])
    marked = [
        row | {"count": "best" if row["is_best"] else row["slower_than"] and f"slower than {row['slower_than']:g}"}
        for row in shown(rows)
    ]
    columns = keyed(rows, "concurrency") | dict.fromkeys(
        ["gpus", "throughput_tok_s", "throughput_per_gpu_tok_s", "efficiency"]
    )
    note = (
        "Efficiency: throughput per GPU against the fewest GPUs. Best: the fewest GPUs that the fastest count does "
        "not clearly beat."
    )
    yield build("gpu-scaling", "Scaling with GPUs", marked, columns | {"count": "This count is"}, note)


def ceiling(runs: Runs) -> Parts:
    rows, settings = deployments.ceilings(runs.entries, runs.settings), runs.settings
    if not rows or settings.latency_limit is None:
        return

    def beyond(row: Figures) -> str:
        if row["wall"]:
            return f"over the limit at {row['wall']}"
        return "not checked: too few responses, or invalid" if row["unchecked"] else "limit not reached"

    yield Heading(f"How many streams fit under {seconds(settings.latency_limit)}?")
    columns = keyed(rows, without=["concurrency"]) | {
        "ceiling": "Most streams",
        f"latency_p{settings.percentile}_s": None,
        "throughput_tok_s": None,
        "beyond": None,
    }
    note = (
        f"The highest measured load whose p{settings.percentile} latency is within the limit, a failure being a miss. "
        "Where no load fits, the figures are those of the lightest."
    )
    yield build(
        "ceiling",
        "Concurrency ceiling",
        [
            row | {"beyond": beyond(row), "ceiling": row["ceiling"] or ("unknown" if row["unchecked"] else "none")}
            for row in shown(rows)
        ],
        columns,
        note,
    )


def cost(runs: Runs) -> Parts:
    points = usable(deployments.speed_points(runs.entries))
    keys = ["cost_per_mtok", "cost_per_request", "gpu_s_per_request"]
    if any(point.get(key) is not None for point in points for key in keys):
        yield Heading("What does it cost?")
        columns = keyed(points, "concurrency") | dict.fromkeys(["throughput_tok_s", "cost_per_hour", *keys])
        yield build(
            "cost",
            "Cost of each point",
            shown(points),
            columns,
            f"{fixed_words(points)} No price gives a blank.".strip(),
        )


def _needs(case: UseCase) -> str:
    limits = [f"{name} ≤ {seconds(limit)}" for name, limit in (("TTFT", case.ttft), ("latency", case.latency)) if limit]
    return ", ".join(
        [f"{case.concurrency} at once", *limits, *([f"context ≥ {case.context:,}"] if case.context else [])]
    )


def use_cases(runs: Runs) -> Parts:
    bases = {
        "cost_per_hour": "price per hour",
        "cost_per_request": "cost per request",
        "gpus": "GPU count",
        None: "latency (no prices)",
    }
    rank, rows = runs.settings.percentile, []
    for case in runs.settings.use_cases:
        for row in deployments.recommend(runs.entries, case, rank):
            choice = (
                {"chosen_by": bases[row["chosen_by"]]}
                if row["qualifying"]
                else {"label": "none of those checked" if row["unchecked"] else "none meets it", "chosen_by": None}
            )
            rows.append(row | choice | {"needs": _needs(case)})
    if rows:
        yield Heading("Which deployment for which use?")
        columns = {
            "use_case": None,
            "needs": None,
            "family": None,
            "label": "Cheapest that meets it",
            "unchecked": "Targets not checked",
        }
        columns |= dict.fromkeys(
            [f"ttft_p{rank}_s", f"latency_p{rank}_s", "cost_per_hour", "cost_per_request", "chosen_by"]
        )
        note = (
            f"Limits are judged at p{rank}, at the lightest measured load that is at least the one needed. A target "
            "with no such load, or with no `context` fact where one is needed, is not checked; nor is one that was "
            "skipped or invalid."
        )
        yield build(
            "use-cases",
            "Recommendation for each use case",
            rows,
            columns,
            note,
            usable(deployments.speed_points(runs.entries)),
        )
