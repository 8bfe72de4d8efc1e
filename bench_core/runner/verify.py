"""Checks a run folder against itself. It reads files as data, and executes nothing."""

import json
import math
import re
from collections.abc import Collection, Iterator
from html import unescape
from pathlib import Path
from typing import Any

import numpy as np

from bench_core.analysis.runs import Runs, load_runs
from bench_core.errors import BadInput, Explained
from bench_core.inputs.text import sha256_of
from bench_core.record import folder, provenance, store
from bench_core.record.schema import METHOD
from bench_core.report import writers
from bench_core.report.page import DRAFT
from bench_core.report.sections import SECTIONS
from bench_core.report.table import Table
from bench_core.study import workspace

_TOLERANCE = 1e-9  # sums may round otherwise on another processor
_MAX_ROWS_NAMED = 10
_MARKDOWN_RULE = r"(?m)^(?=.*\|)(?=.*-)[ |:-]+$"  # the line under a table's header


def verify(run: Path) -> tuple[list[str], list[str]]:
    """The faults found, and remarks that are not faults."""
    manifest = folder.read_manifest(run)
    if not manifest.files and manifest.status != "complete":
        raise Explained(
            f"{run} was never sealed, so it has no hashes to check. Finish it with `run --resume`, or read it with "
            "`report`."
        )
    faults = [] if provenance.plan_is_intact(run) else [f"{folder.MANIFEST}: the plan differs from its pinned hash"]
    if manifest.method < 1 or folder.SUMMARY not in manifest.files:
        faults.append(f"{folder.MANIFEST}: its method version or its list of hashes is not one that benchbook writes")
    actual = folder.hash_files(run)
    for name, digest in manifest.files.items():
        if actual.get(name) != digest:
            faults.append(f"{name}: {'differs from its stored hash' if name in actual else 'is missing'}")
    remarks = [
        f"{name} was added later, and is not part of the record"
        for name in sorted(actual.keys() - manifest.files.keys())
    ]
    try:
        runs = load_runs(run)
        for name in runs.sources[0].parts:
            faults += _changed_rows(run / name)
        stored = json.loads((run / folder.SUMMARY).read_bytes())
    except BadInput as error:
        return [*faults, str(error)], remarks
    except (OSError, ValueError) as error:
        return [*faults, f"{folder.SUMMARY} cannot be read ({type(error).__name__})"], remarks
    same_code = manifest.code.get("analysing") == provenance.code_hashes()["analysing"]
    found = list(_differences(stored, json.loads(json.dumps(runs.summary)), folder.SUMMARY, same_code))
    if 1 <= manifest.method < METHOD:
        remarks += [
            f"by method {METHOD}, where the run used {manifest.method}: {line}"
            for line in found
            if ".records" not in line
        ]
        found = [line for line in found if ".records" in line]
    if not same_code:
        remarks.append("other code analysed this run, so the summary's wording and newer fields are not compared")
    tables = _changed_tables(run, runs, [name for name in manifest.files if name in actual])
    ours = sha256_of(workspace.SHIPPED / "notebooks" / "report.ipynb")
    if same_code and manifest.plan.inputs.get("report.notebook") == ours:
        found += [f"{place}: is not the table that the rows give" for place in tables]
    elif tables:
        remarks.append(
            f"other code or another report notebook wrote the tables, and {len(tables)} file(s) differ from ours, "
            f"first {tables[0]}. Quote those that `benchbook report` makes"
        )
    if manifest.status != "complete":
        remarks.append(f"the run is {manifest.status}: {manifest.reason}")
    return faults + found, remarks


def _changed_rows(part: Path) -> list[str]:
    named = []
    for table in store.SCHEMAS:
        offset = 0
        for batch in store.batches(part, table):
            for at in np.flatnonzero(store.checksums(batch) != batch["checksum"].to_numpy())[:_MAX_ROWS_NAMED]:
                row = batch.slice(at, 1).to_pylist()[0]
                about = ", ".join(f"{key} {row[key]}" for key in ("request", "point", "time_s") if row.get(key))
                named.append(f"{part.name}/{table}.parquet: row {offset + at} ({about}) was changed")
            offset += len(batch)
    return named[:_MAX_ROWS_NAMED]


def _changed_tables(run: Path, runs: Runs, files: Collection[str]) -> list[str]:
    """Where a table is not as the rows give it: in its own files, in the draft or in the report's page."""

    def read(name: str) -> str:
        return (run / name).read_bytes().decode(errors="replace")

    def bare(text: str) -> str:  # rendering a page rewrites its entities and blanks
        return "".join(unescape(text).split())

    tables = [part for section in SECTIONS.values() for part in section(runs) if isinstance(part, Table)]
    texts = {f"tables/{table.name}.{kind}": text for table in tables for kind, text in writers.texts(table).items()}
    stored = [name for name in files if name.startswith("tables/") and not name.endswith(".xlsx")]
    places = [name for name in stored if read(name) != texts.get(name)]
    shown = [table for table in tables if f"tables/{table.name}.md" in files]
    for name, write, mark in ((DRAFT, writers.markdown, _MARKDOWN_RULE), ("index.html", writers.html, "(?i)<table")):
        if name in files:
            page = bare(text := read(name))
            places += [f"{name} ({table.name})" for table in shown if bare(write(table)) not in page]
            places += [f"{name} (a further table)"] * (len(re.findall(mark, text)) > len(shown))
    return places


def _differences(stored: Any, computed: Any, where: str, same_code: bool) -> Iterator[str]:
    if isinstance(stored, dict) and isinstance(computed, dict):
        for key in stored | computed if same_code else stored:
            if key not in stored or key not in computed:
                yield f"{where}.{key}: is {'missing' if key in computed else 'not something that the rows give'}"
            elif same_code or key != "message":
                yield from _differences(stored[key], computed[key], f"{where}.{key}", same_code)
    elif isinstance(stored, list) and isinstance(computed, list) and len(stored) == len(computed):
        for number, (old, new) in enumerate(zip(stored, computed, strict=True)):
            name = new.get("id", number) if isinstance(new, dict) else number
            yield from _differences(old, new, f"{where}[{name}]", same_code)
    elif isinstance(stored, list) and isinstance(computed, list):
        yield f"{where}: has {len(stored)} entries, and the rows give {len(computed)}"
    elif stored != computed and not (
        isinstance(stored, float)
        and isinstance(computed, float)
        and math.isclose(stored, computed, rel_tol=_TOLERANCE, abs_tol=1e-12)
    ):
        yield f"{where}: is {str(stored)[:80]}, and the rows give {str(computed)[:80]}"
