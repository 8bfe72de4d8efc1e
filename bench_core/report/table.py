"""The one table type. It is built once, and each format only writes it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any, NamedTuple

from bench_core import metrics
from bench_core.errors import BadInput
from bench_core.report.columns import BASES, FINDINGS, quantity

Row = Mapping[str, Any]
# For each key: None, a label, or (label, unit, digits) with any of them None or left off.
Columns = Mapping[str, Any]
BLANK = "–"
_SAID_IN_FULL = ("simulated", "engine_level", "imported")


class Cell(NamedTuple):
    text: str
    number: float | None = None  # as rounded in the text
    half_width: float | None = None


@dataclass
class Table:
    name: str
    title: str
    caption: str
    headers: list[str]
    rows: list[list[Cell]]

    @property
    def numeric(self) -> list[bool]:
        return [any(cell.number is not None for cell in column) for column in zip(*self.rows, strict=True)]


def known(value: Any) -> bool:
    return value is not None and not (isinstance(value, float) and math.isnan(value)) and str(value) not in ("", "<NA>")


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and known(value)


def digits_for(values: Iterable[float]) -> int:
    """Three significant digits for a typical figure, and two at least for a small one."""
    sizes = [abs(value) for value in values if value]
    if all(float(size).is_integer() for size in sizes):
        return 0
    typical, small = (math.floor(math.log10(size)) for size in (median(sizes), min(sizes)))
    return min(max(2 - typical, min(1 - small, 3 - typical), 0), 8)


def _column(key: str, spec: Any, rows: Sequence[Row]) -> tuple[str, list[Cell]]:
    label, unit, digits = (*(spec if isinstance(spec, tuple | list) else [spec]), None, None, None)[:3]
    if not (digits is None or (isinstance(digits, int) and 0 <= digits <= 12)):
        raise BadInput(f"{key}: digits must be a whole number from 0 to 12, as in (label, unit, 1).")
    what, values = quantity(key), [row.get(key) for row in rows]
    numbers = [value for value in values if _is_number(value)]
    unit = unit or what.shown_in(median(numbers) if numbers else 0)  # type: ignore[type-var, arg-type]
    factor = what.factor(unit)
    is_stated = digits is None and not what.unit and all(len(f"{number:g}") < 6 for number in numbers)
    digits = digits_for(number * factor for number in numbers) if digits is None else digits  # type: ignore[operator]
    cells = []
    for row, value in zip(rows, values, strict=True):
        if not _is_number(value):
            cells.append(Cell(_words(value)))
            continue
        shown, low, high = value * factor, row.get(f"{key}_low"), row.get(f"{key}_high")  # type: ignore[operator]
        text, half = f"{shown:,g}" if is_stated else f"{shown:,.{digits}f}", None
        if _is_number(low) and _is_number(high) and key != "accuracy":
            half = (high - low) / 2 * factor  # type: ignore[operator]
            half = round(half, digits) or (10.0**-digits if half else 0)  # "± 0" would claim too much
            text += f" ± {half:,.{digits}f}"
        cells.append(Cell(text, shown if is_stated else round(shown, digits), half))
    return (label or what.label) + (f" ({unit})" if unit else ""), cells


def _words(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, dict):
        return ", ".join(f"{key} {item}" for key, item in value.items()) or BLANK
    if isinstance(value, list):
        return ", ".join(map(str, value)) or BLANK
    return str(value) if known(value) else BLANK


def build(
    name: str, title: str, rows: Sequence[Row], columns: Columns, note: str = "", points: Sequence[Row] | None = None
) -> Table:
    """Columns that no row can fill are left out. The caption speaks of `points`, which are the rows unless given."""
    filled = {key: spec for key, spec in columns.items() if any(known(row.get(key)) for row in rows)}
    headers, cells = zip(*(_column(key, spec, rows) for key, spec in filled.items()), strict=True)
    body = [list(row) for row in zip(*cells, strict=True)]
    has_intervals = any(cell.half_width is not None for row in body for cell in row)
    text = caption(rows if points is None else points, filled, note, has_intervals, asked=columns)
    return Table(name, title, text, list(headers), body)


def caption(
    points: Sequence[Row], keys: Iterable[str], note: str, has_intervals: bool, asked: Iterable[str] = ()
) -> str:
    """Definitions, n and caveats. They travel with every table and figure."""
    keys, measured = list(keys), [point for point in points if point.get("requests_ok")]
    findings = [(point, found) for point in points for found in point.get("findings", ())]
    parts = [*(found["message"] for _, found in findings if found["code"] in _SAID_IN_FULL), note]
    parts += [quantity(key).definition for key in keys]
    if {"throughput_tok_s", "throughput_per_gpu_tok_s", "gain"} & set(keys):
        bases = dict.fromkeys(point["throughput_basis"] for point in measured)
        users = {
            basis: dict.fromkeys(p["scenario"] for p in measured if p["throughput_basis"] == basis) for basis in bases
        }
        parts += [f"Throughput{' in ' + ', '.join(users[b]) if len(bases) > 1 else ''}: {BASES[b]}." for b in bases]
    if measured:
        fewest, most = (pick(point["requests_ok"] for point in measured) for pick in (min, max))
        parts.append(f"n = {fewest:,}{f' to {most:,}' if most > fewest else ''} responses a point.")
        for rank in (95, 99):
            if (
                any(f"_p{rank}_" in key and "delay" not in key for key in asked)
                and fewest < metrics.RESPONSES_NEEDED[rank]
            ):
                parts.append(f"p{rank} is shown only from {metrics.RESPONSES_NEEDED[rank]} responses.")
    if has_intervals:
        units = " or ".join(dict.fromkeys(point["interval_over"] for point in measured))
        parts.append(f"Intervals are 95%, over {units}.")
    total = len({point.get("id") for point in points})
    for severity, word in (("invalid", "Invalid"), ("caveat", "Caveats")):
        codes: dict[str, dict[str, str]] = {}
        for point, found in findings:
            if found["severity"] == severity:
                codes.setdefault(found["code"], {})[point["id"]] = point["label"]
        listed = (f"{FINDINGS[code]} ({code}{_where(list(labels.values()), total)})" for code, labels in codes.items())
        parts.append(f"{word}: {'; '.join(listed)}." if codes else "")
    return " ".join(dict.fromkeys(filter(None, parts)))


def _where(labels: list[str], total: int) -> str:
    if len(labels) == total:
        return ", every point" if total > 1 else ""
    names = list(dict.fromkeys(labels))
    return f", {len(labels)} of {total} points{': ' + ', '.join(names) if len(names) <= 3 else ''}"
