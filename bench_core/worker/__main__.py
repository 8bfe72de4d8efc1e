"""The worker's process. It reads one job from stdin, and stops, with its engine, when stdin closes."""

import asyncio
import contextlib
import os
import signal
import sys
import threading
from pathlib import Path

import msgspec
from filelock import FileLock

from bench_core.engines import event_loop
from bench_core.errors import Explained
from bench_core.record import folder
from bench_core.worker.job import LOOK, Job, Measurement


async def work(job: Job) -> None:
    loop, answers = asyncio.get_running_loop(), asyncio.Queue[bytes]()

    async def look() -> dict[str, str]:
        with contextlib.suppress(OSError):  # then stdin closes too
            os.write(1, LOOK)
        return msgspec.json.decode(await answers.get(), type=dict[str, str])

    measurement = Measurement(job, look)
    task = asyncio.create_task(measurement.run())

    def stop() -> None:
        if not task.cancelling():
            task.cancel()

    def wait_for_stdin() -> None:
        with contextlib.suppress(RuntimeError):
            for line in sys.stdin.buffer:
                loop.call_soon_threadsafe(answers.put_nowait, line)
            loop.call_soon_threadsafe(stop)

    threading.Thread(target=wait_for_stdin, daemon=True).start()
    for number in (signal.SIGTERM, signal.SIGINT):
        with contextlib.suppress(NotImplementedError):
            loop.add_signal_handler(number, stop)
    try:
        await task
    except asyncio.CancelledError:
        measurement.end("interrupted", "the run was stopped")
    except Explained as error:
        measurement.end("failed", str(error))
    except OSError as error:
        (measurement.part.parent / folder.RESERVE).unlink(missing_ok=True)
        measurement.recorder.flush()
        measurement.end("failed", f"the record could not be written ({error.strerror})")


def main() -> None:
    job = msgspec.json.decode(sys.stdin.buffer.readline(), type=Job)
    run = Path(job.part).parent
    with FileLock(run / folder.WORKER_LOCK):
        event_loop.run(work(job))
        if folder.settle(manifest := folder.read_manifest(run), run):
            folder.write_json(run / folder.MANIFEST, manifest)  # nobody else is left to say so


if __name__ == "__main__":
    main()
    os._exit(0)  # helper threads may still be blocked on pipes
