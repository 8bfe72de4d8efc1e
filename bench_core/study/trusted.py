"""Which notebooks may be run to analyse a run. They are the workspace's or benchbook's, and never the run's."""

import os
from pathlib import Path

from bench_core.errors import BadInput
from bench_core.inputs.text import note
from bench_core.study import workspace
from bench_core.study.fields import OWN_RUN_VARIABLE
from bench_core.study.model import Study


def _here(named: Path | None, name: str) -> Path | None:
    """A manifest may be a stranger's, so a path in it counts only inside the workspace. Else its name is looked up."""
    if named and named.is_file() and not workspace.containing_run(named):
        is_ours = OWN_RUN_VARIABLE in os.environ or named.resolve().is_relative_to(workspace.root().resolve())
        if is_ours:
            return named
    try:
        return workspace.named("notebooks", named.stem if named else name, workspace.home())
    except BadInput:
        return None


def shipped(name: str) -> Path | None:
    return {path.stem: path for path in workspace.SHIPPED.glob("notebooks/*.ipynb")}.get(name)


def scenario_notebook(study: Study, scenario: str) -> Path | None:
    """None where this machine lacks the author's notebook."""
    return _here(study.scenario(scenario).source, study.scenario(scenario).notebook)


def by_name(name: str) -> Path | None:
    return _here(None, name)


def report_notebook(study: Study) -> Path:
    found = _here(study.report_notebook, "report")
    if found is None:
        note("the study's own report notebook is not in this workspace, so report.ipynb is used.")
    return found or workspace.named("notebooks", "report", workspace.home())
