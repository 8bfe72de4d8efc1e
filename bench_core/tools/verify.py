"""Checks a run folder against itself. It reads files as data, and executes nothing."""

import contextlib
import dataclasses
import json
import math
import re
from collections.abc import Collection, Iterator
from html import unescape
from pathlib import Path
from typing import Any

import numpy as np

from bench_core.analysis.checks import CHECKS, verdict_of
from bench_core.analysis.loading import read_run
from bench_core.analysis.runs import Runs
from bench_core.analysis.summary import Finding
from bench_core.errors import BadInput, Explained
from bench_core.record import folder, integrity, provenance, store
from bench_core.record.schema import METHOD
from bench_core.report import writers
from bench_core.report.output import ARTICLE, DRAFT
from bench_core.report.page import ARTICLE_SECTION, every_section
from bench_core.report.table import Table

_TOLERANCE = 1e-9  # sums may round otherwise on another processor
_MAX_ROWS_NAMED = 10
_WORDING = ("message", "because", "setup", "analysis")  # other code may put these otherwise
# What each version of the analysis corrected. In an older run, a difference there is a note.
_REVISED = {
    2: r"confounders(\[\d+\]?)?$|\.(energy_\w+|power_mean_w|tokens_per_joule|hours\b.*"
    r"|requests_(unanswered|at_limit))$",
    3: r"\.comparisons\b|_(low|high)$|\.(interval_over|latency_trend)$",
}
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
    differing = {
        name: how for name, digest in manifest.files.items() if (how := integrity.difference(run, name, digest))
    }
    faults += [f"{name}: {how}" for name, how in differing.items() if how != integrity.CRLF]
    actual = folder.names_in(run)
    remarks = [
        f"{name} was added later, and is not part of the record" for name in actual if name not in manifest.files
    ]
    if converted := [name for name, how in differing.items() if how == integrity.CRLF]:
        remarks.append(
            f"{len(converted)} text files have CRLF line ends, as git may write them, and are the same otherwise"
        )
    try:
        source = read_run(run, checks_seal=False)
        runs = Runs([source], source.study.report)
        for name in runs.sources[0].parts:
            faults += _changed_rows(run / name)
        stored = json.loads((run / folder.SUMMARY).read_bytes())
    except BadInput as error:
        return [*faults, str(error)], remarks
    except (OSError, ValueError) as error:
        return [*faults, f"{folder.SUMMARY} cannot be read ({type(error).__name__})"], remarks
    same_code = manifest.code.get("analysing") == provenance.code_hashes()["analysing"]
    computed = json.loads(json.dumps(runs.summary))
    if not same_code:
        remarks += _set_aside_newer_checks(stored, computed, manifest.analysis)
    found = list(_differences(stored, computed, folder.SUMMARY, same_code))
    # The first analysis let a repeat that was stopped early into the rates.
    is_all_revised = manifest.analysis == 1 and manifest.status != "complete"
    revised = [
        line for line in found if _is_revised(line, manifest.analysis) or (is_all_revised and ".records" not in line)
    ]
    if revised:
        remarks.append(f"{len(revised)} figure(s) are worked out otherwise today; the first is {revised[0]}")
        found = [line for line in found if line not in revised]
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
    if same_code and not manifest.own_notebooks:
        found += [f"{place}: is not the table that the rows give" for place in tables]
    elif tables:
        remarks.append(
            f"other code or other notebooks wrote the tables, and {len(tables)} file(s) differ from ours, "
            f"first {tables[0]}. Quote those that `benchbook report` makes"
        )
    if manifest.status != "complete":
        remarks.append(f"the run is {manifest.status}: {manifest.reason}")
    return faults + found, remarks


def _is_revised(difference: str, version: int) -> bool:
    place = difference.partition(": ")[0] if "]: " not in difference else difference.partition("]: ")[0]
    return any(re.search(pattern, place) for since, pattern in _REVISED.items() if since > version)


def _set_aside_newer_checks(stored: Any, computed: dict[str, Any], version: int) -> list[str]:
    """A check that came or changed after the run is no fault of it. What such a check finds is returned."""
    newer = {code for code, check in CHECKS.items() if check.since > version}
    remarks = [
        f"a newer check finds {found['code']} ({found['severity']}) at {point['id']}"
        for point in computed["points"]
        for found in point["findings"]
        if found["code"] in newer and found["severity"] != "note"
    ]
    with contextlib.suppress(LookupError, TypeError):  # a summary of another shape is named by the comparison
        for point in (*stored["points"], *computed["points"]):
            findings = [Finding(**found) for found in point["findings"]]
            kept = sorted((found for found in findings if found.code not in newer), key=lambda found: found.code)
            if point["verdict"] == verdict_of(findings):
                point["verdict"] = verdict_of(kept)
            point["findings"] = [{"code": found.code, "severity": found.severity} for found in kept]
    return remarks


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
        return (run / name).read_bytes().decode(errors="replace").replace("\r\n", "\n")

    def bare(text: str) -> str:  # rendering a page rewrites its entities and blanks
        return "".join(unescape(text).split())

    def changed(place: str, source: Runs) -> tuple[list[Table], list[str]]:
        stored = [name for name in files if name.startswith(f"{place}tables/") and not name.endswith(".xlsx")]
        tables = list(every_section(source).tables.values()) if stored or not place else []
        texts = {f"{place}tables/{t.name}.{kind}": text for t in tables for kind, text in writers.texts(t).items()}
        return tables, [name for name in stored if read(name) != texts.get(name, "").replace("\r\n", "\n")]

    tables, places = changed("", runs)
    whole = runs.sources[0]
    for name, part in whole.parts.items():  # each as its own notebook saw it
        points = [point for point in whole.points if point.part == name]
        alone = dataclasses.replace(whole, parts={name: part}, points=points, is_whole=False)
        places += changed(f"{name}/", Runs([alone], runs.settings))[1]
    every = [table for table in tables if f"tables/{table.name}.md" in files]
    in_article = [table for table in every if table.name.startswith(f"{ARTICLE_SECTION}-")]
    for name, shown, write, mark in (
        (DRAFT, [table for table in every if table not in in_article], writers.markdown, _MARKDOWN_RULE),
        (ARTICLE, in_article, writers.markdown, _MARKDOWN_RULE),
        ("index.html", every, writers.html, "(?i)<table"),
    ):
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
            elif same_code or key not in _WORDING:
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
