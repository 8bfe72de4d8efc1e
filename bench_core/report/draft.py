"""The page as one Markdown file, in the order of the running notebook, with that notebook's own prose."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from IPython import get_ipython

from bench_core.errors import BadInput
from bench_core.report import reading
from bench_core.study import notebook_file, workspace
from bench_core.study.fields import NOTEBOOK_VARIABLE
from bench_core.study.notebook_file import Cell, Notebook


class Running(NamedTuple):
    """The cell that is being executed. Outside a notebook, the whole program is one."""

    id: str | None = None  # JupyterLab says it, and papermill does not
    source: str = ""

    @classmethod
    def now(cls) -> tuple["Running", int]:
        """With the number of this execution."""
        shell = get_ipython()
        if shell is None:
            return cls(), 0
        cell_id = getattr(shell, "parent_header", {}).get("metadata", {}).get("cellId")
        return cls(cell_id, shell.history_manager.input_hist_raw[-1].strip()), shell.execution_count

    def is_cell(self, cell: Cell) -> bool:
        return cell.is_code and (cell.id == self.id if self.id else cell.source.strip() == self.source)


def running_notebook() -> Notebook | None:
    """As it was last saved. Plain papermill does not say which it runs, so the report notebook is tried too."""
    cell = Running.now()[0]
    if not cell.source:
        return None
    names = [os.environ.get(NOTEBOOK_VARIABLE), Path(os.environ.get("JPY_SESSION_NAME", "")).name]
    if names[1] and not Path(names[1]).exists():  # it was renamed while open, which changes the time of its entry
        names += map(str, sorted(Path().glob("*.ipynb"), key=lambda path: -path.stat().st_ctime_ns))
    for path in (*map(Path, filter(None, names)), workspace.named("notebooks", "report", workspace.home())):
        try:
            notebook = notebook_file.read(path.absolute())
        except BadInput:
            continue
        if any(map(cell.is_cell, notebook.cells)):
            return notebook
    return None


class Draft:
    def __init__(self, title: str, section: str | None = None) -> None:
        """With a `section`, it takes only that section's prose."""
        self._title, self._section = title, section
        self._pieces: dict[Running, list[str]] = {}
        self._execution = -1
        self._notebook: Notebook | None = None

    def add(self, markdown: str) -> None:
        """A cell that is run again replaces what it had added."""
        cell, execution = Running.now()
        if execution != self._execution:
            self._execution, self._notebook = execution, running_notebook() or self._notebook
            self._pieces = {old: pieces for old, pieces in self._pieces.items() if not (cell.id and old.id == cell.id)}
            self._pieces[cell] = []
        self._pieces[cell].append(markdown.strip())

    def text(self) -> str:
        left, parts = dict(self._pieces), [f"# {self._title}"]
        cells = self._notebook.cells if self._notebook else ()
        prose = reading.prose_kept(cells, lambda cell: any(ran.is_cell(cell) for ran in self._pieces))
        for cell in cells:
            if cell in prose and self._section in (None, *cell.sections):
                parts.append(re.sub(r"\A# .*", "", cell.source).strip())  # the draft has a title of its own
            for ran in [ran for ran in left if ran.is_cell(cell)]:
                parts += left.pop(ran)
        parts += [piece for pieces in left.values() for piece in pieces]
        return "\n\n".join(filter(None, parts)) + "\n"
