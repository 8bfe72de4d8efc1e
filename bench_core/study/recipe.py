"""What is sent at one point, and how. Below the planner, this is all that is known of a scenario."""

import math
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, structs

MAX_ARRIVALS = 2_000_000
GRADED_TASKS = ("extraction", "routing", "code")

Streams = Annotated[int, Meta(ge=1, le=20_000)]
Count = Annotated[int, Meta(ge=1, le=200_000_000)]
Positive = Annotated[float, Meta(gt=0, le=604_800)]
# A number of tokens, or a distribution: a mapping of min, max, mean and stddev.
Length = Annotated[int, Meta(ge=1, le=2_000_000)] | dict[str, Any]


def typical(length: Length | None) -> int | None:
    if isinstance(length, dict):
        return int(length["mean"] or (length["min"] + length["max"]) // 2)
    return length


def longest(length: Length | None) -> int:
    return int(length["max"]) if isinstance(length, dict) else length or 0


class Load(Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="shape"):
    """One kind of traffic. With no count and no duration, each item of its text is sent once."""

    input_tokens: Length | None = None  # None where the text brings its own lengths
    output_tokens: Length | None = None
    # `prompts` and `trace` are the scenario's files of those names; the last four are made from the seed.
    text: Literal["synthetic", "prompts", "trace", "extraction", "routing", "code", "puzzle"] = "synthetic"
    shared_tokens: Annotated[int, Meta(ge=0)] | None = None  # an opening that all prompts of a block share
    warmup: Annotated[int, Meta(ge=0)] = 0  # requests in each block
    duration_s: Positive | None = None

    @property
    def shape(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def at_once(self) -> int | None:
        """The most requests that it has in flight, if there is a limit."""
        raise NotImplementedError

    @property
    def measured(self) -> int | None:
        """The measured requests of one block. None if the clock, the text or a search decides."""
        raise NotImplementedError


class Rounds(Load, frozen=True, tag="rounds"):
    """Requests leave together, and the next round starts when all have ended."""

    streams: Streams
    rounds: Count | None = None

    @property
    def at_once(self) -> int:
        return self.streams

    @property
    def measured(self) -> int | None:
        return self.rounds and self.rounds * self.streams


class Closed(Load, frozen=True, tag="closed"):
    """Each stream sends again as soon as its reply has ended."""

    streams: Streams
    requests: Count | None = None

    @property
    def at_once(self) -> int:
        return self.streams

    @property
    def measured(self) -> int | None:
        return self.requests


class Open(Load, frozen=True, tag="open"):
    """Requests leave on a schedule, whatever the server does."""

    rate: Annotated[float, Meta(gt=0, le=100_000)] | None = None  # None for a trace or a search
    arrivals: Literal["poisson", "constant"] = "poisson"
    delay_s: Annotated[float, Meta(ge=0, le=604_800)] = 0.0  # before the schedule starts
    max_in_flight: Streams | None = None
    time_scale: float | None = None  # of a trace

    @property
    def at_once(self) -> int | None:
        return self.max_in_flight

    @property
    def measured(self) -> int | None:
        return max(1, round(self.rate * self.duration_s)) if self.rate and self.duration_s else None


class Users(Load, frozen=True, tag="users"):
    """Each user waits for its reply, thinks, and sends the next turn. `input_tokens` are new in each turn."""

    users: Streams | None = None  # None for a search
    turns: Count | None = None  # of each conversation; at most so many of a file's
    system_tokens: Annotated[int, Meta(ge=0)] = 0  # which all conversations share
    start_tokens: Annotated[int, Meta(ge=0)] = 0  # further ones in each first turn
    think_s: float | dict[str, Any] = 0.0  # the mean of an exponential, or a distribution
    pause_every: int = 0  # before every such turn, a person looks in, for `pause_s` on average
    pause_s: float = 1.0
    recorded_waits: bool = False  # a file's own pauses hold, if it has any
    max_think_s: float = 300.0
    history: Literal["live", "recorded"] = "live"
    keep_reasoning: bool = False
    length_scale: float = 1.0

    @property
    def at_once(self) -> None:
        return None

    @property
    def measured(self) -> None:
        return None


AnyLoad = Rounds | Closed | Open | Users


class Slo(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What each request must meet, and the share of requests that must."""

    ttft_s: float | None = None
    tpot_s: float | None = None
    latency_s: float | None = None
    gap_s: float | None = None
    attainment: float


class Search(Struct, frozen=True, kw_only=True):
    """Looks for the heaviest load that meets the limits."""

    start: float
    highest: float
    tolerance: float


class Settle(Struct, frozen=True, kw_only=True):
    """Repeats go on from `fewest` until the point has settled. The recipe's `repeats` is then the most."""

    fewest: int
    precision: float

    def looks(self, most: int) -> list[int]:
        """The numbers of repeats at which it may stop. Each look spends some of the risk, so they are few."""
        looks = [self.fewest]
        while (following := math.ceil(1.5 * looks[-1])) <= most / 1.25:
            looks.append(following)
        return looks if looks[-1] == most else [*looks, most]

    def share_of_risk(self, most: int, repeats: int) -> float:
        """The first look gets 40%, so that a quiet target can stop there, and the others share the rest."""
        later = len(self.looks(most)) - 1
        return 1.0 if not later else 0.4 if repeats <= self.fewest else 0.6 / later


class Recipe(Struct, frozen=True, omit_defaults=True):
    """Labelled loads that run at once. A point's figures are those of the first; the rows hold them all."""

    loads: dict[str, AnyLoad] = {}
    repeats: Annotated[int, Meta(ge=1, le=10_000)] = 1
    # cold: each prompt has a prefix of its own, and an engine that we start keeps no cache.
    # shared: the same prefixes after any shared opening, with the cache on.
    # natural: prompts go unchanged, with the cache on. off: unchanged, with the cache off.
    cache: Literal["cold", "shared", "natural", "off"] = "cold"
    # forced: by ignore_eos. asked: the model may stop early, which is a caveat. free: the length is only a limit.
    length: Literal["forced", "asked", "free"] = "forced"
    slo: Slo | None = None
    search: Search | None = None
    overloads: bool = False  # failed requests are a result, and no fault of the measurement
    over_time: bool = False  # one long block, which sits out an outage, and is judged by its time windows
    grader: str | None = None
    items: int | None = None  # how many to take of a graded text
    warm_fields: dict[str, Any] = {}  # request fields for prompts with a shared opening

    # The planner fills in the rest from the parameters that every scenario has.
    prompt_column: str | None = None
    answer_column: str | None = None
    timeout_s: float = 120.0
    client: str = "fast"
    stream: bool = True
    restarts: bool = False
    settle: Settle | None = None
    spread_s: float | None = None
    workers: int = 1
    cluster: str | None = None
    store_text: bool = False

    @property
    def main(self) -> AnyLoad:
        return next(iter(self.loads.values()))

    @property
    def fewest_repeats(self) -> int:
        return self.settle.fewest if self.settle else self.repeats

    @property
    def spacing_s(self) -> float:
        """From the start of one repeat to that of the next, at the least."""
        return (self.spread_s or 0) / self.fewest_repeats

    @property
    def is_prefixed(self) -> bool:
        return self.cache in ("cold", "shared")

    @property
    def keeps_cache(self) -> bool:
        return self.cache in ("shared", "natural")

    @property
    def is_open_ended(self) -> bool:
        """Whether the number of requests depends on how the target does."""
        timed = (load.duration_s and not isinstance(load, Open) for load in self.loads.values())
        return self.search is not None or any(timed)

    @property
    def is_speed_test(self) -> bool:
        """A set number of streams and of requests, alone on the server, with replies of a set length."""
        is_plain = len(self.loads) == 1 and self.length != "free" and self.cache != "shared"
        return is_plain and not isinstance(self.main, Open | Users) and not self.is_open_ended

    def with_main(self, **changes: Any) -> "Recipe":
        label = next(iter(self.loads))
        return structs.replace(self, loads=self.loads | {label: structs.replace(self.main, **changes)})
