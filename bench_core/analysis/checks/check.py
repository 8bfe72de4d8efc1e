"""A check is one object: its code, its words, its test, and the version that brought it."""

from collections.abc import Callable
from typing import NamedTuple

from bench_core.analysis.evidence import Evidence
from bench_core.analysis.summary import Summary

Seen = tuple[str, str] | None  # the severity; and what was seen, its likely cause and the remedy
Test = Callable[[Evidence, Summary], Seen]


class Check(NamedTuple):
    code: str
    words: str  # what it means, for a reader who has only a caption
    test: Test
    since: int  # the ANALYSIS version that brought it, or last changed it
    needs_rows: bool  # False if it has something to say of a point with no measured request
    needs_generation: bool  # it speaks of generated tokens


def check(
    words: str, since: int = 1, needs_rows: bool = True, needs_generation: bool = False
) -> Callable[[Test], Check]:
    """Makes a test into a check, whose code is the function's name."""
    return lambda test: Check(test.__name__, words, test, since, needs_rows, needs_generation)


def severity_if(is_invalid: object) -> str:
    return "invalid" if is_invalid else "caveat"
