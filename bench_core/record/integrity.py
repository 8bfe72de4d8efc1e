"""Whether the files of a sealed run are those that were sealed."""

import hashlib
from pathlib import Path

from bench_core.errors import Damaged
from bench_core.inputs.text import sha256_of
from bench_core.record import folder, journal, provenance, store

CRLF = "has other line ends than were sealed"
_BINARY = (".parquet", ".png", ".xlsx", ".gz")


def difference(run: Path, name: str, digest: str) -> str | None:
    """How a file differs from its stored hash. Git may have turned its line ends into CRLF, which changes no value."""
    path = run / name
    if not path.is_file() or not path.resolve().is_relative_to(run.resolve()):
        return "is missing"
    if sha256_of(path) == digest:
        return None
    if path.suffix not in _BINARY and hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest() == digest:
        return CRLF
    return "differs from its stored hash"


def require_intact(run: Path, manifest: folder.Manifest, parts: list[str]) -> None:
    """Of the plan and the raw files, from which every figure comes."""
    if not manifest.files:
        return
    faults = [] if provenance.plan_is_intact(run) else [f"{folder.MANIFEST} holds a plan that differs from its hash"]
    raw = {
        f"{part}/{name}" for part in parts for name in (journal.LOG, *(f"{table}.parquet" for table in store.SCHEMAS))
    }
    raw |= {path.relative_to(run).as_posix() for part in parts for path in (run / part).glob("*.jsonl")}
    for name in sorted(raw):
        if name in manifest.files and (how := difference(run, name, manifest.files[name])) not in (None, CRLF):
            faults.append(f"{name} {how}")
        elif name not in manifest.files and (run / name).exists():
            faults.append(f"{name} was added later")
    if faults:
        raise Damaged(f"{run} was changed after it was sealed: {'; '.join(faults[:5])}. Get an untouched copy.")
