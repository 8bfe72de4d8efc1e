"""Where a click on a row leads: each point's findings, its repeats, some of its requests, its files and its code."""

import os
import shlex
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pandas as pd

from bench_core.analysis.loading import Run
from bench_core.analysis.runs import Runs
from bench_core.analysis.summary import Summary
from bench_core.report import table, words, writers
from bench_core.report.definitions import definitions
from bench_core.report.document import anchor, document, for_page

REQUESTS_SHOWN, FAILURES_SHOWN = 6, 2
_OF_A_REQUEST = dict.fromkeys(["repeat", "ttft_s", "latency_s", "input_tokens", "output_tokens", "status", "error"])
_OF_A_REQUEST |= {"request": "Request id"}
_OF_AN_ITEM = ["item", "correct", "prompt", "reply", "expected"]
_CSV_ROWS, _CSV_FILES = 5000, 200
_ITEMS_SHOWN, _LETTERS = 5000, 160
_FILES = ("requests.parquet", "chunks.parquet", "telemetry.parquet", "log.jsonl")


def _csv_names(runs: Runs) -> dict[str, str]:
    """By point. A long run's rows are too many to keep twice, and the command prints them."""
    counts = {point.id: point.requests_ok + point.requests_failed for point in runs.summaries}
    fitting = [name for name, count in counts.items() if 0 < count <= _CSV_ROWS]
    is_small = len(fitting) <= _CSV_FILES
    return {name: f"requests/{anchor(name)}.csv" for name in fitting if is_small}


def requests_csv(rows: pd.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula starts with a quote."""
    rows = rows.dropna(axis="columns", how="all")
    texts = rows.select_dtypes(["str", "category"]).astype("str")
    return str(
        rows.assign(**texts.replace(r"^(?=\s*[=+@-])", "'", regex=True)).to_csv(index=False, lineterminator="\n")
    )


def _points(runs: Runs, columns: list[str] | None = None) -> Iterator[tuple[Run, Summary, pd.DataFrame]]:
    for run in runs.sources:
        for name, part in run.parts.items():
            rows = part.requests if columns is None else part.requests[columns]
            at = rows.groupby("point", observed=True).indices
            for point in (point for point in runs.summaries if (point.run, point.part) == (run.manifest.id, name)):
                yield run, point, rows.iloc[at.get(point.planned_id, [])]


def request_files(runs: Runs) -> dict[str, bytes]:
    names = _csv_names(runs)
    points = _points(runs) if names else ()
    return {names[point.id]: requests_csv(rows).encode() for _, point, rows in points if point.id in names}


def points_page(runs: Runs, out: Path) -> bytes:
    sections = ['<h1>Each point</h1>\n<p><a href="index.html">Back to the report</a></p>']
    settings = {row["id"]: row for row in runs.loads.to_dict("records")}
    keys, files = [*words.settings_of(runs.points), "rate_rps"], _csv_names(runs)
    is_graded = any(point.task for point in runs.summaries)
    for run, point, rows in _points(runs, ["point", "phase", "load", *_OF_A_REQUEST, *_OF_AN_ITEM * is_graded]):
        command = f"<code>benchbook requests RUN {_text(shlex.quote(point.planned_id))}</code> prints all its requests."
        whole = f'<a href="{files[point.id]}" download>All its requests as CSV</a> ·' if point.id in files else command
        for load in point.loads:
            title = f"{load.label}: {words.setting(settings[load.id], [*keys, *['name'] * bool(point.classes)])}"
            own = rows[(rows.phase == "measured") & (rows.load == load.name)]
            sections.append(
                f'<section id="{anchor(load.id)}"><h2>{_text(title)}</h2>\n'
                f"{_verdict(load)}{_repeats(load)}{_items(own) if load.task else ''}{_requests(own)}"
                f"<p>In the raw files its <i>point</i> is {_text(point.planned_id)}. {whole} "
                f"{_links(run, point.part, out)}</p></section>"
            )
    return document(runs.sources[0].study.name, for_page("\n".join([*sections, definitions()]), ""), with_script=False)


def _items(measured: pd.DataFrame) -> str:
    graded = measured[measured.correct.notna()].sort_values("item").head(_ITEMS_SHOWN)
    rows = [
        {"item": row.item + 1, "grade": "right" if row.correct else "wrong"}
        | {
            key: text[:_LETTERS] + "…" * (len(text) > _LETTERS)
            for key in ("prompt", "reply", "expected")
            if isinstance(text := getattr(row, key), str)
        }
        for row in graded.itertuples()
    ]
    return _table("Its graded items", rows, dict.fromkeys(["item", "grade", "prompt", "reply", "expected"]))


def _text(text: str) -> str:
    return escape(words.visible(text), quote=False)


def _verdict(point: Summary) -> str:
    findings = "".join(f"<li>{_text(f'{f.code} ({f.severity}): {f.message}')}</li>" for f in point.findings)
    return f"<p>Validity: <b>{point.verdict}</b>.</p>" + (f"<ul>{findings}</ul>\n" if findings else "\n")


def _repeats(point: Summary) -> str:
    """A figure that some repeat lacks cannot be lined up with the others, and is left out."""
    count = max(map(len, point.repeat_values.values()), default=0)
    whole = {key: values for key, values in point.repeat_values.items() if len(values) == count}
    rows = [{key: values[number] for key, values in whole.items()} for number in range(count)]
    return _table(f"Its {point.interval_over}", rows, dict.fromkeys(whole))


def _requests(measured: pd.DataFrame) -> str:
    failed = np.flatnonzero(measured.status != "ok")[:FAILURES_SHOWN]
    spaced = np.arange(0, len(measured), max(1, -(-len(measured) // REQUESTS_SHOWN)))
    shown = measured.iloc[np.union1d(spaced, failed)]
    title = f"{len(shown)} of its {words.counted(len(measured), 'measured request')}"
    return _table(title, shown.to_dict("records"), _OF_A_REQUEST)


def _table(title: str, rows: Sequence[table.Row], columns: table.Columns) -> str:
    if not rows:
        return ""
    return f"<h3>{_text(title)}</h3>{writers.grid(table.build('', title, rows, columns))}\n"


def _links(run: Run, name: str, out: Path) -> str:
    place = quote(os.path.relpath((run.path / name).resolve(), out.resolve()).replace(os.sep, "/"))
    files = {file: file for file in _FILES if (run.path / name / file).exists()}
    files |= {"The notebook that measured it": "notebook.html"} if (run.path / name / "notebook.ipynb").exists() else {}
    return " · ".join(f'<a href="{place}/{file}">{text}</a>' for text, file in files.items())
