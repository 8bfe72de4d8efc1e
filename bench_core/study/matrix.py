"""Expands a target's `matrix` into one target for each combination."""

import math
import re
from itertools import product
from typing import Any

MAX_TARGETS = 500


def expand(target: dict[str, Any]) -> list[dict[str, Any]]:
    """Each axis becomes a fact, and fills `{axis}` wherever it stands. Raises ValueError on a bad matrix.

    A level is a value, or a mapping whose `value` is the fact and whose other keys fill further placeholders.
    """
    matrix = target.get("matrix")
    if matrix is None:
        return [target]
    if not isinstance(matrix, dict) or not all(isinstance(levels, list) and levels for levels in matrix.values()):
        raise ValueError("a matrix maps each fact to a list of values, as in {gpus: [1, 2]}")
    if math.prod(map(len, matrix.values())) > MAX_TARGETS:
        raise ValueError(f"a matrix may make at most {MAX_TARGETS} targets")
    targets = []
    for levels in product(*matrix.values()):
        values: dict[str, Any] = {}
        for axis, level in zip(matrix, levels, strict=True):
            if isinstance(level, dict) and "value" not in level:
                raise ValueError(f"a level of '{axis}' that is a mapping needs a `value`")
            extra = level if isinstance(level, dict) else {"value": level}
            values |= {axis if key == "value" else key: item for key, item in extra.items()}
        name = str(target.get("name", ""))
        name += "".join(f" {axis}={{{axis}}}" for axis in matrix if f"{{{axis}}}" not in name)
        filled = _fill({key: item for key, item in target.items() if key != "matrix"} | {"name": name.strip()}, values)
        if isinstance(filled.setdefault("facts", {}), dict):
            filled["facts"] |= {axis: values[axis] for axis in matrix}
        targets.append(filled)
    return targets


def _fill(value: Any, values: dict[str, Any]) -> Any:
    if isinstance(value, dict):
        return {key: _fill(item, values) for key, item in value.items()}
    if isinstance(value, list):  # a placeholder that stands for a list is spliced in
        filled = [(item, _fill(item, values)) for item in value]
        return [x for old, new in filled for x in (new if isinstance(old, str) and isinstance(new, list) else [new])]
    if not isinstance(value, str):
        return value
    if (whole := re.fullmatch(r"\{(\w+)\}", value)) and whole[1] in values:
        return values[whole[1]]

    def spelt(found: re.Match[str]) -> str:
        item = values.get(found[1], found[0])
        return str(getattr(item, "text", item))

    return re.sub(r"\{(\w+)\}", spelt, value)
