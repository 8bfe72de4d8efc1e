"""Drives one worker's share of a block: barrier rounds, a closed loop or an open loop."""

import asyncio
import select
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from functools import lru_cache
from itertools import chain
from time import perf_counter
from typing import Any, Protocol

from msgspec import Struct, structs

from bench_core.record.schema import Health, Request
from bench_core.worker.clients import Client, InProcessClient, Lane, SdkClient
from bench_core.worker.endpoint import Dialect, Endpoint
from bench_core.worker.http import HttpClient
from bench_core.worker.pacing import Leg
from bench_core.worker.reply import Reply
from bench_core.worker.watch import Lookout, Watch
from bench_core.workload import grading
from bench_core.workload.files import Item
from bench_core.workload.prompts import WARMUP_FROM, Prompt, Prompts, Workload

RATE_LIMIT_PAUSE_S = 1.0  # when a 429 does not say how long
_CONNECTING_AT_ONCE = 64
_IDLE_LANES = 4


class Sink(Protocol):
    halted: asyncio.Event  # set when no more requests may be sent

    def sent(self, row: Request) -> None: ...
    def finished(self, row: Request) -> None: ...


class Orders(Struct, kw_only=True):
    """All that a worker needs to drive a block, wherever it runs."""

    workload: Workload
    endpoint: Endpoint
    dialect: Dialect
    client: str
    timeout_s: float
    attempt: int
    block: int
    lead_s: float  # how long before its time an open-loop request is made ready
    ramp_s: float  # over which a closed loop's streams start
    failure_pause_s: float  # keeps a stream from hammering a server that is away
    store_text: bool
    tokenizer: str | None = None  # its JSON, for a target that reports no usage
    worker: int = 0
    first_request: int = 0
    origin: float = 0.0  # this worker's clock at the start of the run


@lru_cache(maxsize=2)
def token_counter(tokenizer_json: str) -> Callable[[str], int]:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_str(tokenizer_json).compile()
    return lambda text: len(tokenizer.encode(text, add_special_tokens=False, truncation=None, padding=None).ids)


class Driver:
    def __init__(self, orders: Orders, sink: Sink, in_process: InProcessClient | None = None) -> None:
        self._orders, self._sink = orders, sink
        kind = SdkClient if orders.client == "openai" else HttpClient
        self._client: Client = in_process or kind(orders.endpoint, orders.timeout_s)
        self._lookout = None
        if isinstance(self._client, HttpClient) and not self._client.tls and hasattr(select, "epoll"):
            self._lookout = self._client.lookout = Lookout()
        self._watch = (
            None if in_process else Watch(self._lookout)
        )  # in process, the engine's own thread stamps the tokens
        self._prompts = Prompts(orders.workload)
        self._count = token_counter(orders.tokenizer) if orders.tokenizer else None
        self._next_request = orders.first_request
        self._lanes: list[Lane] = []
        self._ready: list[tuple[int, Prompt, Any]] = []
        self._deadline: float | None = None

    async def prepare(self, leg: Leg) -> None:
        """Opens the connections and encodes the first requests, before the barrier."""
        self._leg, self._deadline = leg, None
        self._indexes: Iterator[int] = chain(range(*leg.warmup), range(*leg.measured))
        if leg.times is None:
            self._ready = [self._encode(index) for _, index in zip(range(leg.streams), self._indexes, strict=False)]
            self._lanes += [self._client.lane() for _ in range(len(self._ready) - len(self._lanes))]
            for at in range(0, len(self._ready), _CONNECTING_AT_ONCE):
                await asyncio.gather(*(lane.open() for lane in self._lanes[at : at + _CONNECTING_AT_ONCE]))

    async def go(self, start_s: float | None) -> None:
        """Runs the prepared leg from that time of the run, or at once."""
        start = perf_counter() if start_s is None else self._orders.origin + start_s
        with self._watch.watching() if self._watch else nullcontext():
            async with asyncio.TaskGroup() as tasks:
                if self._leg.times is None:
                    await _until(start)
                    await self._start_streams(tasks)
                else:
                    await self._schedule(tasks, start + self._orders.lead_s, self._leg.times)

    async def finish(self) -> Health:
        for lane in self._lanes:
            lane.close()
        if self._lookout:
            self._lookout.close()
        if isinstance(self._client, SdkClient):
            await self._client.sdk.close()
        return self._watch.health() if self._watch else Health()

    def _encode(self, index: int) -> tuple[int, Prompt, Any]:
        prompt, dialect = self._prompts[index], self._orders.dialect
        return index, prompt, self._client.encode(dialect.route, dialect.body(prompt))

    async def _start_streams(self, tasks: asyncio.TaskGroup) -> None:
        """A round starts at once. A closed loop's warm-ups start evenly over the time that one reply takes.

        Streams that start together stay in step, and would meet the server in bursts that no users make.
        """
        began, self._has_replied = perf_counter(), False
        ramp_s = self._orders.ramp_s if all(index >= WARMUP_FROM for index, _, _ in self._ready) else 0
        for number, (lane, first) in enumerate(zip(self._lanes, self._ready, strict=False)):
            due = began + ramp_s * number / len(self._ready)
            while not self._has_replied and due > perf_counter():
                await _until(min(due, perf_counter() + 0.01))
            tasks.create_task(self._stream(lane, first))

    async def _stream(self, lane: Lane, request: tuple[int, Prompt, Any]) -> None:
        while not self._sink.halted.is_set():
            if self._leg.duration_s and self._deadline is None and request[0] < WARMUP_FROM:
                self._deadline = perf_counter() + self._leg.duration_s
            reply = await self._send(lane, *request)
            self._has_replied = True
            if pause := self._pause_after(reply):
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._sink.halted.wait(), pause)
            index = next(self._indexes, None)
            if index is None or (self._deadline is not None and perf_counter() >= self._deadline):
                return
            request = self._encode(index)

    def _pause_after(self, reply: Reply) -> float:
        if reply.http_status == 429:
            told = reply.retry_after_s()
            return min(RATE_LIMIT_PAUSE_S if told is None else told, self._orders.timeout_s)
        return 0 if reply.finish_reason else self._orders.failure_pause_s

    async def _schedule(self, tasks: asyncio.TaskGroup, start: float, times: list[float]) -> None:
        """Times are absolute, so that neither a slow server nor our own overhead slows the schedule."""
        places = asyncio.Semaphore(self._leg.streams) if self._leg.streams else nullcontext()
        for offset, index in zip(times, self._indexes, strict=False):
            await _until(start + offset - self._orders.lead_s)
            if self._sink.halted.is_set():
                return
            tasks.create_task(self._arrive(index, start + offset, places))

    async def _arrive(self, index: int, due: float, places: Any) -> None:
        async with places:
            lane = self._lanes.pop() if self._lanes else self._client.lane()
            try:
                request = self._encode(index)
                await lane.open()
                await _until(due)
                if not self._sink.halted.is_set():
                    await self._send(lane, *request, due)
            finally:
                self._lanes.append(lane)
                if len(self._lanes) > _IDLE_LANES:
                    self._lanes.pop(0).close()

    async def _send(self, lane: Lane, index: int, prompt: Prompt, payload: Any, due: float | None = None) -> Reply:
        orders, point = self._orders, self._orders.workload.point
        self._next_request += 1
        reply = Reply(orders.dialect.stream)
        reply.sent = perf_counter()
        row = Request(
            request=self._next_request,
            point=point.id,
            target=point.target,
            attempt=orders.attempt,
            block=orders.block,
            repeat=self._leg.repeat,
            worker=orders.worker,
            phase="warmup" if index >= WARMUP_FROM else "measured",
            status="lost",
            sent_s=round(reply.sent - orders.origin, 7),
            scheduled_s=None if due is None else round(due - orders.origin, 7),
            index=index,
            input_tokens_asked=prompt.input_tokens,
            output_tokens_asked=prompt.output_tokens,
            item=prompt.item,
        )
        self._sink.sent(structs.replace(row))
        try:
            await lane.exchange(payload, reply)
        except asyncio.CancelledError:
            reply.cut("cancelled", "the run was stopped")
            raise
        finally:
            row.sent_s = round(reply.sent - orders.origin, 7)
            reply.record(row, self._count)
            self._add_text(row, prompt, reply)
            self._sink.finished(row)
        return reply

    def _add_text(self, row: Request, prompt: Prompt, reply: Reply) -> None:
        orders, grader = self._orders, self._orders.workload.material.grader
        if row.error or orders.endpoint.key:
            orders.endpoint.clear_key(row)
        if grader and prompt.expected is not None:
            graded = grading.grade(grader, reply.answer()[0], prompt.expected)
            row.format_ok, row.correct = graded if row.status == "ok" else (False, False)
        if orders.store_text:
            text = reply.answer()[0].encode(errors="replace").decode()
            row.reply = text.replace(orders.endpoint.key, "[key]") if orders.endpoint.key else text
            row.prompt, row.expected = Item(prompt.messages).text, prompt.expected


async def _until(moment: float) -> None:
    """The loop's timers count whole milliseconds and may fire early, which would send before the time."""
    while (left := moment - perf_counter()) > 0:
        await asyncio.sleep(max(left, 0.001))
