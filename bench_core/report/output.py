"""Where a page's parts go: into the notebook, into the draft, and into files."""

import copy
import os
import re
from base64 import b64encode
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from html import escape
from itertools import count
from urllib.parse import quote

import mistune
import pandas as pd
from IPython.display import display

from bench_core.record.folder import slug
from bench_core.report import reading, words, writers
from bench_core.report.claims import Claim
from bench_core.report.draft import Draft
from bench_core.report.exports import Exports
from bench_core.report.figure import Chart
from bench_core.report.table import Table
from bench_core.study.notebook_file import PROBLEM

DRAFT, ARTICLE = "draft.md", "article.md"
ARTICLE_SECTION = "article"
_ROWS_IN_VIEW = 18  # the page gives a table that much height
_IN_JUPYTERLAB = (  # which would break a figure from its interval, and set prose to the right
    "<style>.jp-RenderedHTML .table :is(td.word, td.number) {white-space: nowrap}"
    ".jp-RenderedHTML .table :is(th, td):not(.number) {text-align: left}"
    ".jp-RenderedHTML .table .scroll {overflow-x: auto} .jp-RenderedHTML figure.table {margin: 0}</style>"
)


Line = str | tuple[str, str]  # a pair opens in bold


@dataclass
class Flow:
    """What a page and its article share, since their parts come in one sequence."""

    shown: int = 0
    owner: Hashable = None  # the cell of another notebook that is being run
    prose: list[str] = field(default_factory=list)


class Output:
    draws = True

    def __init__(self, exports: Exports | None = None, draft: Draft | None = None) -> None:
        self.exports, self._draft, self._file = exports, draft, DRAFT
        self.tables: dict[str, Table] = {}
        self.flow = Flow()
        self._owners: dict[tuple[str, str], Hashable] = {}

    @property
    def is_article(self) -> bool:
        return self._file == ARTICLE

    def article(self, title: str) -> "Output":
        """Shows the title. What is returned writes into article.md, and not into the draft."""
        title, output = words.visible(title), copy.copy(self)
        output._file = ARTICLE
        output._draft = self._draft and Draft(writers.markdown_text(title), ARTICLE_SECTION)
        output._add(f"<h1>{escape(title)}</h1>", "")
        return output

    def own_name(self, kind: str, name: str) -> str:
        """Two notebooks may use one name. The later one's file gets a number."""
        name, owner = slug(f"{ARTICLE_SECTION}-{name}" if self.is_article else name), self.flow.owner
        names = (name if number == 1 else f"{name}-{number}" for number in count(1))
        return next(free for free in names if self._owners.setdefault((kind, free), owner) == owner)

    def hold(self, prose: str | None) -> None:
        """Prose of a section waits for the section's next result. None ends the section."""
        self.flow.prose = [] if prose is None else [*filter(reading.is_heading, self.flow.prose), prose]

    def heading(self, text: str) -> None:
        text = words.visible(text)
        self._add(f"<h2>{escape(text)}</h2>", f"## {writers.markdown_text(text)}")

    def text(self, lines: Sequence[Line], warning: bool = False) -> None:
        def written(line: Line, write: Callable[[str], str], bold: str) -> str:
            if isinstance(line, str):
                return write(words.visible(line))
            lead, rest = (write(words.visible(part)) for part in line)
            return f"{bold.format(lead)} {rest}"

        items = [written(line, escape, "<b>{}</b>") for line in lines]
        points = [written(line, writers.markdown_text, "**{}**") for line in lines]
        if len(lines) == 1:
            html, markdown = f"<p>{items[0]}</p>", points[0]
        else:
            html = "<ul>" + "".join(f"<li>{item}</li>" for item in items) + "</ul>"
            markdown = "\n".join(f"- {point}" for point in points)
        self._add(f'<div class="warning">{html}</div>' if warning else html, markdown)

    def code(self, text: str) -> None:
        text = words.visible(text)
        fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", text))])
        self._add(f"<pre>{escape(text)}</pre>", f"{fence}\n{text}\n{fence}")

    def links(self, pages: dict[str, str], is_listed: bool = True) -> None:
        """By their texts. In place of an executed notebook's page, Markdown links to the notebook itself."""
        items = [f'<a href="{escape(url)}">{escape(text)}</a>' for text, url in pages.items()]
        lines = [f"[{writers.markdown_text(text)}]({re.sub('html$', 'ipynb', url)})" for text, url in pages.items()]
        if is_listed:
            self._add(f"<ul><li>{'</li><li>'.join(items)}</li></ul>", "\n".join(f"- {line}" for line in lines))
        else:
            self._add(f"<p>{' · '.join(items)}</p>", " · ".join(lines))

    def table(self, table: Table) -> None:
        self.tables[table.name] = table
        html = _IN_JUPYTERLAB + writers.html(writers.shortened(table) if self.exports else table)
        if self.exports:
            files = {f"tables/{table.name}.{kind}": data for kind, data in writers.files(table).items()}
            more = f"{len(table.rows)} rows; scroll for the rest. " if len(table.rows) > _ROWS_IN_VIEW else ""
            defined = " ".join(
                f'<span data-metric="{key}">{escape(label)}</span>' for key, label in table.metrics.items()
            )
            html += f'<p class="files">{more}This table as {self._export(files)}</p>'
            html += f'<p class="files">Definition and code of {defined}</p>' if defined else ""
        self._add(html, writers.markdown(table))

    def chart(self, chart: Chart) -> None:
        self._release_prose()
        alt = f"{chart.title}. {chart.caption}"
        self._display({"image/png": b64encode(chart.png).decode(), "text/plain": alt}, {"image/png": {"alt": alt}})
        html = f'<p class="caption">{escape(chart.caption)}</p>'
        if self.exports:
            files = {f"figures/{chart.name}.png": chart.png, f"figures/{chart.name}.svg": chart.svg or b""}
            html += f'<p class="files">This chart as {self._export(files)}</p>'
        image = f"![{writers.markdown_text(chart.title)}](figures/{chart.name}.png)"
        self._add(html, f"{image}\n\n{writers.markdown_caption(chart.title, chart.caption)}")

    def claims(self, claims: Sequence[Claim]) -> None:
        """Each leads to the table that holds its numbers."""
        items, lines = [], []
        for claim in claims:
            heading, text = words.visible(f"{claim.heading}."), words.visible(claim.text)
            link = f' <a href="#table-{claim.table}">Table</a>' if claim.table else ""
            items.append(f"<li><b>{escape(heading)}</b> {escape(text)}{link}</li>")
            link = f" [Table](tables/{claim.table}.md)" if claim.table else ""
            lines.append(f"- **{writers.markdown_text(heading)}** {writers.markdown_text(text)}".rstrip() + link)
        self._add(f"<ul>{''.join(items)}</ul>", "\n".join(lines))

    def problem(self, text: str) -> None:
        """Of a notebook's code. The runner finds it in the executed notebook, by its metadata."""
        html = f'<div class="warning"><p>{escape(text)}</p></div>'
        self._display({"text/html": html, "text/plain": text}, {PROBLEM: text})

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
            links.append(f'<a href="{url}"{" download" if kind in ("xlsx", "png") else ""}>{kind}</a>')
        return " ".join(links)

    def _release_prose(self) -> None:
        held, self.flow.prose = self.flow.prose, []
        for prose in held:
            self._add(str(mistune.html(prose)), prose)

    def _add(self, html: str, markdown: str) -> None:
        self._release_prose()
        self.flow.shown += 1
        self.aside(html, markdown)
        if self.exports and self._draft:
            self._draft.add(markdown)
            self.exports.write({self._file: self._draft.text().encode()})
        while self.exports and self.exports.remarks:
            self.remark(self.exports.remarks.pop(0))

    def _display(self, data: dict[str, str], metadata: dict[str, object] | None = None) -> None:
        display(data, metadata=metadata, raw=True)


class Recording(Output):
    """What one section showed. It is run once, and then played wherever it is shown."""

    def __init__(self, parent: Output) -> None:
        super().__init__(parent.exports)
        self.draws, self._owners = parent.draws, parent._owners
        self.charts: dict[str, Chart] = {}
        self.stated: list[Claim] = []
        self.frames: dict[str, pd.DataFrame] = {}  # what each table and chart was made from, by the name that it asked
        self.names: dict[tuple[str, str], str] = {}  # and the name that it got
        self.problems: list[str] = []
        self._calls: list[Callable[[Output], None]] = []

    def article(self, title: str) -> "Output":
        """What is played after this goes into article.md."""
        output = Recording(self)
        output._file, output.flow, output.problems = ARTICLE, self.flow, self.problems
        self._keep(lambda target: output.play(target.article(title)))
        return output

    def play(self, output: Output) -> None:
        for call in self._calls:
            call(output)

    def _keep(self, call: Callable[[Output], None], is_result: bool = True) -> None:
        self._calls.append(call)
        self.flow.shown += is_result

    def own_name(self, kind: str, name: str) -> str:
        self.names[kind, name] = super().own_name(kind, name)
        return self.names[kind, name]

    def hold(self, prose: str | None) -> None:
        self._keep(lambda output: output.hold(prose), is_result=False)

    def text(self, lines: Sequence[Line], warning: bool = False) -> None:
        self._keep(lambda output: output.text(lines, warning))

    def table(self, table: Table) -> None:
        self.tables[table.name] = table
        self._keep(lambda output: output.table(table))

    def chart(self, chart: Chart) -> None:
        self.charts[chart.name] = chart
        self._keep(lambda output: output.chart(chart))

    def claims(self, claims: Sequence[Claim]) -> None:
        self._keep(lambda output: output.claims(claims))

    def problem(self, text: str) -> None:
        self.problems.append(text)
        self._keep(lambda output: output.problem(text), is_result=False)

    def aside(self, html: str, plain: str = "") -> None:
        self._keep(lambda output: output.aside(html, plain), is_result=False)

    def _add(self, html: str, markdown: str) -> None:
        self._keep(lambda output: output._add(html, markdown))


class Silent(Output):
    """Keeps the tables and the sentences, and draws nothing."""

    draws = False

    def __init__(self) -> None:
        super().__init__()
        self.sentences: list[str] = []
        self.problems: list[str] = []
        self.article_parts: list[str] = []  # as Markdown

    def claims(self, claims: Sequence[Claim]) -> None:
        self.sentences.extend(f"{claim.heading}. {claim.text}".strip() for claim in claims)
        super().claims(claims)

    def problem(self, text: str) -> None:
        self.problems.append(text)

    def table(self, table: Table) -> None:
        self.tables[table.name] = table
        if self.is_article:
            super().table(table)

    def text(self, lines: Sequence[Line], warning: bool = False) -> None:
        self.sentences.extend(line if isinstance(line, str) else " ".join(line) for line in lines)
        super().text(lines, warning)

    def _add(self, html: str, markdown: str) -> None:
        if self.is_article:
            self.article_parts.append(markdown)

    def _display(self, data: dict[str, str], metadata: dict[str, object] | None = None) -> None:
        return
