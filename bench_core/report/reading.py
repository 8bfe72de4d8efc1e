"""How a notebook's cells are shown to a reader: which prose is kept, and the code beside each result."""

import ast
import re
from collections.abc import Callable, Mapping, Sequence
from html import escape
from itertools import takewhile
from typing import Any

from bench_core.study.notebook_file import Cell, statements

SETUP_TAGS = {"setup", "parameters", "injected-parameters"}


def is_heading(source: str) -> bool:
    return bool(re.match(r"#+ ", source))


def prose_kept(cells: Sequence[Cell], has_result: Callable[[Cell], bool]) -> set[Cell]:
    """A section's heading needs a result in that section, and its other prose one before the next prose."""
    kept = set()
    for at, cell in enumerate(cells):
        if cell.is_code or SETUP_TAGS & set(cell.tags):
            continue
        later = [other for other in cells[at + 1 :] if set(other.sections) & set(cell.sections)]
        if not is_heading(cell.source):
            later = list(takewhile(lambda other: other.is_code, later))
        if not cell.sections or any(other.is_code and has_result(other) for other in later):
            kept.add(cell)
    return kept


def folded(sources: Sequence[str], values: Mapping[str, Any], place: str = "") -> str:
    """Code as HTML that opens on a click, under the values of the parameters that it uses."""
    source = "\n\n".join(sources)
    nodes = (node for statement in statements(source) for node in ast.walk(statement))
    used = dict.fromkeys(node.id for node in nodes if isinstance(node, ast.Name) and node.id in values)
    lines = [f"# {name} = {values[name]!r}" for name in used]
    title = f"Code ({place})" if place else "Code"
    text = "\n".join([*lines, source])
    return f'<details class="code"><summary>{escape(title)}</summary><pre>{escape(text)}</pre></details>'
