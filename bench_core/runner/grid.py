"""From a scenario's axes to its points, each with a recipe that can be carried out."""

import contextlib
import json
import math
import zlib
from collections.abc import Iterator
from itertools import product
from typing import Any

import msgspec
from msgspec import structs

from bench_core.errors import BadInput
from bench_core.record.schema import Point
from bench_core.study import cell_code
from bench_core.study.loader import Loaded
from bench_core.study.parameters import Spread
from bench_core.study.recipe import MAX_ARRIVALS, AnyLoad, Closed, Open, Recipe, Rounds, Users
from bench_core.study.scenario import Scenario
from bench_core.study.scenarios import Written
from bench_core.workload import grading
from bench_core.workload.prompts import Materials

MAX_POINTS = 10_000
_IN_IDS = {
    "input_tokens": "in",
    "output_tokens": "out",
    "shared_tokens": "shared",
    "concurrency": "c",
    "rate_rps": "rate",
    "time_scale": "x",
    "task": "",
}


class TooManyPoints(BadInput):
    pass


@contextlib.contextmanager
def blamed_on(loaded: Loaded, scenario: Scenario) -> Iterator[None]:
    """An error in planning a notebook's own scenario names that notebook and its cell."""
    place = loaded.place(scenario.name)
    with cell_code.explained(f"{place}{scenario.cell}") if isinstance(scenario, Written) else contextlib.nullcontext():
        try:
            yield
        except TooManyPoints as error:
            raise BadInput(f"{place}{error}") from None


def points(family: str, scenario: Scenario, target: str, materials: Materials, room: int) -> list[Point]:
    axes = scenario.axes()
    if math.prod(map(len, axes.values())) > room:
        raise TooManyPoints(f"the study has more than the limit of {MAX_POINTS:,} points.")
    made = []
    for combination in product(*axes.values()):
        levels = json.loads(json.dumps(dict(zip(axes, combination, strict=True))))
        setting = "-".join(filter(None, (_in_id(axis, level) for axis, level in levels.items())))
        recipe = _in_blocks(_counted(_checked(scenario.recipe_at(levels), scenario), materials))
        point = Point.of(
            recipe,
            id=f"{family}/{scenario.name}/{target}/{setting}",
            family=family,
            scenario=scenario.name,
            target=target,
            notebook=scenario.notebook,
            setting=setting,
            axes=levels,
            sampling=dict(sorted(levels["sampling"].items())),
        )
        point.requests = len(materials.of(recipe, recipe.main).trace) or point.requests
        made.append(point)
    if len({(point.recipe.cache, point.recipe.length) for point in made}) > 1:
        raise BadInput("all points of a scenario must have the same `cache` and `length`, since they share a server.")
    return made


def _in_id(axis: str, level: Any) -> str:
    word, code = _IN_IDS.get(axis, axis), zlib.crc32(json.dumps(level, sort_keys=True).encode())
    if axis == "sampling":
        return "" if level == {"temperature": 0} else f"s{code:08x}"
    if isinstance(level, dict) and axis in ("input_tokens", "output_tokens"):
        shape = f"~{level['mean']}+{level['stddev']:g}" if level.get("mean") else ""
        return f"{word}{level.get('min', 1)}..{level['max']}{shape}"
    if isinstance(level, dict | list):
        return f"{word}{code:08x}"
    return f"{word}{level:g}" if isinstance(level, float) else f"{word}{level}"


def _checked(recipe: Recipe, scenario: Scenario) -> Recipe:
    """Only a scenario of the user's own can fail here."""
    if not isinstance(recipe.loads, dict) or not recipe.loads:
        raise BadInput('a recipe takes its loads by label, as in bc.Recipe({"readers": bc.Closed(4, ...)})')
    loads = {}
    for label, load in recipe.loads.items():
        try:
            loads[label] = _checked_load(load, recipe, scenario)
        except (ValueError, msgspec.ValidationError) as error:
            raise BadInput(f"the load '{label}': {str(error).replace('`$.', '`').splitlines()[0]}") from None
    if recipe.grader not in (None, *grading.GRADERS):
        raise BadInput(f"there is no grader '{recipe.grader}'; choose from: {', '.join(grading.GRADERS)}")
    if recipe.over_time and recipe.repeats > 1:
        raise BadInput("a recipe that is judged `over_time` has one repeat")
    return msgspec.convert(msgspec.to_builtins(structs.replace(recipe, loads=loads)), Recipe)


def _checked_load(load: Any, recipe: Recipe, scenario: Scenario) -> AnyLoad:
    if not isinstance(load, AnyLoad):
        raise ValueError("it must be a bc.Rounds, a bc.Closed or a bc.Open")
    lengths = {name: getattr(load, name) for name in ("input_tokens", "output_tokens")}
    spreads = {name: Spread(**value).model_dump() for name, value in lengths.items() if isinstance(value, dict)}
    load = msgspec.convert(msgspec.to_builtins(structs.replace(load, **spreads)), type(load))
    if load.text in ("prompts", "trace") and load.text not in scenario.files():
        raise ValueError(f"its text is `{load.text}`, and the scenario names no such file")
    if isinstance(load, Users):
        is_said = load.text != "synthetic" or (load.input_tokens and load.output_tokens)
        if not (is_said and load.duration_s and (load.users or recipe.search)):
            raise ValueError("give users and duration_s; and input_tokens and output_tokens for synthetic text")
        return load
    if load.text == "trace":
        return load
    if not load.output_tokens or (load.text == "synthetic") != bool(load.input_tokens):
        raise ValueError("give output_tokens; and input_tokens if, and only if, the text is synthetic")
    if isinstance(load, Rounds) and len(recipe.loads) > 1:
        raise ValueError("rounds cannot run beside another load")
    if isinstance(load, Open):
        if not (load.duration_s and (load.rate or recipe.search)):
            raise ValueError("give a rate and duration_s")
        if (load.measured or 0) > MAX_ARRIVALS:
            raise ValueError(f"rate × duration_s is over the limit of {MAX_ARRIVALS:,} requests")
    elif load.measured and load.duration_s:
        raise ValueError("give a count or duration_s, and not both")
    elif not (load.measured or load.duration_s) and (load.text == "synthetic" or isinstance(load, Rounds)):
        raise ValueError(f"give `{'rounds' if isinstance(load, Rounds) else 'requests'}` or `duration_s`")
    if load.shared_tokens and not (load.warmup and recipe.cache == "shared"):
        raise ValueError('shared_tokens needs a warm-up, and cache="shared" in the recipe')
    return load


def _in_blocks(recipe: Recipe) -> Recipe:
    """A server is restarted, and a pause is made, between blocks. So each round must then be one."""
    main = recipe.main
    if isinstance(main, Rounds) and main.rounds and (recipe.restarts or recipe.spread_s):
        return structs.replace(recipe.with_main(rounds=1), repeats=recipe.repeats * main.rounds)
    return recipe


def _counted(recipe: Recipe, materials: Materials) -> Recipe:
    """A closed loop with no count and no duration sends each item of its text once."""
    loads = dict(recipe.loads)
    for label, load in loads.items():
        if isinstance(load, Closed) and not (load.requests or load.duration_s):
            loads[label] = structs.replace(load, requests=len(materials.of(recipe, load).items))
    return structs.replace(recipe, loads=loads)
