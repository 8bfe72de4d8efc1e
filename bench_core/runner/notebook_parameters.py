"""The values of a running notebook's parameters, and what its user should know about them."""

import difflib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bench_core.errors import BadInput, suggest
from bench_core.runner.lifecycle import MEASURE_VARIABLE
from bench_core.study import notebook_file, workspace, yaml_file
from bench_core.study.scenario import PinnedScenario

STUDY_KEYS = ("seed", "budget")
_OWN_KEYS = ("family", "run", *STUDY_KEYS)
_PATHS = ("family", "run", "prompts", "trace")


def read(parameters: Mapping[str, Any], fields: list[str]) -> tuple[dict[str, Any], list[str]]:
    """The values that are set, and remarks on them."""
    known = [*fields, *_OWN_KEYS]
    cells = [cell for cell in parameters.get("In", []) if cell.startswith("# Parameters")]
    written = [cell for cell in cells if not cell.startswith("# Parameters\n")]  # that line alone is papermill's
    declared = notebook_file.assigned_names((written or cells[:1] or [""])[-1])
    latest = notebook_file.assigned_names(cells[-1]) if cells else []
    remarks = _check_names(known, declared, latest)
    # A kernel keeps the value of a line that was deleted.
    earlier = {name for cell in written[:-1] for name in notebook_file.assigned_names(cell)}
    deleted = [name for name in known if name in earlier and name not in (*declared, *latest)]
    values = {
        name: _parsed(name, parameters[name])
        for name in known
        if parameters.get(name) is not None and name not in deleted
    }
    return values, remarks + [
        f"`{name}` is no longer in the parameters cell, so its default applies." for name in deleted
    ]


def _parsed(name: str, value: Any) -> Any:
    if not isinstance(value, str | os.PathLike) or MEASURE_VARIABLE in os.environ:
        return value
    text = os.fspath(value)
    if text.lstrip().startswith(("[", "{")) and name not in ("name", "run"):  # as from `papermill -p NAME "[1, 8]"`
        return yaml_file.parse(text, f"parameter {name}", Path.cwd()).data
    is_path = name in _PATHS and (name != "family" or workspace.locate(text).is_file())
    is_whole = os.path.isabs(os.path.expanduser(text))  # only such a path is recorded whole
    return os.path.relpath(workspace.locate(text)) if is_path and not is_whole else text


def _check_names(known: list[str], declared: list[str], latest: list[str]) -> list[str]:
    """Papermill only warns of an unknown parameter, and a mistyped one in the cell would go unnoticed."""
    remarks = []
    for name in dict.fromkeys(name for name in [*declared, *latest] if name not in known):
        # A notebook may declare parameters of its own, unless one looks like a misspelling of one that it lacks.
        if name not in declared or difflib.get_close_matches(name, set(known) - set(declared), cutoff=0.75):
            raise BadInput(f"parameters: '{name}' is unknown; {suggest(name, known)}")
        for near in difflib.get_close_matches(name, known, n=1, cutoff=0.75):
            remarks.append(f"`{name}` changes nothing that is measured. Did you mean `{near}`?")
    return remarks


def unused(values: dict[str, Any], pinned: PinnedScenario) -> list[str]:
    """A remark on the parameters that were set otherwise than in the run that is analysed."""
    measured = pinned.values()
    differing = [
        f"{name} = {value!r} (the run has {measured[name]!r})"
        for name, value in values.items()
        if name in measured and name not in _PATHS and measured[name] not in (value, [value], {"1": value})
        if not _is_usual(name, value, pinned.notebook)
    ]
    return [f"not used, because `run` is set: {'; '.join(differing)}. To measure, set run = None."] if differing else []


def _is_usual(name: str, value: Any, notebook: str) -> bool:
    ours = workspace.shipped(notebook)
    return ours is not None and notebook_file.read(ours).parameters.get(name) == value
