"""A further worker. It drives its share of each block on config from stdin, and hands every row back on stdout."""

import asyncio
import os
import socket
import sys
import threading
import time
from typing import Any

import msgspec

from bench_core.engines import event_loop
from bench_core.record.schema import Request
from bench_core.worker.loads.blocks import Stages
from bench_core.worker.loads.config import Config
from bench_core.worker.loads.driver import Driver


class Message(msgspec.Struct, omit_defaults=True):
    """A call with its argument, the answer to one, or a row."""

    call: str | None = None
    value: Any = None
    sent: Request | None = None
    finished: Request | None = None


def _tell(message: Message) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(message) + b"\n")
    sys.stdout.buffer.flush()


class _Helper:
    def __init__(self) -> None:
        self.halted = asyncio.Event()

    def sent(self, row: Request) -> None:
        _tell(Message(sent=row))

    def finished(self, row: Request) -> None:
        _tell(Message(finished=row))

    async def obey(self, message: Message) -> None:
        result: Any = None
        if message.call == "halt":
            return self.halted.set()
        if message.call == "clock":
            result = [time.perf_counter(), time.time(), socket.gethostname()]
        elif message.call == "begin":
            self.halted.clear()
            self._driver = Driver(msgspec.convert(message.value, Config), self)
        elif message.call == "prepare":
            await self._driver.prepare(msgspec.convert(message.value, Stages))
        elif message.call == "go":
            await self._driver.go(message.value)
        else:
            result = await self._driver.finish()
        _tell(Message(message.call, result))


async def main() -> None:
    helper, loop = _Helper(), asyncio.get_running_loop()
    inbox: asyncio.Queue[bytes] = asyncio.Queue()

    def listen() -> None:
        for line in sys.stdin.buffer:
            loop.call_soon_threadsafe(inbox.put_nowait, line)
        os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    async with asyncio.TaskGroup() as tasks:
        while True:
            tasks.create_task(helper.obey(msgspec.json.decode(await inbox.get(), type=Message)))


if __name__ == "__main__":
    try:
        event_loop.run(main())
    finally:  # the listener holds stdin, which would keep the interpreter from closing
        sys.excepthook(*sys.exc_info())
        os._exit(1)
