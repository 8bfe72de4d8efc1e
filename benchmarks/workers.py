"""One worker, two local workers and two Ray nodes on loopback, each against the server's own count of requests."""

import json
import os
import secrets
import tempfile
from pathlib import Path

from clients import TOKENS, WAVES, schedule_server
from harness import benchbook, header, row

import bench_core

STREAMS = 100


def compare(cluster: str) -> None:
    header(
        "Load from", "Requests recorded", "In the server's log", "TTFT p50 (ms)", "TPOT p50 (ms)", "Throughput (tok/s)"
    )
    scenario = {"notebook": "concurrency", "concurrency": STREAMS, "output_tokens": TOKENS, "requests": WAVES * STREAMS}
    spreads = {"One worker": {}, "Two workers": {"workers": 2}, "Two Ray nodes": {"workers": 2, "cluster": cluster}}
    for name, spread in spreads.items():
        with tempfile.TemporaryDirectory() as scratch, schedule_server(Path(scratch), None) as (url, log):
            families = [{"name": "own", "targets": [{"name": "schedule", "url": url}]}]
            study, run = Path(scratch, "study.yaml"), Path(scratch, "run")
            study.write_text(json.dumps({"families": families, "scenarios": [scenario | spread]}))
            benchbook("run", study, "--out", run)
            runs, served = bench_core.load_runs(run), [line.split()[3] for line in log.read_text().splitlines()]
        point, recorded = runs.points.iloc[0], (runs.requests.phase != "probe").sum()
        times = (f"{point[key] * 1e3:.2f}" for key in ("ttft_p50_s", "tpot_p50_s"))
        row(name, f"{recorded:,}", f"{served.count(str(TOKENS)):,}", *times, f"{point.throughput_tok_s:,.0f}")


if __name__ == "__main__":
    # Keeps Ray on loopback, and stops it from reporting usage or writing a token into the home folder.
    os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")
    os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex()
    from ray.cluster_utils import Cluster

    node = {"num_cpus": 1, "object_store_memory": 80 << 20, "node_ip_address": "127.0.0.1"}
    nodes = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
    try:
        nodes.add_node(**node)
        compare(nodes.address)
    finally:
        nodes.shutdown()
