"""Who sends what, and when. Pure functions, with no clock."""

import math
import random
from collections.abc import Callable

from msgspec import Struct, structs

from bench_core.record.schema import Point
from bench_core.study.recipe import Search

Span = tuple[int, int, int]  # the arguments of a range of request numbers
ENDLESS = 1 << 36


class Stage(Struct, kw_only=True):
    """A stretch of one load that starts from a barrier: one round, one closed loop, or one open-loop schedule."""

    repeat: int
    streams: int = 0  # for an open loop, the most that may be in flight; 0 for no limit
    warmup: Span = (0, 0, 1)
    measured: Span = (0, 0, 1)
    duration_s: float | None = None  # ends a closed loop, counted from its first measured send
    times: list[float] | None = None  # makes it an open loop


def share(stage: Stage, worker: int, workers: int) -> Stage:
    """One worker's part. The parts never overlap, and together they are the whole."""
    streams = [stage.streams * n // workers for n in range(workers + 1)]
    mine = streams[worker + 1] - streams[worker]
    if stage.times is not None:
        start, stop, _ = stage.measured
        return structs.replace(
            stage, streams=mine, measured=(start + worker, stop, workers), times=stage.times[worker::workers]
        )

    def part(span: Span) -> Span:
        low, high = (span[0] + (span[1] - span[0]) * n // stage.streams for n in streams[worker : worker + 2])
        return low, high, 1

    measured = part(stage.measured)
    if stage.duration_s:  # interleaved, so that request numbers stay small and a short prefix still tells them apart
        measured = (stage.measured[0] + worker, stage.measured[1], workers)
    return structs.replace(stage, streams=mine, warmup=part(stage.warmup), measured=measured)


def shares(stages: dict[str, Stage], workers: int) -> list[dict[str, Stage]]:
    """For each worker, its part of each load."""
    parts: list[dict[str, Stage]] = [{} for _ in range(workers)]
    for label, stage in stages.items():
        # With a limit on an open loop's requests in flight, each worker in it needs at least one of them.
        active = min(workers, stage.streams) if stage.times is not None and stage.streams else workers
        for worker in range(active):
            parts[worker][label] = share(stage, worker, active)
    return parts


def arrival_times(kind: str, rate: float, duration_s: float, seed: str) -> list[float]:
    """Exactly rate × duration arrivals. Poisson arrivals with a known count are uniform draws, sorted."""
    count = max(1, round(rate * duration_s))
    if kind == "constant":
        return [n / rate for n in range(count)]
    rng = random.Random(seed)
    return sorted(rng.uniform(0, count / rate) for _ in range(count))


def next_rate(search: Search, met: dict[float, bool], duration_s: float, is_whole: bool = False) -> float | None:
    """The search: double until the limits are missed, then halve the bracket. None when it is over.

    It serves for a number of users too, which `is_whole`.
    """
    if not met:
        return search.start
    high = min((rate for rate, passed in met.items() if not passed), default=None)
    low = max((rate for rate, passed in met.items() if passed), default=None)
    if high is None:
        rate = min(2 * max(met), search.highest)
    elif low is None:
        rate = high / 2
    elif high / low <= 1 + search.tolerance:
        return None
    else:
        rate = math.sqrt(low * high)
    rate = round(rate) if is_whole else float(f"{rate:.4g}")
    return None if rate in met or rate * (1 if is_whole else duration_s) < 1 else rate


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
