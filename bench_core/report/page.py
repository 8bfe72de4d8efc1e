"""What a notebook shows its results through. Given a folder, it also writes each of them out for an author."""

import copy
import dataclasses
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
import pandas as pd

from bench_core.analysis import limits
from bench_core.analysis.runs import Metrics, Runs
from bench_core.analysis.summary import Summary
from bench_core.errors import BadInput, suggest
from bench_core.record.folder import read_manifest, slug
from bench_core.report import (
    bounds,
    claims,
    figure,
    legends,
    methods,
    reading,
    results,
    rule_claims,
    table,
    words,
    writers,
)
from bench_core.report import columns as naming
from bench_core.report.captions import brief, caption, footer, served
from bench_core.report.claims import Claim
from bench_core.report.draft import Draft
from bench_core.report.exports import Exports
from bench_core.report.output import Line, Output, Recording, Silent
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
RECORD_TABLES = (
    "results",
    "other-results",
    "failed-requests",
    "findings",
    "witnesses",
    "targets",
    "network",
    "engines",
)
CLAIMS = "claims.json"
_SMALL_TABLE = 12  # rows, that an article shows
SCENARIOS = "scenarios"  # stands for all sections of the study's scenario notebooks


class Page:
    def __init__(self, runs: Runs, out: str | os.PathLike[str] | None = None, **parameters: Any) -> None:
        """Any `parameters` but None take the place of those of that name in the notebooks that it shows."""
        if runs is None:
            raise BadInput("there are no runs to show: an earlier cell failed.")
        if runs.own_folder:
            runs.refresh()
        self._runs, self._output = runs, _output(runs, out)
        self._parameters = {name: value for name, value in parameters.items() if value is not None}
        self._only_shipped, self._within, self._place = False, frozenset[str](), ""
        self._is_of_a_scenario = runs.own_folder is not None or not all(run.is_whole for run in runs.sources)
        self._recordings: dict[object, Recording] = {}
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
        if self._is_of_a_scenario:
            raise BadInput("only the report writes the article. To add to it, use page.claim(heading, text).")
        page = copy.copy(self)
        page._output = self._output.article(str(title))
        return page

    def rows(self, section: str, name: str) -> pd.DataFrame:
        """The frame from which a section makes its table or figure of that name. Empty if it makes none."""
        frames = (each.frames[name] for each in self._recorded(section) if name in each.frames)
        return next(frames, self._runs.points.head(0))

    @property
    def subject(self) -> str:
        """The models, engines and hardware of the runs, in a few words."""
        return served(self._runs.summaries)

    def claim(
        self,
        heading: str,
        text: str,
        points: pd.DataFrame | pd.Series | None = None,
        *,
        kind: str = "effect",
        size: float | None = None,
        figure: str | None = None,
        table: str | None = None,
        more: str = "",
        numbers: Sequence[str] = (),
    ) -> None:
        """Shows a result, and hands it to the article. `numbers` names the metrics of `points` that it quotes."""
        if kind not in claims.KINDS:
            raise BadInput(f"there is no kind of claim '{kind}'; {suggest(kind, claims.KINDS)}")
        rows = points.to_frame().T if isinstance(points, pd.Series) else points
        behind = [] if rows is None else self._named(rows)
        self._state(
            Claim(
                heading=str(heading).rstrip("."),
                text=str(text),
                more=str(more),
                kind=kind,
                size=None if size is None or pd.isna(size) else float(size),
                points=[point.id for point in behind],
                numbers=claims.numbers_of(behind, numbers),
                table=table,
                figure=figure,
            )
        )

    def compare(
        self,
        points: pd.DataFrame,
        across: str | Sequence[str],
        metrics: Metrics,
        name: str,
        *,
        kind: str = "difference",
        factor: str | None = None,
    ) -> bool:
        """Claims what holds over all pairs of `points` that differ in `across` alone, with their table and chart.

        The first metric makes the heading, and the others are told beside it. False if there is no such pair.
        """
        across, named = [across] if isinstance(across, str) else across, self._runs.named(metrics, also=["accuracy"])
        rule = rule_claims.leading(self._runs, points, across, named) if len(points) else None
        if rule:
            self._state(rule_claims.state(self, self._runs, rule, named, name, kind, factor or across[0]))
        return rule is not None

    def capacities(self) -> pd.DataFrame:
        """For each target and setting that was held to an SLO: the heaviest step that met it, and that in words.

        `heading` and `sentence` follow the target's name. `tried` has the ids of all its steps.
        """
        ends = ["max_rate_rps", "missed_rate_rps", "max_users", "missed_users"]
        rows = [found | bounds.columns(found, self._runs.by_id) for found in limits.capacity(self._runs.summaries)]
        found = pd.DataFrame(rows, columns=["point", *ends, "steps", "tried", "heading", "sentence", "size"])
        found = found.astype(dict.fromkeys(ends, float) | {"point": str}).rename(columns={"point": "id"})
        return found.merge(self._runs.points, on="id")

    def _state(self, claim: Claim) -> None:
        behind = [self._runs.by_id[name] for name in claim.points]
        invalid = [f"It rests on an invalid measurement. {said}" for said in claims.caveats(behind, "invalid")]
        claim.text = " ".join([claim.text, *claims.failures(self._runs, behind), *invalid[:1]])
        claim.caveats, claim.source = claims.caveats(behind), self._place
        self._output.text([(f"{claim.heading}.", claim.text)])
        if isinstance(self._output, Recording):
            self._output.stated.append(claim)

    def claims(self) -> list[Claim]:
        """Those of every notebook of the study, ranked. With `out`, they are written to claims.json."""
        names = (name for name in Sections(self._runs, self._only_shipped).with_claims() if name not in self._within)
        found = claims.ranked(claim for name in names for each in self._recorded(name) for claim in each.stated)
        if self._output.exports and not self._is_of_a_scenario:
            self._output.exports.write({CLAIMS: msgspec.json.format(msgspec.json.encode(found), indent=1) + b"\n"})
        return found

    def headlines(self, found: Sequence[Claim], with_text: bool = True) -> None:
        """Lists claims, each with a link to its table. One with no size always keeps its text."""
        kept = [c if with_text or c.size is None else msgspec.structs.replace(c, text="") for c in found]
        if kept:
            self._output.claims(kept)

    def evidence(self, claim: Claim, name: str) -> None:
        """Shows a claim's chart, or else its table if that is small, under a name of the article's."""
        for recording in (each for each in self._recordings.values() if claim in each.stated):
            chart, made = recording.charts.get(claim.figure or ""), recording.tables.get(claim.table or "")
            if chart:
                own = self._output.own_name("figure", name)
                self._output.chart(dataclasses.replace(chart, name=own, caption=chart.brief))
            elif made and not claim.figure and len(made.rows) <= _SMALL_TABLE:
                own = self._output.own_name("table", name)
                self._output.table(dataclasses.replace(made, name=own, caption=made.brief))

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
        self._keep(name, rows)
        points = self._behind(rows)
        name = self._output.own_name("table", name)
        made = table.build(name, title, records, spec, note, points, (across, values) if across else None)
        if self._output.is_article:
            made.caption = made.brief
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
        self._keep(name, data)
        if data.empty:
            return
        name = self._output.own_name("figure", name)
        if not self._output.draws:
            return
        if "label" in data:
            figure.extend(self.palette, data["label"].dropna().astype(str))
        by = words.settings_of(data) if by is None else [by] if isinstance(by, str) else by
        is_article, panels = self._output.is_article, figure.split(data, by, list(self.palette))
        points = self._behind(data)
        drawing = figure.Drawing(panels, self.palette, columns or {}, is_article, naming.declared(points))
        yield from drawing
        short = brief(points, drawing.keys, note, drawing.has_intervals)
        text = caption(points, drawing.keys, f"{note} {self._not_drawn(points)}", drawing.has_intervals)
        mark = "Simulated. " * any("simulated" in point.codes for point in points)
        mark += " ".join(
            filter(None, [footer(points, drawing.keys), "Bars are 95% intervals." * drawing.has_intervals, note])
        )
        has_svg = self._output.exports is not None
        self._output.chart(drawing.finish(name, title, short if is_article else text, short, mark, has_svg))

    @staticmethod
    def label_marks(ax: Any, x: pd.Series, y: pd.Series, texts: pd.Series) -> None:
        """Writes a text beside each mark, but for one that would be printed over another."""
        legends.label_marks(ax, x, y, texts)

    def links(self, addresses: dict[str, str]) -> None:
        """By their texts, to files of the report."""
        self._output.links(addresses, is_listed=False)

    def _keep(self, name: str, rows: pd.DataFrame) -> None:
        if isinstance(self._output, Recording):
            self._output.frames.setdefault(name, rows)

    def show(self, *sections: str) -> None:
        """Shows the named sections. One that the data cannot answer shows nothing."""
        notebooks = Sections(self._runs, self._only_shipped)
        for name in sections:
            if name in self._within:
                raise BadInput(f"the section '{name}' shows itself.")
            if name == SCENARIOS:
                self.show(*notebooks.of_scenarios())
                self._show_stored(notebooks)
            elif recordings := self._recorded(name, notebooks):
                for recording in recordings:
                    recording.play(self._output)
            elif name in RECORD_SECTIONS:
                RECORD_SECTIONS[name](self._runs, self._output)
            elif name not in (known := {*notebooks.known(), *RECORD_SECTIONS, SCENARIOS}):
                raise BadInput(f"there is no section '{name}'; {suggest(name, known)}")

    def _recorded(self, name: str, notebooks: Sections | None = None) -> list[Recording]:
        """Each notebook's part of a section. It is run once, and again only if that notebook has changed."""
        found = []
        for number, analysis in enumerate((notebooks or Sections(self._runs, self._only_shipped)).find(name)):
            key = (name, number, analysis.notebook, *(part for run in self._runs.sources for part in run.parts))
            if key not in self._recordings:
                self._recordings[key] = self._run(name, number, analysis)
            found.append(self._recordings[key])
        return found

    def _run(self, name: str, number: int, analysis: Analysis) -> Recording:
        notebook, page = analysis.notebook, copy.copy(self)
        page._runs = self._runs if analysis.parts is None else self._runs.narrowed(analysis.parts)
        page._output = output = Recording(self._output)
        page._within, page._is_of_a_scenario = self._within | {name}, self._is_of_a_scenario or bool(analysis.parts)
        values, code = cell_code.parameters(notebook, analysis.values | self._parameters), []
        try:
            names = cell_code.namespace(notebook, values) | {"runs": page._runs, "page": page}
        except BadInput as error:
            output.problem(f"The section '{name}' is left out. {error}")
            return output
        for cell in notebook.section(name):
            if not cell.is_code:
                output.hold(cell.source)
                continue
            output.flow.owner, before, page._place = (
                (name, number, cell.number),
                output.flow.shown,
                notebook.place(cell),
            )
            try:
                last = cell_code.run(notebook, cell, names)
            except BadInput as error:  # later cells may not need this one
                if not output.problems:
                    output.problem(f"A part of the section '{name}' is left out. {error}")
                continue
            if isinstance(last, pd.DataFrame | pd.Series):
                page.table(pd.DataFrame(last), name=name, title=name.replace("_", " ").capitalize())
            code.append(cell.source)
            if output.flow.shown > before:
                output.aside(reading.folded(code, values, notebook.place(cell)))
                code = []
            elif "page." in cell.source:  # its result is empty
                code.pop()
        output.hold(None)
        for claim in output.stated:
            claim.table = output.names.get(
                ("table", claim.table or ""), claim.table if claim.table in RECORD_TABLES else None
            )
            claim.figure = output.names.get(("figure", claim.figure or ""))
        return output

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
        return self._named(rows) or self._runs.summaries

    def _named(self, rows: pd.DataFrame) -> list[Summary]:
        ids = {str(name) for key in ("id", "point", "b") if key in rows for name in rows[key].unique()}
        ids |= set(rows.index.astype(str)) if rows.index.name in ("id", "point") else set()
        return [point for name, point in self._runs.by_id.items() if name in ids]

    def _not_drawn(self, drawn: list[Summary]) -> str:
        ids, parts = {point.id for point in drawn}, {(point.run, point.part) for point in drawn}
        invalid = [point for point in self._runs.summaries if point.verdict == "invalid" and point.id not in ids]
        count = sum((point.run, point.part) in parts for point in invalid)
        return f"Not drawn: {words.counted(count, 'invalid point')}." if count else ""


def silent(runs: Runs, only_shipped: bool = True) -> tuple[Page, Silent]:
    """A page that shows nothing, and what keeps its tables and sentences."""
    page, output = Page(runs), Silent()
    page._output, page._only_shipped = output, only_shipped
    return page, output


def every_section(runs: Runs, only_shipped: bool = True, names: Sequence[str] = ()) -> Silent:
    """The tables and sentences of the named sections, or of all."""
    (page, output), notebooks = silent(runs, only_shipped), Sections(runs, only_shipped)
    page.show(*names or [*RECORD_SECTIONS, *notebooks.of_report(), *notebooks.of_scenarios()])
    return output


def _output(runs: Runs, out: str | os.PathLike[str] | None) -> Output:
    ids = [run.manifest.id for run in runs.sources]
    if out is None:
        own = runs.own_folder
        return Output(Exports(own, ids, workspace.containing_run(own)) if own else None)
    place = Path(out).expanduser()
    if Path.cwd() == workspace.root() / "notebooks" and not os.fspath(out).startswith("."):  # as `run` counts
        place = workspace.root() / place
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
