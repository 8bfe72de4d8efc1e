"""Where a page's parts go: into the notebook, into the draft, and into files."""

import os
from base64 import b64encode
from collections.abc import Hashable, Sequence
from html import escape
from itertools import count
from urllib.parse import quote

import mistune
from IPython.display import display

from bench_core.report import reading, words, writers
from bench_core.report.draft import Draft
from bench_core.report.exports import Exports
from bench_core.report.figure import Chart
from bench_core.report.table import Table

DRAFT, ARTICLE = "draft.md", "article.md"
_ROWS_IN_VIEW = 18  # the page gives a table that much height
_IN_JUPYTERLAB = (  # which would break a figure from its interval, and set prose to the right
    "<style>.jp-RenderedHTML .table :is(td.word, td.number) {white-space: nowrap}"
    ".jp-RenderedHTML .table :is(th, td):not(.number) {text-align: left}"
    ".jp-RenderedHTML .table .scroll {overflow-x: auto} .jp-RenderedHTML figure.table {margin: 0}</style>"
)


class Output:
    draws = True

    def __init__(self, exports: Exports | None = None, draft: Draft | None = None) -> None:
        self.exports, self._draft = exports, draft
        self.tables: dict[str, Table] = {}
        self.shown = 0
        self.owner: Hashable = None  # the cell of another notebook that is being run
        self._owners: dict[tuple[str, str], Hashable] = {}
        self._prose: list[str] = []
        self.article: list[str] | None = None  # its pieces, while it is being written

    def own_name(self, kind: str, name: str) -> str:
        """Two notebooks may use one name. The later one's file gets a number."""
        names = (name if number == 1 else f"{name}-{number}" for number in count(1))
        return next(free for free in names if self._owners.setdefault((kind, free), self.owner) == self.owner)

    def hold(self, prose: str | None) -> None:
        """Prose of a section waits for the section's next result. None ends the section."""
        self._prose = [] if prose is None else [*filter(reading.is_heading, self._prose), prose]

    def heading(self, text: str) -> None:
        text = words.visible(text)
        self._add(f"<h2>{escape(text)}</h2>", f"## {writers.markdown_text(text)}")

    def text(self, lines: Sequence[str], warning: bool = False) -> None:
        lines = list(map(words.visible, lines))
        if len(lines) == 1:
            html, markdown = f"<p>{escape(lines[0])}</p>", writers.markdown_text(lines[0])
        else:
            html = "<ul>" + "".join(f"<li>{escape(line)}</li>" for line in lines) + "</ul>"
            markdown = "\n".join(f"- {writers.markdown_text(line)}" for line in lines)
        self._add(f'<div class="warning">{html}</div>' if warning else html, markdown)

    def links(self, pages: dict[str, str]) -> None:
        """To executed notebooks, by their text. The draft links to the notebook itself."""
        items = "".join(f'<li><a href="{escape(url)}">{escape(text)}</a></li>' for text, url in pages.items())
        lines = (f"- [{writers.markdown_text(text)}]({url.removesuffix('html')}ipynb)" for text, url in pages.items())
        self._add(f"<ul>{items}</ul>", "\n".join(lines))

    def table(self, table: Table) -> None:
        self.tables[table.name] = table
        html = _IN_JUPYTERLAB + writers.html(table)
        if self.exports:
            files = {f"tables/{table.name}.{kind}": data for kind, data in writers.files(table).items()}
            more = f"{len(table.rows)} rows; scroll for the rest. " if len(table.rows) > _ROWS_IN_VIEW else ""
            html += f'<p class="files">{more}This table as {self._export(files)}</p>'
        self._add(html, writers.markdown(table))

    def chart(self, chart: Chart) -> None:
        self._release_prose()
        alt = f"{chart.title}. {chart.caption}"
        self._display({"image/png": b64encode(chart.png).decode(), "text/plain": alt}, {"image/png": {"alt": alt}})
        if self.exports:
            self._export({f"figures/{chart.name}.png": chart.png, f"figures/{chart.name}.svg": chart.svg or b""})
        self._add(None, f"![{writers.markdown_text(chart.title)}](figures/{chart.name}.png)")

    def aside(self, html: str, plain: str = "") -> None:
        """For the screen only."""
        self._display({"text/html": f'<div class="tex2jax_ignore mathjax_ignore">{html}</div>', "text/plain": plain})

    def remark(self, text: str) -> None:
        self.aside(f'<div class="warning"><p>{escape(text)}</p></div>', text)

    def _export(self, files: dict[str, bytes]) -> str:
        """Returns links to the files, from the current folder, where the page is."""
        assert self.exports
        self.exports.write(files)
        links = []
        for name in files:
            url, kind = quote(os.path.relpath(self.exports.place / name).replace(os.sep, "/")), name.rpartition(".")[2]
            links.append(f'<a href="{url}"{" download" if kind == "xlsx" else ""}>{kind}</a>')
        return " ".join(links)

    def _release_prose(self) -> None:
        held, self._prose = self._prose, []
        for prose in held:
            self._add(str(mistune.html(prose)), prose)

    def _add(self, html: str | None, markdown: str) -> None:
        self._release_prose()
        self.shown += 1
        if html:
            self.aside(html, markdown)
        if self.article is not None:
            self.article.append(markdown.strip() if self.article else markdown.removeprefix("#"))  # that is its title
            if self.exports and self._draft:
                self.exports.write({ARTICLE: ("\n\n".join(self.article) + "\n").encode()})
        elif self.exports and self._draft:
            self._draft.add(markdown)
            self.exports.write({DRAFT: self._draft.text().encode()})
        while self.exports and self.exports.remarks:
            self.remark(self.exports.remarks.pop(0))

    def _display(self, data: dict[str, str], metadata: dict[str, object] | None = None) -> None:
        display(data, metadata=metadata, raw=True)


class Silent(Output):
    """Keeps the tables and the sentences, and draws nothing."""

    draws = False

    def __init__(self) -> None:
        super().__init__()
        self.sentences: list[str] = []

    def text(self, lines: Sequence[str], warning: bool = False) -> None:
        self.sentences += lines

    def _display(self, data: dict[str, str], metadata: dict[str, object] | None = None) -> None:
        return
