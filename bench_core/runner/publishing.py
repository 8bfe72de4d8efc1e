"""From finished rows to the summary, the pages and the printed table."""

import gc
import importlib
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from bench_core.errors import BadInput, Explained
from bench_core.record import folder
from bench_core.record.folder import Manifest
from bench_core.runner import lifecycle, notebooks, pinning, terminal
from bench_core.runner.terminal import say
from bench_core.study import loader

_MAX_FINDINGS_SAID = 12


def preload() -> None:
    """Imports what publishing needs. It is called while the first kernel starts, when a core is idle."""
    for module in ("bench_core.report.parts", "bench_core.report.render"):
        importlib.import_module(module)


def finish(run: Path, manifest: Manifest) -> int:
    """Writes the summary, the pages and the hashes. Returns the exit status."""
    for stale in ("tables", "figures"):
        shutil.rmtree(run / stale, ignore_errors=True)
    pages = [(part, run / folder.part_name(*part)) for part in lifecycle.parts_of(manifest)]
    try:
        status = _publish([run], run, {}, {f"{family} × {scenario}": path for (family, scenario), path in pages})
    except Explained as error:
        manifest.status, manifest.reason = "failed", manifest.reason or str(error)
        status = 1
    lifecycle.seal(run, manifest)
    return status if manifest.status == "complete" else 1


def report(paths: list[Path], overrides: list[str], out: Path | None) -> int:
    manifests = {path: folder.read_manifest(path) for path in paths}
    first = min(manifests, key=lambda path: manifests[path].started_unix_s)
    study = folder.pinned_study(manifests[first], first)
    settings = loader.report_settings(study.report, overrides).model_dump(mode="json")
    out = (out or pinning.default_folder(study.name, f"report-{folder.new_id()}")).absolute()
    if inside := [path for path in paths if out.resolve().is_relative_to(path.resolve())]:
        raise BadInput(
            f"the report would be written inside {inside[0]}, and a run is never changed. Give another --out."
        )
    folder.require_empty(out)
    changed = {key: value for key, value in settings.items() if value is not None}
    status = _publish(paths, out, changed, {})
    return 1 if any(manifest.status != "complete" for manifest in manifests.values()) else status


def _publish(paths: list[Path], out: Path, settings: dict[str, Any], scenario_pages: dict[str, Path]) -> int:
    import pyarrow

    from bench_core.analysis.runs import load_runs
    from bench_core.report.parts import main_table

    runs = load_runs(*paths, **settings)
    out.mkdir(parents=True, exist_ok=True)
    folder.write_json(out / folder.SUMMARY, runs.summary)
    title, verdicts = runs.sources[0].study.name, {point["verdict"] for point in runs.entries}
    terminal.show_results(main_table(runs), _findings(runs.entries))
    del runs  # the report's kernel reads the rows again, and a long run's rows are large
    gc.collect()
    pyarrow.default_memory_pool().release_unused()
    parameters = settings | {"run": [os.path.relpath(path.resolve(), out.resolve()) for path in paths], "out": "."}
    source = pinning.notebook_of(None, avoid=tuple(paths))
    with ThreadPoolExecutor(1) as pool:
        executing = pool.submit(notebooks.execute, source, out / "report.ipynb", parameters, {})
        from bench_core.report.render import render

        for name, part in scenario_pages.items():
            if (part / "notebook.ipynb").exists() and not (part / "notebook.html").exists():
                render(part / "notebook.ipynb", part / "notebook.html", f"{title} · {name}")
    if (out / "report.ipynb").exists():
        render(out / "report.ipynb", out / "index.html", title)
    if problem := executing.result():
        raise Explained(problem)
    say(f"Report: {terminal.shown(out / 'index.html')}")
    return 1 if "skipped" in verdicts else 3 if "invalid" in verdicts else 0


def _findings(points: list[dict[str, Any]]) -> list[str]:
    """Each kind of finding once for a target, the gravest first."""
    found = [
        (point, item)
        for point in points
        for item in point["findings"]
        if item["severity"] != "note" or item["code"] == "skipped"
    ]
    found.sort(key=lambda pair: pair[1]["severity"] == "caveat")
    firsts: dict[tuple[str, str], str] = {}
    for point, item in found:
        firsts.setdefault((point["label"], item["code"]), f"{item['code']}: {item['message']}")
    labels: dict[str, list[str]] = {}
    for (label, _), message in firsts.items():
        labels.setdefault(message, []).append(label)
    lines = [f"- {', '.join(names)}: {message}" for message, names in labels.items()]
    return lines[:_MAX_FINDINGS_SAID] + ["- The report lists more."] * (len(lines) > _MAX_FINDINGS_SAID)
