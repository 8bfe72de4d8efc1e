"""The one table type. It is built once, and each format only writes it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from statistics import median
from typing import Any, NamedTuple

from bench_core.analysis.summary import Summary
from bench_core.errors import BadInput
from bench_core.report import columns as naming
from bench_core.report import words
from bench_core.report.captions import caption
from bench_core.report.words import known

Row = Mapping[str, Any]
# For each key: None, a label, or (label, unit, digits) with any of them None or left off.
Columns = Mapping[str, Any]
BLANK = "–"
_LOPSIDED = 1.25  # one arm of an interval is this many times as long as the other


class Cell(NamedTuple):
    text: str
    number: float | None = None  # as rounded in the text
    half_width: float | None = None
    ends: tuple[float, float] | None = None  # of an interval that is too lopsided for ±
    point: str | None = None  # the id of the point that a click on it leads to


@dataclass
class Table:
    name: str
    title: str
    caption: str
    headers: list[str]
    rows: list[list[Cell]]
    keys: int = 1  # how many of the first columns tell the rows apart
    is_index: bool = False  # it has a row for every point, and a page shows it whole

    def __post_init__(self) -> None:
        self.title, self.caption = words.visible(self.title), words.visible(self.caption)
        self.headers = list(map(words.visible, self.headers))
        self.rows = [[cell._replace(text=words.visible(cell.text)) for cell in row] for row in self.rows]

    @property
    def numeric(self) -> list[bool]:
        return [any(cell.number is not None for cell in column) for column in zip(*self.rows, strict=True)]


def _is_number(value: Any) -> bool:
    if isinstance(value, int):  # a longer one is an id, which a float or a spreadsheet would round
        return not isinstance(value, bool) and abs(value) < 10**15
    return isinstance(value, float) and abs(value) < float("inf")


def _column(key: str, spec: Any, rows: Sequence[Row]) -> tuple[str, list[Cell]]:
    values = [words.level(row, key) for row in rows]
    numbers: list[float] = [value for value in values if _is_number(value)]
    header, factor, digits, has_unit = naming.shown(key, spec, abs(median(numbers)) if numbers else 0)
    is_stated = digits is None and not has_unit and all(len(f"{number:g}") < 6 for number in numbers)
    digits = words.digits_for(number * factor for number in numbers) if digits is None else digits
    cells = []
    for row, value in zip(rows, values, strict=True):
        if not _is_number(value):
            cells.append(Cell(_words(value)))
            continue
        shown, ends = value * factor, [row.get(f"{key}_{end}", None) for end in ("low", "high")]
        text, half = f"{shown:,g}" if is_stated else f"{shown:,.{digits}f}", None
        span = None
        if all(map(_is_number, ends)) and key not in ("accuracy", "attainment"):
            half = (ends[1] - ends[0]) / 2 * factor
            half = round(half, digits) or (10.0**-digits if half else 0)  # "± 0" would claim too much
            if ends[1] - value > _LOPSIDED * (value - ends[0]) > 0:
                span = round(ends[0] * factor, digits), round(ends[1] * factor, digits)
            text += f" ({span[0]:,.{digits}f}–{span[1]:,.{digits}f})" if span else f" ± {half:,.{digits}f}"
        cells.append(Cell(text, shown if is_stated else round(shown, digits), half, span))
    return header, cells


def _words(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, dict):
        return ", ".join(f"{key} {item}" for key, item in value.items()) or BLANK
    if isinstance(value, list):
        return ", ".join(map(str, value)) or BLANK
    return str(value) if known(value) else BLANK


def is_filled(key: str, rows: Sequence[Row]) -> bool:
    return any(known(row.get(key)) and row.get(key) != [] for row in rows)


def build(
    name: str,
    title: str,
    rows: Sequence[Row],
    columns: Columns,
    note: str = "",
    points: Sequence[Summary] = (),
    pivot: tuple[str, Sequence[str]] | None = None,
    with_counts: bool = True,
) -> Table:
    """Columns that no row can fill are left out. The caption speaks of `points`."""
    made = {key: _column(key, spec, rows) for key, spec in columns.items() if is_filled(key, rows)}
    has_intervals = any(cell.half_width is not None for _, cells in made.values() for cell in cells)
    text = caption(points, made, note, has_intervals, columns, with_counts)
    ids = {point.id for point in points}
    for key in (key for key in (pivot[1] if pivot else list(made)[:1]) if key in made):
        header, own = made[key]
        made[key] = (
            header,
            [c._replace(point=r["id"]) if r.get("id") in ids else c for c, r in zip(own, rows, strict=True)],
        )
    headers, cells = zip(*(_pivoted(made, rows, *pivot) if pivot else made.values()), strict=True)
    naming_keys = ["label", "family", "rate_rps", *words.SETTINGS, *(axis for point in points for axis in point.axes)]
    keys = len(list(takewhile(naming_keys.__contains__, (key for key in made if not pivot or key != pivot[0]))))
    return Table(name, title, text, list(headers), [list(row) for row in zip(*cells, strict=True)], keys)


def _pivoted(
    made: dict[str, tuple[str, list[Cell]]], rows: Sequence[Row], across: str, values: Sequence[str]
) -> list[tuple[str, list[Cell]]]:
    """A column of each value for each level. The other columns tell the rows apart. A lone value goes unnamed."""
    keys = [key for key in made if key not in (*values, across)]
    levels = [words.setting(row, [across]) or BLANK for row in rows]
    places: dict[tuple[Cell, ...], dict[str, int]] = {}
    for at, level in enumerate(levels):
        place = places.setdefault(tuple(made[key][1][at] for key in keys), {})
        if place.setdefault(level, at) != at:
            raise BadInput(f"two rows would share a cell at {level}. Add a column that tells them apart.")
    pivoted = [(made[key][0], [cells[n] for cells in places]) for n, key in enumerate(keys)]
    for header, cells in (made[key] for key in values if key in made):
        for level in dict.fromkeys(levels):
            column = [cells[place[level]] if level in place else Cell(BLANK) for place in places.values()]
            unit = "".join(re.findall(r" \(.*\)$", header))
            pivoted.append((f"{header} at {level}" if len(values) > 1 else level + unit, column))
    return pivoted
