"""What was measured, how and on what: the part of a report that lets others check it."""

import os
import shlex
from urllib.parse import quote

from bench_core.analysis.comparisons import grouped
from bench_core.analysis.runs import Run, Runs
from bench_core.analysis.speed import Figures
from bench_core.record.schema import Start
from bench_core.report.columns import BASES
from bench_core.report.parts import Heading, Links, Parts, Text, counted, seconds
from bench_core.report.table import build
from bench_core.study.scenarios import Scenario

_GLOSSARY = {
    "Token": "The unit in which a model reads and writes: about three quarters of an English word.",
    "Stream": "One user who is waiting for a reply. Four streams are four requests at once.",
    "TTFT": "Time to first token: how long until the reply starts.",
    "Latency": "How long until the reply is complete.",
    "Prefill, decode": "Reading the prompt, and then writing the reply token by token.",
    "Decode per stream": "How fast one user sees the text appear.",
    "Throughput": "Tokens written each second for all users together. It can rise while each user waits longer.",
    "p50, p95, p99": "The time within which half, 95% or 99% of the replies came.",
    "Interval (±)": "The range in which the true figure probably lies, judged by how much the repeats differed.",
    "Confounder": "A second difference between two targets, which may be the real cause of a gap.",
}


def targets(runs: Runs) -> Parts:
    firsts = [group[0] for group in grouped(runs.entries, lambda point: point["label"]).values()]
    facts = list(dict.fromkeys(name for point in firsts for name in point["facts"]))
    rows = [
        {name: "unknown" if point["facts"].get(name) is None else point["facts"][name] for name in facts}
        | {"label": point["label"]}
        for point in firsts
    ]
    yield Heading("What was measured")
    yield build(
        "targets",
        "Facts of each target",
        rows,
        dict.fromkeys(["label", *facts]),
        "As the study states them, or as the run recorded them.",
        [point | {"requests_ok": None} for point in firsts],  # facts have no n
    )
    remote = [point for point in runs.entries if point["round_trip_s"] and point["ttft_p50_s"]]
    lightest = [
        min(group, key=lambda point: point["ttft_p50_s"])
        for group in grouped(remote, lambda point: point["label"]).values()
    ]
    if lightest:
        rows = [
            p
            | {
                "round_trip_share": p["round_trip_s"] / p["ttft_p50_s"],
                "region": p["setup"]["client region"] or "not stated",
            }
            for p in lightest
        ]
        columns = {"label": None, "region": "Client's region"} | dict.fromkeys(
            ["round_trip_s", "tls_p50_s", "ttft_p50_s", "round_trip_share"]
        )
        yield build(
            "network",
            "The network's part",
            rows,
            columns | {"tls_p50_s": "TLS handshake"},
            "Against each target's lowest median TTFT.",
        )
    rows = []
    for point in firsts:
        run = next(run for run in runs.sources if run.manifest.id == point["run"])
        entries = run.parts[point["part"]].entries
        engine = next(
            (entry.engine for entry in entries if isinstance(entry, Start) and entry.target == point["target"]), {}
        )
        pin = run.manifest.plan.models.get(f"{point['family']}/{point['target']}", {})
        if engine.get("command") or "file" in pin:
            seen = {
                "build": engine.get("build"),
                "driver": engine.get("driver"),
                "cpu_features": engine.get("cpu_features"),
            }
            rows.append(
                point
                | seen
                | {
                    "file": pin.get("file"),
                    "sha256": pin.get("sha256"),
                    "command": shlex.join(engine.get("command", [])),
                }
            )
    if rows:
        columns = {
            "label": None,
            "build": None,
            "driver": None,
            "cpu_features": "Built for",
            "file": "Model file",
            "sha256": "SHA-256",
            "command": None,
        }
        yield build(
            "engines",
            "Engines that the study started",
            rows,
            columns,
            "The command is that of each target's first scenario.",
            (),
        )


def _scenario_words(scenario: Scenario, points: list[Figures]) -> str:
    durations = dict.fromkeys(seconds(point["duration_s"]) for point in points if point.get("duration_s"))
    short = any(found["code"] in ("incomplete", "stopped_early") for point in points for found in point["findings"])
    value = scenario.model_dump(mode="json")
    words = {
        "rounds": "requests left together from a barrier, in {rounds} measured rounds after {warmup} of warm-up",
        "concurrency": "each stream was refilled at once, in {repeats} with warm-ups left out",
        "sustained": "{load} load ran for " + " and ".join(durations) + ", gaps kept",
        "capacity": "requests left on "
        + ("a recorded" if value.get("trace") else "a {arrivals}")
        + " schedule, whatever the server did",
        "prefix_cache": "prompts with a shared opening were timed against prompts with none, in {repeats}",
        "reasoning": "replies ran to their natural end or the limit, in {repeats}",
        "quality": "each item was asked once, with no prefix, and graded by a program",
    }[scenario.notebook].format(**value | {"repeats": counted(value.get("repeats", 1), "repeat")})
    own = ", on the study's own prompts" if value.get("prompts") else ""
    sdk = ", through the OpenAI SDK" if scenario.client == "openai" else ""
    return f"In {scenario.name}, {words}{own}{sdk}{' (cut short at some points)' * short}."


def _run_words(run: Run) -> str:
    manifest, where = run.manifest, run.manifest.provenance
    if manifest.origin != "benchbook":
        return (
            f"Measured by {manifest.origin} on {manifest.started[:10]}, and recomputed by benchbook's method "
            f"{manifest.method} from that tool's own times and token counts; its latency ends at the last chunk."
        )
    measured = grouped((point for point in run.points if point["requests_ok"]), lambda point: point["scenario"])
    region = f", in {run.study.client_region}" if run.study.client_region else ""
    return (
        f"Measured on {manifest.started[:10]} with benchbook {where['packages'].get('benchbook', '')} (method "
        f"{manifest.method}, run {manifest.id}, seed {run.study.seed}, plan {manifest.plan_sha256[:12]}) from "
        f"{counted(where['cpu']['cores'], 'core')} of {where['cpu']['model']} with "
        f"{where['memory_bytes'] / 2**30:.0f} GiB, on {where['os']}{region}. "
        + " ".join(_scenario_words(run.study.scenario(name), points) for name, points in measured.items())
    )


def methods(runs: Runs) -> Parts:
    bases = dict.fromkeys(point["throughput_basis"] for point in runs.entries if point["requests_ok"])
    general = (
        "Times run from the write on an open connection: to the first token for TTFT, and to the finish reason for "
        "latency. Failed requests were not retried, and are counted apart from the times. Unless a finding says "
        "otherwise, token counts are the server's own, and input lengths include the chat template. "
    )
    general *= any(run.manifest.origin == "benchbook" for run in runs.sources)
    throughput = f"Throughput is {'; or '.join(BASES[basis] for basis in bases)}. " if bases else ""
    yield Heading("Methods")
    yield Text(
        [
            " ".join(map(_run_words, runs.sources))
            + f" {general}{throughput}Intervals are 95%, with the repeat as the unit."
        ]
    )


def notebooks(runs: Runs) -> Parts:
    """Addresses are from the current folder, where the page is written."""
    links = {}
    for run in runs.sources:
        for name in run.parts:
            if (page := run.path / name / "notebook.html").exists() or (
                run.manifest.finished and not run.manifest.files and page.with_suffix(".ipynb").exists()
            ):
                links[name + f" ({run.manifest.id})" * (len(runs.sources) > 1)] = quote(
                    os.path.relpath(page).replace(os.sep, "/")
                )
    if links:
        yield Heading("Executed notebooks")
        yield Links(links)


def glossary(runs: Runs) -> Parts:
    yield Heading("Glossary")
    yield Text([f"{term}: {meaning}" for term, meaning in _GLOSSARY.items()])
