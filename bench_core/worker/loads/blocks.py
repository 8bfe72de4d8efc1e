"""What a block consists of: stages, each of which starts from a barrier."""

from collections.abc import Callable, Iterator, Mapping

from bench_core.shapes import AnyLoad
from bench_core.shapes.stage import Stage
from bench_core.study.recipe import Recipe
from bench_core.workload.materials import Materials

Stages = dict[str, Stage]  # by the label of each load


def stages(recipe: Recipe, block: int, materials: Materials, measured_s: Callable[[], float]) -> Iterator[Stages]:
    """Of several loads, the last stages run together. Any before those run alone."""
    together: Stages = {}
    for label, load in recipe.loads.items():
        own = load.stages(block, len(materials.of(recipe, load).trace), measured_s)
        if len(recipe.loads) > 1:
            *before, together[label] = own
            own = iter(before)
        yield from ({label: stage} for stage in own)
    if together:
        yield together


def shares(loads: Mapping[str, AnyLoad], together: Stages, workers: int) -> list[Stages]:
    """For each worker, its part of each load."""
    parts: list[Stages] = [{} for _ in range(workers)]
    for label, stage in together.items():
        for part, share in zip(parts, loads[label].share(stage, workers), strict=False):
            part[label] = share
    return parts
