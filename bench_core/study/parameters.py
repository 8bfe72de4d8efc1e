"""The kinds of parameter that scenarios share: lengths, repeats and limits."""

from typing import Annotated, Any, Self

from pydantic import Discriminator, Field, Tag, model_validator

from bench_core.study.fields import Duration, Positive, Strict, problem
from bench_core.study.recipe import Settle, Slo

Streams = Annotated[int, Field(ge=1, le=20_000)]
Tokens = Annotated[int, Field(ge=1, le=2_000_000)]
Warmup = Annotated[int, Field(ge=0, le=1_000_000)]
Repeats = Annotated[int, Field(ge=1, le=10_000)]
Rate = Annotated[float, Field(gt=0, le=100_000)]


class Spread(Strict):
    """Lengths that vary: uniform from `min` to `max`, or log-normal with `mean` and `stddev`, cut at those."""

    min: Tokens = 1
    max: Tokens
    mean: Tokens | None = None
    stddev: Positive | None = None

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if (self.mean is None) != (self.stddev is None) or not self.min <= (self.mean or self.min) <= self.max:
            raise problem("give min ≤ max, and optionally both a mean between them and a stddev")
        return self


Length = Annotated[
    Annotated[Tokens, Tag("")] | Annotated[Spread, Tag(" ")],
    Discriminator(lambda value: " " if isinstance(value, dict | Spread) else ""),
]


class Until(Strict):
    """Repeats that go on until the point has settled."""

    min: Annotated[int, Field(ge=2, le=10_000)] = 3
    max: Repeats = 20
    precision: Annotated[float, Field(gt=0, lt=1)] = 0.05

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.min > self.max:
            raise problem("must not be above max", "min")
        return self


HowOften = Annotated[
    Annotated[Repeats, Tag("")] | Annotated[Until, Tag(" ")],
    Discriminator(lambda value: " " if isinstance(value, dict | Until) else ""),
]


def repeated(repeats: int | Until) -> dict[str, Any]:
    if isinstance(repeats, Until):
        return {"repeats": repeats.max, "settle": Settle(fewest=repeats.min, precision=repeats.precision)}
    return {"repeats": repeats}


def steps_from(value: Any) -> Any:
    if isinstance(value, dict):
        return {int(key) if str(key).isdigit() else key: item for key, item in value.items()}
    return {1: value}


def at_level(steps: dict[int, int] | None, concurrency: int, default: int) -> int:
    """The value of a "from this concurrency up" setting. Below its first step, that step holds."""
    if not steps:
        return default
    return steps[max((level for level in steps if level <= concurrency), default=min(steps))]


class Limits(Strict):
    ttft: Duration | None = None
    tpot: Duration | None = None
    latency: Duration | None = None
    gap: Duration | None = None
    attainment: Annotated[float, Field(gt=0, le=1)] = 0.95

    @model_validator(mode="after")
    def _some_limit(self) -> Self:
        if not (self.ttft or self.tpot or self.latency or self.gap):
            raise problem("give a limit on ttft, tpot, latency or gap")
        return self

    def require_measurable(self, is_streamed: bool) -> None:
        if not is_streamed and (self.ttft or self.tpot or self.gap):
            raise problem("without streaming only `latency` can be limited", "slo")

    def slo(self) -> Slo:
        return Slo(
            ttft_s=self.ttft, tpot_s=self.tpot, latency_s=self.latency, gap_s=self.gap, attainment=self.attainment
        )
