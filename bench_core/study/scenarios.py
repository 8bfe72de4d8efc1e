"""The scenarios. A model's fields are its notebook's parameters."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Discriminator, Field, Tag, model_validator

from bench_core.study.fields import (
    Count,
    Duration,
    Grid,
    LocalPath,
    Name,
    Positive,
    Strict,
    problem,
    refuse_keys,
    refuse_reserved,
)

Streams = Annotated[int, Field(ge=1, le=20_000)]
Tokens = Annotated[int, Field(ge=1, le=2_000_000)]
Warmup = Annotated[int, Field(ge=0, le=1_000_000)]
Repeats = Annotated[int, Field(ge=1, le=10_000)]
Rate = Annotated[float, Field(gt=0, le=100_000)]
TASKS = ("extraction", "routing", "code")
MAX_ARRIVALS = 2_000_000
# Set by the study, not in the notebook's parameters cell.
STUDY_ONLY = ("notebook", "source", "families", "parameters")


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


def _steps(value: Any) -> Any:
    if isinstance(value, dict):
        return {int(key) if str(key).isdigit() else key: item for key, item in value.items()}
    return {1: value}


def at_level(steps: dict[int, int] | None, concurrency: int, default: int) -> int:
    """The value of a "from this concurrency up" setting. Below its first step, that step holds."""
    if not steps:
        return default
    return steps[max((level for level in steps if level <= concurrency), default=min(steps))]


class Scenario(Strict):
    notebook: str
    name: Name
    source: LocalPath | None = None  # a notebook of the user's own, run in place of ours
    parameters: dict[str, Any] = {}  # what that notebook declares beyond our parameters
    families: Grid[Name] | None = None
    targets: Grid[Name] | None = None
    sampling: Grid[dict[str, Any]] = [{"temperature": 0}]
    timeout: Duration = 120.0
    client: Literal["fast", "openai"] = "fast"
    stream: bool = True
    restart: Literal["never", "each_repeat"] = "never"
    workers: Annotated[int, Field(ge=1, le=256)] = 1
    cluster: Name | None = None
    store_text: bool = False

    @model_validator(mode="after")
    def _sampling_only(self) -> Self:
        refuse_keys(self.sampling, "sampling")
        refuse_keys(self.parameters)
        for setting in self.sampling:
            refuse_reserved(setting, "sampling")
        return self

    @property
    def is_cold(self) -> bool:
        """Whether every prompt is meant to miss the server's prefix cache."""
        return False

    @property
    def forces_length(self) -> bool:
        return False

    @property
    def is_open_ended(self) -> bool:
        """Whether the number of requests depends on how the target does."""
        return False


class WithPrompts(Scenario):
    prompts: LocalPath | None = None
    prompt_column: Name | None = None
    cache: Literal["cold", "natural"] = "cold"

    @model_validator(mode="after")
    def _needs_prompts(self) -> Self:
        if self.prompts is None and (self.prompt_column or self.cache == "natural"):
            raise problem("applies to your own `prompts` only", "prompt_column" if self.prompt_column else "cache")
        return self

    @property
    def is_cold(self) -> bool:
        return self.cache == "cold"


class Speed(WithPrompts):
    input_tokens: Grid[Length] = [128]
    output_tokens: Grid[Length] = [32]
    force_length: bool = True

    @property
    def forces_length(self) -> bool:
        return self.force_length


class Rounds(Speed):
    concurrency: Grid[Streams] = [1, 4]
    rounds: Repeats = 5
    warmup: Warmup = 1


class ClosedLoop(Strict):
    warmup: Annotated[dict[Streams, Warmup], BeforeValidator(_steps)] | None = None
    requests: Annotated[dict[Streams, Count], BeforeValidator(_steps)] | None = None
    repeats: Repeats = 3


class Concurrency(Speed, ClosedLoop):
    concurrency: Grid[Streams] = [1, 4]


class Sustained(Speed):
    concurrency: Grid[Streams] = [4]
    duration: Duration = 60.0
    load: Literal["rounds", "closed"] = "rounds"
    warmup: Warmup = 1

    @property
    def is_open_ended(self) -> bool:
        return True


class Limits(Strict):
    ttft: Duration | None = None
    tpot: Duration | None = None
    latency: Duration | None = None
    attainment: Annotated[float, Field(gt=0, le=1)] = 0.95

    @model_validator(mode="after")
    def _some_limit(self) -> Self:
        if not (self.ttft or self.tpot or self.latency):
            raise problem("give a limit on ttft, tpot or latency")
        return self


class Capacity(Speed):
    rate: Grid[Rate] | None = None
    slo: Limits | None = None
    duration: Duration = 30.0
    arrivals: Literal["poisson", "constant"] = "poisson"
    repeats: Repeats = 1
    warmup: Warmup = 2
    start_rate: Rate = 1.0
    max_rate: Rate = 1000.0
    tolerance: Annotated[float, Field(ge=0.005, le=1)] = 0.05
    max_in_flight: Streams | None = None
    trace: LocalPath | None = None
    time_scale: Grid[Positive] = [1.0]

    @model_validator(mode="after")
    def _one_mode(self) -> Self:
        if self.trace and (self.rate or self.prompts):
            raise problem("a trace brings its own times and lengths; remove `rate` and `prompts`", "trace")
        if not (self.trace or self.rate or self.slo):
            raise problem("give a `rate`, a `trace`, or an `slo` to search against")
        if self.time_scale != [1] and not self.trace:
            raise problem("applies to a `trace` only", "time_scale")
        if self.start_rate > self.max_rate:
            raise problem("must not be above max_rate", "start_rate")
        if self.rate and max(self.rate) * self.duration > MAX_ARRIVALS:
            raise problem(f"rate × duration is over the limit of {MAX_ARRIVALS:,} requests", "rate")
        if self.slo and not self.stream and (self.slo.ttft or self.slo.tpot):
            raise problem("without streaming only `latency` can be limited", "slo")
        return self

    @property
    def is_cold(self) -> bool:
        return self.trace is None and self.cache == "cold"

    @property
    def is_open_ended(self) -> bool:
        return not (self.rate or self.trace)


class PrefixCache(Scenario, ClosedLoop):
    input_tokens: Grid[Tokens] = [512]
    shared_tokens: Grid[Tokens] = [256, 448]
    output_tokens: Grid[Tokens] = [8]
    concurrency: Grid[Streams] = [1]
    prompts: LocalPath | None = None
    prompt_column: Name | None = None
    cache_hints: dict[str, Any] = {}

    @model_validator(mode="after")
    def _leaves_room(self) -> Self:
        if not self.prompts and max(self.shared_tokens) + 8 > min(self.input_tokens):
            raise problem("must be at least 8 below input_tokens, which includes it", "shared_tokens")
        return self

    @property
    def forces_length(self) -> bool:
        return True


class Reasoning(WithPrompts, ClosedLoop):
    output_tokens: Grid[Tokens] = [4096]
    concurrency: Grid[Streams] = [1]
    sampling: Grid[dict[str, Any]] = [{}]
    timeout: Duration = 600.0


class Quality(Scenario):
    tasks: Grid[Literal["extraction", "routing", "code"]] = list(TASKS)  # type: ignore[arg-type]
    prompts: LocalPath | None = None
    prompt_column: Name | None = None
    answer_column: Name | None = None
    grader: Literal["text", "json", "code"] = "text"
    items: Annotated[int, Field(ge=1, le=5000)] | None = None
    output_tokens: Grid[Tokens] = [96]
    concurrency: Grid[Streams] = [1]


SCENARIOS: dict[str, type[Scenario]] = {
    "rounds": Rounds,
    "concurrency": Concurrency,
    "sustained": Sustained,
    "capacity": Capacity,
    "prefix_cache": PrefixCache,
    "reasoning": Reasoning,
    "quality": Quality,
}
