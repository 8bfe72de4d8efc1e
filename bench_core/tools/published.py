"""Reads a table as people publish it: finds its columns and their units."""

import math
import re
from dataclasses import dataclass, field
from itertools import pairwise, takewhile
from pathlib import Path
from typing import Any

from bench_core.errors import BadInput, suggest
from bench_core.inputs import numbers, tabular
from bench_core.inputs.numbers import Number
from bench_core.inputs.text import MIB

MAX_BYTES, MAX_ROWS = 5 * MIB, 5000
# Tried in this order on a header's lower-case words.
ROLES = {
    "ttft": r"ttft|first ?token|\bftl\b",
    "tpot": r"^(?!.*\bp ?9\d).*(tpot|\bitl\b|inter token|time per (output )?token)",
    "other": r"tpot|itl\b|inter token|per (user|stream|request|gpu|token|output)|decode|prefill"
    r"|\bs(ec)? (user|stream|gpu)\b|cost|price|memory|vram"
    r"|\breq(uest)?s? (per )?s(ec\w*)?\b|\breq ?s\b|rps|\bp ?9\d|error"
    r"|\b(max|min|std)\b.*(lat|e2e)|(lat\w*|e2e).*\b(max|std)\b",
    "throughput": r"through ?put|tok\w* ?(per )?s(ec\w*)?\b(?<!tokens)|\btps\b"
    r"|\b(tput|thr?u?put|thpt|thrpt)\b|^(\w+ )?t s$",
    "latency": r"latency|\blat\b|e2e|end to end|(complete|total) response|response time",
    "output_tokens": r"^(out(put)?|generated|completion|max|new) ?(tok|len|seq|$)|\bosl\b",
    "input_tokens": r"^(in(put)?|prompt) ?(tok|len|seq|$)|\bisl\b",
    "concurrency": r"\bconc(ur\w*)?\b|^(\w+ )?(streams|users|clients)$"
    r"|^parallel( requests)?$|^(max )?batch( size)?$|^bs$|^c$|^vus?$",
    "gpus": r"^(n|no|num|number)? ?(of )?gpus$|^gpu ?count$|^(n|num) ?gpu$|^tp$",
}
BANDWIDTH = r"band ?width|\bbw\b"
_TIMES = ("ttft", "tpot", "latency")
CHECKED = tuple(role for role in ROLES if role != "other")
_SECONDS = {
    "ms": 1e-3,
    "msec": 1e-3,
    "millisecond": 1e-3,
    "s": 1.0,
    "sec": 1.0,
    "second": 1.0,
    "min": 60.0,
    "minute": 60.0,
}
_STATISTIC = r"p ?\d\d(?:\.\d)?|mean|avg|median|max|min|std"
_PAIR = re.compile(r"([\d.,]+ ?[a-z]*) ?[/(] ?([\d.,]+ ?([a-z]*))\)?")
_SUMMARY_ROWS = ("total", "totals", "sum", "average", "mean")
_COUNTS = ("output_tokens", "input_tokens", "concurrency", "gpus")


@dataclass
class PublishedRow:
    line: int
    labels: tuple[str, ...]  # the cells that name what was measured
    figures: dict[str, Number] = field(default_factory=dict)  # times in seconds
    cells: dict[str, Any] = field(default_factory=dict)  # all of them, by header

    def value(self, role: str) -> float | None:
        return self.figures[role].value if role in self.figures else None


def words_of(header: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", header)
    return " ".join(re.findall(r"[^\W_]+", spaced.casefold()))


def role_of(header: str) -> str | None:
    return next((role for role, pattern in ROLES.items() if re.search(pattern, words_of(header))), None)


def read_published(path: Path, named: dict[str, str]) -> list[tuple[list[PublishedRow], dict[str, str]]]:
    """Each table's rows, and the header taken for each role. `named` gives headers by role, with an optional :unit."""
    for role in named.keys() - set(CHECKED):
        raise BadInput(f"--column: '{role}' is not a role; {suggest(role, CHECKED)}")
    units = {role: found[2] for role, text in named.items() if (found := re.fullmatch(r"(.*):(ms|s)", text))}
    named = {role: text.rpartition(":")[0] if role in units else text for role, text in named.items()}
    keys = {tabular.key_of(name) for name in named.values()}

    def is_header(cells: list[str]) -> bool:
        short = [cell for cell in cells if len(cell) < 80]
        known = sum(role_of(cell) in CHECKED or tabular.key_of(cell) in keys for cell in short)
        return known > 1 or (len(short) > 2 and any(re.search(BANDWIDTH, words_of(cell)) for cell in short))

    wanted = "two of concurrency, latency and throughput (name them with --column ROLE=HEADER)"
    tables = tabular.read_tables(path, MAX_BYTES, is_header, wanted)
    if sum(len(table.rows) for table in tables) > MAX_ROWS:
        raise BadInput(f"{path.name}: more than the limit of {MAX_ROWS:,} rows. Use a part of it.")
    tables = [table if keys & set(map(tabular.key_of, table.header)) else _unpaired(table) for table in tables]
    for name in (name for name in named.values() if all(table.column(name) is None for table in tables)):
        raise BadInput(f"--column: {path.name} has no column '{name}'. It has: {', '.join(tables[0].header)}.")
    return [_read(table, named, units) for table in tables]


def _unpaired(table: tabular.Rows) -> tabular.Rows:
    """A column such as "TTFT / latency (ms)" or "Latency p50 / p99", with two values in each cell, becomes two."""
    columns: list[tuple[str, list[Any]]] = []
    for at, header in enumerate(table.header):
        cells = [row[at] for _, row in table.rows]
        pairs = [_PAIR.fullmatch(str(cell).strip()) for cell in cells]
        names = _two_names(header) if any(pairs) else None
        if names is None:
            columns.append((header, cells))
            continue
        for side, name in enumerate(names, 1):
            unit = [pair[3] if pair and side == 1 and not re.search("[a-z]$", pair[1]) else "" for pair in pairs]
            values = [pair[side] + own if pair else "" for pair, own in zip(pairs, unit, strict=True)]
            columns.append((name, values))
    rows = [(line, [cells[n] for _, cells in columns]) for n, (line, _) in enumerate(table.rows)]
    return tabular.Rows(table.file, [name for name, _ in columns], rows, table.line)


def _two_names(header: str) -> tuple[str, str] | None:
    """What stands before or after the two, such as a unit, is both's."""
    if found := re.fullmatch(rf"(.*?)\(?({_STATISTIC}) ?[/(] ?({_STATISTIC})\)?(.*)", header, re.I):
        return f"{found[1]} {found[2]} {found[4]}", f"{found[1]} {found[3]} {found[4]}"
    if found := re.fullmatch(r"([^/]+?) ?/ ?(?!s\b|sec)([^/]+?)( ?\([^()]*\)| tok\w*| len\w*)?", header, re.I):
        own_unit = re.search(r"\(.*\)", found[1])
        return found[1] + ("" if own_unit else found[3] or ""), found[2] + (found[3] or "")
    return None


def _read(
    table: tabular.Rows, named: dict[str, str], units: dict[str, str]
) -> tuple[list[PublishedRow], dict[str, str]]:
    named = {role: name for role, name in named.items() if table.column(name) is not None}
    columns = _columns(table, named)
    table.rows = [
        (line, cells)
        for line, cells in table.rows
        if any(str(cells[at]).strip() for at in columns.values() or range(len(cells)))
        and tabular.key_of(cells[0]) not in _SUMMARY_ROWS
    ]
    naming = [at for at, name in enumerate(table.header) if at not in columns.values() and _is_label(table, at, name)]
    leading = sorted([*naming, *(at for role, at in columns.items() if role in _COUNTS)])
    for (_, above), (_, cells) in pairwise(table.rows):  # a merged cell is saved as blanks under its value
        for at in takewhile(lambda at, cells=cells: not str(cells[at]).strip(), leading):  # type: ignore[misc]
            cells[at] = above[at]
    rows = [
        PublishedRow(line, tuple(_label(cells[at]) for at in naming), {}, dict(zip(table.header, cells, strict=False)))
        for line, cells in table.rows
    ]
    shared_mark = numbers.decimal_mark(cells[at] for _, cells in table.rows for at in columns.values())
    for role, at in columns.items():
        mark = numbers.decimal_mark(cells[at] for _, cells in table.rows) or shared_mark
        for row, (line, cells) in zip(rows, table.rows, strict=True):
            try:
                if figure := _figure(
                    role, cells[at], mark, units.get(role) or _header_unit(table.header[at]), table, at
                ):
                    row.figures[role] = figure
            except ValueError as error:
                raise BadInput(f"{table.file}:{line}: {table.header[at]}: {error}.") from None
    headers = {role: table.header[at] for role, at in columns.items()}
    return rows, headers | ({"series": ", ".join(table.header[at] for at in naming)} if naming else {})


def _label(cell: Any) -> str:
    return f"{cell:g}" if isinstance(cell, float) else " ".join(str(cell).split())


def _is_label(table: tabular.Rows, at: int, name: str) -> bool:
    """A column of names or settings. A result, a remark or a row number would split every series."""
    if (
        role_of(name)
        or not words_of(name)
        or re.search(
            r"note|comment|remark|verdict|finding|caption|^(id|no|row|index|unnamed.*)$|respon|failed|requests|prompts|^n$|because|speedup|power|ratio|gain",
            words_of(name),
        )
    ):
        return False
    cells = [_label(cells[at]) for _, cells in table.rows]
    is_numeric = all(re.fullmatch(r"[~$€\d.,% –-]*([x×]|[kKMG]i?B|[kM]?W|J|m?s)?", cell) for cell in cells)
    return not is_numeric or len(set(cells)) <= len(cells) / 2


def _columns(table: tabular.Rows, named: dict[str, str]) -> dict[str, int]:
    columns = {role: at for role, name in named.items() if (at := table.column(name)) is not None}
    for role in (role for role in CHECKED if role not in named):
        found = [
            at
            for at, name in enumerate(table.header)
            if role_of(name) == role and at not in columns.values() and "±" not in name
        ]
        found = [at for at in found if re.search(r"mean|av(g|erage)|output", words_of(table.header[at]))] or found
        if len(found) > 1 and role not in ("ttft", "tpot"):
            names = " and ".join(f"'{table.header[at]}'" for at in found)
            raise BadInput(f"{table.file}: {names} could each be the {role}. Choose with --column {role}=HEADER.")
        columns |= {role: found[0]} if found else {}
    return columns


def _header_unit(header: str) -> str:
    return next((word for word in reversed(words_of(header).split()) if _unit_seconds(word)), "")


def _unit_seconds(unit: str) -> float | None:
    return _SECONDS.get(unit.rstrip(".")) or _SECONDS.get(unit.removesuffix("s"))


def _rate_scale(text: str) -> float | None:
    """The tokens/s that one of a throughput's unit stands for. None if it does not count tokens."""
    words = words_of(re.sub(r"1[,.]000", "1000", text))
    if "tok" not in words and re.search(r"\b(req|quer|qps|rp[sm]|char|word|sample|[kmg]?b(yte)?s?\b)", words):
        return None
    rate = r" ?(of )?(t(ok\w*)? (per )?(s|sec\w*|min\w*|h|hr|hour)|tp[sm])\b"
    scales = {
        rf"\b(k|1000s?|thousands?){rate}|\b(k|thousands|x ?1000)$": 1e3,
        rf"\b(m|millions?){rate}": 1e6,
        r"(tok\w*|\bt|per) min(ute)?\b|tpm\b": 1 / 60,  # a bare "min" is the least, not the minute
        r"(tok\w*|\bt|per) (h|hr|hour)\b": 1 / 3600,
    }
    return math.prod(scale for pattern, scale in scales.items() if re.search(pattern, words))


def _figure(role: str, cell: Any, mark: str | None, unit: str, table: tabular.Rows, at: int) -> Number | None:
    is_time = role in _TIMES
    if not re.search(r"\d", str(cell)):  # a word such as "failed" stands where there is no figure
        return None
    if role == "gpus":
        cell = re.sub(r"\s*[x×].*", "", str(cell))
    if role in _COUNTS and (
        words := re.fullmatch(r"[A-Za-z]* ?[=:]? ?(\d[\d,.]*[kK]?)(?: ?[A-Za-z ]*)", str(cell).strip())
    ):
        cell = words[1]  # as in "c=8" or "8 users"
    own = re.search(r"[^\W\d]+$", str(cell).strip())
    unit = (own[0].casefold() if own else unit) if is_time else ""
    # Where the table shows no decimal mark, "1,389" is whole and "1.389" seconds are not; else it is ambiguous.
    whole = (
        role in _COUNTS
        or "," in str(cell)
        and unit not in ("s", "sec")
        or _unit_seconds(unit) == 1e-3
        and "." not in str(cell)
    )
    whole = whole and role != "tpot"  # "16.667" ms a token is not sixteen seconds
    mark = None if role in _COUNTS else mark or ("." if is_time and not whole and "," not in str(cell) else None)
    figure = numbers.read_number(cell, mark, whole=whole)
    if figure is None or not figure.value:
        return None
    if role in _COUNTS:
        return figure
    scale = _unit_seconds(unit) if is_time else _rate_scale(figure.unit or table.header[at])
    if scale is None and role == "latency":
        raise ValueError(f"'{cell}' has no known unit. Say which with --column \"latency={table.header[at]}:ms\" or :s")
    return Number(figure.value * scale, figure.step * scale, "s" if is_time else "tok/s") if scale else None
