"""Rounds: requests that leave together."""

from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Self

from msgspec import structs

from bench_core.shapes.closed import StreamsLoop
from bench_core.shapes.load import Count, Load, Streams
from bench_core.shapes.stage import ENDLESS, WARMUP_FROM, Loop, Stage, Traffic, span


class Rounds(Load, frozen=True, tag="rounds"):
    """Requests leave together, and the next round starts when all have ended."""

    streams: Streams
    rounds: Count | None = None

    BASIS: ClassVar[str] = "active"

    @property
    def at_once(self) -> int:
        return self.streams

    @property
    def measured(self) -> int | None:
        return self.rounds and self.rounds * self.streams

    def level(self) -> dict[str, Any]:
        return {"concurrency": self.streams}

    def check(self, is_alone: bool, is_searched: bool) -> None:
        if not is_alone:
            raise ValueError("rounds cannot run beside another load")
        if self.rounds and self.duration_s:
            raise ValueError("give a count or duration_s, and not both")
        if not (self.rounds or self.duration_s):
            raise ValueError("give `rounds` or `duration_s`")

    def per_block(self) -> tuple[Self, int]:
        return (structs.replace(self, rounds=1), self.rounds) if self.rounds else (self, 1)

    def as_sent(self) -> Self:
        return structs.replace(self, rounds=1)

    def describe(self) -> str:
        measured = f", in {self.rounds} measured rounds after {self.warmup // self.streams} of warm-up"
        return "requests left together from a barrier" + (measured if (self.rounds or 0) > 1 else "")

    def stages(self, block: int, traced: int, measured_s: Callable[[], float]) -> Iterator[Stage]:
        streams = self.streams
        for number in range(self.warmup // streams):
            yield Stage(repeat=-1 - number, streams=streams, warmup=span(WARMUP_FROM + number * streams, streams))
        first = block * (self.rounds or 0)
        for number in range(first, first + (self.rounds or ENDLESS)):
            if self.duration_s and measured_s() >= self.duration_s:
                return
            yield Stage(repeat=number, streams=streams, measured=span(number * streams, streams))

    def loop(self, traffic: Traffic) -> Loop:
        return StreamsLoop(traffic)
