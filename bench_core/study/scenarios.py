"""The built-in scenarios, and the base of one that is written in a notebook."""

import inspect
from typing import Annotated, Any, Literal, Self

from msgspec import structs
from pydantic import BeforeValidator, Field, PrivateAttr, ValidationInfo, model_validator

from bench_core.study import recipe as loads
from bench_core.study.conversations import Conversations
from bench_core.study.fields import (
    Count,
    Duration,
    Grid,
    LocalPath,
    Name,
    Positive,
    Strict,
    is_pinned,
    problem,
    refuse_reserved,
)
from bench_core.study.parameters import (
    HowOften,
    Length,
    Limits,
    Rate,
    Repeats,
    Streams,
    Tokens,
    Until,
    Warmup,
    at_level,
    repeated,
    steps_from,
)
from bench_core.study.recipe import GRADED_TASKS, MAX_ARRIVALS, Closed, Open, Recipe, Search
from bench_core.study.scenario import MAIN, Scenario


class WithPrompts(Scenario):
    prompts: LocalPath | None = None
    prompt_column: Name | None = None
    cache: Literal["cold", "natural"] = "cold"

    @model_validator(mode="after")
    def _needs_prompts(self) -> Self:
        if self.prompts is None and (self.prompt_column or self.cache == "natural"):
            raise problem("applies to your own `prompts` only", "prompt_column" if self.prompt_column else "cache")
        return self


class Speed(WithPrompts):
    input_tokens: Grid[Length] = [128]
    output_tokens: Grid[Length] = [32]
    force_length: bool = True

    def _alone(self, load: loads.AnyLoad, **options: Any) -> Recipe:
        load = structs.replace(load, text="prompts") if self.prompts else load
        usual: dict[str, Any] = {"cache": self.cache, "length": "forced" if self.force_length else "asked"}
        return Recipe({MAIN: load}, **usual | options)


class Rounds(Speed):
    concurrency: Grid[Streams] = [1, 4]
    rounds: Repeats = 5
    warmup: Warmup = 1
    repeats: HowOften | None = None

    def idle_keys(self) -> dict[str, str]:
        return super().idle_keys() | ({"rounds": "`repeats` takes its place"} if self.repeats else {})

    def recipe(self, concurrency: int, **lengths: Any) -> Recipe:
        load = loads.Rounds(
            concurrency, 1 if self.repeats else self.rounds, warmup=self.warmup * concurrency, **lengths
        )
        return self._alone(load, **repeated(self.repeats or 1))


class ClosedLoop(Strict):
    warmup: Annotated[dict[Streams, Warmup], BeforeValidator(steps_from)] | None = None
    requests: Annotated[dict[Streams, Count], BeforeValidator(steps_from)] | None = None
    repeats: HowOften = 3

    def _closed(self, streams: int, **prompts: Any) -> Closed:
        warmup = at_level(self.warmup, streams, max(2, streams))
        if prompts.get("shared_tokens"):  # one request must put the opening into the cache
            warmup = max(warmup, 1)
        return Closed(streams, at_level(self.requests, streams, max(8, 4 * streams)), warmup=warmup, **prompts)


class Concurrency(Speed, ClosedLoop):
    concurrency: Grid[Streams] = [1, 4]

    def recipe(self, concurrency: int, **lengths: Any) -> Recipe:
        return self._alone(self._closed(concurrency, **lengths), **repeated(self.repeats))


class Sustained(Speed):
    concurrency: Grid[Streams] = [4]
    duration: Duration = 60.0
    load: Literal["rounds", "closed"] = "rounds"
    warmup: Warmup = 1

    def recipe(self, concurrency: int, **lengths: Any) -> Recipe:
        shape = loads.Rounds if self.load == "rounds" else Closed
        load = shape(concurrency, duration_s=self.duration, warmup=self.warmup * concurrency, **lengths)
        return self._alone(load, over_time=True)


class Capacity(Speed):
    rate: Grid[Rate] | None = None
    slo: Limits | None = None
    duration: Duration = 30.0
    arrivals: Literal["poisson", "constant"] = "poisson"
    repeats: HowOften = 1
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
        if not (self.trace or self.rate) and (self.spread or isinstance(self.repeats, Until)):
            raise problem("a search takes a fixed number of `repeats`, and no `spread`; or give a `rate`")
        if self.time_scale != [1] and not self.trace:
            raise problem("applies to a `trace` only", "time_scale")
        if self.start_rate > self.max_rate:
            raise problem("must not be above max_rate", "start_rate")
        if self.rate and max(self.rate) * self.duration > MAX_ARRIVALS:
            raise problem(f"rate × duration is over the limit of {MAX_ARRIVALS:,} requests", "rate")
        if self.slo:
            self.slo.require_measurable(self.stream)
        return self

    def axes(self) -> dict[str, list[Any]]:
        if self.trace:
            return {"sampling": self.sampling, "time_scale": self.time_scale}
        return super().axes() | ({"rate_rps": self.rate} if self.rate else {})

    def idle_keys(self) -> dict[str, str]:
        idle = super().idle_keys()
        if self.trace or self.rate:
            idle |= dict.fromkeys(("start_rate", "max_rate", "tolerance"), "there is no search")
        if self.trace:
            idle |= dict.fromkeys(("duration", "arrivals", "input_tokens", "output_tokens"), "the trace brings its own")
        return idle

    def recipe(self, rate_rps: float | None = None, time_scale: float | None = None, **lengths: Any) -> Recipe:
        load = Open(rate_rps, self.arrivals, max_in_flight=self.max_in_flight, warmup=self.warmup, **lengths)
        options: dict[str, Any] = repeated(self.repeats) | {"slo": self.slo and self.slo.slo(), "overloads": True}
        if self.trace:
            return self._alone(structs.replace(load, text="trace", time_scale=time_scale), cache="natural", **options)
        if not self.rate:
            highest = min(self.max_rate, MAX_ARRIVALS / self.duration)
            options["search"] = Search(start=self.start_rate, highest=highest, tolerance=self.tolerance)
        return self._alone(structs.replace(load, duration_s=self.duration), **options)


class PrefixCache(Scenario, ClosedLoop):
    input_tokens: Grid[Tokens] = [512]
    shared_tokens: Grid[Tokens] = [256, 448]
    output_tokens: Grid[Tokens] = [8]
    concurrency: Grid[Streams] = [1]
    prompts: LocalPath | None = None
    prompt_column: Name | None = None
    cache_hints: dict[str, Any] = {}

    @model_validator(mode="after")
    def _leaves_room(self, info: ValidationInfo) -> Self:
        if not is_pinned(info):
            refuse_reserved(self.cache_hints, "cache_hints")
        if not self.prompts and max(self.shared_tokens) + 8 > min(self.input_tokens):
            raise problem("must be at least 8 below input_tokens, which includes it", "shared_tokens")
        return self

    def axes(self) -> dict[str, list[Any]]:
        return super().axes() | {"shared_tokens": [0, *self.shared_tokens]}

    def recipe(self, concurrency: int, **lengths: Any) -> Recipe:
        load = self._closed(concurrency, text="prompts" if self.prompts else "synthetic", **lengths)
        return Recipe({MAIN: load}, cache="shared", warm_fields=self.cache_hints, **repeated(self.repeats))


class Reasoning(WithPrompts, ClosedLoop):
    output_tokens: Grid[Tokens] = [4096]
    concurrency: Grid[Streams] = [1]
    sampling: Grid[dict[str, Any]] = [{}]
    timeout: Duration = 600.0

    def recipe(self, concurrency: int, output_tokens: int) -> Recipe:
        load = self._closed(concurrency, text="prompts" if self.prompts else "puzzle", output_tokens=output_tokens)
        return Recipe({MAIN: load}, cache=self.cache, length="free", **repeated(self.repeats))


class Quality(Scenario):
    tasks: Grid[Literal["extraction", "routing", "code"]] = list(GRADED_TASKS)  # type: ignore[arg-type]
    prompts: LocalPath | None = None
    prompt_column: Name | None = None
    answer_column: Name | None = None
    grader: Literal["text", "json", "code", "number"] = "text"
    items: Annotated[int, Field(ge=1, le=5000)] | None = None
    output_tokens: Grid[Tokens] = [96]
    concurrency: Grid[Streams] = [1]

    def axes(self) -> dict[str, list[Any]]:
        return {"task": ["own"] if self.prompts else list(self.tasks)} | super().axes()

    def idle_keys(self) -> dict[str, str]:
        if self.prompts:
            return {"tasks": "your own `prompts` take their place"}
        return dict.fromkeys(("grader", "prompt_column", "answer_column"), "it applies to your own `prompts` only")

    def recipe(self, task: Any, concurrency: int, output_tokens: int) -> Recipe:
        load = Closed(concurrency, text="prompts" if self.prompts else task, output_tokens=output_tokens, warmup=1)
        grader = self.grader if self.prompts else task
        return Recipe({MAIN: load}, cache="off", length="free", grader=grader, items=self.items)


class OwnScenario(Scenario):
    """The base of a scenario that is written in a notebook. The arguments of its `recipe` name its axes."""

    prompts: LocalPath | None = None
    prompt_column: Name | None = None

    def axes(self) -> dict[str, list[Any]]:
        values = self.model_dump(mode="json")
        names = [*inspect.signature(self.recipe).parameters, "sampling"]
        for name in names:
            if not isinstance(values.get(name), list):
                raise TypeError(f"recipe() takes '{name}', which is no field of the type bc.Grid[...]")
        return {name: values[name] for name in names}


class Written(Scenario):
    """What a plan holds of such a scenario: values, in `parameters`, and no code."""

    written: Name  # the name of its class
    prompts: LocalPath | None = None
    prompt_column: Name | None = None
    # These are there only while a study is planned.
    _own: OwnScenario = PrivateAttr()
    _cell: str = PrivateAttr()

    @property
    def cell(self) -> str:
        """The notebook and the cell that it is written in."""
        return self._cell

    @classmethod
    def of(cls, own: OwnScenario, cell: str) -> Self:
        values = own.model_dump(mode="json")
        further = {name: values.pop(name) for name in list(values) if name not in OwnScenario.model_fields}
        pinned = cls.model_validate(values | {"written": type(own).__name__, "parameters": own.parameters | further})
        pinned._own, pinned._cell = own, cell
        return pinned

    def axes(self) -> dict[str, list[Any]]:
        return self._own.axes()

    def recipe(self, **levels: Any) -> Recipe:
        recipe = self._own.recipe(**levels)
        if not isinstance(recipe, Recipe):
            raise TypeError("recipe() must return a bc.Recipe")
        return recipe


SCENARIOS: dict[str, type[Scenario]] = {
    "rounds": Rounds,
    "concurrency": Concurrency,
    "sustained": Sustained,
    "capacity": Capacity,
    "prefix_cache": PrefixCache,
    "reasoning": Reasoning,
    "quality": Quality,
    "conversations": Conversations,
}
