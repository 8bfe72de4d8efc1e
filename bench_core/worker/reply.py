"""One reply as it arrives. It is given each read with its time, and keeps no clock of its own."""

import json
import re
import time
import zlib
from bisect import bisect_right
from collections.abc import Callable
from email.utils import parsedate_to_datetime
from itertools import accumulate
from typing import Any

from bench_core.record.schema import Request
from bench_core.worker.events import Delta, Event, Framer, Malformed, decode

MAX_REPLY_BYTES = 64 << 20
MAX_ERROR_BYTES = 64 << 10
_BAD_FINISHES = {"error", "abort", "content_filter", "insufficient_system_resource"}
_SUMMARY_SHARE = 0.7  # streamed reasoning that seems less than this share of the billed is taken for a summary
_NO_PATTERN = (b"", b"")
_PLAIN = re.compile(rb'[^"\\\x00-\x1f]+').fullmatch  # a JSON string that needs no unescaping
_TEXT_KEYS = (b'"content":', b'"content": ', b'"text":', b'"text": ')


class Reply:
    def __init__(self, streamed: bool = True) -> None:
        self.streamed = streamed
        self.sent = 0.0
        self.resent = False
        self.connect_s: float | None = None
        self.tls_s: float | None = None
        self.headers_at: float | None = None
        self.first_chunk_at: float | None = None
        self.finished_at: float | None = None
        self.ended_at: float | None = None
        self.http_status: int | None = None
        self.headers: dict[str, str] = {}
        self.failure: tuple[str, str] | None = None  # status and text
        self.finish_reason: str | None = None
        self.body = bytearray()  # of a reply that is not an event stream
        self.closing = False  # the finish reason, the end mark or an error has come
        self.done = False  # nothing more can change the result
        self.times: list[float] = []  # of the token-bearing events
        self._texts: list[str] = []  # their visible text
        self._thought_chunks = self._thought_bytes = self._size = 0
        self._usage: dict[str, Any] = {}
        self._first_usage: dict[str, Any] = {}
        self._timings: dict[str, Any] = {}
        self._first = Event()
        self._framer: Framer | None = Framer()
        self._inflate: Any = None
        self._pattern = _NO_PATTERN  # the bytes before and after the text of the last event
        self._was_plain = False

    def begin(self, status: int, headers: dict[str, str], now: float) -> None:
        self.http_status, self.headers, self.headers_at = status, headers, now
        kind = headers.get("content-type", "")
        if status != 200 or "application/json" in kind or not (self.streamed or "event-stream" in kind):
            self._framer = None
        if headers.get("content-encoding") in ("gzip", "deflate"):
            self._inflate = zlib.decompressobj(zlib.MAX_WBITS | 32)

    def feed(self, data: bytes, now: float) -> None:
        """Most events are the one before with other text. Those need no parsing, which halves the cost of a token."""
        head, tail = self._pattern
        if head and data.startswith(head) and data.endswith(tail) and _PLAIN(text := data[len(head) : -len(tail)]):
            self._size += len(data)
            if self._size <= MAX_REPLY_BYTES:
                self.times.append(now)
                self._texts.append(text.decode(errors="replace"))
                return
        self._pattern, count = _NO_PATTERN, len(self.times)
        self._parse(data, now)
        if len(self.times) == count + 1 and self._was_plain and self._framer and self._framer.took_whole:
            opening, found, closing = data.partition(b'"%b"' % self._texts[-1].encode(errors="replace"))
            if found and opening.endswith(_TEXT_KEYS) and found not in closing and not (self._inflate or self.closing):
                self._pattern = (opening + b'"', b'"' + closing)

    def _parse(self, data: bytes, now: float) -> None:
        try:
            if self._inflate:
                data = self._inflate.decompress(data, MAX_REPLY_BYTES + 1)
            self._size += len(data)
            if self._size > MAX_REPLY_BYTES:
                raise Malformed(f"the reply is longer than {MAX_REPLY_BYTES >> 20} MiB")
            if self._framer is None:
                self._keep(data, now)
                return
            for payload in self._framer.feed(data):
                if self.done:
                    break
                if payload == b"[DONE]":
                    self.done = self.closing = True
                elif event := decode(payload):
                    self.take(event, now)
        except (Malformed, zlib.error) as error:
            self.fail("malformed", str(error))

    def _keep(self, data: bytes, now: float) -> None:
        self.body += data
        if self.http_status != 200:
            self.done = self.closing = len(self.body) > MAX_ERROR_BYTES
        elif self.body[:64].lstrip().startswith(b"data:"):  # a stream that calls itself JSON
            data, self.body, self._framer = bytes(self.body).lstrip(), bytearray(), Framer()
            inflate, self._inflate = self._inflate, None
            self._parse(data, now)
            self._inflate = inflate

    def take(self, event: Event, now: float) -> None:
        if self.first_chunk_at is None:
            self.first_chunk_at = now
        self._was_plain = True
        if event.choices:
            choice = event.choices[0]
            delta = choice.delta or choice.message
            text = choice.text if delta is None else delta.content
            if delta is not None and (delta.reasoning or delta.reasoning_content or type(text) is not str or not text):
                text, self._was_plain = self._unusual(delta), False
            elif not text:
                text = None
            if text is not None:
                if not self.times:
                    self._first, self._first_usage = event, event.usage or {}
                self.times.append(now)
                self._texts.append(text)  # type: ignore[arg-type]
            if choice.finish_reason and self.finished_at is None:
                self.finish_reason, self.finished_at, self.closing = choice.finish_reason[:400], now, True
            event.error = event.error or choice.error
        elif event.message and not event.usage:
            event.error = event.error or event.message
        if event.x_groq:
            event.usage, event.error = (
                event.x_groq.get("usage") or event.usage,
                event.error or event.x_groq.get("error"),
            )
        if event.usage and isinstance(event.usage, dict):
            self._usage = event.usage
        if event.timings:
            self._timings = event.timings
        if event.error:
            limited = isinstance(event.error, dict) and str(event.error.get("code")) == "429"
            self.fail("rate_limited" if limited else "error_event", _message(event.error))

    def _unusual(self, delta: Delta) -> str | None:
        """The visible text of a delta that is not plain text; "" if it bears only other tokens, None if none."""
        text, thought = delta.content, delta.reasoning or delta.reasoning_content
        if isinstance(text, list):
            thought = thought or [part["thinking"] for part in text if part.get("thinking")]
            text = "".join(str(part.get("text") or "") for part in text)
        if not thought and isinstance(delta.reasoning_details, list):
            details = [part for part in delta.reasoning_details if isinstance(part, dict)]
            thought = "".join(str(part.get("text") or part.get("summary") or "") for part in details)
        if thought:
            self._thought_chunks += 1
            self._thought_bytes += len(str(thought).encode(errors="replace"))
        return text or delta.refusal or ("" if thought or delta.tool_calls or delta.function_call else None)

    def fail(self, status: str, text: str) -> None:
        self.failure = self.failure or (status, text)
        self.done = self.closing = True

    def cut(self, status: str, text: str) -> None:
        """The connection ended badly. That fails a reply only if it had not finished or been refused."""
        if self.finished_at is None and self.http_status in (None, 200):
            self.fail(status, text)

    def end(self, now: float) -> None:
        self.ended_at = now

    def json(self) -> Any:
        try:
            return json.loads(self.body) if self.http_status == 200 else None
        except (ValueError, RecursionError):
            return None

    def outcome(self) -> tuple[str, str | None]:
        """The request's status, and what went wrong."""
        status = self.http_status
        if status in (401, 403):  # such a body may quote the key, whole or in part
            return "http_error", f"HTTP {status}: the key was refused"
        if status is not None and 300 <= status < 400:
            place = self.headers.get("location", "?").partition("?")[0]
            return "redirect", f"HTTP {status}: redirected to {place}. Redirects are not followed; use that address"
        if status not in (None, 200):
            return "rate_limited" if status == 429 else "http_error", f"HTTP {status}: {self._error_body()}"
        if self.body and not self.failure and self.first_chunk_at is None:
            try:
                self.take(decode(bytes(self.body)) or Event(error="the reply is not JSON"), self.ended_at or self.sent)
            except Malformed as error:
                self.fail("malformed", str(error))
        if self.failure:
            return self.failure
        if self.finish_reason in _BAD_FINISHES:
            return "error_event", f"the finish reason is {self.finish_reason}"
        if not self.times and not (self.finish_reason and self._hidden_reasoning()):
            return "empty", "the reply holds no token"
        return ("ok", None) if self.finish_reason else ("unfinished", "the stream ended with no finish reason")

    def _error_body(self) -> str:
        if self.headers.get("content-encoding", "identity") not in ("identity", "gzip", "deflate"):
            return "(the body is compressed in a way that was not asked for)"
        text = self.body.decode(errors="replace")
        try:
            return _message(json.loads(text))
        except (ValueError, RecursionError):
            return text

    def retry_after_s(self) -> float | None:
        for name, scale in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
            value = self.headers.get(name, "")
            try:
                if value.replace(".", "", 1).isdecimal():
                    return float(value) * scale
                return max(0.0, parsedate_to_datetime(value).timestamp() - time.time())
            except (ValueError, OverflowError):
                continue
        return None

    def _hidden_reasoning(self) -> int | None:
        """Billed tokens that were not streamed. Where a summary of the reasoning was, this is an estimate."""
        reported = _count(self._usage, "completion_tokens_details", "reasoning_tokens") or self._unlisted()
        if not reported or "</think>" in (answer := "".join(self._texts)):
            return None
        answer_tokens = self._billed() - reported
        if answer and answer_tokens > 0:  # the answer shows how many tokens this server's chunks and bytes stand for
            chunks, size = len(self._texts) - self._texts.count(""), len(answer.encode(errors="replace"))
            times = max(self._thought_chunks / chunks, self._thought_bytes / size)
            if times * answer_tokens < _SUMMARY_SHARE * reported:
                return reported - round(times * answer_tokens)
        is_summary = self._thought_bytes < reported  # a token is at least one byte
        return reported - max(self._thought_chunks, self._thought_bytes // 4) if is_summary else None

    def _billed(self) -> int:
        return (_count(self._usage, "completion_tokens") or 0) + self._unlisted()

    def _unlisted(self) -> int:
        """Tokens that some providers count in the total but not in the completion."""
        total, prompt, completion = (
            _count(self._usage, f"{name}_tokens") for name in ("total", "prompt", "completion")
        )
        return max(total - prompt - completion, 0) if total and prompt and completion is not None else 0

    def answer(self) -> tuple[str, int | None]:
        """The text that a reader sees, and the number of the event in which it begins."""
        text = "".join(self._texts)
        if "</think>" in text:  # a template may have opened the tag in the prompt
            answer = text.partition("</think>")[2]
        else:
            opening = text.lstrip()[:7]
            is_cut_tag = self.finish_reason == "length" and "<think>".startswith(opening)
            answer = "" if opening == "<think>" or is_cut_tag else text
        if not answer.strip():
            return "", None
        start = len(text) - len(answer.lstrip())
        return answer, 0 if start < len(self._texts[0]) else bisect_right(
            list(accumulate(map(len, self._texts))), start
        )

    def record(self, row: Request, count: Callable[[str], int] | None = None) -> None:
        """Fills in the row. `count` is a tokenizer, for a server that reports no usage."""
        row.status, row.error = self.outcome()
        row.http_status, row.finish_reason, row.resent = self.http_status, self.finish_reason, self.resent or None
        row.connect_s, row.tls_s = self.connect_s, self.tls_s
        row.headers_s, row.latency_s, row.ended_s = map(self._since, (self.headers_at, self.finished_at, self.ended_at))
        answer_at = self.answer()[1]
        if self.times:
            row.chunks_us = [round((moment - self.sent) * 1e6) for moment in self.times]
            row.response_id = clean(self._first.id)
            row.served_by = clean(
                " via ".join(without_folder(str(name)) for name in (self._first.model, self._first.provider) if name)
            )
        if self.streamed:
            row.first_chunk_s = self._since(self.first_chunk_at)
            if self.times:
                row.ttft_s, row.last_token_s = self._since(self.times[0]), self._since(self.times[-1])
                row.first_answer_s = None if answer_at is None else self._since(self.times[answer_at])
        self._record_tokens(row, count, answer_at)

    def _record_tokens(self, row: Request, count: Callable[[str], int] | None, answer_at: int | None) -> None:
        usage, timings = self._usage, self._timings
        tokens, row.token_source = self._billed(), "usage"
        tokens = tokens or _count(timings, "predicted_n") or 0
        if not tokens and count and not self._thought_chunks:
            tokens, row.token_source = count("".join(self._texts)), "tokenizer"
        if not tokens:
            tokens, row.token_source = len(self.times), "chunks"
        row.output_tokens, row.input_tokens = tokens, _count(usage, "prompt_tokens") or None
        first = _count(self._first_usage, "completion_tokens")
        row.first_chunk_tokens = first if first and first < tokens else None
        computed = _count(timings, "prompt_n")
        cached = (
            _count(usage, "prompt_tokens_details", "cached_tokens"),
            _count(usage, "prompt_cache_hit_tokens"),
            _count(timings, "cache_n"),
            max(row.input_tokens - computed, 0) if row.input_tokens and computed else None,
        )
        row.cached_tokens = next((value for value in cached if value is not None), None)
        row.hidden_tokens = self._hidden_reasoning()
        row.reasoning_tokens = _count(usage, "completion_tokens_details", "reasoning_tokens") or row.hidden_tokens
        if not row.reasoning_tokens and self.streamed and (self._thought_chunks or "think>" in "".join(self._texts)):
            row.reasoning_tokens = round(
                tokens * (len(self.times) if answer_at is None else answer_at) / len(self.times)
            )
        row.engine_prefill_s = _seconds(timings, "prompt_ms", 0.001) or _seconds(usage, "prompt_time", 1)
        row.engine_decode_s = _seconds(timings, "predicted_ms", 0.001) or _seconds(usage, "completion_time", 1)

    def _since(self, moment: float | None) -> float | None:
        return None if moment is None else round(moment - self.sent, 7)


def without_folder(model: str) -> str:
    """llama.cpp names a model by its path, which says too much of the machine."""
    return re.split(r"[/\\]", model)[-1] if model.endswith(".gguf") else model


def clean(value: object, limit: int = 200) -> str | None:
    """A server's text as one bounded, printable line."""
    text = " ".join(str(value or "")[: 4 * limit].split())[:limit]
    return (text if text.isprintable() else "".join(c if c.isprintable() else "?" for c in text)) or None


def _message(error: Any) -> str:
    while isinstance(error, dict) and (inner := error.get("error") or error.get("message")):
        parameter = error.get("param")
        error = (
            f"{inner} ({parameter})" if parameter and isinstance(inner, str) and str(parameter) not in inner else inner
        )
    return error if isinstance(error, str) else json.dumps(error)


def _count(source: Any, *path: str) -> int | None:
    for key in path:
        source = source.get(key) if isinstance(source, dict) else None
    return int(source) if type(source) in (int, float) and 0 <= source < 1 << 40 else None


def _seconds(source: dict[str, Any], key: str, scale: float) -> float | None:
    value = source.get(key)
    return value * scale if isinstance(value, int | float) and 0 <= value < 1e12 else None
