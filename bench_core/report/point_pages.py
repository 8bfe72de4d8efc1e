"""Where a click on a row leads: each point's findings, its repeats, some of its requests, its files and its code."""

import os
from collections.abc import Sequence
from html import escape
from pathlib import Path
from urllib.parse import quote

import pandas as pd

from bench_core.analysis.loading import Run
from bench_core.analysis.runs import Runs
from bench_core.analysis.summary import Summary
from bench_core.report import table, words, writers
from bench_core.report.document import anchor, document, for_page

REQUESTS_SHOWN, FAILURES_SHOWN = 6, 2
_OF_A_REQUEST = dict.fromkeys(["repeat", "ttft_s", "latency_s", "input_tokens", "output_tokens", "status", "error"])
_OF_A_REQUEST |= {"request": "Request id"}
_FILES = ("requests.parquet", "chunks.parquet", "telemetry.parquet", "log.jsonl")


def points_page(runs: Runs, out: Path) -> bytes:
    sections = ['<h1>Each point</h1>\n<p><a href="index.html">Back to the report</a></p>']
    settings = {row["id"]: row for row in runs.points.to_dict("records")}
    keys = [*words.settings_of(runs.points), "rate_rps"]
    for run in runs.sources:
        for name, part in run.parts.items():
            measured = part.requests.loc[part.requests.phase == "measured", ["point", *_OF_A_REQUEST]]
            rows, links = measured.groupby("point", observed=True).indices, _links(run, name, out)
            for point in (point for point in runs.summaries if (point.run, point.part) == (run.manifest.id, name)):
                title = f"{point.label}: {words.setting(settings[point.id], keys)}"
                own = measured.iloc[rows.get(point.planned_id, [])]
                sections.append(
                    f'<section id="{anchor(point.id)}"><h2>{_text(title)}</h2>\n'
                    f"{_verdict(point)}{_repeats(point)}{_requests(own)}"
                    f"<p>In the raw files its <i>point</i> is {_text(point.planned_id)}. {links}</p></section>"
                )
    return document(runs.sources[0].study.name, for_page("\n".join(sections), ""), with_script=False)


def _text(text: str) -> str:
    return escape(words.visible(text), quote=False)


def _verdict(point: Summary) -> str:
    findings = "".join(f"<li>{_text(f'{f.code} ({f.severity}): {f.message}')}</li>" for f in point.findings)
    return f"<p>Verdict: <b>{point.verdict}</b>.</p>" + (f"<ul>{findings}</ul>\n" if findings else "\n")


def _repeats(point: Summary) -> str:
    """A figure that some repeat lacks cannot be lined up with the others, and is left out."""
    count = max(map(len, point.repeat_values.values()), default=0)
    whole = {key: values for key, values in point.repeat_values.items() if len(values) == count}
    rows = [{key: values[number] for key, values in whole.items()} for number in range(count)]
    return _table(f"Its {point.interval_over}", rows, dict.fromkeys(whole))


def _requests(measured: pd.DataFrame) -> str:
    failed = measured[measured.status != "ok"].head(FAILURES_SHOWN)
    spaced = measured.iloc[:: max(1, -(-len(measured) // REQUESTS_SHOWN))]
    shown = measured.loc[spaced.index.union(failed.index)]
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
