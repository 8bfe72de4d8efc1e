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
    r"|\breq(uest)?s? (per )?s(ec\w*)?\b|\breq ?s\b|rps|\bp ?9\d|error",
    "throughput": r"through ?put|tok\w* ?(per )?s(ec\w*)?\b(?<!tokens)|\btps\b",
    "latency": r"latency|e2e|end to end|(complete|total) response|response time",
    "output_tokens": r"^(out(put)?|generated|completion|max|new) ?(tok|len|seq|$)|\bosl\b",
    "input_tokens": r"^(in(put)?|prompt) ?(tok|len|seq|$)|\bisl\b",
    "concurrency": r"\bconc(ur\w*)?\b|^(\w+ )?(streams|users|clients)$"
    r"|^parallel( requests)?$|^(max )?batch( size)?$|^bs$",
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


def read_published(path: Path, named: dict[str, str]) -> tuple[list[PublishedRow], dict[str, str]]:
    """The rows, and the header taken for each role. `named` gives headers by role, with an optional :unit."""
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
    table = tabular.read_rows(path, MAX_BYTES, is_header, wanted)
    if len(table.rows) > MAX_ROWS:
        raise BadInput(f"{path.name}: more than the limit of {MAX_ROWS:,} rows. Use a part of it.")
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
                raise BadInput(f"{path.name}:{line}: {table.header[at]}: {error}.") from None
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
    columns = {}
    for role, name in named.items():
        if (at := table.column(name)) is None:
            raise BadInput(f"--column: {table.file} has no column '{name}'. It has: {', '.join(table.header)}.")
        columns[role] = at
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
    own = re.search(r"[^\W\d]+$", str(cell).strip())
    unit = (own[0].casefold() if own else unit) if is_time else ""
    # Where the table shows no decimal mark, "1,389" is whole and "1.389" seconds are not; else it is ambiguous.
    whole = role in _COUNTS or "," in str(cell) and unit not in ("s", "sec") or _unit_seconds(unit) == 1e-3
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
