"""The workers that drive a block, one or many, behind one barrier, one schedule and one record."""

import asyncio
import threading
import time
from time import perf_counter
from typing import Any

import msgspec
from msgspec import structs

from bench_core.record.schema import Health
from bench_core.worker.clients import InProcessClient
from bench_core.worker.cluster.channels import Channel
from bench_core.worker.cluster.helper import Message
from bench_core.worker.loads.blocks import Stages, shares
from bench_core.worker.loads.config import Config
from bench_core.worker.loads.driver import Driver
from bench_core.worker.recorder import Recorder

_CLOCK_TRIES = 8


class WorkerLost(Exception):
    pass


class Remote:
    """A driver in another process."""

    def __init__(self, channel: Channel, recorder: Recorder) -> None:
        self.channel, self._recorder = channel, recorder
        self.lost = False
        self._answer: asyncio.Future[Any] | None = None
        self._loop = asyncio.get_running_loop()
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        rest, decoder = b"", msgspec.json.Decoder(Message)
        while data := self.channel.receive():
            whole, _, rest = (rest + data).rpartition(b"\n")
            self._loop.call_soon_threadsafe(self._take, decoder.decode_lines(whole))
        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._gone)

    def _take(self, messages: list[Message]) -> None:
        for message in messages:
            if message.sent:
                self._recorder.sent(message.sent)
            if message.finished:
                self._recorder.finished(message.finished)
            if message.call and self._answer and not self._answer.done():
                self._answer.set_result(message.value)

    def _gone(self) -> None:
        self.lost = True
        if self._answer and not self._answer.done():
            self._answer.set_result(None)

    def tell(self, call: str, value: Any = None) -> None:
        self.channel.send(msgspec.json.encode(Message(call, value)) + b"\n")

    async def ask(self, call: str, value: Any = None) -> Any:
        if self.lost:
            return None
        self._answer = self._loop.create_future()
        self.tell(call, value)
        return await self._answer

    async def clock(self) -> tuple[float, float, float, str]:
        """Its monotonic and wall clocks minus ours, the error of both, and its host; from the quickest round trip."""
        best = (0.0, 0.0, float("inf"), "")
        for _ in range(_CLOCK_TRIES):
            asked, wall = perf_counter(), time.time()
            answer = await self.ask("clock")
            half = (perf_counter() - asked) / 2
            if answer is None:
                raise WorkerLost
            if half < best[2]:
                best = (answer[0] - asked - half, answer[1] - wall - half, half, answer[2])
        return best


class SingleWorker:
    """The usual case: this process alone."""

    def __init__(self, config: Config, recorder: Recorder, in_process: InProcessClient | None) -> None:
        self._driver = Driver(config, recorder, in_process)

    async def run(self, stages: Stages) -> None:
        await self._driver.prepare(stages)
        await self._driver.go(None)

    async def finish(self) -> list[Health]:
        return [await self._driver.finish()]


class WorkerPool:
    def __init__(self, config: Config, recorder: Recorder, members: list[Remote]) -> None:
        self._config, self._recorder, self._members = config, recorder, members
        self._clocks: list[tuple[float, float, float, str]] = []

    async def _begin(self) -> None:
        config = self._config
        self._clocks = [await member.clock() for member in self._members]
        for number, (member, clock) in enumerate(zip(self._members, self._clocks, strict=True)):
            first = config.first_request + (number << 26)
            await member.ask(
                "begin", structs.replace(config, worker=number, origin=config.origin + clock[0], first_request=first)
            )

    async def run(self, stages: Stages) -> None:
        if not self._clocks:
            await self._begin()
        loads = {label: load.workload.load for label, load in self._config.loads.items()}
        parts = shares(loads, stages, len(self._members))
        await asyncio.gather(*(m.ask("prepare", share) for m, share in zip(self._members, parts, strict=True)))
        lead_s = 0.01 + 10 * max(clock[2] for clock in self._clocks)
        start_s = perf_counter() - self._config.origin + lead_s
        relay = asyncio.create_task(self._relay_halt())
        try:
            await asyncio.gather(*(self._go(member, start_s) for member in self._members))
        finally:
            relay.cancel()
        if any(member.lost for member in self._members):
            raise WorkerLost

    async def _go(self, member: Remote, start_s: float) -> None:
        await member.ask("go", start_s)
        if member.lost:  # the load is no longer the planned one, so the others stop too
            self._halt()

    async def _relay_halt(self) -> None:
        await self._recorder.halted.wait()
        self._halt()

    def _halt(self) -> None:
        for member in self._members:
            member.tell("halt")

    async def finish(self) -> list[Health]:
        hosts = list(dict.fromkeys(clock[3] for clock in self._clocks))
        reports = []
        for member, (_, offset, error, host) in zip(self._members, self._clocks, strict=False):
            health = msgspec.convert(await member.ask("finish") or {}, Health)
            reports.append(structs.replace(health, host=hosts.index(host), clock_offset_s=offset, clock_error_s=error))
        return reports
