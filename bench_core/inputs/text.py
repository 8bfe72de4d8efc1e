"""Reads a user's file as text, whatever saved it."""

import gzip
import hashlib
import io
import json
import logging
import re
import zlib
from functools import cache
from pathlib import Path
from typing import Any

from bench_core.errors import BadInput

MIB = 1 << 20
MAX_ROWS = 1_000_000


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@cache
def note(message: str) -> None:
    """Tells the user, once, of a choice that was made for them."""
    logging.getLogger("bench_core").warning("Note: %s", message)


def kind_of(path: Path) -> str:
    """Its suffix, before any .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        with path.open("rb") as file:
            data = b"" if (too_big := path.stat().st_size > limit) else file.read(limit + 1)
    except OSError as error:
        raise BadInput(f"{path}: cannot be read ({error.strerror}). Check the path.") from None
    if data.startswith(b"\x1f\x8b") and path.suffix.lower() == ".gz" and len(data) <= limit:
        try:
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(limit + 1)
        except (OSError, EOFError, zlib.error):
            raise BadInput(f"{path.name}: its compressed data is damaged. Download it again.") from None
    if too_big or len(data) > limit:
        raise BadInput(f"{path.name}: larger than the limit of {limit // MIB} MiB. Use a part of it.")
    return data


def read_text(path: Path, limit: int) -> str:
    """The file's text, with its line ends as they are."""
    from bs4.dammit import UnicodeDammit

    data = read_bytes(path, limit)
    decoded = UnicodeDammit(data, [json.detect_encoding(data), "windows-1252"])
    if data and not str(decoded.original_encoding).startswith("utf"):
        note(
            f"{path.name} is not UTF-8 and was read as {decoded.original_encoding}. If that is wrong, save it as UTF-8."
        )
    text = (decoded.unicode_markup or "").lstrip("\ufeff").rstrip("\x1a")
    if "\0" in text:
        raise BadInput(f"{path.name}: not a text file. Save it as UTF-8 text.")
    if not text.strip():
        raise BadInput(f"{path.name}:1: the file is empty.")
    return text


def require_few_lines(path: Path, text: str) -> None:
    """A quick refusal, for a file of one row a line."""
    if text.count("\n") >= MAX_ROWS and len(re.findall(r"(?m)^\s*\S", text)) > MAX_ROWS:
        raise BadInput(f"{path.name}: more than the limit of {MAX_ROWS:,} rows. Use a part of it.")


def json_values(path: Path, text: str) -> list[tuple[int, Any]]:
    """(line, value) for each JSON value in the text, or for each member if it is one array."""
    decoder, space = json.JSONDecoder(object_pairs_hook=_unique), re.compile(r"[\s,\ufeff]*")
    text = re.sub(r"\r\n?", "\n", text).rstrip()
    if kind_of(path) in (".jsonl", ".ndjson"):
        require_few_lines(path, text)
    found: list[tuple[int, Any]] = []
    at, counted, line = len(text) - len(text.lstrip()), 0, 1
    try:
        if text[at] == "[" and decoder.raw_decode(text, at)[1] == len(text):
            text, at = text[:-1], at + 1
        while (at := space.match(text, at).end()) < len(text):  # type: ignore[union-attr]
            line, counted = line + text.count("\n", counted, at), at
            value, at = decoder.raw_decode(text, at)
            found.append((line, value))
    except json.JSONDecodeError as error:
        raise BadInput(f"{path.name}:{error.lineno}: not valid JSON ({error.msg}).") from None
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path.name}:{line}: {error}.") from None
    if not found:
        raise BadInput(f"{path.name}:1: the file holds no entries.")
    return found


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        raise ValueError("an object has the same key twice; keep one")
    return result
