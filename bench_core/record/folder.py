"""The run folder: its manifest, its lock and its names."""

import json
import os
import re
import secrets
import zlib
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock, Timeout

from bench_core.errors import BadInput
from bench_core.inputs.text import sha256_of
from bench_core.record import upgrade
from bench_core.record.schema import FORMAT, METHOD, Point
from bench_core.study import places
from bench_core.study.model import Study

MANIFEST, SUMMARY = "manifest.json", "summary.json"
# Files that exist only while a run is alive. The reserve is given up to write a status on a full disk.
LIVE_FILES = LOCK, WORKER_LOCK, STOP, PROGRESS, RESERVE = ".lock", ".worker", ".stop", ".progress", ".reserve"


class Plan(msgspec.Struct, kw_only=True):
    study: dict[str, Any]
    points: list[Point]
    left_out: list[Point] = []  # of a run that redoes some points; they still size its servers
    overrides: list[str] = []
    notes: list[str] = []
    inputs: dict[str, str] = {}  # SHA-256 by "scenario.key"
    models: dict[str, dict[str, Any]] = {}  # by "family/target": file, revision, hash and size


class Manifest(msgspec.Struct, kw_only=True):
    format: int
    status: str
    reason: str | None = None
    id: str
    method: int = METHOD
    analysis: int = 1
    origin: str = "benchbook"
    started: str
    started_unix_s: float
    finished: str | None = None  # when measuring ended
    resumed: list[str] = []
    redoes: str | None = None  # the run whose points these replace
    plan: Plan
    plan_sha256: str
    code: dict[str, str] = {}
    own_notebooks: bool = False  # whether any that it ran differs from those that come with benchbook
    provenance: dict[str, Any] = {}
    files: dict[str, str] = {}


def slug(name: str) -> str:
    """A file name for any text. Different names give different slugs."""
    safe = re.sub(r"[^A-Za-z0-9_.-]+", "-", name).strip("-.")[:60]
    return safe if safe == name else f"{safe}-{zlib.crc32(name.encode()):08x}".lstrip("-")


def part_name(family: str, scenario: str) -> str:
    return f"{slug(family)}-{slug(scenario)}"


def new_id() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"


def timestamp(unix_s: float | None = None) -> str:
    moment = datetime.now(UTC) if unix_s is None else datetime.fromtimestamp(unix_s, UTC)
    return moment.isoformat(timespec="seconds")


def require_empty(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise BadInput(f"{folder} is not a new or empty folder. Choose another, so that nothing is overwritten.")


def create(folder: Path) -> None:
    require_empty(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / RESERVE).touch()
        (folder / RESERVE).unlink()
    except OSError as error:
        raise BadInput(f"{folder} cannot be written ({error.strerror}). Choose another folder.") from None


def write_atomic(path: Path, data: bytes) -> None:
    temporary = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        temporary.write_bytes(data)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    text = json.dumps(msgspec.to_builtins(value), indent=1, ensure_ascii=False, allow_nan=False)
    write_atomic(path, f"{text}\n".encode())


def read_manifest(folder: Path) -> Manifest:
    try:
        data = json.loads((folder / MANIFEST).read_bytes())
        if data["format"] > FORMAT:
            raise BadInput(f"{folder} has format {data['format']}, and this benchbook reads {FORMAT}. Upgrade it.")
        manifest = msgspec.convert(data, Manifest)
        manifest.plan.points = upgrade.plan(manifest.plan.study, manifest.plan.points)
        return manifest
    except OSError:
        inside = sorted(folder.glob(f"*/{MANIFEST}")) if folder.is_dir() else []
        hint = f" Did you mean {inside[-1].parent}?" if inside else ""
        raise BadInput(f"{folder} is not a run folder: it has no readable {MANIFEST}.{hint}") from None
    except (ValueError, LookupError, TypeError) as error:
        raise BadInput(f"{folder / MANIFEST} is damaged: {error}") from None


def pinned_study(manifest: Manifest, folder: Path, to_measure: bool = False) -> Study:
    """Only `to_measure` does it get its real hosts and commands back, so that no report can show them."""
    try:
        return Study.from_pinned(places.restored(manifest.plan.study) if to_measure else manifest.plan.study, folder)
    except (ValueError, LookupError):
        raise BadInput(f"{folder / MANIFEST} holds a plan that this benchbook cannot read.") from None


def names_in(folder: Path) -> list[str]:
    """Every file of the record. Hidden ones belong to a live run, an editor or the OS."""
    names = sorted(path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return [
        name.as_posix() for name in names if str(name) != MANIFEST and not any(part[0] == "." for part in name.parts)
    ]


def hash_files(folder: Path) -> dict[str, str]:
    return {name: sha256_of(folder / name) for name in names_in(folder)}


def lock(folder: Path) -> FileLock:
    """Held for as long as a run is alive. The OS lets go of it if the process dies."""
    held = FileLock(folder / LOCK, thread_local=False)
    try:
        held.acquire(timeout=1)
        with FileLock(folder / WORKER_LOCK).acquire(timeout=45):  # the worker of a killed run stops its engine first
            pass
    except Timeout:
        held.release()
        raise BadInput(f"{folder} is still running. Wait for it, or stop it first.") from None
    return held


def is_alive(folder: Path) -> bool:
    if not (folder / LOCK).exists() or not os.access(folder / LOCK, os.W_OK):
        return False
    try:
        with FileLock(folder / LOCK).acquire(timeout=0):
            return False
    except Timeout:
        return True


def settle(manifest: Manifest, folder: Path) -> bool:
    """Corrects the status of a run that was killed before it could do so itself. True if it had to."""
    killed = manifest.status == "running" and not is_alive(folder)
    if killed:
        manifest.status, manifest.reason = "interrupted", "the run was killed"
    return killed
