"""A metric is data: a name, a unit, its better direction, and how one repeat gives its value."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from bench_core.errors import BadInput


@dataclass(frozen=True)
class Metric:
    """`per_repeat` takes the measured requests of one repeat of one point, and their chunks if it has two arguments.

    It returns a number, or None where that repeat has none.
    """

    name: str
    unit: str
    better: Literal["higher", "lower"]
    per_repeat: Callable[..., Any]
    label: str = ""  # for tables; else made from the name

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and self.name.isidentifier()):
            raise BadInput("a metric's name is a column's, such as 'freeze_s'.")
        if self.better not in ("higher", "lower") or not callable(self.per_repeat):
            raise BadInput("write bc.Metric(name, unit, 'higher' or 'lower', a function of one repeat's requests).")
