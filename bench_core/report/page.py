"""The page that a notebook gets: a sheet that also takes claims, and shows the sections of other notebooks."""

import copy
import dataclasses
import os
from collections.abc import Sequence
from typing import Any

import msgspec
import pandas as pd

from bench_core.analysis import limits
from bench_core.analysis.runs import Metrics, Runs
from bench_core.errors import BadInput, suggest
from bench_core.record.folder import slug
from bench_core.report import (
    bounds,
    claims,
    methods,
    reading,
    results,
    rule_claims,
    writers,
)
from bench_core.report.captions import served
from bench_core.report.claims import Claim
from bench_core.report.output import Recording, Silent
from bench_core.report.sections import Analysis, Sections
from bench_core.report.sheet import Sheet
from bench_core.study import cell_code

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


class Page(Sheet):
    def __init__(self, runs: Runs, out: str | os.PathLike[str] | None = None, **parameters: Any) -> None:
        """Any `parameters` but None take the place of those of that name in the notebooks that it shows."""
        super().__init__(runs, out)
        self._parameters = {name: value for name, value in parameters.items() if value is not None}
        self._only_shipped, self._within, self._place = False, frozenset[str](), ""
        self._is_of_a_scenario = runs.own_folder is not None or not all(run.is_whole for run in runs.sources)
        self._recordings: dict[object, Recording] = {}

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
        ends = ["max_rate_rps", "missed_rate_rps", "goodput_rps", "max_users", "missed_users"]
        rows = [found | bounds.columns(found, self._runs.by_id) for found in limits.capacity(self._runs.summaries)]
        found = pd.DataFrame(
            rows, columns=["point", *ends, "steps", "tried", "first_to_miss", "heading", "sentence", "size"]
        )
        found = found.astype(dict.fromkeys(ends, float) | {"point": str}).rename(columns={"point": "id"})
        return found.merge(self._runs.points.drop(columns=found.columns[1:], errors="ignore"), on="id").copy()

    def _state(self, claim: Claim) -> None:
        behind = [self._runs.by_id[name] for name in claim.points]
        invalid = [f"It rests on an invalid measurement. {said}" for said in claims.caveats(behind, "invalid")]
        answers = claims.answers(self._runs, behind, is_advice=claim.kind in ("advice", "cost"))
        claim.text = " ".join([claim.text, *claims.failures(self._runs, behind), *answers, *invalid[:1]])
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
