"""What a notebook shows its results through. Given a folder, it also writes each of them out for an author."""

import copy
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from bench_core.analysis.runs import Runs
from bench_core.analysis.summary import Summary
from bench_core.errors import BadInput, NotMade, stops_the_notebook, suggest
from bench_core.record.folder import read_manifest, slug
from bench_core.report import figure, methods, reading, results, table, words, writers
from bench_core.report.captions import brief, caption
from bench_core.report.draft import Draft
from bench_core.report.exports import Exports
from bench_core.report.output import Line, Output, Silent
from bench_core.report.sections import Analysis, Sections
from bench_core.report.table import Columns
from bench_core.study import cell_code, workspace

MAX_RESPONSES_DRAWN = 2000  # for each point; evenly spaced ones draw the same curve
MAX_ROWS = 20_000
# The sections about the record itself. All others are cells of a notebook.
RECORD_SECTIONS = {
    "status": results.status,
    "results": results.results,
    "validity": results.validity,
    "targets": methods.targets,
    "methods": methods.methods,
    "notebooks": methods.notebooks,
    "glossary": methods.glossary,
}
RECORD_TABLES = ("results", "findings", "witnesses", "targets", "network", "engines")
SCENARIOS = "scenarios"  # stands for all sections of the study's scenario notebooks


class Page:
    @stops_the_notebook
    def __init__(self, runs: Runs, out: str | os.PathLike[str] | None = None) -> None:
        if runs is None or isinstance(runs, NotMade):
            raise BadInput(repr(runs) if runs is not None else "there are no runs to show: an earlier cell failed.")
        self._runs, self._output = runs, _output(runs, out)
        self._only_shipped, self._within = False, frozenset[str]()
        self.palette = figure.palette(_labels(runs))
        figure.use_style()

    @property
    def points(self) -> pd.DataFrame:
        """The speed tests that are fit to draw; on another scenario's page, its own points."""
        points = self._runs.points
        return points[
            points.verdict.isin(["valid", "caveats"]) & (points.speed_test | (points.notebook.nunique() == 1))
        ]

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
        settings = ["label", "rate_rps", "axes", *words.settings_of(points)]
        return points[["id", *settings]].merge(chosen.drop(columns=settings, errors="ignore"), on="id")

    def heading(self, text: str) -> None:
        self._output.heading(str(text))

    def article(self, title: str) -> "Page":
        """A page that writes article.md. Its captions are short, so its cells must give the caveats themselves."""
        page = copy.copy(self)
        page._output = self._output.article(str(title))
        return page

    def rows(self, section: str, name: str) -> pd.DataFrame:
        """The frame from which a section makes its table or figure of that name. Empty if it makes none."""
        page = copy.copy(self)
        page._output = Silent()
        page.show(section)
        return page._output.frames.get(name, self._runs.points.head(0))

    def code(self, text: str) -> None:
        self._output.code(str(text))

    def text(self, lines: str | Iterable[Line], otherwise: str = "", most: int | None = None) -> None:
        """A paragraph, or a list of several lines, as plain text. With no line, it says `otherwise`, if anything.

        A line that is a pair of texts has the first in bold.
        """
        given = [lines] if isinstance(lines, str) else lines
        said: list[Line] = [line if _is_pair(line) else str(line) for line in given]
        said = list(filter(None, said)) or list(filter(None, [otherwise]))
        if most and len(said) > most:
            said = [*said[: most - 1], f"The table holds {len(said) - most + 1} more."]
        if said:
            self._output.text(said)

    def table(
        self,
        columns: Columns | Sequence[str] | pd.DataFrame,
        rows: pd.DataFrame | None = None,
        name: str = "table",
        title: str = "Results",
        note: str = "",
        *,
        intervals: bool = False,
        across: str | None = None,
        values: str | Sequence[str] = (),
    ) -> None:
        """Shows columns of `rows`, or a whole frame. `columns` maps each to a label or to (label, unit, digits).

        With `across`, each column in `values` becomes one for each level of that column. No row shows nothing.
        """
        if isinstance(columns, pd.DataFrame):
            rows = _flat(columns)
            columns = list(rows.columns)
        rows = self._runs.points if rows is None else rows
        if rows.empty:
            return
        spec = dict(columns) if isinstance(columns, dict) else dict.fromkeys(columns)
        values = [values] if isinstance(values, str) else list(values)
        spec |= {key: None for key in values if key not in spec}
        for key in {*spec, *filter(None, [across])} - set(rows.columns):
            raise BadInput(f"there is no column '{key}'; {suggest(key, map(str, rows.columns))}")
        if len(rows) > MAX_ROWS or bool(across) != bool(values):
            raise BadInput(f"a table has at most {MAX_ROWS:,} rows, and `across` and `values` go together.")
        ends = [f"{key}_{end}" for key in spec for end in ("low", "high") if intervals]
        wanted = dict.fromkeys([*spec, *ends, across, "id", "input_spread", "output_spread"])
        records = rows[[key for key in wanted if key in rows]].to_dict("records")
        if not any(table.is_filled(key, records) for key in spec):
            raise BadInput("these rows and columns hold nothing to show.")
        self._output.frames[name], points = rows, self._behind(rows)
        name = self._output.own_name("table", name)
        made = table.build(name, title, records, spec, note, points, (across, values) if across else None)
        if self._output.is_article:
            made.caption = words.visible(brief(points, note, any(cell.half_width for row in made.rows for cell in row)))
        self._output.table(made)

    def figure(
        self,
        data: pd.DataFrame,
        name: str,
        title: str,
        note: str = "",
        by: Sequence[str] | None = None,
        *,
        columns: Columns | None = None,
    ) -> Iterator[tuple[Any, pd.DataFrame]]:
        """Yields (axes, rows) for each panel, for a seaborn call. Then adds units, intervals and a caption."""
        self._output.frames.setdefault(name, data)
        if data.empty or not self._output.draws:
            return
        if "label" in data:
            figure.extend(self.palette, data["label"].dropna().astype(str))
        by = words.settings_of(data) if by is None else [by] if isinstance(by, str) else by
        is_article, panels = self._output.is_article, figure.split(data, by, list(self.palette))
        drawing = figure.Drawing(panels, self.palette, columns or {}, is_narrow=is_article)
        yield from drawing
        points = self._behind(data)
        text = caption(points, drawing.keys, f"{note} {self._not_drawn(points)}", drawing.has_intervals)
        text = brief(points, note, drawing.has_intervals) if is_article else text
        mark = "Simulated" if any("simulated" in point.codes for point in points) else ""
        name = self._output.own_name("figure", name)
        self._output.chart(drawing.finish(name, title, text, mark, with_svg=self._output.exports is not None))

    def show(self, *sections: str) -> None:
        """Shows the named sections. One that the data cannot answer shows nothing."""
        notebooks = Sections(self._runs, self._only_shipped)
        for name in sections:
            if name in self._within:
                raise BadInput(f"the section '{name}' shows itself.")
            if name == SCENARIOS:
                self.show(*notebooks.of_scenarios())
                self._show_stored(notebooks)
            elif analyses := notebooks.find(name):
                for number, analysis in enumerate(analyses):
                    self._run(name, number, analysis)
            elif name in RECORD_SECTIONS:
                RECORD_SECTIONS[name](self._runs, self._output)
            elif name not in (known := {*notebooks.known(), *RECORD_SECTIONS, SCENARIOS}):
                raise BadInput(f"there is no section '{name}'; {suggest(name, known)}")

    def _run(self, name: str, number: int, analysis: Analysis) -> None:
        notebook, output, page = analysis.notebook, self._output, copy.copy(self)
        page._runs = self._runs if analysis.parts is None else self._runs.narrowed(analysis.parts)
        page._within = self._within | {name}
        declared = notebook.parameters if notebook.tagged("parameters") else {}
        values = {key: analysis.values.get(key, value) for key, value in declared.items()}
        names = cell_code.namespace(notebook)
        names |= values | {"runs": page._runs, "page": page}
        flow, outer, code = output.flow, output.flow.owner, []
        try:
            for cell in notebook.section(name):
                if not cell.is_code:
                    output.hold(cell.source)
                    continue
                flow.owner, before = (name, number, cell.number), flow.shown
                if isinstance(last := cell_code.run(notebook, cell, names), pd.DataFrame | pd.Series):
                    page.table(pd.DataFrame(last), name=name, title=name.replace("_", " ").capitalize())
                code.append(cell.source)
                if flow.shown > before:
                    output.aside(reading.folded(code, values, notebook.place(cell)))
                    code = []
                elif "page." in cell.source:  # its result is empty
                    code.pop()
        finally:
            flow.owner = outer
            output.hold(None)

    def _show_stored(self, notebooks: Sections) -> None:
        shown = {*self._output.tables, *RECORD_TABLES}
        for part in notebooks.lacking():
            stored = [path for path in sorted(part.glob("tables/*.csv")) if path.stem not in shown]
            if stored:
                self.heading(f"Stored tables of {part.name}")
                self.text("The notebook that made these is not here. They are shown as stored, and not recomputed.")
            for path in stored:
                self._output.table(writers.stored(path, slug(f"{part.name}-{path.stem}")))

    def _behind(self, rows: pd.DataFrame) -> list[Summary]:
        """The points behind these rows. Rows that do not say get every point's caveats."""
        ids = {name for key in ("id", "point", "b") if key in rows for name in rows[key].astype(str).unique()}
        return [point for point in self._runs.whole.summaries if point.id in ids] or self._runs.summaries

    def _not_drawn(self, drawn: list[Summary]) -> str:
        ids, parts = {point.id for point in drawn}, {(point.run, point.part) for point in drawn}
        invalid = [point for point in self._runs.summaries if point.verdict == "invalid" and point.id not in ids]
        count = sum((point.run, point.part) in parts for point in invalid)
        return f"Not drawn: {words.counted(count, 'invalid point')}." if count else ""


def every_section(runs: Runs, only_shipped: bool = True, names: Sequence[str] = ()) -> Silent:
    """The tables and sentences of the named sections, or of all, without showing anything."""
    page, output = Page(runs), Silent()
    page._output, page._only_shipped = output, only_shipped
    notebooks = Sections(runs, only_shipped)
    page.show(*names or [*RECORD_SECTIONS, *notebooks.of_report(), *notebooks.of_scenarios()])
    return output


def _output(runs: Runs, out: str | os.PathLike[str] | None) -> Output:
    ids = [run.manifest.id for run in runs.sources]
    if out is None:
        own = runs.own_folder
        return Output(Exports(own, ids, workspace.containing_run(own)) if own else None)
    place = Path(out).expanduser()
    if place.exists() and not place.is_dir():
        raise BadInput(f"out: {out} is a file. Give a folder.")
    run = workspace.containing_run(place)
    if run and read_manifest(run).files:
        output = Output()
        output.remark(f"Nothing is written: {out} is in a finished run, which is never changed. Give another `out`.")
        return output
    return Output(Exports(place, ids, run), Draft(writers.markdown_text(runs.sources[0].study.name)))


def _labels(runs: Runs) -> list[str]:
    """Targets that this page lacks keep their place, so that a target has one colour on all of a run's pages."""
    families = (family for run in runs.sources for family in run.study.families)
    labels: dict[tuple[str, str], dict[str, None]] = {(f.name, t.name): {} for f in families for t in f.targets}
    for point in runs.summaries:
        labels[point.family, point.target][point.label] = None
    return [label for key, own in labels.items() for label in own or [f"\0{key}"]]


def _is_pair(line: object) -> bool:
    return isinstance(line, tuple) and [type(part) for part in line] == [str, str]


def _flat(frame: pd.DataFrame) -> pd.DataFrame:
    """A frame as pandas groups or pivots it, with its index as columns and plain names."""
    is_numbered = frame.index.names == [None] and pd.api.types.is_integer_dtype(frame.index)
    flat = frame.reset_index(drop=is_numbered)
    names = (" ".join(map(str, name)).strip() if isinstance(name, tuple) else str(name) for name in flat.columns)
    return flat.set_axis(list(names), axis="columns")
