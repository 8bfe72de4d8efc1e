"""One reply, whatever its API: the times of its tokens, their text, and how it ended. It keeps no clock."""

import json
from bisect import bisect_right
from itertools import accumulate
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")
UNSAID = "unsaid"  # a finish reason that does not tell whether the limit was reached


class Prompt(msgspec.Struct):
    """Messages and tools as chat completions word them. Each API puts them into its own words."""

    messages: list[dict[str, Any]]
    tools: list[dict[str, Any]] = []
    marks: dict[int, int] = {}  # by message, how many of its characters end a prefix that is worth caching


class Malformed(Exception):
    """The bytes cannot be a completion."""


class Usage(msgspec.Struct, kw_only=True):
    """The server's own counts and times. What it did not say is None."""

    input: int | None = None  # the whole prompt, cached tokens included
    output: int | None = None  # all that is billed, reasoning included
    cached: int | None = None
    reasoning: int | None = None
    prefill_s: float | None = None
    decode_s: float | None = None


class Reply:
    def __init__(self) -> None:
        self.sent = 0.0
        self.first_chunk_at: float | None = None
        self.finished_at: float | None = None
        self.finish_reason: str | None = None  # in the words of chat completions: stop, length, tool_calls
        self.failure: tuple[str, str] | None = None  # status and text
        self.closing = False  # the finish reason, the end mark or an error has come
        self.done = False  # nothing more can change the result
        self.times: list[float] = []  # of the token-bearing events
        self.texts: list[str] = []  # their visible text
        self.unseen: dict[int, str] = {}  # by event: the text of reasoning and of tool calls
        self.empty: list[int] = []  # the events that bear a token with no text
        self.counts: list[int] = []  # the server's running count at each event, where it keeps one
        self.thought_events = self.thought_bytes = 0
        self._finished_after = 0  # events
        self.calls: dict[object, list[str]] = {}  # of tools: the id, name and arguments of each
        self.calls_whole_at: float | None = None
        self.thoughts: list[str] = []
        self.signature = ""  # of the reasoning, where an API wants it back
        self.id: Any = None
        self.served_by: tuple[Any, ...] = ()  # the model, and a gateway's provider

    def token(self, now: float, text: str = "", thought: object = None, call: str = "") -> None:
        if thought or call:
            self.unseen[len(self.times)] = f"{thought or ''}{call}"
        self.times.append(now)
        self.texts.append(text)
        if thought:
            self.thoughts.append(str(thought))
            self.thought_events += 1
            self.thought_bytes += len(str(thought).encode(errors="replace"))

    def call(self, key: object, *pieces: object) -> str:
        """Adds pieces of the id, name and arguments of one tool call. Returns the text that the model wrote."""
        known, (own_id, name, arguments) = self.calls.setdefault(key, ["", "", ""]), (str(p or "") for p in pieces)
        known[:] = known[0] or own_id, known[1] + name, known[2] + arguments
        return name + arguments

    def message(self) -> dict[str, Any]:
        """The reply as it would stand in a history."""
        calls = [
            {"id": own_id, "type": "function", "function": {"name": name, "arguments": arguments or "{}"}}
            for own_id, name, arguments in self.calls.values()
        ]
        text, thought = (each.encode(errors="replace").decode() for each in (self.answer()[0], "".join(self.thoughts)))
        further = {"tool_calls": calls, "reasoning_content": thought, "signature": self.signature}
        return {"role": "assistant", "content": text} | {key: value for key, value in further.items() if value}

    def empty_token(self, now: float) -> None:
        """A token whose text is hidden, such as one past the model's end. Before the first token it is none."""
        if self.times:
            self.empty.append(len(self.times))
            self.token(now)

    def forget_empty(self) -> None:
        """Where they turn out to be no tokens, but a way to keep the connection alive."""
        if self.empty:
            kept = sorted(set(range(len(self.times))) - set(self.empty))
            self.unseen = {new: self.unseen[old] for new, old in enumerate(kept) if old in self.unseen}
            self.times, self.texts = [self.times[at] for at in kept], [self.texts[at] for at in kept]
            self.empty, self.counts = [], []

    def all_texts(self) -> list[str]:
        """Of each event, reasoning and tool calls included."""
        return [self.unseen.get(at, "") + text for at, text in enumerate(self.texts)] if self.unseen else self.texts

    @property
    def is_finished(self) -> bool:
        return self.finished_at is not None and len(self.times) <= self._finished_after

    def finish(self, reason: str, now: float) -> None:
        """Some servers give a reason, and go on. It counts only if no token comes later."""
        if not self.is_finished:
            self.finish_reason, self.finished_at, self.closing = reason[:400], now, True
            self._finished_after = len(self.times)

    def close(self) -> None:
        self.done = self.closing = True

    def fail(self, status: str, text: str) -> None:
        self.failure = self.failure or (status, text)
        self.close()

    def error(self, error: Any) -> None:
        """An error that came inside a reply with status 200."""
        self.fail("rate_limited" if is_rate_limit(error) else "error_event", message_of(error))

    def answer(self) -> tuple[str, int | None]:
        """The text that a reader sees, and the number of the event in which it begins."""
        text = "".join(self.texts)
        if "</think>" in text:  # a template may have opened the tag in the prompt
            answer = text.partition("</think>")[2]
        else:
            opening = text.lstrip()[:7]
            is_cut_tag = self.finish_reason == "length" and "<think>".startswith(opening)
            answer = "" if opening == "<think>" or is_cut_tag else text
        if not answer.strip():
            return "", None
        start = len(text) - len(answer.lstrip())
        if start < len(self.texts[0]):
            return answer, 0
        return answer, bisect_right(list(accumulate(map(len, self.texts))), start)


def decoded(data: bytes, decoder: "msgspec.json.Decoder[T]") -> T | None:
    """None for a payload that is no JSON object, such as a ping."""
    try:
        return decoder.decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        if not data.lstrip().startswith(b"{"):
            return None
    try:  # a token may end inside a character, which a strict decoder refuses
        return msgspec.convert(json.loads(data.decode(errors="replace")), decoder.type)
    except (ValueError, RecursionError, msgspec.ValidationError):
        raise Malformed("an event is not the JSON of a completion") from None


class _Delta(msgspec.Struct, gc=False):
    delta: str


_DELTA = msgspec.json.Decoder(_Delta)


def delta_of(data: bytes) -> str | None:
    """The text of what is the data of exactly one whole event."""
    try:
        return _DELTA.decode(data).delta if data.find(b"\n") == len(data) - 2 and data.endswith(b"\n\n") else None
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None


def is_rate_limit(error: Any) -> bool:
    """Not every provider says so with status 429."""
    if isinstance(error, dict) and isinstance(error.get("error"), dict):
        error = error["error"]
    names = [str(error.get(key)) for key in ("code", "type")] if isinstance(error, dict) else []
    return any(name == "429" or name.startswith("rate_limit") for name in names)


def message_of(error: Any) -> str:
    while isinstance(error, dict) and (inner := error.get("error") or error.get("message")):
        parameter, metadata = error.get("param"), error.get("metadata")
        if isinstance(inner, str) and isinstance(metadata, dict) and metadata.get("raw"):  # a gateway's provider
            return f"{inner}: {metadata['raw']}"
        is_unnamed = parameter and isinstance(inner, str) and str(parameter) not in inner
        error = f"{inner} ({parameter})" if is_unnamed else inner
    return error if isinstance(error, str) else json.dumps(error)


def count(source: Any, *path: str) -> int | None:
    for key in path:
        source = source.get(key) if isinstance(source, dict) else None
    return int(source) if type(source) in (int, float) and 0 <= source < 1 << 40 else None


def seconds(source: dict[str, Any], key: str, scale: float) -> float | None:
    value = source.get(key)
    return value * scale if isinstance(value, int | float) and 0 <= value < 1e12 else None
