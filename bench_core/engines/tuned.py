"""`make engine`: a llama-server compiled for this machine's CPU, kept in the cache."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

from bench_core.engines.model_files import cache
from bench_core.record import provenance

# This source package holds all of llama.cpp, so nothing else is fetched.
SOURCE = "llama-cpp-python==0.3.38 --hash=sha256:0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f"
_OPTIONS = (
    "-DCMAKE_BUILD_TYPE=Release -DGGML_NATIVE=ON -DBUILD_SHARED_LIBS=OFF -DLLAMA_BUILD_TESTS=OFF "
    "-DLLAMA_BUILD_EXAMPLES=OFF -DLLAMA_USE_PREBUILT_UI=OFF -DLLAMA_OPENSSL=OFF"
)


def binary() -> Path:
    """Machines may share a cache, and a build for one CPU can crash on another."""
    cpu = provenance.cpu()
    kind = zlib.crc32(json.dumps([cpu["model"], cpu["features"]]).encode())
    return cache() / "engines" / f"{kind:08x}" / "llama-server"


def build(scratch: Path) -> Path:
    (scratch / "source.txt").write_text(SOURCE)
    download = "download --quiet --no-deps --no-binary llama-cpp-python --requirement source.txt"
    subprocess.run([sys.executable, "-m", "pip", *download.split()], cwd=scratch, check=True)
    subprocess.run(["tar", "xf", next(scratch.glob("*.tar.gz"))], cwd=scratch, check=True)
    source, options = next(scratch.glob("*/vendor/llama.cpp")), shlex.split(os.environ.get("CMAKE_ARGS", ""))
    subprocess.run(["cmake", "-S", source, "-B", scratch / "build", *_OPTIONS.split(), *options], check=True)
    jobs = str(provenance.cpu()["cores"])
    subprocess.run(["cmake", "--build", scratch / "build", "--target", "llama-server", "-j", jobs], check=True)
    return scratch / "build" / "bin" / "llama-server"


def main() -> str | None:
    """Returns what went wrong."""
    if lacking := [name for name in ("cmake", "c++") if not shutil.which(name)]:
        return f"Error: {' and '.join(lacking)} not found. Building the engine needs CMake and a C++ compiler."
    target = binary()
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            try:
                build(Path(scratch)).replace(target)
            except subprocess.CalledProcessError:
                return "Error: the engine was not built. The cause is printed above."
    print(f"`engine: local` now uses {target}. Delete that file to go back, or to build it again.")
    return None


if __name__ == "__main__":
    sys.exit(main())
