"""The seal of a report that was rebuilt outside its runs: which runs, with which settings, and its files' hashes."""

import hashlib
import os
from pathlib import Path
from typing import Any

import msgspec

from bench_core.errors import BadInput
from bench_core.record import folder, provenance
from bench_core.record.folder import Manifest

SEAL = "report.json"


class Source(msgspec.Struct):
    id: str
    path: str  # from the report's folder
    files_sha256: str


class Seal(msgspec.Struct):
    runs: list[Source]
    settings: dict[str, Any]
    code: str
    own_notebooks: bool
    files: dict[str, str]


def digest(manifest: Manifest) -> str:
    return hashlib.sha256(msgspec.json.encode([manifest.plan_sha256, manifest.files], order="sorted")).hexdigest()


def seal(out: Path, runs: dict[Path, Manifest], settings: dict[str, Any], own_notebooks: bool) -> None:
    sources = [
        Source(manifest.id, Path(os.path.relpath(path.resolve(), out.resolve())).as_posix(), digest(manifest))
        for path, manifest in runs.items()
    ]
    code = provenance.code_hashes()["analysing"]
    folder.write_json(out / SEAL, Seal(sources, settings, code, own_notebooks, folder.hash_files(out)))


def read(report: Path) -> Seal:
    try:
        return msgspec.json.decode((report / SEAL).read_bytes(), type=Seal)
    except msgspec.DecodeError as error:
        raise BadInput(f"{report / SEAL} is damaged: {error}") from None
