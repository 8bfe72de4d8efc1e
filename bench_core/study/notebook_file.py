"""A notebook's cells and what they declare, read without running anything."""

import ast
import contextlib
import hashlib
import json
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from bench_core.errors import BadInput
from bench_core.inputs.text import MIB, read_text

SECTION = "section:"
PROBLEM = "benchbook_problem"  # in the metadata of an output that reports a mistake in a notebook's code


class Cell(NamedTuple):
    number: int  # from 1, Markdown cells included
    id: str | None
    is_code: bool
    source: str
    tags: tuple[str, ...]

    @property
    def sections(self) -> list[str]:
        return [tag.removeprefix(SECTION).strip() for tag in self.tags if tag.startswith(SECTION)]


@dataclass(frozen=True)
class Notebook:
    path: Path
    cells: tuple[Cell, ...]

    def tagged(self, tag: str) -> list[Cell]:
        return [cell for cell in self.cells if tag in cell.tags]

    def place(self, cell: Cell) -> str:
        return f"{self.path.name}, cell {cell.number}"

    @property
    def sections(self) -> list[str]:
        return list(dict.fromkeys(name for cell in self.cells for name in cell.sections))

    def section(self, name: str) -> list[Cell]:
        return [cell for cell in self.cells if name in cell.sections]

    @property
    def parameter_names(self) -> list[str]:
        return assigned_names(self._parameters_source())

    @property
    def parameters(self) -> dict[str, Any]:
        return literals(self._parameters_source())

    def _parameters_source(self) -> str:
        for cell in self.tagged("parameters"):
            try:
                ast.parse(cell.source)
            except SyntaxError as error:
                raise BadInput(f"{self.place(cell)}, line {error.lineno}: {error.msg}") from None
            return cell.source
        raise BadInput(f"{self.path.name} is not a notebook with a cell tagged 'parameters'")

    @property
    def fingerprint(self) -> str:
        """Of its text and tags. Outputs, and the values of parameters, change with every run."""
        kept = [(cell.source, cell.tags) for cell in self.cells if "parameters" not in cell.tags]
        return hashlib.sha256(json.dumps(kept).encode()).hexdigest()


def cells_of(document: Any) -> tuple[Cell, ...]:
    return tuple(
        Cell(
            number,
            cell.get("id"),
            cell["cell_type"] == "code",
            "".join(cell["source"]),
            tuple(cell["metadata"].get("tags", [])),
        )
        for number, cell in enumerate(document["cells"], 1)
        if cell["cell_type"] != "raw"
    )


def read(path: Path) -> Notebook:
    return _parsed(path, read_text(path, 50 * MIB))


@lru_cache(maxsize=32)
def _parsed(path: Path, text: str) -> Notebook:
    try:
        return Notebook(path, cells_of(json.loads(text)))
    except (ValueError, LookupError, TypeError, AttributeError):
        raise BadInput(f"{path.name} is not a notebook") from None


@lru_cache(maxsize=1024)
def statements(source: str) -> list[ast.stmt]:
    """Those of a cell. One with IPython's magics, or a mistake, has none."""
    try:
        return ast.parse(source).body
    except SyntaxError:
        return []


def assigned_names(source: str) -> list[str]:
    nodes = (node for statement in statements(source) for node in ast.walk(statement))
    return [node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]


def literals(source: str) -> dict[str, Any]:
    """The values of the lines that read `name = literal`."""
    values = {}
    for statement in statements(source):
        if isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name):
            with contextlib.suppress(ValueError, TypeError):
                values[statement.targets[0].id] = ast.literal_eval(statement.value)
    return values
