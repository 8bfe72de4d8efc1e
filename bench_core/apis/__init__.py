"""One module for each API: its route, its headers, its body, and the meaning of its events."""

from importlib import import_module
from typing import Any, Protocol

from bench_core.apis.reply import Prompt, Reply
from bench_core.apis.usage import Usage


class Reader(Protocol):
    """Tells one reply what each of its events means."""

    def read(self, data: bytes, reply: Reply, now: float) -> bool:
        """True if the event was one piece of visible text, and nothing else that matters."""

    def usage(self) -> Usage: ...


class Api(Protocol):
    ROUTE: str
    HEADERS: dict[str, str]
    LENGTH_FIELDS: tuple[str, ...]  # the names of the output limit, in the order to try them
    STREAM_FIELDS: dict[str, Any]  # asked for when streaming, and dropped if the server refuses them
    HOSTED_FIELDS: dict[str, Any]  # the same, of any server that we did not start
    TEXT_KEYS: tuple[bytes, ...]  # what stands before the text in a plain event
    TEXT_EVENT: bytes  # how a plain event with a `delta` begins, where they differ in more than their text

    def content(self, prompt: Prompt) -> dict[str, Any]:
        """The fields of the body that hold the prompt."""

    def reader(self) -> Reader: ...


def named(name: str) -> Api:
    return import_module(f"{__name__}.{name}")
