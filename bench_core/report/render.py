"""An executed notebook as one HTML page that needs no network."""

import re
from pathlib import Path

import nbformat
from nbconvert import HTMLExporter

from bench_core.record.folder import write_atomic

_HEADINGS_FOR_CONTENTS = 8


def render(notebook: Path, page: Path, title: str) -> None:
    template = Path(__file__).with_name("page.html.j2").read_text("utf-8")
    exporter = HTMLExporter(raw_template=template, exclude_anchor_links=True, default_preprocessors=[])
    html, _ = exporter.from_notebook_node(nbformat.read(notebook, 4), resources={"title": title})
    write_atomic(page, _with_contents(html).encode())


def _with_contents(html: str) -> str:
    links: list[str] = []

    def anchored(heading: re.Match[str]) -> str:
        links.append(f'<a href="#section-{len(links)}">{heading[1]}</a>')
        return f'<h2 id="section-{len(links) - 1}">{heading[1]}</h2>'

    html = re.sub(r"<h2[^>]*>([^<]*)</h2>", anchored, html)
    if len(links) < _HEADINGS_FOR_CONTENTS:
        return html
    return html.replace(
        '<h2 id="section-1">', f'<nav><h3>On this page</h3>{" ".join(links[1:])}</nav><h2 id="section-1">', 1
    )
