"""What a worker is told about a block, and where it hands its rows."""

import asyncio
from typing import Protocol

from msgspec import Struct

from bench_core.record.schema import Request
from bench_core.worker.http.endpoint import Dialect, Endpoint
from bench_core.workload.prompts import Workload


class Sink(Protocol):
    halted: asyncio.Event  # set when no more requests may be sent

    def sent(self, row: Request) -> None: ...

    def finished(self, row: Request) -> None: ...


class LoadConfig(Struct, kw_only=True):
    workload: Workload
    dialect: Dialect
    reply_s: float  # how long a reply takes, as the preflight suggests


class Config(Struct, kw_only=True):
    """All that a worker needs to drive a block, wherever it runs."""

    point: str
    target: str
    loads: dict[str, LoadConfig]
    endpoint: Endpoint
    client: str
    timeout_s: float
    attempt: int
    block: int
    lead_s: float  # how long before its time an open-loop request is made ready
    failure_pause_s: float  # keeps a stream from hammering a server that is away
    store_text: bool
    tokenizer: str | None = None  # its JSON, for a target that reports no usage
    worker: int = 0
    first_request: int = 0
    origin: float = 0.0  # this worker's clock at the start of the run
