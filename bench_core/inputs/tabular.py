"""Reads rows from CSV, TSV, Markdown, a spreadsheet or JSON, and finds their header."""

import csv
import io
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import Any

from bench_core.errors import BadInput
from bench_core.inputs.text import MAX_ROWS, MIB, json_values, kind_of, read_bytes, read_text

SHEET_SUFFIXES = {".xlsx", ".xlsm", ".xls", ".ods"}
JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
HEADER_WITHIN_ROWS = 30
MAX_CELLS = 10_000_000  # of the rectangle from A1 to a sheet's last cell, which is read whole

Lines = list[tuple[int, list[Any]]]
IsHeader = Callable[[list[str]], bool]


def key_of(name: object) -> str:
    """A column's name without case, spacing or punctuation."""
    return re.sub(r"[\W_]+", "", str(name).casefold())


@dataclass
class Rows:
    """A table under its header. Each row keeps its line number, for messages."""

    file: str
    header: list[str]
    rows: Lines
    line: int = 1  # of the header

    def column(self, *names: str) -> int | None:
        """The position of the first of these names that the header has."""
        keys = [key_of(name) for name in self.header]
        for name in names:
            if keys.count(key_of(name)) > 1:
                raise BadInput(f"{self.file}: two columns are named '{name}'. Rename one.")
            if key_of(name) in keys:
                return keys.index(key_of(name))
        return None


def has_any(names: Iterable[str]) -> IsHeader:
    keys = {key_of(name) for name in names}
    return lambda cells: any(key_of(cell) in keys for cell in cells)


def read_rows(path: Path, limit: int, is_header: IsHeader, wanted: str) -> Rows:
    """`wanted` says in words what `is_header` looks for."""
    first, *others = read_tables(path, limit, is_header, wanted)
    if others:
        raise BadInput(f"{path.name}:{others[0].line}: a second table starts here. Keep one table in a file.")
    return first


def read_tables(path: Path, limit: int, is_header: IsHeader, wanted: str) -> list[Rows]:
    """A Markdown page may hold several that have such a header."""
    if kind_of(path) in JSON_SUFFIXES:
        return [json_rows(path, json_values(path, read_text(path, limit)))]
    if kind_of(path) == ".parquet":
        return [_parquet(path, limit)]
    found = [_sheet(path, limit, is_header)] if kind_of(path) in SHEET_SUFFIXES else _text(path, limit, is_header)
    return [_under_header(path, lines, is_header, wanted) for lines in found]


def _under_header(path: Path, lines: Lines, is_header: IsHeader, wanted: str) -> Rows:
    start = _header_at(lines, is_header)
    if start is None:
        seen = ", ".join(str(cell) for cell in lines[0][1])[:120] if lines else ""
        raise BadInput(f"{path.name}:1: no header with {wanted}. The file starts with: {seen}")
    header = [str(cell).strip() for cell in lines[start][1]]
    while not header[-1]:
        header.pop()
    rows = []
    for line, cells in lines[start + 1 :]:
        if any(str(cell).strip() for cell in cells[len(header) :]):
            raise BadInput(
                f"{path.name}:{line}: more cells than the header's {len(header)}. Put quotes around a value that "
                "holds the separator."
            )
        cells = (cells + [""] * len(header))[: len(header)]
        if [str(cell).strip() for cell in cells] != header:
            rows.append((line, cells))
    return _checked(Rows(path.name, header, rows, lines[start][0]))


def json_rows(path: Path, values: list[tuple[int, Any]]) -> Rows:
    names: dict[str, str] = {}
    for line, value in values:
        if not isinstance(value, dict):
            raise BadInput(f"{path.name}:{line}: expected an object with named fields.")
        if len({key_of(name) for name in value}) < len(value):
            raise BadInput(f"{path.name}:{line}: two fields differ only in case or punctuation. Keep one.")
        names |= {key_of(name): name for name in value}
    keyed = ((line, {key_of(name): cell for name, cell in value.items()}) for line, value in values)
    rows = [(line, ["" if value.get(key) is None else value[key] for key in names]) for line, value in keyed]
    return _checked(Rows(path.name, list(names.values()), rows))


def _checked(table: Rows) -> Rows:
    if not table.rows:
        raise BadInput(f"{table.file}:1: there is a header but no rows.")
    if len(table.rows) > MAX_ROWS:
        raise BadInput(f"{table.file}: more than the limit of {MAX_ROWS:,} rows. Use a part of it.")
    return table


def _header_at(lines: Lines, is_header: IsHeader) -> int | None:
    """A one-cell title may look like a header, so a wider match below it wins."""
    head = [[str(cell) for cell in cells] for _, cells in lines[:HEADER_WITHIN_ROWS]]
    matches = [at for at, cells in enumerate(head) if is_header(cells)]
    wide = [at for at in matches if sum(bool(cell.strip()) for cell in head[at]) > 1]
    return next(iter(wide or matches), None)


def _filled(lines: Iterable[tuple[int, list[Any]]]) -> Iterator[tuple[int, list[Any]]]:
    """A table that was copied from a chat still has the fence around it."""
    return (row for row in lines if not re.fullmatch(r"(```\w*)?", "".join(map(str, row[1])).strip()))


def _parquet(path: Path, limit: int) -> Rows:
    parquet, arrow = import_module("pyarrow.parquet"), import_module("pyarrow")  # large, and seldom needed
    try:
        file = parquet.ParquetFile(io.BytesIO(read_bytes(path, limit)))
        if file.metadata.num_rows > MAX_ROWS:
            raise BadInput(f"{path.name}: more than the limit of {MAX_ROWS:,} rows. Use a part of it.")
        values: list[Any] = []
        for batch in file.iter_batches(256):
            if (limit := limit - batch.nbytes) < 0:
                raise BadInput(f"{path.name}: it unpacks to more than the size limit. Use a part of it.")
            values += batch.to_pylist()
    except (arrow.ArrowException, OSError) as error:
        raise BadInput(f"{path.name}: not a readable Parquet file ({error}).") from None
    return json_rows(path, list(enumerate(values, 1)))


def _require_small(path: Path, data: bytes, limit: int) -> None:
    """A small xlsx can unpack to gigabytes, or have one cell so far out that its grid does."""
    if not zipfile.is_zipfile(io.BytesIO(data)):
        return
    with zipfile.ZipFile(io.BytesIO(data)) as book:
        most = min(10 * limit, 256 * MIB)
        if sum(member.file_size for member in book.infolist()) > most:
            raise BadInput(f"{path.name}: it unpacks to more than the limit of {most // MIB} MiB. Save a part as CSV.")
        for name in (name for name in book.namelist() if "worksheets/" in name):
            sheet = book.read(name)
            columns = set(re.findall(rb'c r="([A-Z]{1,3})\d+"[^>/]*>', sheet))
            rows = re.findall(rb'c r="[A-Z]{1,3}(\d+)"[^>/]*>', sheet[-65536:]) or re.findall(
                rb'c r="[A-Z]+(\d+)"[^>/]*>', sheet
            )
            width = max((reduce(lambda n, letter: 26 * n + letter - 64, letters, 0) for letters in columns), default=0)
            if width * max(map(int, rows), default=0) > MAX_CELLS:
                raise BadInput(
                    f"{path.name}: a sheet spans more than the limit of {MAX_CELLS:,} cells. Clear the stray "
                    "ones far from the table."
                )


def _sheet(path: Path, limit: int, is_header: IsHeader) -> Lines:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        data = read_bytes(path, limit)
        _require_small(path, data, limit)
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        grids = {name: book.get_sheet_by_name(name).to_python(skip_empty_area=False) for name in book.sheet_names}
    except (CalamineError, zipfile.BadZipFile) as error:
        raise BadInput(f"{path.name}: not a readable spreadsheet ({error}).") from None
    sheets = {name: list(_filled(enumerate(map(list, grid), 1))) for name, grid in grids.items()}
    fitting = [name for name, lines in sheets.items() if _header_at(lines, is_header) is not None]
    if len(fitting) > 1:
        raise BadInput(f"{path.name}: the sheets {', '.join(fitting)} could each be meant. Keep one.")
    return sheets[fitting[0]] if fitting else next(iter(sheets.values()), [])


def _text(path: Path, limit: int, is_header: IsHeader) -> list[Lines]:
    text = re.sub(r"\r\n?", "\n", read_text(path, limit))
    if kind_of(path) not in (".csv", ".tsv") and re.search(r"^ *\|? *:?-+:? *\|[ :|-]*$", text, re.M):
        return _markdown(text, is_header)
    csv.field_size_limit(limit)
    if stated := re.match(r'"?sep=(.)"?\s*[\r\n]', text):
        return [list(_delimited(path, text, stated[1]))[1:]]

    def header_width(separator: str) -> int:
        head = list(islice(_delimited(path, text, separator, strict=False), HEADER_WITHIN_ROWS))
        at = _header_at(head, is_header)
        return 0 if at is None else len(head[at][1])

    # A one-column file shows no separator. Its suffix decides, so that an unquoted one is refused and not cut.
    separators = "\t,;|" if kind_of(path) == ".tsv" else ",;\t|"
    return [list(_delimited(path, text, max(separators, key=header_width)))]


def _delimited(path: Path, text: str, separator: str, strict: bool = True) -> Iterator[tuple[int, list[Any]]]:
    spaced = bool(re.match(rf"[^\r\n{separator}]*(\{separator} [^\r\n{separator}]*)+[\r\n]", text))
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, strict=strict, skipinitialspace=spaced)
    line = 1
    try:
        for cells in reader:
            if strict and separator == "\t" and _swallows_rows(cells):
                raise BadInput(
                    f"{path.name}:{line}: a quote opens here and closes on line {reader.line_num}, so these may be "
                    "one row or several. Save the file as CSV or JSONL."
                )
            yield from _filled([(line, cells)])
            line = reader.line_num + 1
    except csv.Error as error:
        raise BadInput(f"{path.name}:{line}: broken quoting ({error}). Double a quote inside quotes.") from None


def _swallows_rows(cells: list[str]) -> bool:
    """Many writers of TSV do not quote, so a quoted cell whose every line is a whole row can be read two ways."""
    lines = "\t".join(cells).split("\n")
    return len(cells) > 1 < len(lines) and all(x.count("\t") == len(cells) - 1 and x[0] != "\t" for x in lines)


def _markdown(text: str, is_header: IsHeader) -> list[Lines]:
    tables: list[Lines] = [[]]
    for line, row in enumerate(text.split("\n"), 1):
        if "|" not in row:
            tables += [[]] if row.strip() else []
        elif re.fullmatch(r"[\s:|-]+", row):  # under a header
            tables += [[tables[-1].pop()]] if len(tables[-1]) > 2 and "--" in row else []
        else:
            cells = re.split(r"(?<!\\)\|", row.strip().removeprefix("|").removesuffix("|"))
            tables[-1].append((line, [re.sub(r"\\(\W)", r"\1", cell.strip().strip("*`")) for cell in cells]))
    fitting = [table for table in tables if _header_at(table, is_header) is not None]
    return fitting or [max(tables, key=len)]
