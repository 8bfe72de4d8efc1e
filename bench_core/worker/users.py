"""A load of users. Each holds one conversation after another: it waits for its reply, thinks, and sends again."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from time import perf_counter

from bench_core.record.schema import Request
from bench_core.study.recipe import Users
from bench_core.worker.clients import Client, Sender
from bench_core.worker.exchange import Exchanges
from bench_core.worker.history import History
from bench_core.worker.loops import pause_after, until
from bench_core.worker.orders import Orders, Sink
from bench_core.worker.pacing import Stage
from bench_core.worker.response import Response
from bench_core.workload.conversations import Conversations

_CONVERSATIONS_A_BLOCK = 1_000_003
_GOLDEN = 0.6180339887  # steps of this size spread the users' ages evenly, in an order unlike that of their starts
_MOST_SKIPPED = 100
_FAILURE_PAUSE_S = 0.05


class UsersLoop:
    def __init__(self, orders: Orders, label: str, client: Client, sink: Sink, request_ids: Iterator[int]) -> None:
        load = orders.loads[label].workload.load
        assert isinstance(load, Users)
        self._orders, self._client, self._sink, self._load = orders, client, sink, load
        self._exchanges = Exchanges(orders, label, client, sink, request_ids)
        self._script = Conversations(orders.loads[label].workload)
        self._nonce = orders.loads[label].workload.nonce
        self._cycle_s = self._script.mean_wait_s() + orders.loads[label].ramp_s
        self._has_sent = False

    async def prepare(self, stage: Stage) -> None:
        self._stage = stage

    async def run(self, start: float) -> None:
        """Users arrive evenly over the time of one turn, each at some age. Measuring begins when all have."""
        start += self._orders.lead_s
        self._from = start + self._cycle_s
        self._until = self._from + (self._stage.duration_s or 0)
        async with asyncio.TaskGroup() as tasks:
            for user in range(*self._stage.measured):
                due = start + self._cycle_s * user / (self._load.users or 1)
                if await self._sleep(due - self._orders.lead_s):
                    tasks.create_task(self._user(user, due))

    def close(self) -> None:
        return

    async def _sleep(self, moment: float) -> bool:
        """False if no more requests may be sent."""
        if moment > perf_counter():
            with suppress(TimeoutError):
                async with asyncio.timeout(moment - perf_counter()):
                    await self._sink.halted.wait()
        return not self._sink.halted.is_set()

    async def _user(self, user: int, arrival: float) -> None:
        sender, first = self._client.sender(), self._stage.repeat * _CONVERSATIONS_A_BLOCK + user
        ended: float | None = None
        try:
            for number in count(first, self._load.users or 1):
                age = int(user * _GOLDEN % 1 * self._script.length(number)) if number == first else 0
                if (ended := await self._converse(sender, number, age, arrival, ended)) is None:
                    return
        finally:
            sender.close()

    async def _converse(
        self, sender: Sender, number: int, age: int, arrival: float, ended: float | None
    ) -> float | None:
        """From turn `age` on. Returns when the last reply ended, or None when the block is over."""
        history, turns = History(self._load), self._script.length(number)
        for at, turn in enumerate(self._script[number]):
            prompt = history.add(turn)
            if at < age:
                continue
            due = arrival if ended is None else self._after_arrivals(ended + turn.wait_s, number, at)
            if due >= self._until or not await self._sleep(due - self._orders.lead_s):
                return None
            ready = self._exchanges.encode(number, turn, prompt, f"{self._nonce:x}-{number}")
            await sender.open()
            await until(due)
            if self._sink.halted.is_set():
                return None
            row = self._exchanges.row(ready, self._stage.repeat, due)
            # A user's first request brings a whole history that the server has never seen.
            row.phase = "warmup" if ended is None or due < self._from else "measured"
            row.conversation, row.turn, row.turns = number, at + 1, turns
            row.think_s = None if ended is None else round(due - ended, 6)
            history.begin(row)
            has_company, self._has_sent = self._has_sent, True

            def judge(row: Request, reply: Response, has_company: bool = has_company) -> None:
                history.end(row, reply, has_company)

            reply = await self._exchanges.exchange(sender, ready, row, judge)
            ended = reply.finished_at or perf_counter()
            if row.status != "ok":  # its later turns would rest on a reply that never came
                return perf_counter() + max(pause_after(reply, self._orders), _FAILURE_PAUSE_S)
            del ready, reply  # a long prompt is not held twice while its user thinks
        return ended

    def _after_arrivals(self, due: float, number: int, turn: int) -> float:
        """While users still arrive, those who are here sit out their turns. Else the load would be up to double."""
        for again in range(1, _MOST_SKIPPED):
            if due >= self._from or not (wait_s := self._script.wait_s(number, turn, again=again)):
                break
            due += wait_s
        return due
