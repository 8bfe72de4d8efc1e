"""Ollama, set up as we set up llama-server, so that the two can be compared."""

import asyncio
import os
import re
import tempfile
from pathlib import Path
from typing import Any

from bench_core.engines import llama_server, model_files
from bench_core.engines.llama_server import Needs
from bench_core.errors import Unavailable
from bench_core.study.targets import LlamaSettings, Target

MODEL_NAME = "benchbook"


def environment(target: Target, needs: Needs) -> dict[str, str]:
    """Left alone, Ollama has one slot, cuts prompts to a small context, and unloads an idle model."""
    settings = target.settings
    slots, context = llama_server.sized(settings, needs)
    wanted = {
        "OLLAMA_NUM_PARALLEL": slots,
        "OLLAMA_CONTEXT_LENGTH": context,
        "OLLAMA_MAX_QUEUE": max(512, 2 * needs.streams),
        "OLLAMA_KEEP_ALIVE": -1,
        "OLLAMA_NO_CLOUD": 1,
        "OLLAMA_NOPRUNE": 1,
        "OLLAMA_FLASH_ATTENTION": None if settings.flash_attention is None else int(settings.flash_attention),
        "OLLAMA_KV_CACHE_TYPE": settings.kv_type,
    }
    return {name: str(value) for name, value in wanted.items() if value is not None} | target.env


def store(model: str) -> Path:
    """Ollama copies a GGUF into a store. This one is ours, so that the user's own is not touched."""
    return model_files.cache() / "ollama" / Path(model).stem


def parameters(settings: LlamaSettings) -> dict[str, Any]:
    wanted = {
        "num_thread": settings.threads,
        "num_batch": settings.batch,
        "num_gpu": None if settings.gpu_layers == LlamaSettings().gpu_layers else settings.gpu_layers,
        "use_mmap": None if settings.mmap else "false",
    }
    return {name: value for name, value in wanted.items() if value is not None}


def build(binary: str, address: str) -> str | None:
    version = re.search(r"version is (\S+)", llama_server.ask(binary, "--version", env={"OLLAMA_HOST": address}))
    return version[1] if version else None


async def create(binary: str, address: str, model: str, settings: LlamaSettings) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "model.gguf").symlink_to(Path(model).resolve())  # so that no path has to be quoted
        lines = ["FROM ./model.gguf", *(f"PARAMETER {name} {value}" for name, value in parameters(settings).items())]
        Path(scratch, "Modelfile").write_text("\n".join(lines) + "\n")
        process = await asyncio.create_subprocess_exec(
            *(binary, "create", MODEL_NAME, "--file", str(Path(scratch, "Modelfile"))),
            env=os.environ | {"OLLAMA_HOST": address},
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.DEVNULL,
            stderr=asyncio.subprocess.PIPE,
        )
        said = (await process.communicate())[1].decode(errors="replace")
    if process.returncode:
        raise Unavailable(f"`ollama create` failed: {said.rpartition('Error:')[2].strip()[:200]}")
