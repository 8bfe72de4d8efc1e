"""`plan` and `measure`, as a notebook calls them."""

import difflib
import os
import time
from collections.abc import Mapping
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Any

from bench_core.analysis.runs import Runs, load_runs, read_run
from bench_core.errors import BadInput, suggest
from bench_core.record import folder
from bench_core.runner import lifecycle, pinning, preview, progress
from bench_core.runner.lifecycle import MEASURE_VARIABLE
from bench_core.runner.measuring import measure_part
from bench_core.runner.plan import Draft, draft
from bench_core.study import loader, notebook_file, yaml_file
from bench_core.study.scenarios import SCENARIOS, STUDY_ONLY

_STUDY_KEYS = ("seed", "budget")
_OWN_KEYS = ("family", "run", *_STUDY_KEYS)


@dataclass(repr=False)
class NotebookPlan:
    """What `measure` will do. Displayed, it lists the points."""

    text: str
    draft: Draft | None = None  # of a run that the notebook makes itself
    run: Path | None = None
    parts: tuple[tuple[str, str], ...] = ()

    def __repr__(self) -> str:
        return self.text


def plan(scenario: str, parameters: Mapping[str, Any]) -> NotebookPlan:
    """Validates a notebook's parameters, given as its `globals()`. Sends nothing."""
    if scenario not in SCENARIOS:
        raise BadInput(f"there is no scenario '{scenario}'; {suggest(scenario, SCENARIOS)}")
    names = [name for name in SCENARIOS[scenario].model_fields if name not in STUDY_ONLY]
    _refuse_unknown([*names, *_OWN_KEYS], parameters.get("In", []))
    values = {
        name: _parsed(name, parameters[name]) for name in [*names, *_OWN_KEYS] if parameters.get(name) is not None
    }
    if "run" in values:
        return _of_run(Path(str(values["run"])).expanduser(), scenario, values.get("family"), values.get("name"))
    if "family" not in values:
        raise BadInput("parameters: set `family` to measure, or `run` to analyse a run folder.")
    family = values["family"]
    data = {key: values[key] for key in _STUDY_KEYS if key in values} | {
        "name": Path(family).stem if isinstance(family, str) else scenario,
        "families": family if isinstance(family, list) else [family],
        "scenarios": [{"notebook": scenario} | {name: values[name] for name in names if name in values}],
    }
    drafted = draft(loader.build_study(yaml_file.Document(data, Path.cwd(), {(): "parameters"})))
    return NotebookPlan(preview.describe(drafted, with_commands=False), draft=drafted)


def _parsed(name: str, value: Any) -> Any:
    """`papermill -p concurrency "[1, 8]"` hands over text."""
    is_yaml = isinstance(value, str) and value.lstrip().startswith(("[", "{")) and name not in ("name", "run")
    return (
        yaml_file.parse(value, f"parameter {name}", Path.cwd()).data
        if is_yaml and MEASURE_VARIABLE not in os.environ
        else value
    )


def _refuse_unknown(known: list[str], history: list[str]) -> None:
    """Papermill only warns of an unknown parameter, and a mistyped one in the cell would go unnoticed."""
    cells = [cell for cell in history if cell.startswith("# Parameters")]
    written = [cell for cell in cells if not cell.startswith("# Parameters\n")]  # that line alone is papermill's
    declared, latest = (
        notebook_file.assigned_names(group[-1]) if group else [] for group in (written or cells[:1], cells)
    )
    for name in (name for name in [*declared, *latest] if name not in known):
        # A notebook may declare parameters of its own, unless one looks like a misspelling of one that it lacks.
        if name not in declared or difflib.get_close_matches(name, set(known) - set(declared), cutoff=0.75):
            raise BadInput(f"parameters: '{name}' is unknown; {suggest(name, known)}")


def _of_run(run: Path, notebook: str, family: object, name: object) -> NotebookPlan:
    manifest = folder.read_manifest(run)
    study = folder.pinned_study(manifest, run)
    parts = [part for part in lifecycle.parts_of(manifest) if study.scenario(part[1]).notebook == notebook]
    if not parts:
        raise BadInput(f"{run} holds no {notebook} scenario. It has: {', '.join(s.notebook for s in study.scenarios)}.")
    for position, wanted in enumerate((family, name)):
        parts = [part for part in parts if part[position] == wanted] or parts
    points = [point for point in manifest.plan.points if (point.family, point.scenario) in parts]
    return NotebookPlan(preview.listing(study, points), run=run.resolve(), parts=tuple(parts))


def measure(plan: NotebookPlan) -> Runs:
    """Measures the plan into a new run folder. Given a `run` that is finished, it only reads that."""
    if plan.draft:
        return _measure_alone(plan.draft)
    assert plan.run
    manifest = folder.read_manifest(plan.run)
    if os.environ.get(MEASURE_VARIABLE) == manifest.id:  # only the runner that owns this run says so
        runner = os.getppid()

        def leave_if_orphaned() -> None:
            if os.getppid() != runner:
                os._exit(1)  # the worker sees its stdin close, stops its engine and corrects the status

        measure_part(plan.run, manifest, *plan.parts[0], tick=leave_if_orphaned)
    source = read_run(plan.run, [folder.part_name(*part) for part in plan.parts])
    return Runs([source], source.study.report)


def _measure_alone(drafted: Draft) -> Runs:
    from IPython.display import display

    run, manifest = pinning.pin(drafted, None)
    handle, shown_at = display({"text/plain": "Starting"}, raw=True, display_id=True), 0.0

    def show(text: str, share: float) -> None:
        if handle:
            handle.update(
                {"text/plain": text, "text/html": f'<progress value="{share:.3f}"></progress> {escape(text)}'}, raw=True
            )

    def tick() -> None:
        nonlocal shown_at
        if time.monotonic() - shown_at >= 1:
            shown_at, state = time.monotonic(), progress.read(run, drafted.study, drafted.points)
            show(f"{state.label}: {state.left}", state.share)

    with lifecycle.alive(run, manifest):
        for part in lifecycle.parts_of(manifest):
            if not any(end.status != "failed" for end in lifecycle.ends(run, manifest)):
                measure_part(run, manifest, *part, tick=tick)
        lifecycle.conclude(run, manifest)
        runs = load_runs(run)
        folder.write_json(run / folder.SUMMARY, runs.summary)
        lifecycle.seal(run, manifest)
    show(
        f'{manifest.status.capitalize()}. To analyse it again without measuring, set run = "{os.path.relpath(run)}". '
        "For the report and the tables as files, give that folder to `benchbook report`.",
        1,
    )
    return runs
