"""What a notebook shows its results through. Given a folder, it also writes each of them out for an author."""

import os
from base64 import b64encode
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path
from typing import Any

import pandas as pd
from IPython.display import display

from bench_core.analysis.runs import Runs
from bench_core.errors import BadInput, suggest
from bench_core.record.folder import MANIFEST, read_manifest, slug
from bench_core.report import figure, table, writers
from bench_core.report.parts import SETTINGS, Heading, Links, Part, Plot, Text
from bench_core.report.sections import SECTIONS

DRAFT = "draft.md"
_ROWS_IN_VIEW = 18  # the page gives a table that much height
MAX_RESPONSES_DRAWN = 2000  # for each point; evenly spaced ones draw the same curve
_IN_JUPYTERLAB = (  # which would break a figure from its interval, and set prose to the right
    "<style>.jp-RenderedHTML .table :is(td.word, td.number) {white-space: nowrap}"
    ".jp-RenderedHTML .table :is(th, td):not(.number) {text-align: left}"
    ".jp-RenderedHTML .table .scroll {overflow-x: auto} .jp-RenderedHTML figure.table {margin: 0}</style>"
)


class Page:
    def __init__(self, runs: Runs, out: str | os.PathLike[str] | None = None) -> None:
        self._runs, self._out = runs, None if out is None else Path(out)
        if self._out and (self._out / MANIFEST).exists() and read_manifest(self._out).files:
            self._out = None  # a finished run is never changed
        self._draft: list[str] = []
        names = [
            (family.name, target.name)
            for run in runs.sources
            for family in run.study.families
            for target in family.targets
        ]
        # Targets that this page lacks keep their place, so that a target has one colour on all of a run's pages.
        labels = [
            label
            for key in dict.fromkeys(names)
            for label in dict.fromkeys(p["label"] for p in runs.entries if (p["family"], p["target"]) == key)
            or [f"\0{key}"]
        ]
        self.palette = figure.palette(labels)
        figure.use_style()

    @property
    def points(self) -> pd.DataFrame:
        """The points of `rounds` and `concurrency` that are fit to draw; on another scenario's page, its own."""
        points = self._runs.points
        is_speed = points.notebook.isin(["rounds", "concurrency"])
        return points[points.verdict.isin(["valid", "caveats"]) & (is_speed | (points.notebook.nunique() == 1))]

    @property
    def responses(self) -> pd.DataFrame:
        """The successful measured requests of those points, with each point's settings. Long runs are thinned."""
        requests, points = self._runs.requests, self.points
        keep = (requests.phase == "measured") & (requests.status == "ok") & requests.point.isin(points.id)
        groups = requests.point[keep].groupby(requests.point[keep], observed=True).groups
        chosen = requests.loc[
            [at for index in groups.values() for at in index[:: -(-len(index) // MAX_RESPONSES_DRAWN)]]
        ]
        chosen = chosen.rename(
            columns={"input_tokens": "counted_input_tokens", "output_tokens": "counted_output_tokens"}
        )
        chosen = chosen.assign(
            id=chosen.point.astype(str), elapsed_s=chosen.sent_s - chosen.groupby("point").sent_s.transform("min")
        )
        settings = ["label", "rate_rps", *SETTINGS]
        return points[["id", *settings]].merge(chosen.drop(columns=settings, errors="ignore"), on="id")

    def show(self, *sections: str) -> None:
        """Shows the named sections. One that the data cannot answer shows nothing."""
        for name in sections:
            if name not in SECTIONS:
                raise BadInput(f"there is no section '{name}'; {suggest(name, SECTIONS)}")
            for part in SECTIONS[name](self._runs):
                self._add(part)

    def table(
        self,
        columns: table.Columns | Sequence[str],
        rows: pd.DataFrame | None = None,
        name: str = "table",
        title: str = "Results",
    ) -> None:
        """Shows your own table. `columns` maps columns of `runs.points` to a label or to (label, unit, digits)."""
        rows = self._runs.points if rows is None else rows
        for key in set(columns) - set(rows.columns):
            raise BadInput(f"there is no column '{key}'; {suggest(key, rows.columns)}")
        records = [{key: row[key] for key in columns} for row in rows.to_dict("records")]
        if not any(table.known(value) for record in records for value in record.values()):
            raise BadInput("these rows and columns hold nothing to show.")
        spec = columns if isinstance(columns, dict) else dict.fromkeys(columns)
        self._add(table.build(slug(name), title, records, spec, points=self._entries(rows)))

    def figure(
        self, data: pd.DataFrame, name: str, title: str, note: str = "", by: Sequence[str] = SETTINGS
    ) -> Iterator[tuple[Any, pd.DataFrame]]:
        """Yields (axes, rows) for each panel, for a seaborn call. Then adds units, intervals and a caption."""
        if data.empty:
            return
        drawing = figure.Drawing(figure.split(data, by, list(self.palette)), self.palette)
        yield from drawing
        text = table.caption(self._entries(data), drawing.keys, note, drawing.has_intervals)
        made = drawing.finish(slug(name), title, text, with_svg=self._out is not None)
        alt = f"{made.title}. {made.caption}"
        display(
            {"image/png": b64encode(made.png).decode(), "text/plain": alt},
            metadata={"image/png": {"alt": alt}},
            raw=True,
        )
        if self._out:
            (self._out / "figures").mkdir(parents=True, exist_ok=True)
            (self._out / "figures" / f"{made.name}.png").write_bytes(made.png)
            (self._out / "figures" / f"{made.name}.svg").write_bytes(made.svg or b"")
        self._write(f"![{writers.markdown_text(made.title)}](figures/{made.name}.png)")

    def _entries(self, rows: pd.DataFrame) -> list[dict[str, Any]]:
        """The points behind these rows. Rows that do not say get every point's caveats."""
        ids = set(rows.get("id", rows.get("point", ())))
        return [point for point in self._runs.entries if not ids or point["id"] in ids]

    def _add(self, part: Part) -> None:
        if isinstance(part, Plot):
            for ax, rows in self.figure(part.data, part.name, part.title, part.note, part.by):
                part.draw(ax, rows, self.palette)
            return
        if isinstance(part, Heading):
            html, markdown = f"<h2>{escape(part.text)}</h2>", f"## {writers.markdown_text(part.text)}"
        elif isinstance(part, Text):
            html = "".join(f"<li>{escape(line)}</li>" for line in part.lines)
            html = f"<ul>{html}</ul>" if len(part.lines) > 1 else f"<p>{escape(part.lines[0])}</p>"
            html = f'<div class="warning">{html}</div>' if part.warning else html
            markdown = "\n".join("- " * (len(part.lines) > 1) + writers.markdown_text(line) for line in part.lines)
        elif isinstance(part, Links):
            html = (
                "<ul>"
                + "".join(f'<li><a href="{escape(url)}">{escape(text)}</a></li>' for text, url in part.targets.items())
                + "</ul>"
            )
            markdown = "\n".join(
                f"- [{writers.markdown_text(text)}]({url.removesuffix('html')}ipynb)"
                for text, url in part.targets.items()
            )
        else:
            html, markdown = _IN_JUPYTERLAB + writers.html(part), writers.markdown(part)
            if self._out:
                writers.save(part, self._out / "tables")
                files = " ".join(
                    f'<a href="tables/{part.name}.{kind}">{kind}</a>' for kind in ("md", "csv", "html", "tex", "xlsx")
                )
                count = f"{len(part.rows)} rows; scroll for the rest. " * (len(part.rows) > _ROWS_IN_VIEW)
                html += f'<p class="files">{count}This table as {files}</p>'
        display(
            {"text/html": f'<div class="tex2jax_ignore mathjax_ignore">{html}</div>', "text/plain": markdown}, raw=True
        )
        self._write(markdown)

    def _write(self, markdown: str) -> None:
        self._draft.append(markdown.strip())
        if self._out:
            self._out.mkdir(parents=True, exist_ok=True)
            title = writers.markdown_text(self._runs.sources[0].study.name)
            (self._out / DRAFT).write_bytes("\n\n".join([f"# {title}", *self._draft]).encode() + b"\n")
