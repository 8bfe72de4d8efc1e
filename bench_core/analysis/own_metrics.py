"""The metrics that a notebook defines. Notebooks come from the workspace or from benchbook, never from a run."""

import inspect
import math
from collections.abc import Mapping
from statistics import fmean, geometric_mean
from typing import Any

from bench_core.analysis import frames, per_repeat
from bench_core.analysis.loading import Run
from bench_core.analysis.metric import Metric
from bench_core.analysis.summary import Summary
from bench_core.errors import BadInput
from bench_core.record.schema import UNJUDGED
from bench_core.study import cell_code, notebook_file, trusted
from bench_core.study.notebook_file import Notebook


def add_declared(
    run: Run, names: Mapping[str, Any] | None = None, running: Notebook | None = None, only_shipped: bool = False
) -> None:
    """Those of each scenario's notebook. A `running` notebook stands in for it, and its `names` for what it saved."""
    live = {metric.name: metric for metric in (names or {}).values() if isinstance(metric, Metric)}
    for scenario in dict.fromkeys(point.scenario for point in run.points):
        path = trusted.scenario_notebook(run.study, scenario, only_shipped)
        notebook = running or (notebook_file.read(path) if path else None)
        lines, shared = cell_code.metric_lines(notebook) if notebook else [], None
        for cell, line in lines:
            assert notebook
            try:
                shared = shared or cell_code.namespace(notebook, run.study.scenario(scenario).values())
                metric = cell_code.evaluate(notebook, cell, line, shared)
                if metric.name not in live:
                    add(run, metric, scenario, notebook.place(cell))
            except BadInput as error:
                run.problems.append(f"A metric is left out. {error}")
        for metric in live.values():
            try:
                add(run, metric, scenario, "this notebook")
            except BadInput as error:
                run.problems.append(f"A metric is left out. {error}")


def add(run: Run, metric: Metric, scenario: str | None, place: str) -> None:
    """Gives each point of that scenario, or of all, its estimate."""
    with cell_code.explained(place):
        if metric.name in Summary.__struct_fields__:
            raise BadInput(f"benchbook has a '{metric.name}' of its own. Give yours another name")
        found: dict[str, per_repeat.Values] = {}
        for name in dict.fromkeys(p.part for p in run.points if scenario in (None, p.scenario) and p.part in run.parts):
            found |= _values(run, name, metric)
    for point in (point for point in run.points if point.id in found):
        values = list(found[point.id].values())
        value = geometric_mean(values) if min(values) > 0 else fmean(values)
        point.metrics[metric.name] = per_repeat.estimate(value, found[point.id], point.start_of_repeat, point.alpha)
        point.metrics[metric.name].about = {"label": metric.label, "unit": metric.unit, "better": metric.better}
    run.metrics[metric.name] = metric


def _values(run: Run, name: str, metric: Metric) -> dict[str, per_repeat.Values]:
    part = run.parts[name]
    requests = part.requests[(part.requests.phase == "measured") & ~part.requests.status.isin(UNJUDGED)]
    needs_chunks = len(inspect.signature(metric.per_repeat).parameters) > 1
    chunks = frames.chunks_of(part).query("phase == 'measured'") if needs_chunks else requests
    chunks_at = chunks.groupby(["point", "repeat"], observed=True).indices
    found: dict[str, per_repeat.Values] = {}
    for (point, repeat), rows in requests.groupby(["point", "repeat"], observed=True):
        further = [chunks.iloc[chunks_at.get((point, repeat), [])]] if needs_chunks else []
        value = metric.per_repeat(rows, *further)
        if value is not None and math.isfinite(value):
            found.setdefault(point, {})[int(repeat)] = float(value)
    return found
