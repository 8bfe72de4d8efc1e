"""Writes a page's files into a folder. No edit is lost there, and no two runs' files are mixed."""

import contextlib
import hashlib
import json
from itertools import count
from pathlib import Path
from typing import Any

from bench_core.errors import BadInput
from bench_core.record import folder

INDEX = ".exports.json"
EARLIER = "earlier"


class Exports:
    def __init__(self, place: Path, run_ids: list[str], run: Path | None) -> None:
        """`run` is the run that this folder is part of. Its files are that run's own, so none is set aside."""
        self.place, self._run_ids, self._run = place, sorted(run_ids), run
        self._written: dict[str, str] = {}
        self._resumed = folder.read_manifest(run).resumed if run else []
        self._aside: Path | None = None
        self.remarks: list[str] = []
        index: dict[str, Any] = {"runs": self._run_ids, "files": {}}
        with contextlib.suppress(OSError, ValueError):
            index = json.loads((place / INDEX).read_bytes()) if run is None else index
        if index["runs"] == self._run_ids:
            self._written = dict(index["files"])
        elif moved := [name for name in index["files"] if self._is_inside(name) and self._set_aside(name)]:
            self.remarks.append(f"{len(moved)} files of another run were moved to {self._aside}.")

    def _is_inside(self, name: str) -> bool:
        return (self.place / name).resolve().is_relative_to(self.place.resolve())

    def _set_aside(self, name: str) -> bool:
        if not (self.place / name).is_file():
            return False
        if self._aside is None or (self._aside / name).exists():
            self._aside = next(path for n in count(1) if not (path := self.place / EARLIER / str(n)).exists())
        (self._aside / name).parent.mkdir(parents=True, exist_ok=True)
        (self.place / name).rename(self._aside / name)
        return True

    def write(self, files: dict[str, bytes]) -> None:
        if self._run and folder.read_manifest(self._run).resumed != self._resumed:
            raise BadInput("this run was resumed since the page was made. Run the cell with bc.Page(runs) again.")
        for name, data in files.items():
            path = self.place / name
            if (
                self._run is None
                and path.is_file()
                and _digest(path.read_bytes()) not in (self._written.get(name), _digest(data))
            ):
                self._set_aside(name)
                self.remarks.append(f"{name} had been edited, and is kept in {self._aside}.")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
            self._written[name] = _digest(data)
        if self._run is None:
            folder.write_json(self.place / INDEX, {"runs": self._run_ids, "files": self._written})
        elif (manifest := folder.read_manifest(self._run)).files:  # this notebook has just made and sealed the run
            inside = self.place.resolve().relative_to(self._run)
            manifest.files |= {(inside / name).as_posix(): self._written[name] for name in files}
            folder.write_json(self._run / folder.MANIFEST, manifest)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
