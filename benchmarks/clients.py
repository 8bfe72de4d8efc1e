"""benchbook, AIPerf, GuideLLM and a plain SDK loop, side by side against a server with a known schedule.

Each gets one wave of warm-up requests and three measured waves. The peers come from PyPI, into environments of
their own under benchmarks/.peers. Throughput is read from the server's log, the same way for all.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from harness import benchbook, header, row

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


def ours(url: str, streams: int, out: Path) -> tuple[list[float], str]:
    counts = ["--requests", WAVES * streams, "--warmup", streams, "--repeats", 1]
    benchbook(
        "quick",
        url,
        "--concurrency",
        streams,
        "--input-tokens",
        TOKENS,
        "--output-tokens",
        TOKENS,
        *counts,
        "--out",
        out,
    )
    runs = bench_core.load_runs(out)
    return list(runs.requests.query("phase == 'measured'").ttft_s), ", ".join(runs.findings.code)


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


def delivered(log: Path, streams: int) -> tuple[float, float]:
    """The share of the ideal tokens/s drawn between the first and last measured send, and the server's lateness."""
    replies = np.loadtxt(log)
    replies = replies[replies[:, 3] == TOKENS]
    read, first, last = replies[:, :3].T / 1e9
    begin, end = np.sort(read)[[streams, -1]]
    shares = np.clip(np.minimum(last, end) - np.maximum(read, begin), 0, None) / (last - read)
    return shares.sum() * (TTFT_S + (TOKENS - 1) * TPOT_S) / (end - begin) / streams, np.percentile(
        first - read - TTFT_S, 99
    )


def main() -> None:
    clients = {"benchbook": ours, "AIPerf": aiperf, "GuideLLM": guidellm, "SDK-loop": sdk_loop}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=int, nargs="+", default=[100, 512, 1024])
    parser.add_argument("--clients", nargs="+", choices=clients, default=list(clients))
    parser.add_argument("--server", type=Path, help="another program with the arguments and log of schedule_server.c")
    options = parser.parse_args()
    open_file_limit()
    header(
        "Client",
        "Streams",
        "TTFT error p50 (ms)",
        "p99 (ms)",
        "Throughput (% of ideal)",
        "Server late p99 (ms)",
        "Findings",
    )
    for streams in options.streams:
        for name in options.clients:
            with tempfile.TemporaryDirectory() as scratch, schedule_server(Path(scratch), options.server) as (url, log):
                ttfts, findings = clients[name](url, streams, Path(scratch, "out"))
                share, late = delivered(log, streams)
            median, tail = np.percentile(np.array(ttfts) - TTFT_S, [50, 99]) * 1e3
            row(
                name,
                f"{streams:,}",
                f"{median:,.2f}",
                f"{tail:,.2f}",
                f"{share * 100:.1f}",
                f"{late * 1e3:.2f}",
                findings,
            )


if __name__ == "__main__":
    main()
