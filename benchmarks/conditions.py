"""What surrounds a client while it is measured: a meter of its CPU, pauses, and TLS."""

import asyncio
import ssl
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from bench_core.engines import event_loop
from bench_core.engines.server import free_port


def _clients() -> list[psutil.Process]:
    """All that this process has started, but for the server and the relay."""
    found = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            words = process.cmdline()
            found += [process] if words and not words[-1].endswith("server.log") and __file__ not in words else []
    return found


@contextmanager
def _beside(work: Callable[[threading.Event], None]) -> Iterator[None]:
    over = threading.Event()
    thread = threading.Thread(target=work, args=(over,))
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()


@contextmanager
def cpu_between(log: Path, *replies: int) -> Iterator[list[tuple[float, float]]]:
    """The time, and the CPU seconds of all the client's processes, when the log reaches each number of replies."""
    readings: list[tuple[float, float]] = []

    def read(over: threading.Event) -> None:
        processes: list[psutil.Process] = []
        for count in replies:
            while log.read_bytes().count(b"\n") < count and not over.wait(0.1):
                pass
            processes = processes or _clients()
            seconds = 0.0
            for task in (
                task for process in processes for task in Path(f"/proc/{process.pid}").glob("task/*/schedstat")
            ):
                with suppress(OSError):
                    seconds += int(task.read_text().split()[0]) / 1e9
            readings.append((time.monotonic(), seconds))

    with _beside(read):
        yield readings


@contextmanager
def paused(for_s: float, every_s: float) -> Iterator[None]:
    """Stops the worker again and again, as a busy machine would."""

    def pause(over: threading.Event) -> None:
        with suppress(psutil.Error):
            workers: list[psutil.Process] = []
            while not workers and not over.wait(0.1):
                workers = [process for process in _clients() if process.cmdline()[-1:] == ["bench_core.worker"]]
            while not over.wait(every_s - for_s):
                workers[0].suspend()
                time.sleep(for_s)
                workers[0].resume()

    with _beside(pause):
        yield


@contextmanager
def tls_relay(url: str, scratch: Path) -> Iterator[tuple[str, Path]]:
    """Its own delay counts as the client's error, so that is an upper bound."""
    import trustme

    authority, port = trustme.CA(), free_port()
    authority.cert_pem.write_to_path(str(scratch / "ca.pem"))
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(str(scratch / "relay.pem"))
    relay = subprocess.Popen([sys.executable, __file__, str(port), url.rpartition(":")[2], scratch / "relay.pem"])
    try:
        time.sleep(1)
        yield f"https://127.0.0.1:{port}", scratch / "ca.pem"
    finally:
        relay.kill()
        relay.wait()


async def _relay(port: int, upstream: int, certificate: str) -> None:
    async def pour(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, RuntimeError):
            while data := await reader.read(1 << 16):
                writer.write(data)
        writer.close()

    async def connect(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        from_server, to_server = await asyncio.open_connection("127.0.0.1", upstream)
        await asyncio.gather(pour(reader, to_server), pour(from_server, writer))

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificate)
    await (await asyncio.start_server(connect, "127.0.0.1", port, ssl=context, backlog=4096)).serve_forever()


if __name__ == "__main__":
    event_loop.run(_relay(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]))
