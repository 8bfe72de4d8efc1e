"""From a study to its points, with every check that can be made before anything is sent."""

import json
import os
import ssl
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

from bench_core.engines import convert, launch
from bench_core.engines.event_loop import open_file_limit
from bench_core.engines.llama_server import Needs
from bench_core.errors import BadInput
from bench_core.record.folder import part_name
from bench_core.record.schema import Point
from bench_core.study.loader import Loaded
from bench_core.study.model import Study
from bench_core.study.scenarios import (
    Capacity,
    ClosedLoop,
    PrefixCache,
    Quality,
    Rounds,
    Scenario,
    Spread,
    Sustained,
    at_level,
)
from bench_core.study.targets import Family, Target
from bench_core.workload import prompts
from bench_core.workload.prompts import Material

MAX_POINTS = 10_000
OPEN_LOOP_SLOTS = 4
_SPARE_FILES = 64


@dataclass
class Draft:
    """A plan that is not pinned yet."""

    loaded: Loaded
    points: list[Point] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    stand_ins: set[str] = field(default_factory=set)  # `local` targets that got the in-process engine
    _materials: dict[tuple[str, str | None], Material] = field(default_factory=dict)

    @property
    def study(self) -> Study:
        return self.loaded.study

    def material(self, scenario: str, task: str | None) -> Material:
        if (scenario, task) not in self._materials:
            self._materials[scenario, task] = prompts.material(self.study.scenario(scenario), task, self.study.seed)
        return self._materials[scenario, task]

    def used(self) -> list[tuple[str, Target]]:
        """Each target that has a point, with its family's name."""
        return [
            (family, self.study.target(family, name))
            for family, name in dict.fromkeys((p.family, p.target) for p in self.points)
        ]

    def needs(self, family: str, scenario: str, target: str) -> Needs:
        points = [
            point for point in self.points if (point.family, point.scenario, point.target) == (family, scenario, target)
        ]
        settings = self.study.scenario(scenario)
        return Needs(
            streams=max(
                point.concurrency or getattr(settings, "max_in_flight", None) or OPEN_LOOP_SLOTS for point in points
            ),
            context=max(
                prompts.context_needed(point, self.material(scenario, point.task), generous=True) for point in points
            ),
            prefix_cache=not (settings.is_cold or isinstance(settings, Quality)),
        )

    def require_fit(self, family: str, target: Target, limit: float | None, source: str) -> None:
        for point in (p for p in self.points if limit and (p.family, p.target) == (family, target.name)):
            needed = prompts.context_needed(point, self.material(point.scenario, point.task), generous=False)
            if limit and needed > limit:
                raise BadInput(
                    f"{self.loaded.place(point.scenario)}{point.scenario} needs {needed:,} tokens of context, and "
                    f"{target.name} has {limit:,.0f} ({source}). Lower input_tokens or output_tokens, or limit the "
                    "scenario with `targets`."
                )


def draft(loaded: Loaded) -> Draft:
    plan, study = Draft(loaded), loaded.study
    for target in study.targets():
        if target.engine == "local" and (engine := launch.choose_local(target)):
            target.engine = engine  # type: ignore[assignment]
            if engine == launch.IN_PROCESS:
                target.binary, target.args, target.env, target.cwd = None, [], {}, None
                plan.stand_ins.add(target.name)
    for family, scenario, target in study.pairings():
        _require_budget(plan, family, scenario, target)
        for key in (key for setting in scenario.sampling for key in setting if key in target.extra_body):
            raise BadInput(
                f"{loaded.place(family.name, target.name)}extra_body sets {key}, and so does the `sampling` of "
                f"{scenario.name}. Keep one; `sampling: {{}}` sets nothing."
            )
        points = list(_points(plan, family, scenario, target))
        plan.points += _in_process(plan, scenario, target, points) if target.engine == launch.IN_PROCESS else points
    if not plan.points:
        raise BadInput(
            " ".join(
                ["This study has no point to measure. Check each scenario's `families` and `targets`.", *plan.notes]
            )
        )
    parts = {(point.family, point.scenario) for point in plan.points}
    if len({part_name(*part).casefold() for part in parts}) < len(parts) or len({p.id for p in plan.points}) < len(
        plan.points
    ):
        raise BadInput("two families, scenarios or targets would be recorded under one name. Rename one.")
    for family_name, target in plan.used():
        plan.require_fit(family_name, target, target.settings.context, "settings.context")
        plan.require_fit(family_name, target, target.facts.get("context"), "its `context` fact")
        if target.model in convert.MODELS:
            convert.quantization(target)
    return plan


def _require_budget(plan: Draft, family: Family, scenario: Scenario, target: Target) -> None:
    budget, place = plan.study.budget, plan.loaded.place(family.name, target.name)
    if target.api_key_env and scenario.is_open_ended and not budget:
        raise BadInput(
            f"{place}{scenario.name} has no fixed request count, and {target.name} has a key. Set a `budget`."
        )
    if target.api_key_env and budget and budget.tokens is None and not target.price:
        raise BadInput(
            f"{place}a budget of cost cannot be kept for {target.name}. Give it a `price`, or add budget.tokens."
        )


def _length(side: str, value: int | Spread | None) -> tuple[dict[str, Any], str]:
    word = {"input": "in", "output": "out"}[side]
    if not isinstance(value, Spread):
        return {f"{side}_tokens": value}, f"{word}{value}" if value else ""
    shape = f"~{value.mean}+{value.stddev:g}" if value.mean else ""
    middle = value.mean or (value.min + value.max) // 2
    return {f"{side}_tokens": middle, f"{side}_spread": value.model_dump()}, f"{word}{value.min}..{value.max}{shape}"


def _sampling(setting: dict[str, Any]) -> tuple[dict[str, Any], str]:
    text = json.dumps(setting, sort_keys=True)
    code = zlib.crc32(text.encode())
    return {"sampling": json.loads(text)}, "" if setting == {"temperature": 0} else f"s{code:08x}"


def _axes(scenario: Any) -> list[list[tuple[dict[str, Any], str]]]:
    """The grid: for each of its axes, the fields of a point and their part of its id."""
    has_prompts = getattr(scenario, "prompts", None)
    axes: list[list[tuple[dict[str, Any], str]]] = []
    if isinstance(scenario, Quality):
        axes.append([({"task": task}, task) for task in ([prompts.OWN_TASK] if has_prompts else scenario.tasks)])
    if getattr(scenario, "trace", None):
        return [
            [_sampling(item) for item in scenario.sampling],
            [({"time_scale": x}, f"x{x:g}") for x in scenario.time_scale],
        ]
    if hasattr(scenario, "input_tokens") and not has_prompts:
        axes.append([_length("input", value) for value in scenario.input_tokens])
    axes += [
        [_length("output", value) for value in scenario.output_tokens],
        [_sampling(item) for item in scenario.sampling],
    ]
    if isinstance(scenario, PrefixCache):
        axes.append([({"shared_tokens": tokens}, f"shared{tokens}") for tokens in (0, *scenario.shared_tokens)])
    if hasattr(scenario, "concurrency"):
        axes.append([({"concurrency": streams}, f"c{streams}") for streams in scenario.concurrency])
    return axes


def _points(plan: Draft, family: Family, scenario: Scenario, target: Target) -> Iterator[Point]:
    for number, levels in enumerate(product(*_axes(scenario))):
        if len(plan.points) + number >= MAX_POINTS:
            raise BadInput(
                f"{plan.loaded.place(scenario.name)}the study has more than the limit of {MAX_POINTS:,} points."
            )
        setting = "-".join(name for _, name in levels if name)
        fields = {key: value for level, _ in levels for key, value in level.items()}
        identity = f"{family.name}/{scenario.name}/{target.name}/{setting}"
        point = Point(
            id=identity,
            family=family.name,
            scenario=scenario.name,
            target=target.name,
            load="closed",
            setting=setting,
            **fields,
        )
        source, streams = plan.material(scenario.name, point.task), point.concurrency or 1
        if isinstance(scenario, Rounds):
            point.load, point.warmup, point.requests = "rounds", scenario.warmup * streams, scenario.rounds * streams
        elif isinstance(scenario, Sustained):
            point.load, point.warmup = scenario.load, scenario.warmup * streams
        elif isinstance(scenario, ClosedLoop):
            point.blocks, point.requests = scenario.repeats, at_level(scenario.requests, streams, max(8, 4 * streams))
            point.warmup = max(at_level(scenario.warmup, streams, max(2, streams)), bool(point.shared_tokens))
        elif isinstance(scenario, Capacity):
            point.load, point.warmup = "open", scenario.warmup
            if source.trace:
                point.blocks, point.requests = scenario.repeats, len(source.trace)
            elif scenario.rate:
                yield from (point.at_rate(rate, scenario.duration, scenario.repeats) for rate in scenario.rate)
                continue
        else:
            point.warmup, point.requests = 1, len(source.items)
        yield point


def _in_process(plan: Draft, scenario: Scenario, target: Target, points: list[Point]) -> list[Point]:
    """The points that an engine with no server can take."""
    alone = scenario.workers == 1 and not scenario.cluster and scenario.client == "fast"
    kept = [point for point in points if alone and (point.concurrency or getattr(scenario, "max_in_flight", None)) == 1]
    if len(kept) < len(points):
        why = "llama-cpp-python runs in process, one request at a time"
        if target.name not in plan.stand_ins:
            raise BadInput(
                f"{plan.loaded.place(scenario.name)}{target.name}: {why}. For more streams or workers, use engine: "
                "llama-server."
            )
        plan.notes.append(
            f"{target.name}: {len(points) - len(kept)} of {scenario.name}'s points are left out, because {why}. "
            "Install llama-server for them."
        )
    return kept


def lacks(plan: Draft) -> list[str]:
    """What this machine lacks for the plan. `plan` notes these, and `run` refuses to start."""
    found = []
    for family, target in plan.used():
        problems = []
        key = os.environ.get(target.api_key_env, "").strip() if target.api_key_env else None
        if key is not None and not (key and key.isascii() and key.isprintable()):
            problems.append(
                f"the variable {target.api_key_env} {'holds odd characters' if key else 'is not set'}. Export the key "
                "under that name"
            )
        files = {
            "model": target.model_file,
            "binary": target.binary,
            "ca_file": target.ca_file,
            "tokenizer": target.tokenizer and target.tokenizer.file,
        }
        problems += [
            f"{name}: there is no file {path}. Paths count from the file that names them"
            for name, path in files.items()
            if path and not path.is_file()
        ]
        if target.ca_file and target.ca_file.is_file() and not _is_pem(target.ca_file):
            problems.append(f"ca_file: {target.ca_file.name} holds no PEM certificate")
        if target.engine == "local":
            problems.append(str(launch.missing(target)))
        found += [(problem, plan.loaded.place(family, target.name)) for problem in problems]
    most = max(-(-(point.concurrency or 1) // plan.study.scenario(point.scenario).workers) for point in plan.points)
    if most + _SPARE_FILES > (limit := open_file_limit()):
        found.append(
            (
                f"{most:,} streams need more open files than this system's limit of {limit:,}. Raise `ulimit -n`, or "
                "add `workers`",
                "",
            )
        )
    return [f"{place}{problem}." for problem, place in dict(reversed(found)).items()][::-1]


def _is_pem(path: Path) -> bool:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=path.read_text("ascii", errors="ignore"))
    except (ssl.SSLError, ValueError):
        return False
    return True
