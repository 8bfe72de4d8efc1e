"""A scenario that is written in a notebook, in the cell tagged "scenario"."""

from typing import Any

import bench_core
from bench_core.errors import BadInput
from bench_core.study import cell_code
from bench_core.study.notebook_file import Notebook
from bench_core.study.scenarios import OwnScenario


def load(notebook: Notebook) -> type[OwnScenario]:
    """Runs that cell alone, so it imports what it needs."""
    cells = notebook.tagged("scenario")
    names: dict[str, Any] = {"__name__": "__main__", "bc": bench_core}
    for cell in cells:
        cell_code.run(notebook, cell, names)
    classes = [item for item in names.values() if isinstance(item, type) and issubclass(item, OwnScenario)]
    classes = [item for item in classes if item is not OwnScenario]
    with cell_code.explained(notebook.place(cells[-1])):
        if len(classes) != 1:
            raise BadInput(f"it must define one subclass of bc.Scenario, and defines {len(classes)}")
        return checked(classes[0])


def checked(model: type[OwnScenario]) -> type[OwnScenario]:
    model.model_rebuild()
    if model.recipe is OwnScenario.recipe:
        raise BadInput(f"{model.__name__} needs a method `recipe` that returns a bc.Recipe")
    for name in model.model_fields.keys() & {"family", "run", "seed", "budget", "written", "model"}:
        raise BadInput(f"{model.__name__} cannot have a field '{name}': benchbook uses that name")
    return model


def defaults(model: type[OwnScenario]) -> dict[str, Any]:
    """Those of its own fields. They are validated like values from a study, so that "20s" is a duration."""
    fields = {name: field for name, field in model.model_fields.items() if name not in OwnScenario.model_fields}
    return {
        name: field.get_default(call_default_factory=True) for name, field in fields.items() if not field.is_required()
    }
