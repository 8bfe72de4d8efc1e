"""Readies a process that holds thousands of sockets and must answer on time."""

import asyncio
import contextlib
import gc
import sys
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


def open_file_limit() -> int:
    """Raises the limit as far as the OS allows, and returns it."""
    if sys.platform == "win32":
        return sys.maxsize
    import resource

    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    for wanted in (10_240, 65_536 if hard == resource.RLIM_INFINITY else hard):  # macOS refuses its own hard limit
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def run(main: Coroutine[Any, Any, T]) -> T:
    open_file_limit()
    gc.freeze()  # a full collection would walk every imported module, and stall all streams while it did
    gc.set_threshold(20_000, 20, 50)
    if sys.platform == "win32":
        return asyncio.run(main)
    import uvloop

    return uvloop.run(main)
