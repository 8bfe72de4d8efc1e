"""Gives the points of a run from the first release their recipe and axes, which it did not record."""

from msgspec import structs

from bench_core.record.schema import Point
from bench_core.study.model import Study


def _level(point: Point, axis: str) -> object:
    spreads = {"input_tokens": point.input_spread, "output_tokens": point.output_spread}
    return spreads.get(axis) or getattr(point, axis)


def planned(point: Point, study: Study) -> Point:
    if point.recipe.loads:
        return point
    scenario = study.scenario(point.scenario)
    axes = {axis: _level(point, axis) for axis in scenario.axes()}
    recipe = scenario.recipe_at(axes)
    if recipe.grader:  # the planner had counted its items
        recipe = recipe.with_main(requests=point.requests)
    return structs.replace(point, notebook=scenario.notebook, axes=axes, recipe=recipe)


def steps(search: Point, logged: list[Point]) -> list[Point]:
    """The points that a search tried, lightest first."""

    def is_old_step(point: Point) -> bool:
        same = point.target == search.target and all(
            _level(point, axis) == level for axis, level in search.axes.items()
        )
        return same and not point.recipe.loads and point.rate_rps is not None

    tried = [point for point in logged if point.step_of == search.id]
    tried += [search.step(point.rate_rps or 0) for point in logged if is_old_step(point)]
    return sorted(tried, key=lambda point: point.rate_rps or point.users or 0)
