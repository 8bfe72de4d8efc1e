"""From bytes to events: server-sent event framing, and the one event shape that covers every dialect."""

import json
import re
from typing import Any

import msgspec

MAX_EVENT_BYTES = 1 << 20
_LINE_END = re.compile(rb"\r\n|\n|\r")


class Malformed(Exception):
    """The bytes cannot be a completion."""


class Delta(msgspec.Struct, gc=False):
    content: str | list[dict[str, Any]] | None = None
    reasoning: Any = None
    reasoning_content: Any = None
    reasoning_details: Any = None
    refusal: str | None = None
    tool_calls: Any = None
    function_call: Any = None


class Choice(msgspec.Struct, gc=False):
    delta: Delta | None = None
    message: Delta | None = None
    text: str | None = None
    finish_reason: str | None = None
    error: Any = None


class Event(msgspec.Struct, gc=False):
    choices: list[Choice] | None = None
    usage: dict[str, Any] | None = None
    timings: dict[str, Any] | None = None
    x_groq: dict[str, Any] | None = None
    error: Any = None
    message: Any = None  # with no choices, this is how some servers word an error
    id: Any = None
    model: Any = None
    provider: Any = None


_decode = msgspec.json.Decoder(Event).decode


def decode(data: bytes) -> Event | None:
    """None for a payload that is no JSON object, such as a ping."""
    try:
        return _decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        if not data.lstrip().startswith(b"{"):
            return None
    try:  # a token may end inside a character, which a strict decoder refuses
        return msgspec.convert(json.loads(data.decode(errors="replace")), Event)
    except (ValueError, RecursionError, msgspec.ValidationError):
        raise Malformed("an event is not the JSON of a completion") from None


class Framer:
    """Gives the same events however the stream is split into reads."""

    __slots__ = ("_after_cr", "_data", "_idle", "_is_error", "_partial", "_size", "_started", "took_whole")

    def __init__(self) -> None:
        self._partial = b""
        self._data: list[bytes] = []
        self._size = 0
        self._started = self._after_cr = self._is_error = False
        self._idle = True
        self.took_whole = False  # the last read was exactly one event

    def feed(self, chunk: bytes) -> list[bytes]:
        """The data of each event that this read completes."""
        # Nearly every read is one whole event of one line.
        if (
            self._idle
            and chunk.startswith(b"data: ")
            and chunk.find(b"\n") == len(chunk) - 2
            and chunk[-1] == 10
            and 13 not in chunk
        ):
            self._started = self.took_whole = True
            return [chunk[6:-2]]
        self.took_whole = False
        return self._feed_lines(chunk) if chunk else []

    def _feed_lines(self, chunk: bytes) -> list[bytes]:
        chunk, self._after_cr = chunk.removeprefix(b"\n") if self._after_cr else chunk, chunk.endswith(b"\r")
        *lines, rest = _LINE_END.split(chunk) if 13 in chunk else chunk.split(b"\n")
        if lines:
            lines[0], self._partial = self._partial + lines[0], b""
            if not self._started:
                lines[0], self._started = lines[0].removeprefix(b"\xef\xbb\xbf"), True
        self._partial += rest
        events = []
        for line in lines:
            name, _, value = line.partition(b":")
            if not line:
                data = b"\n".join(self._data)
                if self._data:
                    events.append(
                        json.dumps({"error": data.decode(errors="replace") or "error"}).encode()
                        if self._is_error
                        else data
                    )
                self._data, self._size, self._is_error = [], 0, False
            elif name in (b"data", b"error"):  # older llama-server builds put errors in a field of their own
                self._data.append(value.removeprefix(b" "))
                self._size += len(line)
                self._is_error |= name == b"error"
            elif name == b"event":
                self._is_error = value.strip() == b"error"
        if self._size + len(self._partial) > MAX_EVENT_BYTES:
            raise Malformed(f"an event is longer than {MAX_EVENT_BYTES >> 20} MiB")
        self._idle = not (self._partial or self._data or self._after_cr or self._is_error)
        return events
