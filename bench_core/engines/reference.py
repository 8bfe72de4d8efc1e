"""The reference server: OpenAI-compatible, with a known schedule, slots and faults. It runs no model.

It prints one JSON line for each finished reply, with the times at which it really read and wrote.
"""

import asyncio
import itertools
import json
import random
import sys
from collections import deque
from time import perf_counter
from typing import Any

import httptools

from bench_core.engines import event_loop
from bench_core.engines.server import HOST
from bench_core.study.targets import Reference

PROBE_TOKENS = 4  # faults spare requests this short, so that they strike the measurement and not the preflight
_STREAM = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
_END = b"0\r\n\r\n"


def _event(payload: object) -> bytes:
    data = f"data: {payload if isinstance(payload, str) else json.dumps(payload)}\n\n".encode()
    return b"%x\r\n%b\r\n" % (len(data), data)


class Engine:
    """Slots, a queue and a prefix cache, shared by all connections."""

    def __init__(self, settings: Reference) -> None:
        self.settings = settings
        self.born = perf_counter()
        self.rng = random.Random()
        self.replies = itertools.count(1)
        self.measured = itertools.count(1)
        self.running = 0
        self.frozen_s = 0.0  # for how long, in all, prompts have held up the other replies
        self.waiting: deque[Generation] = deque()
        self._recent: dict[str, list[str]] = {}

    def admit(self, now: float) -> None:
        while self.waiting and self.running < (self.settings.slots or sys.maxsize):
            self.running += 1
            self.waiting.popleft().start(now)

    def cached(self, text: str) -> int:
        """The tokens that this prompt shares with the last one that began alike."""
        if not self.settings.prefix_cache:
            return 0
        words, opening = text.split(" "), text[:40]
        earlier = self._recent.pop(opening, [])
        self._recent[opening] = words
        if len(self._recent) > 256:
            del self._recent[next(iter(self._recent))]
        return sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], zip(earlier, words, strict=False)))


class Generation:
    def __init__(self, engine: Engine, link: "Link", body: dict[str, Any], read_s: float) -> None:
        self.engine, self.link, self.read_s = engine, link, read_s
        self.chat, self.streams = "messages" in body, bool(body.get("stream"))
        text = " ".join(message["content"] for message in body["messages"]) if self.chat else body["prompt"]
        self.input = text.count(" ") + 1 + engine.settings.template_tokens * self.chat
        self.cached = engine.cached(text)
        self.wanted = int(body.get("max_tokens") or body.get("max_completion_tokens") or 16)
        self.thinking = min(engine.settings.reasoning_tokens, self.wanted)
        struck = self.wanted > PROBE_TOKENS and next(engine.measured) % engine.settings.fault_every == 0
        self.fault = engine.settings.fault if struck else None
        self.id, self.sent = f"ref-{next(engine.replies)}", 0
        self.first_s = self.due = self.step = 0.0
        self._plain = self._delta(" word", None)

    def start(self, now: float) -> None:
        settings, engine = self.engine.settings, self.engine
        pace = (1 + settings.crowding * (engine.running - 1)) * engine.rng.lognormvariate(0, settings.jitter)
        pace *= 1 + settings.slowdown_per_hour * (now - engine.born) / 3600
        self.step = settings.tpot * pace
        self.due = (
            max(now, self.read_s) + (settings.ttft + settings.prefill_per_token * (self.input - self.cached)) * pace
        )
        if settings.prefill_freezes:
            engine.frozen_s += settings.prefill_per_token * (self.input - self.cached) * pace
        self._frozen_s = engine.frozen_s
        self._schedule(-self.step)

    def _schedule(self, head_start: float = 0.0) -> None:
        count = min(self.engine.settings.tokens_per_chunk, self.wanted - self.sent)
        self.due += count * self.step + head_start
        asyncio.get_running_loop().call_later(self.due - perf_counter(), self._emit, count)

    def _delta(self, text: str, finish: str | None, field: str = "content") -> bytes:
        choice = {"delta": {field: text}} if self.chat else {"text": text}
        return _event({"id": self.id, "model": "reference", "choices": [choice | {"finish_reason": finish}]})

    def _emit(self, count: int) -> None:
        if held_s := self.engine.frozen_s - self._frozen_s:
            self.due, self._frozen_s = self.due + held_s, self.engine.frozen_s
            asyncio.get_running_loop().call_later(self.due - perf_counter(), self._emit, count)
            return
        thought = max(0, min(self.thinking - self.sent, count))
        self.sent += count
        last = self.sent == self.wanted
        data = b""
        if thought and not self.engine.settings.hide_reasoning:
            data = self._delta(" hmm" * thought, None, "reasoning_content")
        if count > thought:
            data += self._plain if count - thought == 1 else self._delta(" word" * (count - thought), None)
        now = perf_counter()
        self.first_s = self.first_s or now
        if self.fault == "cut" and self.sent > PROBE_TOKENS:
            self.link.transport.close()
        elif last:
            self._finish(data, now)
        elif self.streams and data:
            self.link.write(data)
        if last or self.link.transport.is_closing():
            self.engine.running -= 1
            self.engine.admit(self.due)
        else:
            self._schedule()

    def _finish(self, data: bytes, now: float) -> None:
        usage = {
            "prompt_tokens": self.input,
            "completion_tokens": self.wanted,
            "prompt_tokens_details": {"cached_tokens": self.cached},
            "completion_tokens_details": {"reasoning_tokens": self.thinking},
        }
        if self.streams:
            trailer = _event({"choices": [], "usage": usage}) + _event("[DONE]") + _END
            self.link.write(data + self._delta("", "length") + trailer)
        else:
            text = " word" * (self.wanted - self.thinking)
            choice = ({"message": {"content": text}} if self.chat else {"text": text}) | {"finish_reason": "length"}
            self.link.answer(200, {"id": self.id, "model": "reference", "choices": [choice], "usage": usage})
        times = {"read_s": self.read_s, "first_token_s": self.first_s, "last_token_s": now}
        print(json.dumps({"id": self.id, "tokens": self.wanted, **times}), flush=True)


class Link(asyncio.Protocol):
    transport: Any

    def __init__(self, engine: Engine) -> None:
        self.engine, self.parser = engine, httptools.HttpRequestParser(self)
        self.url = self.body = b""

    def connection_made(self, transport: Any) -> None:
        self.transport = transport
        transport.set_write_buffer_limits(0)  # or uvloop holds a small write until the end of its turn

    def data_received(self, data: bytes) -> None:
        self.read_s = perf_counter()
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserError:
            self.answer(400, {"error": {"message": "not a completion request"}})
            self.transport.close()

    def on_url(self, url: bytes) -> None:
        self.url += url

    def on_body(self, body: bytes) -> None:
        self.body += body

    def on_message_complete(self) -> None:
        route, body, engine = self.url.partition(b"?")[0], self.body, self.engine
        self.url = self.body = b""
        if route.endswith(b"/completions"):
            self._complete(Generation(engine, self, json.loads(body), self.read_s))
        elif route in (b"/health", b"/v1/models"):
            self.answer(200, {"data": [{"id": "reference", "owned_by": "benchbook-reference"}]})
        elif route == b"/props":
            self.answer(200, {"total_slots": engine.settings.slots})
        else:
            self.answer(404, {"error": {"message": "no such route"}})

    def _complete(self, generation: Generation) -> None:
        if generation.fault == "rate_limit":
            self.answer(429, {"error": {"message": "programmed rate limit"}}, b"Retry-After: 0.05\r\n")
        elif generation.fault in ("error", "empty"):
            error = _event({"error": {"message": "programmed error"}}) if generation.fault == "error" else b""
            self.write(_STREAM + error + _event("[DONE]") + _END)
        elif generation.fault != "silent":
            if generation.streams:
                self.write(_STREAM + _event({"choices": [{"delta": {"role": "assistant"}}]}) * generation.chat)
            self.engine.waiting.append(generation)
            self.engine.admit(self.read_s)

    def answer(self, status: int, payload: object, headers: bytes = b"") -> None:
        body = json.dumps(payload).encode()
        head = b"HTTP/1.1 %d \r\nContent-Type: application/json\r\nContent-Length: %d\r\n" % (status, len(body))
        self.write(head + headers + b"\r\n" + body)

    def write(self, data: bytes) -> None:
        if not self.transport.is_closing():
            self.transport.write(data)


async def serve(port: int, settings: Reference) -> None:
    engine = Engine(settings)
    server = await asyncio.get_running_loop().create_server(lambda: Link(engine), HOST, port, backlog=8192)
    await server.serve_forever()


if __name__ == "__main__":
    chosen = Reference.model_validate(json.loads(sys.argv[2]))
    if chosen.fault == "start":
        sys.exit("error: programmed failure to start")
    event_loop.run(serve(int(sys.argv[1]), chosen))
