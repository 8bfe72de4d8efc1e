"""How a further worker is reached: a pipe on this machine, or a Ray actor that holds that pipe on another."""

import asyncio
import contextlib
import logging
import os
import subprocess
from typing import Any, Protocol

from bench_core.engines.server import own_python
from bench_core.errors import Unavailable

CLUSTER_WAIT_S = 60


class Channel(Protocol):
    def send(self, data: bytes) -> None: ...
    def receive(self) -> bytes:
        """Blocks for the next bytes. Empty once the worker is gone."""

    def close(self) -> None: ...


class Pipe:
    def __init__(self) -> None:
        self._process: Any = subprocess.Popen(
            own_python("worker.cluster.helper"), stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )

    def send(self, data: bytes) -> None:
        with contextlib.suppress(OSError):  # a dead worker is noticed by `receive`
            self._process.stdin.write(data)
            self._process.stdin.flush()

    def receive(self) -> bytes:
        return os.read(self._process.stdout.fileno(), 1 << 20)

    def close(self) -> None:
        self._process.kill()
        self._process.wait()


class Actor:
    def __init__(self, ray: Any, handle: Any) -> None:
        self._ray, self._handle = ray, handle

    def send(self, data: bytes) -> None:
        self._handle.send.remote(data)

    def receive(self) -> bytes:
        try:
            return bytes(self._ray.get(self._handle.receive.options(concurrency_group="reading").remote()))
        except self._ray.exceptions.RayError:
            return b""

    def close(self) -> None:
        self._ray.kill(self._handle)


def _actors(address: str, count: int) -> list[Channel]:
    try:
        import ray
    except ImportError:
        raise Unavailable("`cluster` needs Ray: run `pip install '.[cluster]'` in benchbook's folder") from None
    try:
        ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR, ignore_reinit_error=True)
        # Never restarted: a worker that came back would send its requests again.
        actor = ray.remote(num_cpus=1, max_restarts=0, scheduling_strategy="SPREAD", concurrency_groups={"reading": 1})
        handles = [actor(Pipe).remote() for _ in range(count)]
        ray.get([handle.send.remote(b"") for handle in handles], timeout=CLUSTER_WAIT_S)
    except ray.exceptions.GetTimeoutError:
        raise Unavailable(
            f"the cluster did not give {count} free CPUs in {CLUSTER_WAIT_S} s. Lower `workers`"
        ) from None
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        cause = str(error).strip().splitlines()[-1][:200]
        raise Unavailable(
            f"no workers on the cluster ({cause}). Check its address, and that each node has benchbook"
        ) from None
    return [Actor(ray, handle) for handle in handles]


async def open_channels(count: int, cluster: str | None) -> list[Channel]:
    if cluster:
        return await asyncio.to_thread(_actors, cluster, count)
    return [Pipe() for _ in range(count)]
