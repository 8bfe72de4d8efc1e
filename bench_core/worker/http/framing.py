"""Server-sent event framing: from bytes to the data of each event."""

import json
import re

from bench_core.apis.reply import Malformed

MAX_EVENT_BYTES = 1 << 20
_LINE_END = re.compile(rb"\r\n|\n|\r")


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
        # Nearly every read is one whole event with one line of data.
        if self._idle and chunk.endswith(b"\n\n") and 13 not in chunk:
            start = chunk.find(b"\n") + 1 if chunk.startswith(b"event: ") and b"error" not in chunk[:14] else 0
            if chunk.startswith(b"data: ", start) and chunk.find(b"\n", start) == len(chunk) - 2:
                self._started = self.took_whole = True
                return [chunk[start + 6 : -2]]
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
                    events.append(_as_error(data) if self._is_error else data)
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


def _as_error(data: bytes) -> bytes:
    text = data.decode(errors="replace")
    try:
        return json.dumps({"error": json.loads(text) or "error"}).encode()
    except (ValueError, RecursionError):
        return json.dumps({"error": text or "error"}).encode()
