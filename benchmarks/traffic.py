"""Holds the capacity search against a queueing simulation, and replays the traces given as arguments."""

import heapq
import random
import sys
import tempfile
from pathlib import Path

from harness import header, row, run_on_reference

SLOTS, TTFT_S, SERVICE_S, LIMIT_S, SHARE = 4, 0.02, 0.1, 0.15, 0.95


def simulated_capacity() -> float:
    """The highest Poisson rate at which a first-come queue keeps that share of first tokens within the limit."""
    low, high = 1.0, SLOTS / SERVICE_S
    for _ in range(12):
        rate, rng, now, met, free = (low + high) / 2, random.Random(1), 0.0, 0, [0.0] * SLOTS
        for _ in range(200_000):
            now += rng.expovariate(rate)
            start = max(now, free[0])
            heapq.heapreplace(free, start + SERVICE_S)
            met += start + TTFT_S - now <= LIMIT_S
        low, high = (rate, high) if met / 200_000 >= SHARE else (low, rate)
    return low


def main(scratch: Path) -> None:
    search = {
        "notebook": "capacity",
        "output_tokens": 9,
        "slo": {"ttft": f"{LIMIT_S}s", "attainment": SHARE},
        "start_rate": 10,
        "duration": "20s",
    }
    summary, _ = run_on_reference(scratch, "search", {"ttft": f"{TTFT_S}s", "tpot": "10ms", "slots": SLOTS}, search)
    found, truth = summary["capacity"][0], simulated_capacity()
    header("Search (req/s)", "Missed at", "Simulation", "Difference")
    row(found["max_rate_rps"], found["missed_rate_rps"], f"{truth:.2f}", f"{found['max_rate_rps'] / truth - 1:+.1%}")
    header("Trace, at a tenth of its time", "Requests", "Failed", "req/s", "Send delay p99 (ms)", "Findings")
    for number, trace in enumerate(map(Path, sys.argv[1:])):
        replay = {"notebook": "capacity", "trace": str(trace.absolute()), "time_scale": 0.1}
        point = run_on_reference(scratch, f"trace{number}", {"ttft": "50ms", "tpot": "5ms"}, replay)[0]["points"][0]
        codes = ", ".join(found["code"] for found in point["findings"])
        row(
            trace.name,
            point["requests_ok"],
            point["requests_failed"],
            f"{point['offered_rps']:.1f}",
            f"{point['send_delay_p99_s'] * 1e3:.1f}",
            codes,
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
