"""What a reader meets first: the state of the run, the main figures, and whether they are valid."""

from collections import Counter

import pandas as pd

from bench_core.analysis.comparisons import grouped
from bench_core.analysis.runs import Runs
from bench_core.analysis.summary import Summary
from bench_core.analysis.witnesses import ABSENT, AGREED, DISAGREED
from bench_core.report import words
from bench_core.report.columns import quantity
from bench_core.report.output import Output
from bench_core.report.table import Table, build

_SEVERITIES = ("invalid", "caveat", "note")
_VERDICTS = {"valid": "valid", "caveats": "with caveats", "invalid": "invalid", "skipped": "not measured"}


def status(runs: Runs, output: Output) -> None:
    verdicts = Counter(point.verdict for point in runs.summaries)
    tally = ", ".join(f"{verdicts[verdict]} {word}" for verdict, word in _VERDICTS.items() if verdicts[verdict])
    studies = ", ".join(f"{run.study.name} ({run.manifest.started[:10]})" for run in runs.sources)
    output.text([f"Study {studies}. {words.counted(len(runs.summaries), 'point')}: {tally}."])
    warnings = list(runs.findings.message[runs.findings.code.isin(["simulated", "imported"])])
    for run in runs.sources:
        if run.manifest.status in ("interrupted", "failed") or (run.is_whole and not run.manifest.finished):
            own = [point for point in runs.summaries if point.run == run.manifest.id]
            warnings.append(f"This run is unfinished: {run.manifest.reason or 'it is still running'}.{_missing(own)}")
    if warnings:
        output.text(list(dict.fromkeys(warnings)), warning=True)
    plans = [run.manifest.plan for run in runs.sources]
    changes = [line for plan in plans for line in plan.notes]
    changes += [f"Run with {' '.join(plan.overrides)}" for plan in plans if plan.overrides]
    if changes:
        output.text(changes)


def _missing(points: list[Summary]) -> str:
    lacking = [point.id for point in points if {"skipped", "incomplete"} & point.codes]
    more = f" and {len(lacking) - 6} more" if len(lacking) > 6 else ""
    return f" Missing in whole or in part: {', '.join(lacking[:6])}{more}." if lacking else ""


def main_table(runs: Runs) -> Table:
    points = _main_points(runs)
    times = [f"{name}_p{rank}_s" for name in ("ttft", "latency") for rank in (50, 95, 99)]
    counts = ["requests_ok", "requests_failed", "requests_rate_limited"]
    figures = ["rate_rps", *times, "decode_tok_s", "throughput_tok_s", "accuracy", *counts, "verdict", "because"]
    if runs.findings.code[runs.findings.point.isin(points.id)].eq("stalls").any():
        figures.insert(figures.index("accuracy"), "longest_gap_s")
    if points.stopped_because.notna().any():
        figures[-2:-2] = ["repeats", "stopped_because"]
    rows = [row | {key: row[key] or None for key in counts[1:]} for row in points.to_dict("records")]
    model = points.model.iloc[0]
    is_unsaid = points.model.nunique(dropna=False) == 1 and words.known(model) and model != points.label.iloc[0]
    note = f"Model: {model}. {words.fixed(points)}" if is_unsaid else words.fixed(points)
    columns = words.keys(points, "concurrency") | dict.fromkeys(figures)
    table = build("results", "Speed of each point", rows, columns, note, [runs.by_id[name] for name in points.id])
    table.is_index = True
    return table


def _main_points(runs: Runs) -> pd.DataFrame:
    return runs.points[runs.points.speed_test] if runs.points.speed_test.any() else runs.points


def comparison_table(runs: Runs) -> Table | None:
    """For the terminal, which has no room for the report's wide one."""
    compared = runs.compare(_main_points(runs))
    if compared.empty:
        return None
    compared = compared.assign(result=words.results(compared), metric=compared.metric.map(lambda m: quantity(m).label))
    columns = words.keys(compared, "concurrency") | {"base": "Against", "metric": None, "result": "Ratio and verdict"}
    also = ", ".join(compared.confounders.explode().dropna().unique())
    notes = ["Target ÷ baseline, with its 95% interval.", words.allowance(compared), also and f"Also differs: {also}."]
    return build("comparison", "Comparisons", compared.to_dict("records"), columns, " ".join(filter(None, notes)))


def results(runs: Runs, output: Output) -> None:
    output.heading("Results")
    output.table(main_table(runs))


def validity(runs: Runs, output: Output) -> None:
    output.heading("Is it valid?")
    if runs.findings.empty:
        output.text(["No check found anything."])
    else:
        _findings(runs, output)
    _witnesses(runs, output)


def _witnesses(runs: Runs, output: Output) -> None:
    """Points of a target whose witnesses said the same share a row."""
    rows, measured = [], [point for point in runs.summaries if point.witnesses]
    for same in grouped(measured, lambda point: (point.label, *point.witnesses.items())):
        said = same[0].witnesses
        claims = {answer: [claim for claim in said if said[claim] == answer] for answer in (AGREED, DISAGREED, ABSENT)}
        rows.append(
            claims | {"label": same[0].label, "where": _where(runs, [point.id for point in same], [same[0].label])}
        )
    columns = {"label": None, "where": None, AGREED: "Confirmed", DISAGREED: "Contradicted", ABSENT: None}
    note = (
        "Each claim is held against a second witness: the events of the stream, the prompt's own size, or the "
        "server's counters. For the counters of a server that the study does not start, give `metrics_urls`."
    )
    if rows:
        output.table(build("witnesses", "Second witnesses", rows, columns, note))


def _where(runs: Runs, ids: list[str], labels: list[str]) -> str:
    own = runs.points[runs.points.label.isin(labels)]
    if len(ids) == len(own):
        return "every point"
    chosen = own[own.id.isin(ids)]
    if len(ids) == 1:
        return words.setting(chosen.iloc[0], [*words.varying(own), "rate_rps"])
    scenarios = chosen.scenario.unique()
    return ", ".join(scenarios) if own.scenario.isin(scenarios).sum() == len(ids) else f"{len(ids)} points"


def _findings(runs: Runs, output: Output) -> None:
    rows = []
    # A finding about a target is said once, not once for each of its points.
    for _, same in runs.findings.groupby(["code", "message"], sort=False):
        labels = list(same.label.unique())
        where = _where(runs, list(same.point), labels)
        label = ", ".join(labels) if len(labels) < 4 else f"{len(labels)} targets"
        rows.append(same.iloc[0].to_dict() | {"label": label, "where": where})
    rows.sort(key=lambda row: _SEVERITIES.index(row["severity"]))
    columns = dict.fromkeys(["label", "where", "severity"]) | {
        "code": "Finding",
        "message": "What was seen, and what to do",
    }
    note = "Do not quote an invalid point. Quote a point that has caveats with them."
    output.table(build("findings", "Findings", rows, columns, note))
