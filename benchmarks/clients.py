"""benchbook, vLLM's Rust client, AIPerf, GuideLLM and a plain SDK loop, against a server with a known schedule.

Each starts all its streams at once, and sends four waves, of which the first is left out. The clients take turns, and
each figure is the median of their runs. The peers come from PyPI, into benchmarks/.peers. Errors and load are read
from the server's log.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from conditions import cpu_between, paused, tls_relay
from harness import benchbook, header, row
from huggingface_hub import hf_hub_download

import bench_core
from bench_core.engines.event_loop import open_file_limit
from bench_core.engines.server import free_port

HERE = Path(__file__).parent
TTFT_S, TPOT_S, TOKENS, WAVES = 0.1, 0.01, 128, 3
TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
PEERS = {"aiperf": ["aiperf==0.13.0"], "guidellm": ["guidellm==0.8.1", "torch==2.13.0"]}


@contextmanager
def schedule_server(scratch: Path, program: Path | None) -> Iterator[tuple[str, Path]]:
    if program is None:
        program = scratch / "schedule_server"
        subprocess.run(["cc", "-O2", "-o", program, HERE / "schedule_server.c"], check=True)
    port, log = free_port(), scratch / "server.log"
    arguments = [program, port, TTFT_S * 1e3, TPOT_S * 1e3, log]
    # At a higher priority where that is allowed, so that a busy client cannot make the server late.
    server = subprocess.Popen(["nice", "-n", "-20", *map(str, arguments)], stderr=subprocess.DEVNULL)
    try:
        time.sleep(0.3)
        yield f"http://127.0.0.1:{port}", log
    finally:
        server.kill()
        server.wait()


def peer(name: str, *arguments: object) -> None:
    program = HERE / ".peers" / name / "bin" / name
    if not program.exists():
        subprocess.run([sys.executable, "-m", "venv", program.parents[1]], check=True)
        subprocess.run([program.with_name("pip"), "install", "--quiet", *PEERS[name]], check=True)
    subprocess.run([program, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def ours(url: str, streams: int, out: Path, **target: str) -> tuple[list[float], str]:
    scenario = {"notebook": "concurrency", "concurrency": streams, "input_tokens": TOKENS, "output_tokens": TOKENS}
    scenario |= {"requests": (WAVES + 1) * streams, "warmup": 0, "repeats": 1}
    study = out.with_suffix(".yaml")
    family = {"name": "own", "targets": [{"name": "schedule", "url": url, **target}]}
    study.write_text(json.dumps({"families": [family], "scenarios": [scenario]}))
    benchbook("run", study, "--out", out)
    runs = bench_core.load_runs(out)
    return list(runs.requests.query("phase == 'measured'").sort_values("sent_s").ttft_s)[streams:], ", ".join(
        runs.findings.code
    )


def ours_paused(url: str, streams: int, out: Path) -> tuple[list[float], str]:
    with paused(0.008, 0.020):
        return ours(url, streams, out)


def ours_over_tls(url: str, streams: int, out: Path) -> tuple[list[float], str]:
    with tls_relay(url, out.parent) as (address, certificate):
        return ours(address, streams, out, ca_file=str(certificate))


def vllm_rust(url: str, streams: int, out: Path) -> tuple[list[float], str]:
    program = HERE / ".peers" / "vllm" / "vllm-rs"
    if not program.exists():  # it stands alone, so only that file of the wheel is unpacked
        download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", str(out)]
        subprocess.run([*download, "--only-binary", ":all:", "vllm==0.35.0"], check=True)
        zipfile.ZipFile(next(out.glob("*.whl"))).extract("vllm/vllm-rs", HERE / ".peers")
        program.chmod(0o755)
    options = {"backend": "openai", "base-url": url, "model": "schedule", "dataset-name": "random"}
    options["tokenizer"] = str(Path(hf_hub_download(TOKENIZER, "tokenizer.json")).parent)
    sizes = {
        "input-len": TOKENS,
        "output-len": TOKENS,
        "max-concurrency": streams,
        "num-prompts": (WAVES + 1) * streams,
    }
    saving = ["--save-result", "--save-detailed", f"--result-dir={out}", "--result-filename=result.json"]
    out.mkdir(exist_ok=True)
    flags = (f"--{name}={value}" for name, value in (options | sizes).items())
    subprocess.run([program, "bench", "serve", "--disable-tqdm", *saving, *flags], check=True, capture_output=True)
    result = json.loads((out / "result.json").read_text())
    return [ttft for _, ttft in sorted(zip(result["start_times"], result["ttfts"], strict=True))][streams:], ""


def aiperf(url: str, streams: int, out: Path) -> tuple[list[float], str]:
    options = {
        "model": "schedule",
        "url": url,
        "endpoint-type": "chat",
        "tokenizer": TOKENIZER,
        "isl": TOKENS,
        "osl": TOKENS,
    }
    # Its own warm-up drains before it measures, so the first wave is cut off here instead, as for the others.
    options |= {"concurrency": streams, "request-count": (WAVES + 1) * streams, "ui-type": "none", "artifact-dir": out}
    peer(
        "aiperf",
        "profile",
        "--streaming",
        "--no-gpu-telemetry",
        "--no-server-metrics",
        *(f"--{k}={v}" for k, v in options.items()),
    )
    records = [json.loads(line) for line in (out / "profile_export.jsonl").read_text().splitlines()]
    records.sort(key=lambda record: record["metadata"]["request_start_ns"])
    return [r["metrics"]["time_to_first_token"]["value"] / 1e3 for r in records[streams:] if not r.get("error")], ""


def guidellm(url: str, streams: int, out: Path) -> tuple[list[float], str]:
    out.mkdir()
    options = {
        "backend": f"kind=openai_http,target={url},model=schedule",
        "profile": f"kind=concurrent,streams={streams}",
        "constraint": f"kind=max_requests,count={(WAVES + 1) * streams}",
        "tokenizer": f"kind=huggingface_auto,model={TOKENIZER}",
        "data": f"kind=synthetic_text,prompt_tokens={TOKENS},output_tokens={TOKENS}",
        "output": f"kind=json,path={out / 'result.json'}",
    }
    peer("guidellm", "run", "--disable-console", *(f"--{key}={value}" for key, value in options.items()))
    requests = json.loads((out / "result.json").read_text())["benchmarks"][0]["requests"]["successful"]
    requests.sort(key=lambda request: request["info"]["timings"]["request_start"])
    return [request["time_to_first_token_ms"] / 1e3 for request in requests[streams:]], ""


def sdk_loop(url: str, streams: int, out: Path) -> tuple[list[float], str]:
    arguments = [sys.executable, HERE / "sdk_loop.py", f"{url}/v1", streams, WAVES * streams, TOKENS]
    return json.loads(subprocess.check_output(list(map(str, arguments)))), ""


def judged(log: Path, streams: int, ttfts: list[float], cpu: list[tuple[float, float]]) -> list[float]:
    """The TTFT error at p50, p90 and p99 in ms, the share of the ideal load in %, and CPU for each token in µs.

    No client tells which reply is which line of the log, so the two sets of TTFTs are matched by rank.
    """
    replies = np.loadtxt(log)
    replies = replies[replies[:, 3] == TOKENS]
    read, first, last = replies[np.argsort(replies[:, 0]), :3].T / 1e9

    def replies_between(begin: float, end: float) -> float:
        return float((np.clip(np.minimum(last, end) - np.maximum(read, begin), 0, None) / (last - read)).sum())

    errors = np.abs(np.sort(ttfts) - np.sort((first - read)[-len(ttfts) :]))
    begin, end = read[streams], read[-1]
    load = replies_between(begin, end) * (TTFT_S + (TOKENS - 1) * TPOT_S) / (end - begin) / streams
    (begin, cpu_before), (end, cpu_after) = cpu
    each_s = (cpu_after - cpu_before) / (replies_between(begin, end) * TOKENS)
    return [*np.percentile(errors, [50, 90, 99]) * 1e3, load * 100, each_s * 1e6]


CLIENTS: dict[str, Callable[[str, int, Path], tuple[list[float], str]]] = {
    "benchbook": ours,
    "vllm-rs": vllm_rust,
    "AIPerf": aiperf,
    "GuideLLM": guidellm,
    "SDK-loop": sdk_loop,
    "messages": partial(ours, api="messages"),
    "responses": partial(ours, api="responses"),
    "tls": ours_over_tls,
    "paused": ours_paused,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=int, nargs="+", default=[100, 512, 1024])
    parser.add_argument(
        "--clients", nargs="+", choices=CLIENTS, default=list(CLIENTS)[:5], help="the last four are ours"
    )
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--server", type=Path, help="another program with the arguments and log of schedule_server.c")
    options = parser.parse_args()
    open_file_limit()
    header("Client", "Streams", "TTFT error p50 (ms)", "p90", "p99", "Load (%)", "CPU a token (µs)", "Findings")
    for streams in options.streams:
        results: dict[str, list[tuple[list[float], str]]] = {name: [] for name in options.clients}
        for name in options.clients * options.runs:
            with tempfile.TemporaryDirectory() as scratch, schedule_server(Path(scratch), options.server) as (url, log):
                with cpu_between(log, streams, WAVES * streams) as cpu:
                    ttfts, findings = CLIENTS[name](url, streams, Path(scratch, "out"))
                results[name].append((judged(log, streams, ttfts, cpu), findings))
        for name, runs in results.items():
            *errors, load, cpu_us = np.median([figures for figures, _ in runs], axis=0)
            found = ", ".join(filter(None, dict.fromkeys(findings for _, findings in runs)))
            row(name, f"{streams:,}", *(f"{ms:,.3f}" for ms in errors), f"{load:.2f}", f"{cpu_us:,.1f}", found)


if __name__ == "__main__":
    main()
