"""The reference server's batching mode. As a real engine does, it takes one step at a time, for all its requests.

A step gives each decoding request a token, and reads up to `prefill_chunk` tokens of the waiting prompts.
"""

from dataclasses import dataclass
from typing import Any

from bench_core.study.targets import Reference


@dataclass(eq=False)
class Running:
    owner: Any
    unread: int  # of its prompt
    context: int


def step(running: list[Running], settings: Reference, pace: float = 1.0) -> tuple[float, list[Running]]:
    """Takes one. Returns how long it lasts, and the requests that get a token at its end."""
    room, writing = settings.prefill_chunk, []
    for request in running:
        read = min(request.unread, room)
        request.unread, request.context, room = request.unread - read, request.context + read, room - read
        if not request.unread:
            request.context += 1
            writing.append(request)
    lasts = (settings.step or 0) + settings.step_per_request * len(writing)
    lasts += settings.step_per_context_token * sum(request.context for request in writing)
    return pace * (lasts + settings.prefill_per_token * (settings.prefill_chunk - room)), writing
