"""Files that are only appended to, one JSON object a line, so that a kill costs at most a torn last line."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

import msgspec

from bench_core.errors import BadInput
from bench_core.record.schema import Block, Entry, Start, Stopped

LOG = "log.jsonl"
_encode_lines = msgspec.json.Encoder().encode_lines


class Journal:
    def __init__(self, path: Path) -> None:
        self._file = path.open("ab", buffering=0)
        self._size = self._file.seek(0, os.SEEK_END)

    def append(self, records: Iterable[msgspec.Struct]) -> None:
        """Hands the lines to the OS at once. On a full disk, raises and leaves only whole lines."""
        data = _encode_lines(records)
        try:
            left = memoryview(data)
            while left:
                left = left[self._file.write(left) :]
        except OSError:
            self._file.truncate(self._size)
            raise
        self._size += len(data)

    def close(self) -> None:
        self._file.close()


def log(part: Path, entry: Entry) -> None:
    path = part / LOG
    if path.exists() and not (data := path.read_bytes()).endswith(b"\n"):
        os.truncate(path, data.rfind(b"\n") + 1)
    journal = Journal(path)
    try:
        journal.append([entry])
    finally:
        journal.close()


def read_log(part: Path) -> list[Entry]:
    data = (part / LOG).read_bytes() if (part / LOG).exists() else b""
    try:
        return msgspec.json.Decoder(Entry).decode_lines(data[: data.rfind(b"\n") + 1])
    except msgspec.DecodeError as error:
        raise BadInput(f"{part.name}/{LOG} is damaged: {error}") from None


def digest(part: Path) -> str:
    """Whatever line ends git has given the log."""
    return hashlib.sha256((part / LOG).read_bytes().replace(b"\r\n", b"\n")).hexdigest()


def latest_blocks(entries: Iterable[Entry]) -> dict[tuple[str, int], Block]:
    """The last word on each block, by point id and block number."""
    return {(entry.point.id, entry.block): entry for entry in entries if isinstance(entry, Block)}


def stops(entries: Iterable[Entry]) -> dict[str, Stopped]:
    return {entry.point: entry for entry in entries if isinstance(entry, Stopped)}


def starts_of_blocks(entries: Iterable[Entry]) -> dict[tuple[str, int], int]:
    """For each block, a number that is the same for all that met one start of their target."""
    latest, found = {}, {}
    for number, entry in enumerate(entries):
        if isinstance(entry, Start):
            latest[entry.target] = number
        elif isinstance(entry, Block):
            found[entry.point.id, entry.block] = latest.get(entry.point.target, 0)
    return found
