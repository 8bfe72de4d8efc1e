"""The size of the page, and the time to make it, for simulated studies of 200 and 2,000 points."""

import os
import sys
import tempfile
from pathlib import Path

from harness import benchbook, header, row

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import closed, recorded, reference, steady, study

LARGE = {"model": [f"model-{n}" for n in range(5)], "precision": ["FP16", "FP8", "INT8", "INT4", "FP4"]}
LARGE |= {"gpus": [1, 2, 4, 8]}
SMALL = LARGE | {"model": ["model-0"], "gpus": [1, 2]}


def report(matrix: dict[str, list[object]], name: str) -> None:
    target = reference("{model} {precision} x{gpus}") | {"matrix": matrix, "price": {"per_gpu_hour": 2}}
    scenario = closed(concurrency=[1, 2, 4, 8, 16], input_tokens=[128, 512, 2048, 8192], requests=32, repeats=3)
    data = study(target, scenario, varies=list(matrix), report={"latency_limit": "2s"})

    def rows_of(point):
        latency = (1 + sum(point.target.encode()) % 7 / 5) * (1 + point.concurrency / 20)
        return [each | {"input_tokens": point.input_tokens} for each in steady(point, latency)]

    runs = recorded(data, rows_of, out=name)
    usage = benchbook("report", name, "--out", f"{name}-report")
    sizes = (f"{Path(f'{name}-report', page).stat().st_size / 1e6:.2f}" for page in ("index.html", "points.html"))
    row(f"{len(runs.points):,}", f"{usage.seconds:.0f}", *sizes)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(sys.argv[1] if sys.argv[1:] else folder)  # name a folder to keep the report
        header("Points", "`report` (s)", "index.html (MB)", "points.html (MB)")
        report(SMALL, "small")
        report(LARGE, "large")
