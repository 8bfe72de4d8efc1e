"""An open loop: requests that arrive whatever the server does."""

import asyncio
import math
import random
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta

from bench_core.shapes.closed import StreamsLoop
from bench_core.shapes.load import Load, Streams, Varied
from bench_core.shapes.stage import WARMUP_FROM, Loop, Sender, Stage, Traffic, span, until

MAX_ARRIVALS = 2_000_000
_IDLE_SENDERS = 4


class Open(Load, frozen=True, tag="open"):
    """Requests leave on a schedule, whatever the server does."""

    rate: Annotated[float, Meta(gt=0, le=100_000)] | None = None  # None for a trace or a search
    arrivals: Literal["poisson", "constant"] = "poisson"
    delay_s: Annotated[float, Meta(ge=0, le=604_800)] = 0.0  # before the schedule starts
    max_in_flight: Streams | None = None
    time_scale: float | None = None  # of a trace
    # The classes of a mix have one rate and one schedule. Each takes its own stretch of the range from 0 to 1.
    draws: tuple[float, float] | None = None

    BASIS: ClassVar[str] = "wall"
    IS_SCHEDULED: ClassVar[bool] = True
    VARIED: ClassVar[Varied | None] = Varied("rate", "rate_rps", is_whole=False)

    @property
    def at_once(self) -> int | None:
        return self.max_in_flight

    @property
    def measured(self) -> int | None:
        return len(self._own(max(1, round(self.rate * self.duration_s)))) if self.rate and self.duration_s else None

    def _own(self, arrivals: int) -> range:
        low, high = self.draws or (0, 1)
        return range(round(low * arrivals), round(high * arrivals))

    @property
    def part_of_arrivals(self) -> float | None:
        return self.draws[1] - self.draws[0] if self.draws else None

    def times(self, seed: str) -> list[float]:
        """Of its requests. The arrivals of a mix are dealt to its classes in a seeded order."""
        times = arrival_times(self.arrivals, self.rate or 0, self.duration_s or 0, seed)
        if self.draws:
            random.Random(f"{seed}/classes").shuffle(times)
        return sorted(times[at] for at in self._own(len(times)))

    @property
    def is_open_ended(self) -> bool:
        return False

    @property
    def has_even_rate(self) -> bool:
        return self.text != "trace"

    def level(self) -> dict[str, Any]:
        return {"rate_rps": self.rate, "time_scale": self.time_scale}

    def check(self, is_alone: bool, is_searched: bool) -> None:
        if self.text != "trace" and not (self.duration_s and (self.rate or is_searched)):
            raise ValueError("give a rate and duration_s")
        if (self.measured or 0) > MAX_ARRIVALS:
            raise ValueError(f"rate × duration is over the limit of {MAX_ARRIVALS:,} requests")

    def most_in_flight(self, reply_s: float) -> int:
        return min(math.ceil(self.rate * reply_s), self.measured or 1) if self.rate else super().most_in_flight(reply_s)

    def expected_requests(self, reply_s: float) -> float:
        return self.warmup + (self.measured or 0)

    def describe(self) -> str:
        schedule = "recorded" if self.text == "trace" else self.arrivals
        share = f"{self.part_of_arrivals:.0%} of the " if self.part_of_arrivals else ""
        return f"{share}requests left on a {schedule} schedule, whatever the server did"

    def stages(self, block: int, traced: int, measured_s: Callable[[], float]) -> Iterator[Stage]:
        if self.warmup:
            yield Stage(repeat=block, streams=1, warmup=span(WARMUP_FROM, self.warmup))
        count = self.measured or 0
        measured = span(0, traced) if traced else span(block * count, count)
        yield Stage(repeat=block, streams=self.max_in_flight or 0, measured=measured)

    def share(self, stage: Stage, workers: int) -> list[Stage]:
        """With a limit on the requests in flight, each worker in it needs at least one of them."""
        active = min(workers, stage.streams or workers)
        return [stage.in_turns(worker, active) for worker in range(active)]

    def loop(self, traffic: Traffic) -> Loop:
        return ScheduleLoop(self, traffic)


def arrival_times(kind: str, rate: float, duration_s: float, seed: str) -> list[float]:
    """Exactly rate × duration arrivals. Poisson arrivals with a known count are uniform draws, sorted."""
    count = max(1, round(rate * duration_s))
    if kind == "constant":
        return [n / rate for n in range(count)]
    rng = random.Random(seed)
    return sorted(rng.uniform(0, count / rate) for _ in range(count))


class ScheduleLoop:
    def __init__(self, load: Open, traffic: Traffic) -> None:
        self._load, self._traffic = load, traffic
        self._warming = StreamsLoop(traffic)
        self._idle: list[Sender] = []

    async def prepare(self, stage: Stage) -> None:
        load, traffic, self._stage = self._load, self._traffic, stage
        if range(*stage.warmup):
            return await self._warming.prepare(stage)
        self._warming.close()
        self._times = [time_s * (load.time_scale or 1) for time_s in traffic.traced_s] or load.times(
            f"{traffic.seed}/{stage.repeat}"
        )

    async def run(self, start: float) -> None:
        """Times are absolute, so that neither a slow server nor our own overhead slows the schedule."""
        stage, traffic = self._stage, self._traffic
        if range(*stage.warmup):
            return await self._warming.run(start)
        places = asyncio.Semaphore(stage.streams) if stage.streams else nullcontext()
        async with asyncio.TaskGroup() as tasks:
            for index in stage.indexes():
                ready_at = start + self._load.delay_s + self._times[index % len(self._times)]
                await until(ready_at)
                if traffic.halted.is_set():
                    return
                tasks.create_task(self._arrive(index, ready_at + traffic.lead_s, places))

    async def _arrive(self, index: int, due: float, places: Any) -> None:
        async with places:
            sender = self._idle.pop() if self._idle else self._traffic.sender()
            try:
                request = self._traffic.request(index)
                await sender.open()
                await until(due)
                if not self._traffic.halted.is_set():
                    await self._traffic.send(sender, request, self._stage.repeat, due)
            finally:
                self._idle.append(sender)
                if len(self._idle) > _IDLE_SENDERS:
                    self._idle.pop(0).close()

    def close(self) -> None:
        self._warming.close()
        for sender in self._idle:
            sender.close()
