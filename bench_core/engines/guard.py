"""Stands between the worker and a server. When its stdin closes, for any reason, the server's whole tree ends.

It also copies the server's output into the log, without keys and local paths.
"""

import contextlib
import ctypes
import json
import os
import re
import subprocess
import sys
import threading
from typing import IO

import psutil

GRACE_S = 10
_PR_SET_CHILD_SUBREAPER = 36
_CAUSE = re.compile(rb"(?i:out of memory|failed to allocate)|\b[A-Za-z.]+(Error|Exception)(?=:)")


def _copy(output: IO[bytes], log_path: str, hidden: dict[str, str], is_private: threading.Event) -> None:
    """Once private prompts are sent, only the kind of an error is kept, since any line might quote one."""
    with open(log_path, "ab", buffering=0) as log:
        for line in iter(lambda: output.readline(1 << 20), b""):
            if is_private.is_set():
                line = cause[0] + b"\n" if (cause := _CAUSE.search(line)) else b""
            for secret, stand_in in hidden.items():
                line = line.replace(secret.encode(), stand_in.encode())
            with contextlib.suppress(OSError):  # on a full disk, keep draining so that the server never blocks
                log.write(line)


def _end_descendants() -> None:
    for signal in ("terminate", "kill", "kill"):
        family = psutil.Process().children(recursive=True)
        for process in family:
            with contextlib.suppress(psutil.Error):
                getattr(process, signal)()
        psutil.wait_procs(family, timeout=GRACE_S)


def main() -> int:
    order = json.loads(sys.stdin.buffer.readline())
    if sys.platform == "linux":  # orphans become our children, so that a daemon cannot slip away
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    server = subprocess.Popen(order["argv"], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    over, is_private = threading.Event(), threading.Event()
    copier = threading.Thread(
        target=_copy, args=(server.stdout, order["log"], order["hidden"], is_private), daemon=True
    )
    copier.start()

    def wait_for_stdin() -> None:
        while os.read(0, 1):
            is_private.set()
        over.set()

    threading.Thread(target=wait_for_stdin, daemon=True).start()
    while server.poll() is None and not over.wait(0.1):
        pass
    status = server.poll()
    _end_descendants()
    copier.join(timeout=2)
    return 0 if status is None else status if status >= 0 else 128 - status


if __name__ == "__main__":
    os._exit(main())
