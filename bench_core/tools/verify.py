"""Checks a run against itself, or a rebuilt report against its runs. It reads files as data, and executes nothing."""

import contextlib
import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from bench_core.analysis import own_metrics
from bench_core.analysis.loading import read_run
from bench_core.analysis.runs import Runs, report_settings
from bench_core.analysis.summary import Summary
from bench_core.errors import BadInput, Explained
from bench_core.record import folder, integrity, provenance, rebuilt, store
from bench_core.record.schema import ANALYSIS, METHOD
from bench_core.report.page import CLAIMS, silent
from bench_core.tools.corrections import is_revised, set_aside_corrected, set_aside_newer_checks
from bench_core.tools.verify_pages import changed_in_parts, changed_in_report, is_of_the_record

_TOLERANCE = 1e-9  # sums may round otherwise on another processor
_MAX_ROWS_NAMED = 10
_DROPPED = ("chunk_gap_max_s", "client_first_token_lag_p99_s")  # which repeated longest_gap_s and client_lag_p99_s
_WORDING = ("message", "because", "setup", "analysis", "advice")  # other code may put these otherwise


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
    changed, remarks, present = _changed_files(run, manifest.files)
    faults += changed
    try:
        source = read_run(run, checks_seal=False)
        same_code = manifest.code.get("analysing") == provenance.code_hashes()["analysing"]
        if same_code and not manifest.own_notebooks:
            own_metrics.add_declared(source, only_shipped=True)
        runs = Runs([source], source.study.report)
        for name in runs.sources[0].parts:
            faults += _changed_rows(run / name)
        stored = json.loads((run / folder.SUMMARY).read_bytes())
    except BadInput as error:
        return [*faults, str(error)], remarks
    except (OSError, ValueError) as error:
        return [*faults, f"{folder.SUMMARY} cannot be read ({type(error).__name__})"], remarks
    computed = json.loads(json.dumps(runs.summary))
    remarks += _set_aside_own_metrics(stored, manifest.own_notebooks or not same_code)
    if not same_code:
        remarks += set_aside_corrected(stored, computed, manifest.analysis)
        remarks += set_aside_newer_checks(stored, computed, manifest.analysis)
    found = list(_differences(stored, computed, folder.SUMMARY, same_code))
    # The first analysis let a repeat that was stopped early into the rates.
    is_all_revised = manifest.analysis == 1 and manifest.status != "complete"
    revised = [
        line for line in found if is_revised(line, manifest.analysis) or (is_all_revised and ".records" not in line)
    ]
    if revised:
        remarks.append(f"{len(revised)} figure(s) are worked out otherwise today; the first is {revised[0]}")
        found = [line for line in found if line not in revised]
    found += _changed_claims(run, runs, present, same_code, manifest.own_notebooks, manifest.analysis)
    if 1 <= manifest.method < METHOD:
        remarks += [
            f"by method {METHOD}, where the run used {manifest.method}: {line}"
            for line in found
            if ".records" not in line
        ]
        found = [line for line in found if ".records" in line]
    if not same_code:
        remarks.append("other code analysed this run, so the summary's wording and newer fields are not compared")
    tables = [*changed_in_report(run, runs, present), *changed_in_parts(runs, present)]
    _judge_tables(tables, same_code, manifest.own_notebooks, found, remarks)
    if manifest.status != "complete":
        remarks.append(f"the run is {manifest.status}: {manifest.reason}")
    return faults + found, remarks


def verify_report(report: Path, given: Sequence[Path] = ()) -> tuple[list[str], list[str]]:
    """A rebuilt report against its runs: those given, or else those that lie where they did."""
    seal = rebuilt.read(report)
    paths = {folder.read_manifest(path).id: path for path in given}
    for name in paths.keys() - {source.id for source in seal.runs}:
        raise BadInput(f"{report} was not made from {paths[name]}.")
    paths = {source.id: report / source.path for source in seal.runs} | paths
    if lacking := [name for name, path in paths.items() if not (path / folder.MANIFEST).is_file()]:
        raise BadInput(f"the runs of {report} have moved. Name their folders after it: {', '.join(lacking)}.")
    faults, remarks, present = _changed_files(report, seal.files)
    for source in seal.runs:
        manifest = folder.read_manifest(paths[source.id])
        if rebuilt.digest(manifest) != source.files_sha256:
            faults.append(f"run {source.id}: is not as it was when the report was made")
        faults += [f"run {source.id}: {fault}" for fault in (verify(paths[source.id])[0] if manifest.files else ())]
    try:
        same_code = seal.code == provenance.code_hashes()["analysing"]
        sources = sorted(map(read_run, paths.values()), key=lambda run: run.manifest.started_unix_s)
        for run in sources if same_code and not seal.own_notebooks else ():
            own_metrics.add_declared(run, only_shipped=True)
        runs = Runs(sources, report_settings(sources[0].study.report, seal.settings))
        stored = json.loads((report / folder.SUMMARY).read_bytes())
    except (Explained, OSError, ValueError) as error:
        return [*faults, str(error)], remarks
    computed, version = json.loads(json.dumps(runs.summary)), stored.get("analysis", 1)
    remarks += _set_aside_own_metrics(stored, seal.own_notebooks or not same_code)
    if not same_code:
        remarks += set_aside_corrected(stored, computed, version) + set_aside_newer_checks(stored, computed, version)
    found = list(_differences(stored, computed, folder.SUMMARY, same_code))
    if revised := [line for line in found if is_revised(line, version)]:
        remarks.append(f"{len(revised)} figure(s) are worked out otherwise today; the first is {revised[0]}")
    found = [line for line in found if line not in revised]
    found += _changed_claims(report, runs, present, same_code, seal.own_notebooks, version)
    if not same_code:
        remarks.append("other code made this report, so its wording and newer fields are not compared")
    _judge_tables(changed_in_report(report, runs, present), same_code, seal.own_notebooks, found, remarks)
    return faults + found, remarks


def _changed_files(place: Path, hashes: dict[str, str]) -> tuple[list[str], list[str], list[str]]:
    """Faults, remarks, and the sealed files that are there."""
    differing = {name: how for name, digest in hashes.items() if (how := integrity.difference(place, name, digest))}
    faults = [f"{name}: {how}" for name, how in differing.items() if how != integrity.CRLF]
    actual = folder.names_in(place)
    added = (name for name in actual if name not in (*hashes, rebuilt.SEAL))
    remarks = [f"{name} was added later, and is not part of the record" for name in added]
    if converted := [name for name, how in differing.items() if how == integrity.CRLF]:
        remarks.append(
            f"{len(converted)} text files have CRLF line ends, as git may write them, and are the same otherwise"
        )
    return faults, remarks, [name for name in hashes if name in actual]


def _judge_tables(
    differing: list[str], same_code: bool, own_notebooks: bool, faults: list[str], remarks: list[str]
) -> None:
    """The tables about the record are the package's own, whatever the notebooks."""
    ours = [place for place in differing if same_code and (not own_notebooks or is_of_the_record(place))]
    faults += [f"{place}: is not the table that the rows give" for place in ours]
    if others := [place for place in differing if place not in ours]:
        remarks.append(
            f"other code or other notebooks wrote {len(others)} file(s) of tables, first {others[0]}. Those are "
            "checked by hash only, so quote the ones that `benchbook report` makes"
        )


def _set_aside_own_metrics(stored: Any, are_unknown: bool) -> list[str]:
    """A notebook of the author's is never executed here, so its metrics cannot be worked out again."""
    names = set()
    with contextlib.suppress(LookupError, TypeError, AttributeError):  # a summary of another shape is named later
        for point in stored["points"] if are_unknown else ():
            for load in (point, *point.get("classes", ())):
                own = {name for name, found in load.get("metrics", {}).items() if found.get("about")}
                names |= own
                for name in own:
                    del load["metrics"][name]
    return [f"the notebook's own metric {name} is checked by hash only" for name in sorted(names)]


def _changed_claims(
    place: Path, runs: Runs, present: list[str], same_code: bool, own_notebooks: bool, version: int
) -> list[str]:
    """Each number of each claim against the rows; and, where the notebooks are ours, its words too."""
    if CLAIMS not in present or version < ANALYSIS:
        return []
    try:
        stored = json.loads((place / CLAIMS).read_bytes())
        faults = [
            fault
            for at, claim in enumerate(stored)
            for number in claim["numbers"]
            if (today := _recomputed(runs, number)) is not None
            for fault in _differences(number, number | today, f"{CLAIMS}[{at}].{number['metric']}", True)
        ]
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        return [f"{CLAIMS}: is not as benchbook writes it ({type(error).__name__}: {error})"]
    if same_code and not own_notebooks:
        ours = json.loads(msgspec.json.encode(silent(runs)[0].claims()))
        faults += _differences(stored, ours, CLAIMS, True)
    return list(dict.fromkeys(faults))


def _recomputed(runs: Runs, number: dict[str, Any]) -> dict[str, Any] | None:
    """None for a metric of a notebook that is not ours."""
    point, metric = runs.by_id[number["point"]], number["metric"]
    if metric not in Summary.__struct_fields__ and metric not in point.metrics:
        return None
    if "base" not in number:
        return {"value": point.value(metric)}
    found = runs.judge.test(point, runs.by_id[number["base"]], metric)
    if found is None:
        return {"value": None}
    return {"value": found.difference if found.ratio is None else found.ratio, "low": found.low, "high": found.high}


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


def _differences(stored: Any, computed: Any, where: str, same_code: bool) -> Iterator[str]:
    if isinstance(stored, dict) and isinstance(computed, dict):
        for key in stored | computed if same_code else (key for key in stored if key not in _DROPPED):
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
