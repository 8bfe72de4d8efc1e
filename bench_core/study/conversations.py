"""The parameters of the conversations scenario, and its presets."""

from typing import Annotated, Any, Literal, Self

from pydantic import Discriminator, Field, Tag, model_validator

from bench_core.study.fields import Duration, Grid, LocalPath, Name, Seconds, Strict, problem
from bench_core.study.parameters import HowOften, Length, Limits, Streams, Until, repeated
from bench_core.study.recipe import Recipe, Search, Users
from bench_core.study.scenario import MAIN, Scenario

# The chat is inference-perf's. The agent follows the medians of the Weka and TraceLab traces of coding agents.
PRESETS: dict[str, dict[str, Any]] = {
    "chat": {"system_tokens": 1000, "turns": 4, "input_tokens": 50, "output_tokens": 300, "think_s": 45.0},
    "agent": {
        **{"system_tokens": 15_000, "start_tokens": 10_000, "turns": 48, "input_tokens": 900, "output_tokens": 215},
        **{"think_s": 0.43, "pause_every": 9, "pause_s": 85.0},  # the exponential whose median is 0.3 s
    },
}
_LENGTHS = ("system_tokens", "start_tokens", "input_tokens", "output_tokens")


class Pauses(Strict):
    """As for lengths: uniform from `min` to `max`, or log-normal with `mean` and `stddev`."""

    min: Seconds = 0.0
    max: Duration
    mean: Duration | None = None
    stddev: Duration | None = None

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if (self.mean is None) != (self.stddev is None) or not self.min <= (self.mean or self.min) <= self.max:
            raise problem("give min ≤ max, and optionally both a mean between them and a stddev")
        return self


Think = Annotated[
    Annotated[Seconds, Tag("")] | Annotated[Pauses, Tag(" ")],
    Discriminator(lambda value: " " if isinstance(value, dict | Pauses) else ""),
]


class Conversations(Scenario):
    users: Grid[Streams] | None = None
    slo: Limits | None = None
    preset: Literal["chat", "agent"] = "chat"
    turns: Annotated[int, Field(ge=1, le=10_000)] | None = None
    system_tokens: Annotated[int, Field(ge=0, le=2_000_000)] | None = None
    input_tokens: Length | None = None
    output_tokens: Length | None = None
    think: Think | None = None
    max_think: Duration = 300.0
    history: Literal["live", "recorded"] = "live"
    keep_reasoning: bool = False
    prompts: LocalPath | None = None
    prompt_column: Name | None = None
    trace: LocalPath | None = None
    length_scale: Annotated[float, Field(ge=0.001, le=10)] = 1.0
    duration: Duration = 300.0
    repeats: HowOften = 1
    start_users: Streams = 1
    max_users: Streams = 4096
    tolerance: Annotated[float, Field(ge=0.005, le=1)] = 0.05

    @model_validator(mode="after")
    def _one_mode(self) -> Self:
        if self.trace and self.prompts:
            raise problem("a trace brings its own conversations; remove `prompts`", "trace")
        if not (self.users or self.slo):
            raise problem("give `users`, or an `slo` to search against")
        if not self.users and (self.spread or isinstance(self.repeats, Until)):
            raise problem("a search takes a fixed number of `repeats`, and no `spread`; or give `users`")
        if self.start_users > self.max_users:
            raise problem("must not be above max_users", "start_users")
        if self.slo:
            self.slo.require_measurable(self.stream)
        return self

    def axes(self) -> dict[str, list[Any]]:
        return {"sampling": self.sampling} | ({"users": self.users} if self.users else {})

    def idle_keys(self) -> dict[str, str]:
        idle = dict.fromkeys(("start_users", "max_users", "tolerance") if self.users else (), "there is no search")
        if self.trace or self.prompts:
            own = ("output_tokens", "history", "keep_reasoning") if self.trace else ("length_scale",)
            idle |= dict.fromkeys(("system_tokens", "input_tokens", *own), "the file brings its own conversations")
        return idle

    def recipe(self, users: int | None = None) -> Recipe:
        values: dict[str, Any] = {"text": "trace" if self.trace else "prompts", "recorded_waits": self.think is None}
        if not self.files():
            values = {"text": "synthetic"} | PRESETS[self.preset]
            values |= {name: max(round(values[name] * self.length_scale), 1) for name in _LENGTHS if name in values}
        else:  # where the file has no pauses
            values |= {
                name: value for name, value in PRESETS[self.preset].items() if name.startswith(("think", "pause"))
            }
        stated = self.model_dump(include={"turns", "system_tokens", "input_tokens", "output_tokens"})
        values |= {name: value for name, value in stated.items() if value is not None and name not in self.idle_keys()}
        if self.think is not None:
            values |= {"think_s": dict(self.think) if isinstance(self.think, Pauses) else self.think, "pause_every": 0}
        load = Users(
            users,
            max_think_s=self.max_think,
            history=self.history,
            keep_reasoning=self.keep_reasoning,
            length_scale=self.length_scale,
            duration_s=self.duration,
            **values,
        )
        return Recipe(
            {MAIN: load},
            cache="natural",
            length="free" if self.prompts and self.history == "live" else "forced",  # a live tool call must end
            slo=self.slo.slo() if self.slo else None,
            search=None if users else Search(start=self.start_users, highest=self.max_users, tolerance=self.tolerance),
            overloads=self.slo is not None,
            **repeated(self.repeats),
        )
