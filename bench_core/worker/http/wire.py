"""Sockets that are read with the kernel's time of arrival, so that a worker that wakes late still times a token right.

Linux only. The kernel stamps the last segment of a read, and does so on the wall clock.
"""

import asyncio
import select
import socket
import ssl
import struct
import sys
from contextlib import suppress
from time import perf_counter, time
from typing import Protocol

IS_AVAILABLE = sys.platform == "linux"
_SO_TIMESTAMPNS = 35  # which the socket module does not name
_TIMESPEC = struct.Struct("ll")
_READ_BYTES = 1 << 14
_MANY = 32  # wires, from which it is cheaper to look every millisecond than to be woken by each read
_LOOK_S = 0.001
_BATCH = 32  # reads, after which the loop may send again
_STEP_S = 0.0001  # a larger change between the two clocks is a step of the wall clock


class Receiver(Protocol):
    def received(self, data: bytes, at: float, since: float, is_stamped: bool) -> None:
        """The bytes came after `since`. The last of them came at `at` if that `is_stamped`, and else by then."""

    def connection_lost(self, error: Exception | None) -> None: ...


def _wall_minus_monotonic() -> float:
    """From the quickest of a few tries, since the process may be paused between two readings."""
    tries = [(perf_counter(), time(), perf_counter()) for _ in range(3)]
    before, wall, after = min(tries, key=lambda readings: readings[2] - readings[0])
    return wall - (before + after) / 2


class Poller:
    """Reads all wires of one worker. When it is behind, those that await a first or a last token go first."""

    def __init__(self) -> None:
        self._all, self._awaiting = select.epoll(), select.epoll()
        self._wires: dict[int, Wire] = {}
        self._offset = _wall_minus_monotonic()
        self._drained = self._looked = perf_counter()  # when no wire, or none that awaits a token, had unread bytes
        self._stepped = 0.0
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._all.fileno(), self.sweep)
        self._next: asyncio.Handle | None = None  # the next look, while it is not woken

    def add(self, wire: "Wire") -> None:
        self._wires[wire.number] = wire
        self._all.register(wire.number, select.EPOLLIN)
        if len(self._wires) >= _MANY and self._next is None:
            self._loop.remove_reader(self._all.fileno())
            self._next = self._loop.call_soon(self._look)

    def _look(self) -> None:
        """A read's time is the kernel's, so it can wait for a moment. That spares the sender a wake-up, too."""
        is_behind = self.sweep()
        if len(self._wires) < _MANY // 2:
            self._next = None
            self._loop.add_reader(self._all.fileno(), self.sweep)
        else:
            self._next = self._loop.call_soon(self._look) if is_behind else self._loop.call_later(_LOOK_S, self._look)

    def remove(self, wire: "Wire") -> None:
        """Its socket leaves both sets as it closes."""
        del self._wires[wire.number]

    def set_awaiting(self, wire: "Wire", is_awaiting: bool) -> None:
        if is_awaiting:
            self._awaiting.register(wire.number, select.EPOLLIN)
        else:
            self._awaiting.unregister(wire.number)

    def sweep(self) -> bool:
        """True if there is more to read."""
        began = perf_counter()
        if (
            abs(time() - began - self._offset) > _STEP_S
            and abs((now := _wall_minus_monotonic()) - self._offset) > _STEP_S
        ):
            self._offset, self._stepped = now, perf_counter()
        if self._read(self._all.poll(0, _BATCH)) < _BATCH:
            self._drained = self._looked = began
            return False
        began = perf_counter()
        self._read(self._awaiting.poll(0))
        self._looked = began
        return True

    def _read(self, events: list[tuple[int, int]]) -> int:
        wires, began = self._wires, perf_counter()
        for number, _ in events:
            if wire := wires.get(number):
                since = self._looked if wire.is_awaiting else self._drained
                if wire.read_at > since or wire.has_backlog:
                    since = wire.read_at
                # Bytes that may have come before a step of the wall clock have a stamp that cannot be placed.
                wire.read(since, began, self._offset if since >= self._stepped else None)
        return len(events)

    def close(self) -> None:
        self._loop.remove_reader(self._all.fileno())
        if self._next:
            self._next.cancel()
        for wire in list(self._wires.values()):
            wire.abort()
        self._all.close()
        self._awaiting.close()


class Wire:
    """One connection, with as much of an asyncio transport as the timed stream needs."""

    def __init__(self, connected: socket.socket, poller: Poller, receiver: Receiver) -> None:
        self._socket, self._poller, self._receiver = connected, poller, receiver
        self._loop = asyncio.get_running_loop()
        self._tls: ssl.SSLObject | None = None
        self._shaking: asyncio.Future[None] | None = None
        self._unsent = memoryview(b"")
        self.late_s = self._awake_at = 0.0  # by how much the rest of a long request may have waited for us
        self._is_closed = self.is_awaiting = self.has_backlog = False
        self.number, self.read_at = connected.fileno(), perf_counter()
        poller.add(self)

    @classmethod
    async def connect(cls, host: str, port: int, poller: Poller, receiver: Receiver) -> "Wire":
        loop, problem = asyncio.get_running_loop(), OSError("the name has no address")
        for family, kind, _, _, address in await loop.getaddrinfo(host, port, type=socket.SOCK_STREAM):
            made = socket.socket(family, kind | socket.SOCK_NONBLOCK)
            try:
                made.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                with suppress(OSError):  # then reads come with no stamp
                    made.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
                await loop.sock_connect(made, address)
                return cls(made, poller, receiver)
            except BaseException as error:
                made.close()
                if not isinstance(error, OSError):
                    raise
                problem = error
        raise problem

    def get_extra_info(self, name: str) -> object:
        return self._socket.getpeername() if name == "peername" else None

    async def start_tls(self, context: ssl.SSLContext, host: str) -> None:
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=host)
        while not self._is_closed:
            try:
                self._tls.do_handshake()
                self._shaking = None
                return
            except ssl.SSLWantReadError:
                self._shaking = self._loop.create_future()
            finally:
                self.write(self._outgoing.read())
            await self._shaking
        raise ConnectionResetError("the server closed the connection during the TLS handshake")

    def await_token(self, is_awaiting: bool) -> None:
        if is_awaiting != self.is_awaiting and not self._is_closed:
            self.is_awaiting = is_awaiting
            self._poller.set_awaiting(self, is_awaiting)

    def sealed(self, data: bytes) -> bytes:
        """As it will go out. Encrypting is no part of a request's time."""
        if self._tls is None:
            return data
        self._tls.write(data)
        return self._outgoing.read()

    def write(self, data: bytes) -> None:
        """`data` is sealed already."""
        if self._unsent:
            self._unsent = memoryview(bytes(self._unsent) + data)
        elif data and not self._is_closed:
            self._unsent, self.late_s = memoryview(data), 0.0
            self._flush()
            if self._unsent:
                self._loop.add_writer(self.number, self._flush, True)
                self._awake_at = perf_counter()
                self._stay_awake()

    def _stay_awake(self) -> None:
        """A slow upload is the network's time. Only that in which this process did not run is an error of ours."""
        if self._unsent and not self._is_closed:
            self._note_lateness()
            self._loop.call_later(_LOOK_S, self._stay_awake)

    def _note_lateness(self) -> None:
        before, self._awake_at = self._awake_at, perf_counter()
        self.late_s += self._awake_at - before if self._awake_at - before > 3 * _LOOK_S else 0

    def _flush(self, is_watched: bool = False) -> None:
        try:
            self._unsent = self._unsent[self._socket.send(self._unsent) :]
        except BlockingIOError:
            return
        except OSError:  # the read that follows gets any last words of the server, and then the end
            self._unsent = memoryview(b"")
        if is_watched:
            self._note_lateness()
        if not self._unsent:
            self._unsent = memoryview(b"")  # lets go of the request
            if is_watched:
                self._loop.remove_writer(self.number)

    def read(self, since: float, began: float, offset: float | None) -> None:
        try:
            data, extras, _, _ = self._socket.recvmsg(_READ_BYTES, 64)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            return self._lose()
        at, is_stamped = perf_counter(), False
        self.has_backlog = len(data) == _READ_BYTES
        self.read_at = since if self.has_backlog else began
        if extras and offset is not None:
            seconds, nanoseconds = _TIMESPEC.unpack(extras[0][2])
            if (stamp := seconds - offset + nanoseconds * 1e-9) <= at:
                at, is_stamped = stamp, True
        if self._tls is None:
            return self._receiver.received(data, at, since, is_stamped)
        self._incoming.write(data)
        if self._shaking:
            return self._wake()
        plain, is_over = b"", False
        try:
            while not is_over and (self._incoming.pending or self._tls.pending()):
                plain += (piece := self._tls.read(_READ_BYTES))
                is_over = not piece
        except ssl.SSLError as error:
            is_over = not isinstance(error, ssl.SSLWantReadError)
        if plain:
            self._receiver.received(plain, at, since, is_stamped)
        if is_over:
            self._lose()

    def _wake(self) -> None:
        if self._shaking and not self._shaking.done():
            self._shaking.set_result(None)

    def _lose(self) -> None:
        self.abort()
        self._wake()
        self._receiver.connection_lost(None)

    def abort(self) -> None:
        if not self._is_closed:
            self.await_token(False)
            self._is_closed = True
            if self._unsent:
                self._loop.remove_writer(self.number)
            self._poller.remove(self)
            self._socket.close()
