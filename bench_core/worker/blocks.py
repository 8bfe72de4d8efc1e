"""What a block consists of, for each shape of load."""

from collections.abc import Callable, Iterator

from bench_core.record.schema import Point
from bench_core.study.scenarios import Capacity, Scenario, Sustained
from bench_core.worker.pacing import ENDLESS, Leg, Span, arrival_times
from bench_core.workload.prompts import WARMUP_FROM, Material


def _span(start: int, count: int) -> Span:
    return start, start + count, 1


def legs(
    point: Point, block: int, scenario: Scenario, source: Material, seed: int, measured_s: Callable[[], float]
) -> Iterator[Leg]:
    """`measured_s` gives the time from the first measured send to the last finish so far."""
    streams = point.concurrency or 1
    duration_s = scenario.duration if isinstance(scenario, Sustained) else None
    if isinstance(scenario, Capacity):
        if point.warmup:
            yield Leg(repeat=block, streams=1, warmup=_span(WARMUP_FROM, point.warmup))
        if source.trace:
            times = [arrival.time_s * (point.time_scale or 1) for arrival in source.trace]
        else:
            times = arrival_times(scenario.arrivals, point.rate_rps or 0, scenario.duration, f"{seed}/{block}")
        first = 0 if source.trace else block * len(times)
        yield Leg(repeat=block, streams=scenario.max_in_flight or 0, measured=_span(first, len(times)), times=times)
    elif point.load == "closed":
        count = point.requests or ENDLESS
        warmup = _span(WARMUP_FROM, point.warmup)
        if point.shared_tokens:  # the shared prefix must be in the cache before the first measured request leaves
            yield Leg(repeat=block, streams=1, warmup=_span(WARMUP_FROM, 1))
            warmup = _span(WARMUP_FROM + 1, point.warmup - 1)
        yield Leg(
            repeat=block, streams=streams, warmup=warmup, measured=_span(block * count, count), duration_s=duration_s
        )
    else:
        for number in range(point.warmup // streams):
            yield Leg(repeat=-1 - number, streams=streams, warmup=_span(WARMUP_FROM + number * streams, streams))
        for number in range((point.requests or ENDLESS) // streams):
            if duration_s and measured_s() >= duration_s:
                return
            yield Leg(repeat=number, streams=streams, measured=_span(number * streams, streams))
