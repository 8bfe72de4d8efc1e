"""One or more run folders, with every number recomputed from their raw rows."""

import os
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from bench_core.analysis import accuracy, comparisons, deployments
from bench_core.analysis.evidence import Part
from bench_core.analysis.speed import Figures
from bench_core.analysis.summary import plain, summarise
from bench_core.errors import BadInput, suggest
from bench_core.record import folder
from bench_core.record.schema import FORMAT, METHOD
from bench_core.study import loader, workspace
from bench_core.study.model import ReportSettings, Study
from bench_core.study.yaml_file import Document

_NESTED = ("facts", "setup", "repeat_values", "windows", "hours", "marks", "with_failures")


@dataclass
class Run:
    path: Path
    manifest: folder.Manifest
    study: Study
    parts: dict[str, Part]
    points: list[Figures]
    is_whole: bool  # False where only some of its families × scenarios were read


def read_run(path: Path, only_parts: list[str] | None = None) -> Run:
    manifest = folder.read_manifest(path)
    folder.settle(manifest, path)
    run = Run(path, manifest, folder.pinned_study(manifest, path), {}, [], only_parts is None)
    planned: dict[str, list[Any]] = {}
    for point in manifest.plan.points:
        planned.setdefault(folder.part_name(point.family, point.scenario), []).append(point)
    for name in only_parts or planned:
        part = run.parts[name] = Part(path / name)
        run.points += map(summarise, part.evidence(planned[name], manifest, run.study))
    return run


class Runs:
    """What `load_runs` returns. Its frames are `points`, `requests`, `telemetry`, `findings` and `comparisons`."""

    def __init__(self, sources: list[Run], settings: ReportSettings) -> None:
        self.sources, self.settings = sources, settings
        self.entries = _merged(sources)
        self.varies = {family.name: family.varies for run in reversed(sources) for family in run.study.families}
        targets = {target.name for run in sources for target in run.study.targets()}
        if settings.baseline not in (None, *targets, *(run.study.report.baseline for run in sources)):
            raise BadInput(
                f"report.baseline: there is no target '{settings.baseline}'; {suggest(settings.baseline, targets)}"
            )

    @cached_property
    def summary(self) -> dict[str, Any]:
        return plain(
            {
                "format": FORMAT,
                "method": METHOD,
                "report": self.settings.model_dump(mode="json"),
                "points": self.entries,
                "comparisons": comparisons.against_baseline(self.entries, self.settings, self.varies),
                "accuracy_differences": accuracy.differences(self.entries, self.settings),
                "capacity": deployments.capacity(self.entries),
                "records": {
                    f"{run.manifest.id}/{name}": part.digests
                    for run in self.sources
                    for name, part in run.parts.items()
                },
            }
        )

    @cached_property
    def points(self) -> pd.DataFrame:
        """One row for each point, with its target's facts as further columns."""
        return frame_of(self.entries)

    @cached_property
    def requests(self) -> pd.DataFrame:
        """One row for each request, probes, warm-ups and failures too. `phase` and `status` tell them apart."""
        return self._joined("requests")

    @cached_property
    def telemetry(self) -> pd.DataFrame:
        return self._joined("samples")

    @cached_property
    def findings(self) -> pd.DataFrame:
        rows = [
            {"point": point["id"], "label": point["label"]} | found
            for point in self.entries
            for found in point["findings"]
        ]
        return pd.DataFrame(rows, columns=["point", "label", "code", "severity", "message"])

    @cached_property
    def comparisons(self) -> pd.DataFrame:
        return pd.DataFrame(self.summary["comparisons"])

    def _joined(self, table: str) -> pd.DataFrame:
        frames = []
        for run in self.sources:
            for name, part in run.parts.items():
                rows = getattr(part, table)
                own = [point for point in self.entries if (point["run"], point["part"]) == (run.manifest.id, name)]
                first = next(point for point in run.points if point["part"] == name)
                constants = {"run": run.manifest.id, "family": first["family"], "scenario": first["scenario"]}
                extra = {key: pd.Categorical([value]).repeat(len(rows)) for key, value in constants.items()}
                extra["label"] = rows.target.map({point["target"]: point["label"] for point in own}).astype("category")
                if table == "requests":
                    extra["point"] = rows.point.cat.rename_categories(
                        {point["planned_id"]: point["id"] for point in own}
                    )
                    extra["concurrency"] = (
                        extra["point"].map({point["id"]: point["concurrency"] for point in own}).astype("Int32")
                    )
                frames.append(rows.assign(**extra))
        filled = [frame for frame in frames if len(frame)] or frames[:1]
        return filled[0] if len(filled) == 1 else pd.concat(filled, ignore_index=True)


def frame_of(points: list[Figures]) -> pd.DataFrame:
    rows = [{key: value for key, value in point.items() if key not in _NESTED} for point in points]
    own = {key for row in rows for key in row}
    facts = [{key: value for key, value in point.get("facts", {}).items() if key not in own} for point in points]
    frame = pd.DataFrame([row | extra for row, extra in zip(rows, facts, strict=True)])
    empty = [name for name in frame if frame[name].isna().all()]
    return frame.astype(dict.fromkeys(empty, float))


def _merged(sources: list[Run]) -> list[Figures]:
    """A measured point replaces a skipped one. A target measured twice stays apart, dated."""
    everything = [point for run in sources for point in run.points]
    kept = []
    for versions in comparisons.grouped(everything, lambda point: point["id"]).values():
        kept += [point for point in versions if point["verdict"] != "skipped"] or versions[-1:]
    times = Counter(point["id"] for point in kept)
    twice = {(point["family"], point["target"]) for point in kept if times[point["id"]] > 1}
    families = Counter(target for _, target in {(point["family"], point["target"]) for point in kept})
    stamps = {run.manifest.id: run.manifest.started[:16].replace("T", " ") for run in sources}
    if len(set(stamps.values())) < len(stamps):
        stamps = {run: f"{stamp} #{number}" for number, (run, stamp) in enumerate(stamps.items(), 1)}
    merged = []
    for point in kept:
        label = point["target"] if families[point["target"]] == 1 else f"{point['family']} {point['target']}"
        label += f" ({stamps[point['run']]})" if (point["family"], point["target"]) in twice else ""
        unique = f"{point['id']}@{point['run']}" if times[point["id"]] > 1 else point["id"]
        merged.append(point | {"id": unique, "planned_id": point["id"], "label": label})
    return merged


def latest_run() -> Path:
    bases = (workspace.root() / "outputs", workspace.SHIPPED / "outputs")
    found = [file.parent for file in bases[0].glob(f"*/*/{folder.MANIFEST}")]
    found = found or [base / "example" for base in bases if (base / "example").is_dir()]
    if not found:
        raise BadInput(
            "there is no run under outputs/ yet. Make one with `benchbook run demo`, or set `run` to a run folder."
        )
    return max(found, key=lambda path: path.name)


def load_runs(*paths: str | os.PathLike[str] | list[str] | None, **report: Any) -> Runs:
    """Opens run folders; with none, the latest under outputs/. Keywords replace the study's `report` settings."""
    given = [Path(path).expanduser() for item in paths if item for path in (item if isinstance(item, list) else [item])]
    sources = {(run := read_run(path)).manifest.id: run for path in given or [latest_run()]}
    ordered = sorted(sources.values(), key=lambda run: run.manifest.started_unix_s)
    settings = ordered[0].study.report.model_dump(mode="json") | {
        key: value for key, value in report.items() if value is not None
    }
    return Runs(ordered, loader.validate(ReportSettings, settings, Document(None, Path.cwd(), {(): "report"}), ()))
