"""What a request asks the server to do, apart from when it is sent. Each operation is one module."""

from importlib import import_module
from typing import Any, Protocol

from bench_core.apis.reply import Prompt
from bench_core.shapes.load import Load
from bench_core.worker.http.endpoint import Dialect
from bench_core.worker.http.response import Response
from bench_core.worker.operations.probe import Probe
from bench_core.workload.prompts import Turn
from bench_core.workload.synthetic import PromptSizing

NAMES = ("generation", "embedding")


class Operation(Protocol):
    APIS: tuple[str, ...]  # that can carry it

    def check(self, load: Load) -> None:
        """Raises ValueError if the load does not say enough for a request."""

    def body(self, dialect: Dialect, prompt: Prompt, turn: Turn) -> dict[str, Any]: ...

    def response(self, dialect: Dialect, turn: Turn) -> Response:
        """Reads the reply, and judges its outcome."""

    async def preflight(self, probe: Probe) -> tuple[Dialect, PromptSizing]:
        """Finds what the target accepts. Raises Unavailable if it cannot be measured at all."""


def named(name: str) -> Operation:
    return import_module(f"{__name__}.{name}")
