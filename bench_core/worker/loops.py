"""When the requests of one load leave: in rounds, in a closed loop or on a schedule."""

import asyncio
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from itertools import chain, islice
from time import perf_counter
from typing import Any

from bench_core.apis.reply import Prompt
from bench_core.worker.clients import Client, Sender
from bench_core.worker.exchange import Exchanges, Ready
from bench_core.worker.orders import Orders, Sink
from bench_core.worker.pacing import Stage
from bench_core.worker.response import Response
from bench_core.workload.prompts import WARMUP_FROM, Script

RATE_LIMIT_PAUSE_S = 1.0  # when a 429 does not say how long
_CONNECTING_AT_ONCE = 64
_IDLE_SENDERS = 4


class Loop:
    def __init__(self, orders: Orders, label: str, client: Client, sink: Sink, request_ids: Iterator[int]) -> None:
        self._orders, self._client, self._sink = orders, client, sink
        self._ramp_s = orders.loads[label].ramp_s
        self._exchanges = Exchanges(orders, label, client, sink, request_ids)
        self._script = Script(orders.loads[label].workload)
        self._senders: list[Sender] = []
        self._ready: list[Ready] = []
        self._deadline: float | None = None

    async def prepare(self, stage: Stage) -> None:
        """Opens the connections and encodes the first requests, before the barrier."""
        self._stage, self._deadline = stage, None
        self._indexes: Iterator[int] = chain(range(*stage.warmup), range(*stage.measured))
        if stage.times is None:
            self._ready = [self._opening(index) for index in islice(self._indexes, stage.streams)]
            self._senders += [self._client.sender() for _ in range(len(self._ready) - len(self._senders))]
            for at in range(0, len(self._ready), _CONNECTING_AT_ONCE):
                await asyncio.gather(*(sender.open() for sender in self._senders[at : at + _CONNECTING_AT_ONCE]))

    async def run(self, start: float) -> None:
        async with asyncio.TaskGroup() as tasks:
            if self._stage.times is None:
                await until(start)
                await self._start_streams(tasks)
            else:
                await self._schedule(tasks, start + self._orders.lead_s, self._stage.times)

    def close(self) -> None:
        for sender in self._senders:
            sender.close()

    async def _start_streams(self, tasks: asyncio.TaskGroup) -> None:
        """A round starts at once. A closed loop's warm-ups start evenly over the time that one reply takes.

        Streams that start together stay in step, and would meet the server in bursts that no users make.
        """
        began, self._has_replied = perf_counter(), False
        ramp_s = self._ramp_s if all(ready.conversation >= WARMUP_FROM for ready in self._ready) else 0
        for number, (sender, first) in enumerate(zip(self._senders, self._ready, strict=False)):
            due = began + ramp_s * number / len(self._ready)
            while not self._has_replied and due > perf_counter():
                await until(min(due, perf_counter() + 0.01))
            tasks.create_task(self._stream(sender, first))

    async def _stream(self, sender: Sender, ready: Ready) -> None:
        while not self._sink.halted.is_set():
            if self._stage.duration_s and self._deadline is None and ready.conversation < WARMUP_FROM:
                self._deadline = perf_counter() + self._stage.duration_s
            reply = await self._exchanges.send(sender, ready, self._stage.repeat)
            self._has_replied = True
            if pause := pause_after(reply, self._orders):
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._sink.halted.wait(), pause)
            index = next(self._indexes, None)
            if index is None or (self._deadline is not None and perf_counter() >= self._deadline):
                return
            ready = self._opening(index)

    def _opening(self, index: int) -> Ready:
        (turn,) = self._script[index]
        return self._exchanges.encode(index, turn, Prompt(turn.messages, marks=turn.marks))

    async def _schedule(self, tasks: asyncio.TaskGroup, start: float, times: list[float]) -> None:
        """Times are absolute, so that neither a slow server nor our own overhead slows the schedule."""
        places = asyncio.Semaphore(self._stage.streams) if self._stage.streams else nullcontext()
        for offset, index in zip(times, self._indexes, strict=False):
            await until(start + offset - self._orders.lead_s)
            if self._sink.halted.is_set():
                return
            tasks.create_task(self._arrive(index, start + offset, places))

    async def _arrive(self, index: int, due: float, places: Any) -> None:
        async with places:
            sender = self._senders.pop() if self._senders else self._client.sender()
            try:
                ready = self._opening(index)
                await sender.open()
                await until(due)
                if not self._sink.halted.is_set():
                    await self._exchanges.send(sender, ready, self._stage.repeat, due)
            finally:
                self._senders.append(sender)
                if len(self._senders) > _IDLE_SENDERS:
                    self._senders.pop(0).close()


def pause_after(reply: Response, orders: Orders) -> float:
    if reply.http_status != 200 and reply.outcome()[0] == "rate_limited":
        told = reply.retry_after_s()
        return min(RATE_LIMIT_PAUSE_S if told is None else told, orders.timeout_s)
    return 0 if reply.finish_reason else orders.failure_pause_s


async def until(moment: float) -> None:
    """The loop's timers count whole milliseconds and may fire early, which would send before the time."""
    while (left := moment - perf_counter()) > 0:
        await asyncio.sleep(max(left, 0.001))
