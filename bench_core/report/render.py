"""An executed notebook as one HTML page that needs no network."""

import re
from pathlib import Path
from typing import Any

import nbformat
from nbconvert import HTMLExporter

from bench_core.record.folder import write_atomic
from bench_core.report import reading
from bench_core.report.document import document, for_page
from bench_core.study import notebook_file

_HEADINGS_FOR_CONTENTS = 8


def render(notebook: Path, page: Path, title: str, points: str) -> None:
    """`points` is the address, from this page, of the one that shows each point."""
    template = Path(__file__).with_name("page.html.j2").read_text("utf-8")
    exporter = HTMLExporter(raw_template=template, exclude_anchor_links=True, default_preprocessors=[])
    executed = nbformat.read(notebook, 4)
    values = _for_a_reader(executed)
    parameters = "\n".join(f"{name} = {value!r}" for name, value in values.items())
    html, _ = exporter.from_notebook_node(executed, resources={"parameters": parameters})
    write_atomic(page, document(title, for_page(_with_contents(html), points)))


def _for_a_reader(executed: Any) -> dict[str, Any]:
    """Drops the prose of empty sections, and folds each result's code beside it. Returns the parameters as used."""
    nodes = {cell: executed.cells[cell.number - 1] for cell in notebook_file.cells_of(executed)}
    values: dict[str, Any] = {}
    for cell in (cell for cell in nodes if {"parameters", "injected-parameters"} & set(cell.tags)):
        values |= notebook_file.literals(cell.source)
    prose = reading.prose_kept(list(nodes), lambda cell: bool(nodes[cell].outputs))
    code = []
    for cell, node in nodes.items():
        node.metadata.is_setup = bool(reading.SETUP_TAGS & set(cell.tags))
        if cell.is_code and not node.metadata.is_setup:
            code.append(cell.source)
            if node.outputs:  # a section brings its own code
                is_call = re.fullmatch(r"((page = bc.Page|page.show)\(.*\)\s*)+", cell.source)
                node.metadata.folded, code = "" if is_call else reading.folded(code, values), []
            elif cell.sections and "page." in cell.source:  # its result is empty
                code.pop()
    executed.cells = [node for cell, node in nodes.items() if cell.is_code or cell in prose]
    return values


def _with_contents(html: str) -> str:
    """The list stands under the last title, so that an article before it keeps the first screen."""
    before, title, rest = html.rpartition("</h1>")
    links: list[str] = []

    def anchored(heading: re.Match[str]) -> str:
        links.append(f'<a href="#section-{len(links)}">{heading[1]}</a>')
        return f'<h2 id="section-{len(links) - 1}">{heading[1]}</h2>'

    rest = re.sub(r"<h2[^>]*>([^<]*)</h2>", anchored, rest)
    if len(links) >= _HEADINGS_FOR_CONTENTS:
        rest = rest.replace("<h2 ", f"<nav><h3>On this page</h3>{' '.join(links)}</nav><h2 ", 1)
    return before + title + rest
