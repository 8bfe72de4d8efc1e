"""Opens the timed stream's connections, through any proxy and TLS, and sends one request at a time on each."""

import asyncio
import base64
import os
import socket
import ssl
from time import perf_counter
from typing import Any
from urllib.parse import unquote, urlsplit

import msgspec

from bench_core.worker.http.connection import Connection
from bench_core.worker.http.endpoint import SESSION_HEADER, Endpoint
from bench_core.worker.http.response import Response
from bench_core.worker.http.wire import Poller, Wire

CONNECT_TIMEOUT_S = 30
STALE_WITHIN_S = 1.0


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
        self.poller: Poller | None = None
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
        connection = Connection()
        transport: Any
        if self.poller:
            transport = connection.wire = await Wire.connect(*peer, self.poller, connection)
        else:
            transport, _ = await loop.create_connection(lambda: connection, *peer)
            transport.set_write_buffer_limits(0)  # or uvloop holds a small write until the end of its turn
        try:
            self._peer, connection.transport = (transport.get_extra_info("peername") or peer)[:2], transport
            if proxy.hostname:
                await self._tunnel(connection, proxy.username, proxy.password)
            connected = perf_counter()
            if self.tls is None:
                return connection, connected - began, None
            if connection.wire:
                await connection.wire.start_tls(self.tls, self.host)
            else:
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
