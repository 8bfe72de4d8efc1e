"""What a reader meets first: the state of the run, the main figures, and whether they are valid."""

from collections import Counter

from bench_core.analysis import deployments
from bench_core.analysis.comparisons import METRICS, compare, grouped, same_setting, usable
from bench_core.analysis.runs import Runs
from bench_core.report.parts import (
    Heading,
    Parts,
    Text,
    counted,
    fixed_words,
    keyed,
    main_table,
    number,
    seconds,
    setting_words,
    shown,
    varying,
)
from bench_core.report.table import build

_SEVERITIES = ("invalid", "caveat", "note")


def status(runs: Runs) -> Parts:
    verdicts = Counter(point["verdict"] for point in runs.entries)
    words = {"valid": "valid", "caveats": "with caveats", "invalid": "invalid", "skipped": "not measured"}
    tally = ", ".join(f"{verdicts[verdict]} {word}" for verdict, word in words.items() if verdicts[verdict])
    studies = ", ".join(f"{run.study.name} ({run.manifest.started[:10]})" for run in runs.sources)
    yield Text([f"Study {studies}. {counted(len(runs.entries), 'point')}: {tally}."])
    warnings = [
        found["message"]
        for point in runs.entries
        for found in point["findings"]
        if found["code"] in ("simulated", "imported")
    ]
    for run in runs.sources:
        lacking = [
            point
            for point in runs.entries
            if point["run"] == run.manifest.id and {"skipped", "incomplete"} & {f["code"] for f in point["findings"]}
        ]
        if run.manifest.status in ("interrupted", "failed") or (run.is_whole and not run.manifest.finished):
            names = ", ".join(point["id"] for point in lacking[:6]) + (
                f" and {len(lacking) - 6} more" if len(lacking) > 6 else ""
            )
            missing = f" Missing in whole or in part: {names}." if lacking else ""
            warnings.append(f"This run is unfinished: {run.manifest.reason or 'it is still running'}.{missing}")
    if warnings:
        yield Text(list(dict.fromkeys(warnings)), warning=True)
    changes = [line for run in runs.sources for line in run.manifest.plan.notes]
    changes += [
        f"Run with {' '.join(run.manifest.plan.overrides)}" for run in runs.sources if run.manifest.plan.overrides
    ]
    if changes:
        yield Text(changes)


def headline(runs: Runs) -> Parts:
    """The leader at the lightest load, for one user, and at the heaviest, for many."""
    points = usable(deployments.speed_points(runs.entries))
    lines = []
    for family, members in grouped(points, lambda point: point["family"]).items():
        within = f" {family}" if len(members) < len(points) else ""
        settings = sorted(grouped(members, same_setting).values(), key=lambda group: group[0]["concurrency"])
        for group, metric in ((settings[0], "tpot_p50_s"), (settings[-1], "throughput_tok_s")):
            ordered = sorted((p for p in group if p[metric]), key=lambda p: p[metric], reverse=METRICS[metric])
            if not ordered:
                continue
            gaps = ((other, compare(ordered[0], other, metric, runs.settings.margin) or {}) for other in ordered[1:])
            first = [ordered[0], *(other for other, gap in gaps if gap["verdict"] != "better")]
            best, where = first[0], setting_words(first[0], ["concurrency", "input_tokens", "output_tokens"])
            if metric == "tpot_p50_s":
                what, figure = (
                    "decode speed",
                    f"{number(best['decode_tok_s'])} tokens/s a stream, first token in {seconds(best['ttft_p50_s'])}",
                )
            else:
                what, figure = (
                    "throughput",
                    f"{number(best['throughput_tok_s'])} tokens/s in total, a reply in "
                    f"{seconds(best['latency_p50_s'])}",
                )
            if len(ordered) == 1:
                lines.append(f"{best['label']} at {where}: {figure}.")
            elif len(first) == 1:
                lines.append(f"{best['label']} leads{within} in {what} at {where}: {figure}.")
            else:
                names = " and ".join(point["label"] for point in first) if len(first) < 4 else f"{len(first)} targets"
                lines.append(f"{names} are not told apart in {what} at {where}. {best['label']} measured {figure}.")
    if lines:
        yield Text(lines[:12])


def results(runs: Runs) -> Parts:
    yield Heading("Results")
    yield main_table(runs)


def validity(runs: Runs) -> Parts:
    yield Heading("Is it valid?")
    seen = [point | found for point in runs.entries for found in point["findings"]]
    if not seen:
        yield Text(["No check found anything."])
        return
    rows = []
    # A finding about a target is said once, not once for each of its points.
    for same in grouped(seen, lambda found: (found["code"], found["message"])).values():
        labels = list(dict.fromkeys(found["label"] for found in same))
        own = [point for point in runs.entries if point["label"] in labels]
        where = (
            "every point"
            if len(same) == len(own)
            else setting_words(same[0], [*varying(own), "rate_rps"])
            if len(same) == 1
            else f"{len(same)} points"
        )
        rows.append(
            same[0] | {"label": ", ".join(labels) if len(labels) < 4 else f"{len(labels)} targets", "where": where}
        )
    rows.sort(key=lambda row: _SEVERITIES.index(row["severity"]))
    columns = {
        "label": None,
        "where": None,
        "severity": None,
        "code": "Finding",
        "message": "What was seen, and what to do",
    }
    yield build(
        "findings",
        "Findings",
        rows,
        columns,
        "Do not quote an invalid point. Quote a point that has caveats with them.",
        points=(),
    )


def details(runs: Runs) -> Parts:
    points = [point for point in deployments.speed_points(runs.entries) if point["requests_ok"]]
    if points:
        yield Heading("Prefill and decode")
        figures = [
            "prefill_tok_s",
            "engine_prefill_p50_s",
            "tpot_p50_s",
            "engine_tpot_p50_s",
            "chunk_gap_p50_s",
            "end_to_end_tok_s",
        ]
        columns = keyed(points, "concurrency") | dict.fromkeys([*figures, "start_spread_max_s", "common_active_min_s"])
        yield build("phases", "Reading the prompt, and writing the reply", shown(points), columns, fixed_words(points))
