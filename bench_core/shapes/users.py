"""Users: each holds one conversation after another."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import count
from time import perf_counter
from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta

from bench_core.shapes.load import Count, Load, Streams, Varied
from bench_core.shapes.stage import Dialogue, Loop, Sender, Stage, Traffic, span, until

_CONVERSATIONS_A_BLOCK = 1_000_003
_GOLDEN = 0.6180339887  # steps of this size spread the users' ages evenly, in an order unlike that of their starts
_MOST_SKIPPED = 100


class Users(Load, frozen=True, tag="users"):
    """Each user waits for its reply, thinks, and sends the next turn. `input_tokens` are new in each turn."""

    users: Streams | None = None  # None for a search
    turns: Count | None = None  # of each conversation; at most so many of a file's
    system_tokens: Annotated[int, Meta(ge=0)] = 0  # which all conversations share
    start_tokens: Annotated[int, Meta(ge=0)] = 0  # further ones in each first turn
    think_s: float | dict[str, Any] = 0.0  # the mean of an exponential, or a distribution
    pause_every: int = 0  # before every such turn, a person looks in, for `pause_s` on average
    pause_s: float = 1.0
    recorded_waits: bool = False  # a file's own think times hold, if it has any
    max_think_s: float = 300.0
    history: Literal["live", "recorded"] = "live"
    keep_reasoning: bool = False
    length_scale: float = 1.0

    BASIS: ClassVar[str] = "steady"
    IS_SCHEDULED: ClassVar[bool] = True
    HAS_TURNS: ClassVar[bool] = True
    VARIED: ClassVar[Varied | None] = Varied("users", "users", is_whole=True)

    @property
    def at_once(self) -> None:
        return None

    @property
    def measured(self) -> None:
        return None

    def level(self) -> dict[str, Any]:
        return {"users": self.users}

    def check(self, is_alone: bool, is_searched: bool) -> None:
        if not (self.duration_s and (self.users or is_searched)):
            raise ValueError("give users and duration_s")

    def most_in_flight(self, reply_s: float) -> int:
        return self.users or super().most_in_flight(reply_s)

    def expected_requests(self, reply_s: float) -> float:
        think = self.think_s
        think_s = (think["mean"] or (think["min"] + think["max"]) / 2) if isinstance(think, dict) else think
        if self.pause_every:
            think_s += (self.pause_s - think_s) / self.pause_every
        return (self.users or 0) * (1 + (self.duration_s or 0) / (min(think_s, self.max_think_s) + reply_s))

    def describe(self) -> str:
        replies = "whole prompts of a trace" if self.text == "trace" else f"a history of {self.history} replies"
        scaled = f", with lengths scaled by {self.length_scale:g}" if self.length_scale != 1 else ""
        return f"each user sent {replies}, with a think time of at most {self.max_think_s:g} s{scaled}"

    def stages(self, block: int, traced: int, measured_s: Callable[[], float]) -> Iterator[Stage]:
        """Users are numbered as requests are, and so shared among workers."""
        yield Stage(repeat=block, streams=self.users or 1, measured=span(0, self.users or 1))

    def share(self, stage: Stage, workers: int) -> list[Stage]:
        return [stage.in_turns(worker, workers) for worker in range(workers)]

    def loop(self, traffic: Traffic) -> Loop:
        return UsersLoop(self, traffic)


class UsersLoop:
    def __init__(self, load: Users, traffic: Traffic) -> None:
        self._load, self._traffic = load, traffic
        self._cycle_s = traffic.mean_think_s() + traffic.reply_s

    async def prepare(self, stage: Stage) -> None:
        self._stage = stage

    async def run(self, start: float) -> None:
        """Users arrive evenly over the time of one turn, each at some age. Measuring begins when all have."""
        start += self._traffic.lead_s
        self._from = start + self._cycle_s
        self._until = self._from + (self._load.duration_s or 0)
        async with asyncio.TaskGroup() as tasks:
            for user in self._stage.indexes():
                due = start + self._cycle_s * user / (self._load.users or 1)
                if await self._sleep(due - self._traffic.lead_s):
                    tasks.create_task(self._user(user, due))

    def close(self) -> None:
        return

    async def _sleep(self, moment: float) -> bool:
        """False if no more requests may be sent."""
        if moment > perf_counter():
            with suppress(TimeoutError):
                async with asyncio.timeout(moment - perf_counter()):
                    await self._traffic.halted.wait()
        return not self._traffic.halted.is_set()

    async def _user(self, user: int, arrival: float) -> None:
        sender, first = self._traffic.sender(), self._stage.repeat * _CONVERSATIONS_A_BLOCK + user
        ended: float | None = None
        try:
            for number in count(first, self._load.users or 1):
                dialogue = self._traffic.dialogue(number)
                age = int(user * _GOLDEN % 1 * dialogue.turns) if number == first else 0
                if (ended := await self._converse(sender, dialogue, age, arrival, ended)) is None:
                    return
        finally:
            sender.close()

    async def _converse(
        self, sender: Sender, dialogue: Dialogue, age: int, arrival: float, ended: float | None
    ) -> float | None:
        """From turn `age` on. Returns when the last reply ended, or None when the block is over."""
        for at, wait_s in enumerate(dialogue):
            if at < age:
                continue
            due = arrival if ended is None else self._after_arrivals(ended + wait_s, dialogue)
            if due >= self._until or not await self._sleep(due - self._traffic.lead_s):
                return None
            dialogue.encode()
            await sender.open()
            await until(due)
            if self._traffic.halted.is_set():
                return None
            # A user's first request brings a whole history that the server has never seen.
            is_warmup = ended is None or due < self._from
            think_s = None if ended is None else round(due - ended, 6)
            goes_on = await dialogue.send(sender, self._stage.repeat, due, think_s, is_warmup)
            ended = dialogue.ended
            if not goes_on:
                break
        return ended

    def _after_arrivals(self, due: float, dialogue: Dialogue) -> float:
        """While users still arrive, those who are here sit out their turns. Else the load would be up to double."""
        for draw in range(1, _MOST_SKIPPED):
            if due >= self._from or not (wait_s := dialogue.another_wait_s(draw)):
                break
            due += wait_s
        return due
