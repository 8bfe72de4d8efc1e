"""Runs cells of a notebook in the user's workspace, outside that notebook."""

import ast
import contextlib
import traceback
from collections.abc import Iterator
from typing import Any

from bench_core.errors import BadInput, Explained
from bench_core.study.notebook_file import Cell, Notebook, statements


@contextlib.contextmanager
def explained(place: str) -> Iterator[None]:
    """An error in a user's code becomes one line that says where it is."""
    try:
        yield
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


def namespace(notebook: Notebook) -> dict[str, Any]:
    """What a cell may use of the others: their imports, their functions and the parameters."""
    names: dict[str, Any] = {"__name__": "__main__"} | (notebook.parameters if notebook.tagged("parameters") else {})
    for cell in (cell for cell in notebook.cells if cell.is_code):
        shared: list[ast.stmt] = [
            s for s in statements(cell.source) if isinstance(s, ast.Import | ast.ImportFrom | ast.FunctionDef)
        ]
        with explained(notebook.place(cell)):
            _execute(shared, notebook.place(cell), names)
    return names


def run(notebook: Notebook, cell: Cell, names: dict[str, Any]) -> Any:
    """Returns the value of a last line that is an expression, which a notebook would show."""
    place = notebook.place(cell)
    with explained(place):
        body = ast.parse(cell.source).body
        if not body or not isinstance(last := body[-1], ast.Expr):
            return _execute(body, place, names)
        _execute(body[:-1], place, names)
        return eval(compile(ast.Expression(last.value), f"<cell {place}>", "eval"), names)
