"""Which notebooks may be run to analyse a run. They are the workspace's or benchbook's, and never the run's."""

import os
from pathlib import Path

from bench_core.errors import BadInput
from bench_core.inputs.text import note
from bench_core.study import notebook_file, workspace
from bench_core.study.fields import OWN_RUN_VARIABLE
from bench_core.study.model import Study

ACROSS_TARGETS = ("compare", "scaling", "deploy", "sizing", "history")  # they go with the report's notebook
# How the fingerprints of earlier releases' notebooks begin. `benchbook init` has left copies of them in workspaces.
_RELEASED = """
bb74d67bf52f 453c4cbf81c5 9a7c36ea66f5 342df8f8bba6 3f74e1c71fc9 4cd5c7a7bbeb 2eb48a1d484c 781bdde7f908 390faa7952f2
0911b1f2d2a4 d33c18665c04 9c50c5691707 6281e021c569 717f6ea0fe45 11a26cbf2ace bad635a2e0a6 11c8f9a6bfb1 7753a92af51e
ab7bb4480176
"""


def is_released(fingerprint: str) -> bool:
    return fingerprint[:12] in _RELEASED.split()


def current(path: Path) -> Path:
    """An unedited copy of an earlier release's notebook stands for today's."""
    return (is_released(notebook_file.read(path).fingerprint) and workspace.shipped(path.stem)) or path


def _here(named: Path | None, name: str) -> Path | None:
    """A manifest may be a stranger's, so a path in it counts only inside the workspace. Else its name is looked up."""
    if named and named.is_file() and not workspace.containing_run(named):
        is_ours = OWN_RUN_VARIABLE in os.environ or named.resolve().is_relative_to(workspace.root().resolve())
        if is_ours:
            return named
    try:
        return current(workspace.named("notebooks", named.stem if named else name, workspace.home()))
    except BadInput:
        return None


def scenario_notebook(study: Study, scenario: str, only_shipped: bool = False) -> Path | None:
    """None where this machine lacks the author's notebook."""
    pinned = study.scenario(scenario)
    return workspace.shipped(pinned.notebook) if only_shipped else _here(pinned.source, pinned.notebook)


def by_name(name: str) -> Path | None:
    return _here(None, name)


def report_notebook(study: Study) -> Path:
    found = _here(study.report_notebook, "report")
    if found is None:
        note("the study's own report notebook is not in this workspace, so report.ipynb is used.")
    return found or current(workspace.named("notebooks", "report", workspace.home()))


def report_notebooks(study: Study, only_shipped: bool = False) -> list[Path]:
    if only_shipped:
        return list(filter(None, map(workspace.shipped, ("report", *ACROSS_TARGETS))))
    return [report_notebook(study), *filter(None, map(by_name, ACROSS_TARGETS))]
