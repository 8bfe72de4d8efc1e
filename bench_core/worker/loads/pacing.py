"""In which order blocks run, and which load a search tries next. Pure functions, with no clock."""

import math
import random
from collections.abc import Callable, Iterator

from bench_core.record.schema import CONFIRMING_TIMES, Point
from bench_core.shapes.open import MAX_ARRIVALS
from bench_core.study.recipe import Search

_HEADROOM, _MOST_CONFIRMING = 1.03, 6


def next_rate(search: Search, met: dict[float, bool], duration_s: float, is_whole: bool = False) -> float | None:
    """The search: double until the limits are missed, then halve the bracket. None when it is over.

    It serves for a number of users too, which `is_whole`.
    """
    if not met:
        return search.start
    high = min((rate for rate, passed in met.items() if not passed), default=None)
    low = max((rate for rate, passed in met.items() if passed), default=None)
    if high is None:
        rate = min(2 * max(met), search.highest, math.inf if is_whole else MAX_ARRIVALS / CONFIRMING_TIMES / duration_s)
    elif low is None:
        rate = high / 2
    elif high / low <= 1 + search.tolerance:
        return None
    else:
        rate = math.sqrt(low * high)
    rate = round(rate) if is_whole else float(f"{rate:.4g}")
    return None if rate in met or rate * (1 if is_whole else duration_s) < 1 else rate


def rates_to_confirm(search: Search, met: dict[float, bool], duration_s: float) -> Iterator[float]:
    """For longer trials, until one passes. The first is a little under the winner, which may have won by luck."""
    rate = max((rate for rate, passed in met.items() if passed), default=0) / (1 if all(met.values()) else _HEADROOM)
    step = 1 + min(search.tolerance, 0.05)
    for failed in range(1, _MOST_CONFIRMING + 1):
        if rate * duration_s * CONFIRMING_TIMES < 1:
            return
        yield float(f"{rate:.4g}")
        rate /= step ** (1 if failed < 3 else failed)


def block_order(
    points: list[Point], launched: Callable[[str], bool], by_repeat: bool, seed: int
) -> list[tuple[Point, int]]:
    """Repeats are the outer loop, each shuffled. A launched target's blocks stay together while it is up.

    That is for all its repeats, unless `by_repeat` has every target take its turn in each of them.
    """
    rng, order = random.Random(seed), []
    for block in range(max((point.blocks for point in points), default=0)):
        due = [point for point in points if block < point.blocks]
        order += [(point, block) for point in rng.sample(due, len(due))]
    turns: dict[tuple[str | None, int], list[tuple[Point, int]]] = {}
    for point, block in order:
        turn = (point.target if launched(point.target) else None, block * by_repeat)
        turns.setdefault(turn, []).append((point, block))
    return [entry for turn in turns.values() for entry in turn]
