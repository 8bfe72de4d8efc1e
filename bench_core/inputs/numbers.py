"""Numbers as people type them: "~1,389", "1.389,5", "0,2 s", "7.7k"."""

import math
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

_CELL = re.compile(
    r"[~≈=']?\s*\+?(?P<digits>\d(?:[\d.,]|[ '’\u00a0\u202f](?=\d{3}))*|[.,]\d+)(?P<power>[eE][+-]?\d{1,2})?"
    r"\s*(?P<kilo>[kK]\b)?\s*(?P<unit>[^\d±]*?)[\s*†]*(?:±.*)?"
)
_EITHER = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
BLANKS = {"", "-", "–", "—", "n/a", "na", "#n/a", "nan", "null", "none", "?", "oom"}


class Number(NamedTuple):
    value: float
    step: float  # the place of the last digit shown; rounding moved the value by up to half of it
    unit: str


def _digits(cell: Any) -> str:
    found = _CELL.fullmatch(cell.strip()) if isinstance(cell, str) else None
    return re.sub(r"[^\d.,]", "", found["digits"]) if found else ""


def decimal_mark(cells: Iterable[Any]) -> str | None:
    """The decimal mark that these cells prove, if they prove exactly one."""
    marks = {_own_mark(digits) for digits in map(_digits, cells) if not _EITHER.fullmatch(digits)} - {None}
    return marks.pop() if len(marks) == 1 else None


def _own_mark(digits: str) -> str | None:
    marks = re.findall(r"[.,]", digits)
    if len(marks) > 1 and len(set(marks)) == 1:
        return "," if marks[0] == "." else "."
    return marks[-1] if marks else None


def read_number(cell: Any, mark: str | None, whole: bool = False) -> Number | None:
    """None for a blank. `mark` settles "1,389"; so does `whole`, for a count. Raises ValueError otherwise."""
    if isinstance(cell, int | float) and not isinstance(cell, bool) and math.isfinite(cell):
        cell, mark, whole = f"{cell:.15g}", ".", False
    text = str(cell).strip()
    if text.casefold() in BLANKS:
        return None
    found = _CELL.fullmatch(text)
    if not found:
        raise ValueError(f"'{text[:40]}' is not a number of zero or more")
    digits = _digits(text)
    if found["power"] or not _EITHER.fullmatch(digits):
        mark = _own_mark(digits)
    elif whole and mark is None and not found["kilo"]:
        mark = "." if "," in digits else ","
    elif mark is None:
        raise ValueError(f"'{text}' is ambiguous: its mark may be for decimals or thousands. Write it without one")
    integer, _, fraction = digits.partition(mark or ".")
    if not re.fullmatch(r"\d*|\d{1,3}([.,]\d{2,3})*[.,]\d{3}", integer) or not (fraction.isdigit() or not fraction):
        raise ValueError(f"'{text[:40]}' is not a number")
    scale = float("1" + (found["power"] or "")) * (1000 if found["kilo"] else 1)
    value = float(f"{re.sub('[.,]', '', integer) or 0}.{fraction or 0}{found['power'] or ''}")
    return Number(value * (1000 if found["kilo"] else 1), 10.0 ** -len(fraction) * scale, found["unit"].casefold())
