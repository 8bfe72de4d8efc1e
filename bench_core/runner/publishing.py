"""From finished rows to the summary, the pages and the printed table."""

import contextlib
import gc
import importlib
import json
import os
import shlex
import shutil
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from bench_core.errors import BadInput, Explained
from bench_core.record import folder, rebuilt
from bench_core.record.folder import Manifest
from bench_core.report.document import POINTS
from bench_core.runner import lifecycle, notebooks, pinning, terminal
from bench_core.runner.terminal import say
from bench_core.study import loader, trusted
from bench_core.study.fields import OWN_RUN_VARIABLE

if TYPE_CHECKING:
    from bench_core.analysis.runs import Runs
    from bench_core.analysis.summary import Summary
    from bench_core.report.table import Table

_MAX_FINDINGS_SAID = 12
_MANY_POINTS, _FEW_ROWS_BYTES = 200, 30_000_000
StartReport = Callable[[], Future[str | None]]


def preload() -> None:
    """Imports what the printed table needs. It is called while the first kernel starts, before any measuring."""
    importlib.import_module("bench_core.report.results")


@contextlib.contextmanager
def report_kernel(
    source: Path, paths: list[Path], out: Path, settings: dict[str, Any], is_own_run: bool = False
) -> Iterator[StartReport]:
    """Starts the report's kernel now. What it yields lets the notebook run, as leaving the block does.

    Started beside the first scenario's kernel, which loads the same libraries, it is idle before the first request.
    """
    parameters = settings | {"run": [os.path.relpath(path.resolve(), out.resolve()) for path in paths], "out": "."}
    env, go = {OWN_RUN_VARIABLE: "1"} if is_own_run else {}, threading.Event()
    with ThreadPoolExecutor(1) as pool:
        executing = pool.submit(notebooks.execute, source, out / "report.ipynb", parameters, env, go)

        def start() -> Future[str | None]:
            go.set()
            return executing

        try:
            yield start
        finally:
            go.set()


def remove_exports(place: Path) -> None:
    """Those of an earlier attempt at a run that is not sealed."""
    for stale in ("tables", "figures", "requests"):
        shutil.rmtree(place / stale, ignore_errors=True)
    (place / "claims.json").unlink(missing_ok=True)


def finish(run: Path, manifest: Manifest, start_report: StartReport | None) -> int:
    """Writes the summary, any pages and the hashes. Returns the exit status."""
    remove_exports(run)
    try:
        if start_report:
            status = _publish(_summarize([run], run, {}), [run], run, {}, start_report, lifecycle.parts_of(manifest))
        else:
            status = _only_print(run)
    except Explained as error:
        manifest.status, manifest.reason = "failed", manifest.reason or str(error)
        status = 1
    lifecycle.seal(run, manifest)
    return status if manifest.status == "complete" else 1


def report(paths: list[Path], overrides: list[str], out: Path | None) -> int:
    manifests = {path: folder.read_manifest(path) for path in paths}
    first = min(manifests, key=lambda path: manifests[path].started_unix_s)
    study = folder.pinned_study(manifests[first], first)
    chosen, source = loader.report_settings(study.report, overrides)
    settings = chosen.model_dump(mode="json")
    source = source or trusted.report_notebook(study)
    out = (out or pinning.default_folder(study.name, f"report-{folder.new_id()}")).absolute()
    if inside := [path for path in paths if out.resolve().is_relative_to(path.resolve())]:
        raise BadInput(
            f"the report would be written inside {inside[0]}, and a run is never changed. Give another --out."
        )
    folder.require_empty(out)
    changed = {key: value for key, value in settings.items() if value is not None}
    answer = None if _is_worth_two_cores(manifests) else _summarize(paths, out, changed)
    out.mkdir(parents=True, exist_ok=True)
    with report_kernel(source, paths, out, changed) as start_report:
        start_report()
        status = _publish(answer or _summarize(paths, out, changed), paths, out, changed, start_report, [])
    studies = (folder.pinned_study(manifest, path) for path, manifest in manifests.items())
    used = [trusted.scenario_notebook(each, scenario.name) for each in studies for scenario in each.scenarios]
    are_ours = all(used) and pinning.are_shipped(
        filter(None, [*used, source, *map(trusted.by_name, trusted.ACROSS_TARGETS)])
    )
    rebuilt.seal(
        out, manifests, changed, own_notebooks=not are_ours or any(m.own_notebooks for m in manifests.values())
    )
    return 1 if any(manifest.status != "complete" for manifest in manifests.values()) else status


def _is_worth_two_cores(manifests: dict[Path, Manifest]) -> bool:
    """The command and the report's kernel each read the runs. Many points take long, and many rows much memory."""
    points = [point for manifest in manifests.values() for point in manifest.plan.points]
    size = sum(file.stat().st_size for path in manifests for file in path.glob("*/requests.parquet"))
    return len(points) >= _MANY_POINTS and size < _FEW_ROWS_BYTES


class _Answer(NamedTuple):
    study: str
    tables: "list[Table]"
    warnings: list[str]
    status: int  # by the validity of its points


def _answer(runs: "Runs", out: Path) -> _Answer:
    """Writes the summary."""
    from bench_core.report import results

    folder.write_json(out / folder.SUMMARY, runs.summary)
    verdicts = {point.verdict for point in runs.summaries}
    status = 1 if "skipped" in verdicts else 3 if "invalid" in verdicts else 0
    return _Answer(runs.sources[0].study.name, results.tables(runs), _findings(runs.summaries), status)


def _show(answer: _Answer, claims: list[dict[str, Any]]) -> None:
    terminal.show_claims(claims)
    for table in answer.tables:
        terminal.show_results(table, answer.warnings if table is answer.tables[-1] else [])


def _only_print(run: Path) -> int:
    from bench_core.analysis.runs import load_runs
    from bench_core.report.page import silent

    answer = _answer(runs := load_runs(run), run)
    _show(answer, msgspec.to_builtins(silent(runs, only_shipped=False)[0].claims()))
    say(f"For the article, its charts and the page: benchbook report {shlex.quote(terminal.shown(run))}")
    return answer.status


def _summarize(paths: list[Path], out: Path, settings: dict[str, Any]) -> _Answer:
    """Writes the summary, and each point's page and requests."""
    import pyarrow

    from bench_core.analysis.runs import load_runs
    from bench_core.report import point_pages

    runs = load_runs(*paths, **settings)
    (out / "requests").mkdir(parents=True, exist_ok=True)
    answer = _answer(runs, out)
    for name, data in (point_pages.request_files(runs) | {POINTS: point_pages.points_page(runs, out)}).items():
        folder.write_atomic(out / name, data)
    del runs  # the report's kernel reads the rows again, and a long run's rows are large
    gc.collect()
    pyarrow.default_memory_pool().release_unused()
    return answer


def _publish(
    answer: _Answer,
    paths: list[Path],
    out: Path,
    settings: dict[str, Any],
    start_report: StartReport,
    parts: list[tuple[str, str]],
) -> int:
    """Writes the pages, and prints the claims and then the tables. Returns the exit status."""
    executing = start_report()
    from bench_core.analysis.runs import load_runs
    from bench_core.report.page import CLAIMS, silent
    from bench_core.report.render import render

    for family, scenario in parts:
        part = out / folder.part_name(family, scenario)
        if (part / "notebook.ipynb").exists() and not (part / "notebook.html").exists():
            title = f"{answer.study} · {family} × {scenario}"
            render(part / "notebook.ipynb", part / "notebook.html", title, f"../{POINTS}")
    problem = executing.result()
    if (out / "report.ipynb").exists():
        render(out / "report.ipynb", out / "index.html", answer.study, POINTS)
    if not (out / CLAIMS).exists():  # a report notebook of the user's own need not ask for them
        folder.write_json(out / CLAIMS, silent(load_runs(*paths, **settings), only_shipped=False)[0].claims())
    _show(answer, json.loads((out / CLAIMS).read_bytes()))
    say(f"Report: {terminal.shown(out / 'index.html')}")
    if problem:
        say(f"Error: {problem}", error=True)
    return 1 if problem else answer.status


def _findings(points: "list[Summary]") -> list[str]:
    """Each kind of finding once for a target, the gravest first."""
    found = [
        (point, item)
        for point in points
        for item in point.findings
        if item.severity != "note" or item.code == "skipped"
    ]
    found.sort(key=lambda pair: pair[1].severity == "caveat")
    firsts: dict[tuple[str, str], str] = {}
    for point, item in found:
        firsts.setdefault((point.label, item.code), f"{item.code}: {item.message}")
    labels: dict[str, list[str]] = {}
    for (label, _), message in firsts.items():
        labels.setdefault(message, []).append(label)
    lines = [f"- {', '.join(names)}: {message}" for message, names in labels.items()]
    return lines if len(lines) <= _MAX_FINDINGS_SAID else [*lines[:_MAX_FINDINGS_SAID], "- The report lists more."]
