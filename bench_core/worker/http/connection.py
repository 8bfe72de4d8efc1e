"""The timed stream: HTTP/1.1 straight on the event loop. Each read has its time before it is parsed."""

import asyncio
from time import perf_counter
from typing import Any

import httptools

from bench_core.worker.http.response import Response
from bench_core.worker.http.wire import Wire

MAX_HEADER_BYTES = 256 << 10
TRAILER_WAIT_S = 5  # for usage, after the finish reason
END_WAIT_S = 0.02  # for the end of the message, after its last event; then the connection is given up


class Connection(asyncio.Protocol):
    transport: Any
    reply: Response

    def __init__(self) -> None:
        self.wire: Wire | None = None  # the transport, if it is one of ours
        self.usable = True
        self.answered = False
        self._loop = asyncio.get_running_loop()
        self._parser = httptools.HttpResponseParser(self)
        self._waiter: asyncio.Future[None] | None = None
        self._headers: dict[str, str] | None = None
        self._header_bytes = 0
        self._now = self._deadline = 0.0
        self._tunnelling = self._is_hurried = self._chunk_ended = self._is_between_chunks = False

    def send(self, payload: bytes, reply: Response, timeout_s: float) -> asyncio.Future[None]:
        self.reply, self.answered, self._headers, self._header_bytes = reply, False, {}, 0
        self._tunnelling, self._is_hurried = payload.startswith(b"CONNECT"), False
        self._chunk_ended = self._is_between_chunks = False
        waiter = self._waiter = self._loop.create_future()
        self._timer = self._loop.call_later(timeout_s, self.abort, "timeout", f"no complete reply in {timeout_s:g} s")
        if self.wire:
            self.wire.await_token(True)
            payload = self.wire.sealed(payload)
        reply.sent = perf_counter()
        self.transport.write(payload)
        reply.send_error_s = perf_counter() - reply.sent if self.wire else None
        self._deadline = reply.sent + timeout_s
        return waiter

    def received(self, data: bytes, at: float, since: float, is_stamped: bool) -> None:
        if self._waiter is None:
            return self.close()
        reply = self.reply
        # Nearly every read is one chunk that holds one more token. That needs no parser, and has its own time.
        if self._is_between_chunks and is_stamped and at >= self._now:
            size, _, chunk = data.partition(b"\r\n")
            if size == b"%x" % (len(chunk) - 2) and reply.take_plain(chunk[:-2], at):
                self._now, reply.end_error_s = at, 0.0
                if len(reply.times) == reply.nearly_over and self.wire:  # its stream can send again the sooner
                    self.wire.await_token(True)
                return
        before, was_closing = len(reply.times), reply.closing
        if at < reply.sent:  # the wall clock has just been stepped
            at, is_stamped = perf_counter(), False
        elif at < self._now:  # segments may come out of order
            at = self._now
        self.data_received(data, at)
        self._is_between_chunks = self._chunk_ended and data.endswith(b"\n\n\r\n") and bool(reply.times)
        reply.bound(before, was_closing, max(at - max(since, reply.sent), 0), is_stamped)
        if reply.times and self.wire:
            self.wire.await_token(len(reply.times) >= reply.nearly_over)

    def data_received(self, data: bytes, at: float | None = None) -> None:
        self._now = at or perf_counter()
        if self._waiter is None:  # nothing was asked: a server's parting word on an idle connection
            return self.close()
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.answered = True
            return self.abort("malformed", "the reply is not valid HTTP. Check the port, and http against https")
        if self._headers is not None:
            self.answered = True
            self._header_bytes += len(data)
            if self._header_bytes > MAX_HEADER_BYTES:
                self.abort("malformed", "the reply's headers do not end")
        elif self.reply.closing and self._waiter is not None:
            self._hurry()

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._headers is not None:
            self._headers[name.decode("latin-1").lower()] = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        status = self._parser.get_status_code()
        if status >= 200 and self._headers is not None:
            self.reply.begin(status, self._headers, self._now)
            self._headers, self.answered = None, True
            if self._tunnelling:
                self._release()

    def on_chunk_complete(self) -> None:
        self._chunk_ended = True

    def on_body(self, body: bytes) -> None:
        self._chunk_ended = False
        self.reply.feed(body, self._now)

    def on_message_complete(self) -> None:
        if self._headers is None and not self._tunnelling:
            self.usable = self._parser.should_keep_alive()
            self._release(self._now)

    def connection_lost(self, error: Exception | None) -> None:
        self.usable = False
        if self._waiter is not None and not self.answered:
            self.reply.fail("closed", "the server closed the connection without a reply")
        self._release()

    def _hurry(self) -> None:
        if self.reply.done and (self.reply.failure or self.reply.body):
            return self.close()
        if self.reply.done or not self._is_hurried:
            self._is_hurried = True
            self._close_in(END_WAIT_S if self.reply.done else TRAILER_WAIT_S)

    def _close_in(self, wait_s: float) -> None:
        if self._now + wait_s < self._deadline:
            self._timer.cancel()
            self._timer = self._loop.call_later(wait_s, self._close_unless_streaming, len(self.reply.times))

    def _close_unless_streaming(self, events: int) -> None:
        """A finish reason may have come too early."""
        if self.reply.done or len(self.reply.times) == events:
            return self.close()
        self._now = perf_counter()
        self._timer = self._loop.call_later(
            self._deadline - self._now, self.abort, "timeout", "no complete reply in time"
        )
        self._close_in(TRAILER_WAIT_S)

    def abort(self, status: str, text: str) -> None:
        self.reply.cut(status, text)
        self.close()

    def close(self) -> None:
        self.usable = False
        self._release()
        self.transport.abort()

    def _release(self, at: float | None = None) -> None:
        if (waiter := self._waiter) is not None:
            self._waiter = None
            if self.wire:
                self.reply.send_error_s = (self.reply.send_error_s or 0) + self.wire.late_s
                self.wire.await_token(False)
            self._timer.cancel()
            self.reply.end(at or perf_counter())
            if not waiter.done():
                waiter.set_result(None)

    def after_tunnel(self) -> None:
        self._parser = httptools.HttpResponseParser(self)
