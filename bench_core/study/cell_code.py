"""Runs cells of a notebook in the user's workspace, outside that notebook."""

import ast
import contextlib
import traceback
from collections.abc import Iterator, Mapping
from typing import Any

from bench_core.errors import BadInput, Explained
from bench_core.study.notebook_file import Cell, Notebook, statements


@contextlib.contextmanager
def explained(place: str, passing: type[Exception] | tuple[()] = ()) -> Iterator[None]:
    """An error in a user's code becomes one line that says where it is."""
    try:
        yield
    except passing:
        raise
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename.startswith("<cell ")]
        if isinstance(error, SyntaxError):
            where, cause = f"{place}, line {error.lineno}", f"SyntaxError: {error.msg}"
        else:
            where = f"{frames[-1].filename[6:-1]}, line {frames[-1].lineno}" if frames else place
            cause = str(error) if isinstance(error, Explained) else f"{type(error).__name__}: {error}"
        raise BadInput(f"{where}: {cause}") from None


def _execute(body: list[ast.stmt], place: str, names: dict[str, Any]) -> None:
    exec(compile(ast.Module(body, []), f"<cell {place}>", "exec"), names)


def _defines_metric(statement: ast.stmt) -> bool:
    is_call = isinstance(statement, ast.Assign) and isinstance(statement.value, ast.Call)
    return is_call and ast.unparse(statement.value.func) in ("bc.Metric", "bench_core.Metric", "Metric")  # type: ignore[attr-defined]


def _is_constant(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]).isupper()


def namespace(notebook: Notebook, values: dict[str, Any]) -> dict[str, Any]:
    """What a cell may use of the others: their imports, functions and CONSTANTS, and the parameters."""
    names: dict[str, Any] = {"__name__": "__main__"} | parameters(notebook, values)
    for cell in (cell for cell in notebook.cells if cell.is_code):
        shared: list[ast.stmt] = [
            s
            for s in statements(cell.source)
            if isinstance(s, ast.Import | ast.ImportFrom | ast.FunctionDef) or (_is_constant(s) and _is_literal(s))
        ]
        with explained(notebook.place(cell)):
            _execute(shared, notebook.place(cell), names)
    return names


def _is_literal(statement: Any) -> bool:
    return not any(isinstance(node, ast.Call | ast.Attribute | ast.Name) for node in ast.walk(statement.value))


def parameters(notebook: Notebook, values: dict[str, Any]) -> dict[str, Any]:
    """Those that the notebook declares, with the values that a study gave them."""
    declared = notebook.parameters if notebook.tagged("parameters") else {}
    return {key: values.get(key, value) for key, value in declared.items()}


def metric_lines(notebook: Notebook) -> list[tuple[Cell, ast.stmt]]:
    """Each line that reads `name = bc.Metric(...)`."""
    cells = (cell for cell in notebook.cells if cell.is_code and "Metric(" in cell.source)
    return [(cell, line) for cell in cells for line in statements(cell.source) if _defines_metric(line)]


def evaluate(notebook: Notebook, cell: Cell, line: Any, names: dict[str, Any]) -> Any:
    """Runs an assignment, and returns its value."""
    with explained(notebook.place(cell)):
        _execute([line], notebook.place(cell), names)
        return names[ast.unparse(line.targets[0])]


def run(notebook: Notebook, cell: Cell, names: dict[str, Any]) -> Any:
    """Returns the value of a last line that is an expression, which a notebook would show."""
    place = notebook.place(cell)
    with explained(place):
        body = ast.parse(cell.source).body
        if not body or not isinstance(last := body[-1], ast.Expr):
            return _execute(body, place, names)
        _execute(body[:-1], place, names)
        return eval(compile(ast.Expression(last.value), f"<cell {place}>", "eval"), names)


def require_parameters(names: Mapping[str, Any]) -> None:
    """After a mistake in the parameters cell, a kernel still holds the values from before it."""
    for source in [cell for cell in names.get("In", []) if cell.startswith("# Parameters:")][-1:]:
        with explained("the parameters cell"):
            exec(compile(source, "<cell the parameters cell>", "exec"), dict(names))
