"""Finds a scenario's class in its notebook, in the cell tagged "scenario"."""

from functools import lru_cache
from typing import Any

import bench_core
from bench_core.errors import BadInput
from bench_core.study import cell_code, notebook_file, workspace
from bench_core.study.notebook_file import Notebook
from bench_core.study.scenario import Scenario


def defining(notebook: Notebook) -> Notebook:
    """A notebook that is named like one of ours may leave the scenario to that."""
    ours = workspace.shipped(notebook.path.stem)
    for each in (notebook, *([notebook_file.read(ours)] if ours else [])):
        if each.tagged("scenario"):
            return each
    raise BadInput(f'{notebook.path.name} has no cell tagged "scenario". Copy that cell from one of our notebooks')


@lru_cache(maxsize=32)
def load(notebook: Notebook) -> type[Scenario]:
    """Runs that cell alone, so it imports what it needs."""
    cells = notebook.tagged("scenario")
    names: dict[str, Any] = {"__name__": "__main__", "bc": bench_core}
    for cell in cells:
        cell_code.run(notebook, cell, names)
    classes = [item for item in names.values() if isinstance(item, type) and issubclass(item, Scenario)]
    classes = [item for item in classes if item is not Scenario]
    with cell_code.explained(notebook.place(cells[-1])):
        if len(classes) != 1:
            raise BadInput(f"it must define one subclass of bc.Scenario, and defines {len(classes)}")
        return checked(classes[0])


def checked(model: type[Scenario]) -> type[Scenario]:
    model.model_rebuild()
    if model.recipe is Scenario.recipe:
        raise BadInput(f"{model.__name__} needs a method `recipe` that returns a bc.Recipe")
    for name in model.model_fields.keys() & {"family", "run", "seed", "budget", "written", "model"}:
        raise BadInput(f"{model.__name__} cannot have a field '{name}': benchbook uses that name")
    return model
