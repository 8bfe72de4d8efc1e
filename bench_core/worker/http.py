"""The timed stream: HTTP/1.1 straight on the event loop. Each read is stamped before it is parsed."""

import asyncio
import base64
import os
import socket
import ssl
from time import perf_counter
from typing import Any
from urllib.parse import unquote, urlsplit

import httptools
import msgspec

from bench_core.worker.endpoint import SESSION_HEADER, Endpoint
from bench_core.worker.response import Response
from bench_core.worker.watch import FirstTokenPoller

CONNECT_TIMEOUT_S = 30
MAX_HEADER_BYTES = 256 << 10
STALE_WITHIN_S = 1.0
TRAILER_WAIT_S = 5  # for usage, after the finish reason
END_WAIT_S = 0.02  # for the end of the message, after its last event; then the connection is given up


class Connection(asyncio.Protocol):
    transport: Any
    reply: Response

    def __init__(self, poller: FirstTokenPoller | None = None) -> None:
        self._poller = poller
        self._awaiting: int | None = None  # the socket's number, while the poller has it
        self.usable = True
        self.answered = False
        self._loop = asyncio.get_running_loop()
        self._parser = httptools.HttpResponseParser(self)
        self._waiter: asyncio.Future[None] | None = None
        self._headers: dict[str, str] | None = None
        self._header_bytes = 0
        self._now = self._deadline = 0.0
        self._tunnelling = self._is_hurried = False

    def send(self, payload: bytes, reply: Response, timeout_s: float) -> asyncio.Future[None]:
        self.reply, self.answered, self._headers, self._header_bytes = reply, False, {}, 0
        self._tunnelling, self._is_hurried = payload.startswith(b"CONNECT"), False
        waiter = self._waiter = self._loop.create_future()
        self._timer = self._loop.call_later(timeout_s, self.abort, "timeout", f"no complete reply in {timeout_s:g} s")
        if poller := self._poller:
            self._awaiting = self.transport.get_extra_info("socket").fileno()
            poller.add(self._awaiting, self.data_received)
        now = reply.sent = perf_counter()
        self._deadline = now + timeout_s
        self.transport.write(payload)
        if poller and now > poller.next_look:
            poller.look(now)
        return waiter

    def data_received(self, data: bytes) -> None:
        now = self._now = perf_counter()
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
        if poller := self._poller:
            if self._awaiting is not None and self.reply.times:
                self._leave_poller()
            if now > poller.next_look:
                poller.look(now)

    def _leave_poller(self) -> None:
        if self._poller and self._awaiting is not None:
            self._poller.remove(self._awaiting)
            self._awaiting = None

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

    def on_body(self, body: bytes) -> None:
        self.reply.feed(body, self._now)

    def on_message_complete(self) -> None:
        if self._headers is None and not self._tunnelling:
            self.usable = self._parser.should_keep_alive()
            self._release()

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

    def _release(self) -> None:
        if (waiter := self._waiter) is not None:
            self._waiter = None
            self._leave_poller()
            self._timer.cancel()
            self.reply.end(perf_counter())
            if not waiter.done():
                waiter.set_result(None)

    def after_tunnel(self) -> None:
        self._parser = httptools.HttpResponseParser(self)


class HttpClient:
    def __init__(self, endpoint: Endpoint, timeout_s: float) -> None:
        self.endpoint, self.timeout_s = endpoint, timeout_s
        self.address = urlsplit(endpoint.url)
        self.host = (self.address.hostname or "").encode("idna").decode()
        self.tls = endpoint.tls()
        self.port = self.address.port or (443 if self.tls else 80)
        self._name = f"[{self.host}]" if ":" in self.host else self.host
        headers = {
            "Host": f"{self._name}:{self.port}" if self.address.port else self._name,
            "User-Agent": "benchbook",
            "Accept": "text/event-stream, application/json",
            "Accept-Encoding": "identity",
            "Content-Type": "application/json",
        }
        merged = {name.lower(): f"{name}: {value}\r\n" for name, value in (headers | endpoint.headers).items()}
        self._headers = "".join(merged.values()).encode()
        self.poller: FirstTokenPoller | None = None
        self._peer: tuple[str, int] | None = None

    def sender(self) -> "HttpSender":
        return HttpSender(self)

    def encode(self, route: str, body: dict[str, Any] | None, session: str | None = None) -> bytes:
        """A route that starts with / is taken from the server's root; any other from the base URL."""
        path = route if route.startswith("/") else f"{self.address.path.rstrip('/')}/{route}"
        path += f"?{self.address.query}" if self.address.query else ""
        if body is None:
            return b"GET %b HTTP/1.1\r\n%b\r\n" % (path.encode(), self._headers)
        data = msgspec.json.encode(body)
        headers = self._headers + (f"{SESSION_HEADER}: {session}\r\n".encode() if session else b"")
        return b"POST %b HTTP/1.1\r\n%bContent-Length: %d\r\n\r\n%b" % (path.encode(), headers, len(data), data)

    async def connect(self) -> tuple[Connection, float, float | None]:
        """An open connection, with the seconds that connecting and TLS took."""
        loop, proxy = asyncio.get_running_loop(), urlsplit(self.endpoint.proxy or "")
        if proxy.hostname and proxy.scheme != "http":
            raise ConnectionError("HTTPS_PROXY must be an http:// address")
        host, port = (proxy.hostname, proxy.port or 80) if proxy.hostname else (self.host, self.port)
        if self._peer is None:  # the name is looked up before the clock starts
            await loop.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        began, peer, self._peer = perf_counter(), self._peer or (host, port), None
        transport, connection = await loop.create_connection(lambda: Connection(self.poller), *peer)
        try:
            self._peer, connection.transport = (transport.get_extra_info("peername") or peer)[:2], transport
            transport.set_write_buffer_limits(0)  # or uvloop holds a small write until the end of its turn
            if proxy.hostname:
                await self._tunnel(connection, proxy.username, proxy.password)
            connected = perf_counter()
            if self.tls is None:
                return connection, connected - began, None
            connection.transport = await loop.start_tls(transport, connection, self.tls, server_hostname=self.host)
            return connection, connected - began, perf_counter() - connected
        except BaseException:
            transport.abort()
            raise

    async def _tunnel(self, connection: Connection, user: str | None, password: str | None) -> None:
        head = f"CONNECT {self._name}:{self.port} HTTP/1.1\r\nHost: {self._name}:{self.port}\r\n"
        if user:
            pair = base64.b64encode(unquote(f"{user}:{password or ''}").encode()).decode()
            head += f"Proxy-Authorization: Basic {pair}\r\n"
        reply = Response()
        await connection.send(f"{head}\r\n".encode(), reply, CONNECT_TIMEOUT_S)
        if reply.http_status != 200:
            raise ConnectionError(
                f"the proxy answered {reply.http_status or 'nothing'}. Check HTTPS_PROXY and NO_PROXY"
            )
        connection.after_tunnel()


class HttpSender:
    """One stream's connection. Connecting is never inside a request's times."""

    def __init__(self, client: HttpClient) -> None:
        self._client = client
        self._connection: Connection | None = None
        self._setup: tuple[float | None, float | None] = (None, None)
        self._problem = ""

    async def open(self) -> None:
        if self._connection and self._connection.usable:
            return
        self.close()
        self._may_be_stale = not self._client.endpoint.fresh
        try:
            async with asyncio.timeout(min(self._client.timeout_s, CONNECT_TIMEOUT_S)):
                self._connection, *setup = await self._client.connect()
            self._setup = (round(setup[0] or 0, 7), setup[1] and round(setup[1], 7))
        except ssl.SSLCertVerificationError as error:
            self._problem = f"its certificate was not accepted ({error.verify_message}). For a private CA, set ca_file"
        except ssl.SSLError as error:
            self._problem = f"TLS failed ({error.reason}). If the server speaks plain HTTP, write http://"
        except TimeoutError:
            self._problem = "it did not answer in time"
        except (OSError, ValueError) as error:
            number = getattr(error, "errno", None) or 0
            self._problem = os.strerror(number) if number > 0 else str(getattr(error, "strerror", None) or error)

    async def exchange(self, payload: bytes, reply: Response) -> None:
        was_open = self._connection is not None and self._connection.usable
        if not was_open:
            await self.open()
        connection, client = self._connection, self._client
        if connection is None:
            reply.sent = reply.ended_at = perf_counter()
            reply.fail("connect_error", f"cannot connect to {client.address.netloc}: {self._problem}")
            return
        (reply.connect_s, reply.tls_s), self._setup = self._setup, (None, None)
        await connection.send(payload, reply, client.timeout_s)
        if client.endpoint.fresh:
            self.close()
        # A connection that was already closed says so at once. One that closes later had taken the request.
        was_stale = was_open and self._may_be_stale and perf_counter() - reply.sent < STALE_WITHIN_S
        if was_stale and not connection.answered and reply.failure and reply.failure[0] == "closed":
            client.endpoint.fresh = True
            reply.failure, reply.done, reply.closing, reply.resent = None, False, False, True
            await self.exchange(payload, reply)

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None
