"""Shows text, tables and charts. Given a folder, it also writes each of them out for an author."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from bench_core.analysis.runs import Runs
from bench_core.analysis.summary import Summary
from bench_core.errors import BadInput, suggest
from bench_core.record.folder import read_manifest
from bench_core.report import columns as naming
from bench_core.report import (
    figure,
    legends,
    table,
    words,
    writers,
)
from bench_core.report.captions import brief, caption, footer
from bench_core.report.draft import Draft
from bench_core.report.exports import Exports
from bench_core.report.output import Line, Output, Recording
from bench_core.report.table import Columns
from bench_core.study import workspace

MAX_RESPONSES_DRAWN = 2000  # for each point; evenly spaced ones draw the same curve
MAX_ROWS = 20_000


class Sheet:
    def __init__(self, runs: Runs, out: str | os.PathLike[str] | None) -> None:
        if runs is None:
            raise BadInput("there are no runs to show: an earlier cell failed.")
        if runs.own_folder:
            runs.refresh()
        self._runs, self._output = runs, _output(runs, out)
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
        about: pd.DataFrame | None = None,
    ) -> None:
        """Shows columns of `rows`, or a whole frame. `columns` maps each to a label or to (label, unit, digits).

        With `across`, each column in `values` becomes one for each level of that column. No row shows nothing.
        The caption speaks of the rows' points, or of those in `about`, from which they were chosen.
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
        points = self._behind(rows if about is None else about)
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
            filter(None, [footer(points, drawing.keys), "Thin lines are 95% intervals." * drawing.has_intervals, note])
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
