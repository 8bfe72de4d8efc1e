"""Pins a plan into a new run folder before the first request, and holds a later attempt to it."""

import time
from pathlib import Path
from typing import Any

from bench_core.engines import launch, model_files
from bench_core.errors import BadInput
from bench_core.inputs.text import sha256_of
from bench_core.record import folder, provenance
from bench_core.record.folder import Manifest, Plan
from bench_core.record.schema import FORMAT, METHOD
from bench_core.runner.plan import Draft, lacks
from bench_core.study import workspace
from bench_core.study.loader import Loaded
from bench_core.study.scenarios import Scenario
from bench_core.study.targets import LLAMA_ENGINES


def notebook_of(scenario: Scenario | None, avoid: tuple[Path, ...] = ()) -> Path:
    """The notebook to execute; for None, the report. One that lies in a folder to `avoid` gives way to ours."""
    name = scenario.notebook if scenario else "report"
    if scenario and scenario.source:
        return scenario.source
    found = workspace.find("notebooks", name, Path.cwd())
    is_foreign = any(found.resolve().is_relative_to(run.resolve()) for run in avoid)
    return workspace.SHIPPED / "notebooks" / f"{name}.ipynb" if is_foreign else found


def _inputs(plan: Draft, avoid: tuple[Path, ...]) -> dict[str, str]:
    hashes = {"report.notebook": sha256_of(notebook_of(None, avoid))}
    for scenario in plan.study.scenarios:
        paths = {key: getattr(scenario, key, None) for key in ("prompts", "trace")} | {
            "notebook": notebook_of(scenario, avoid)
        }
        for key, path in paths.items():
            if path and not path.is_file():
                raise BadInput(
                    f"{scenario.name}.{key}: there is no file {path}. Put it there, or in the current folder."
                )
            hashes |= {f"{scenario.name}.{key}": sha256_of(path)} if path else {}
    return hashes


def _models(plan: Draft) -> dict[str, dict[str, Any]]:
    """Access and disk are checked for all models before any is fetched. A target whose engine is missing gets none."""
    local = [
        (family, target)
        for family, target in plan.used()
        if target.engine in LLAMA_ENGINES and not launch.missing(target)
    ]
    pins: dict[str, dict[str, Any]] = {}
    place = ""
    try:
        sources = []
        for family, target in local:
            place = plan.loaded.place(family, target.name)
            sources.append(None if target.model_file else model_files.find(target))
        place = ""
        if any(sources):
            model_files.require_disk([source for source in sources if source])
        for (family, target), source in zip(local, sources, strict=True):
            place = plan.loaded.place(family, target.name)
            pins[f"{family}/{target.name}"] = model_files.fetch(target, source)
        for family, target in plan.used():
            if target.tokenizer:
                place = plan.loaded.place(family, target.name)
                pins.setdefault(f"{family}/{target.name}", {})["tokenizer"] = model_files.fetch_tokenizer(
                    target.tokenizer
                )[1]
    except BadInput as error:
        raise BadInput(f"{place}{error}") from None
    for family, target in local:
        if not target.settings.context:  # whoever sets a longer one has arranged for it
            plan.require_fit(
                family, target, pins[f"{family}/{target.name}"]["context"], "what the model was trained for"
            )
    return pins


def _require_ready(plan: Draft) -> None:
    if problems := lacks(plan):
        raise BadInput("\n".join(problems))


def default_folder(study: str, run_id: str) -> Path:
    return workspace.root() / "outputs" / folder.slug(study) / run_id


def pin(plan: Draft, out: Path | None, earlier: Manifest | None = None) -> tuple[Path, Manifest]:
    """Makes the run folder. Nothing is written there unless all is in order. The caller writes the manifest."""
    run_id = folder.new_id()
    run = (out or default_folder(plan.study.name, run_id)).resolve()
    folder.require_empty(run)
    _require_ready(plan)
    inputs, models = _inputs(plan, ()), _models(plan)
    if earlier:
        _require_same(
            earlier.plan, {key: value for key, value in inputs.items() if not key.endswith(".notebook")}, models
        )
    folder.create(run)
    pinned = Plan(
        study=plan.study.pinned(run),
        points=plan.points,
        overrides=plan.loaded.overrides,
        notes=plan.notes,
        inputs=inputs,
        models=models,
    )
    now = time.time()
    return run, Manifest(
        format=FORMAT,
        status="running",
        id=run_id,
        started=folder.timestamp(now),
        started_unix_s=now,
        plan=pinned,
        plan_sha256=provenance.plan_hash(pinned),
        code=provenance.code_hashes(),
        provenance=provenance.describe(),
    )


def _require_same(pinned: Plan, inputs: dict[str, str], models: dict[str, dict[str, Any]]) -> None:
    changed = [name for name, digest in inputs.items() if pinned.inputs.get(name) != digest]
    changed += [
        f"the model or tokenizer of {name}" for name, pin in models.items() if pinned.models.get(name, pin) != pin
    ]
    if changed:
        raise BadInput(
            f"{', '.join(changed)} changed since the plan was pinned. Restore that, or start a new run from the study."
        )


def reopen(run: Path) -> tuple[Draft, Manifest]:
    """A run's pinned plan, with its revisions, ready to be measured."""
    manifest = folder.read_manifest(run)
    if manifest.origin != "benchbook":
        raise BadInput(f"{run} was imported from {manifest.origin}, so there is no plan to measure.")
    if not provenance.plan_is_intact(run):
        raise BadInput(
            f"the plan in {run / folder.MANIFEST} was changed after it was pinned. Restore it, or start a new run."
        )
    plan = Draft(
        Loaded(folder.pinned_study(manifest, run), list(manifest.plan.overrides)),
        manifest.plan.points,
        manifest.plan.notes,
    )
    for family, target in plan.used():
        pinned = manifest.plan.models.get(f"{family}/{target.name}", {})
        target.revision = pinned.get("revision", target.revision)
        if target.tokenizer:
            target.tokenizer.revision = pinned.get("tokenizer", {}).get("revision", target.tokenizer.revision)
    return plan, manifest


def require_resumable(plan: Draft, manifest: Manifest, run: Path) -> None:
    if manifest.method != METHOD or manifest.code["measuring"] != provenance.code_hashes()["measuring"]:
        raise BadInput(
            f"benchbook's measuring code changed since {run} began, so its parts would not match. Use `run --from`."
        )
    _require_ready(plan)
    models = _models(plan)
    _require_same(manifest.plan, _inputs(plan, (run,)), models)
    if unpinned := models.keys() - manifest.plan.models.keys():
        raise BadInput(
            f"{', '.join(unpinned)} had no engine when this run began, so no model was pinned. Use `run --from`."
        )
