"""What a block consists of, for each shape of load."""

from collections.abc import Callable, Iterator

from bench_core.study.recipe import Closed, Open, Recipe, Rounds, Users
from bench_core.worker.pacing import ENDLESS, Span, Stage, arrival_times
from bench_core.workload.prompts import WARMUP_FROM, Material, Materials

Stages = dict[str, Stage]  # by the label of each load; they start from one barrier


def _span(start: int, count: int) -> Span:
    return start, start + count, 1


def stages(
    recipe: Recipe, block: int, materials: Materials, seed: int, measured_s: Callable[[], float]
) -> Iterator[Stages]:
    """`measured_s` gives the time from the first measured send to the last finish so far."""
    together: Stages = {}
    before: list[Stage]
    for label, load in recipe.loads.items():
        if isinstance(load, Rounds):  # the planner lets this shape run only alone
            yield from ({label: stage} for stage in _rounds(load, block, measured_s))
            return
        if isinstance(load, Users):  # they are numbered as a closed loop's requests are, and so shared among workers
            users = load.users or 1
            before, together[label] = (
                [],
                Stage(repeat=block, streams=users, measured=_span(0, users), duration_s=load.duration_s),
            )
        elif isinstance(load, Open):
            *before, together[label] = _open(load, block, materials.of(recipe, load), seed)
        else:
            *before, together[label] = _closed(load, block)
        yield from ({label: stage} for stage in before)
    yield together


def _rounds(load: Rounds, block: int, measured_s: Callable[[], float]) -> Iterator[Stage]:
    streams = load.streams
    for number in range(load.warmup // streams):
        yield Stage(repeat=-1 - number, streams=streams, warmup=_span(WARMUP_FROM + number * streams, streams))
    first = block * (load.rounds or 0)
    for number in range(first, first + (load.rounds or ENDLESS)):
        if load.duration_s and measured_s() >= load.duration_s:
            return
        yield Stage(repeat=number, streams=streams, measured=_span(number * streams, streams))


def _closed(load: Closed, block: int) -> Iterator[Stage]:
    warmup = _span(WARMUP_FROM, load.warmup)
    if load.shared_tokens:  # the shared prefix must be in the cache before the first measured request leaves
        yield Stage(repeat=block, streams=1, warmup=_span(WARMUP_FROM, 1))
        warmup = _span(WARMUP_FROM + 1, load.warmup - 1)
    measured = _span(block * load.requests, load.requests) if load.requests else _span(0, ENDLESS)
    yield Stage(repeat=block, streams=load.streams, warmup=warmup, measured=measured, duration_s=load.duration_s)


def _open(load: Open, block: int, source: Material, seed: int) -> Iterator[Stage]:
    if load.warmup:
        yield Stage(repeat=block, streams=1, warmup=_span(WARMUP_FROM, load.warmup))
    if source.trace:
        times = [arrival.time_s * (load.time_scale or 1) for arrival in source.trace]
    else:
        times = arrival_times(load.arrivals, load.rate or 0, load.duration_s or 0, f"{seed}/{block}")
    measured = _span(0 if source.trace else block * len(times), len(times))
    times = [load.delay_s + time for time in times]
    yield Stage(repeat=block, streams=load.max_in_flight or 0, measured=measured, times=times)
