"""Tables of loads, and of what somebody measured at them."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bench_core.errors import BadInput
from bench_core.inputs.numbers import decimal_mark, read_number
from bench_core.inputs.tabular import Rows, has_any, key_of, read_rows
from bench_core.inputs.text import MIB

LOAD = ["input_tokens", "output_tokens", "concurrency", "rate", "arrivals"]
UNNAMED = "table"  # the target of a table that names none
MAX_ROWS, MAX_BYTES = 10_000, 16 * MIB
_NAMES = {
    "input_tokens": ("input_tokens", "input", "prompt_tokens", "input_len", "isl"),
    "output_tokens": ("output_tokens", "output", "completion_tokens", "output_len", "osl"),
    "concurrency": ("concurrency", "max_concurrency"),
    "rate": ("rate", "rate_rps", "request_rate", "rps", "qps"),
}
_LIMITS = {"input_tokens": (1, 2e6), "output_tokens": (2, 2e6), "concurrency": (1, 1e6), "rate": (1e-6, 1e6)}
_A_SECOND = re.compile(r"|[rq]ps|(req(uests?)?)? ?(/|per ) ?s(ec(ond)?)?").fullmatch
_SECONDS = {"ms": 1e-3, "s": 1.0}


def _problem(load: dict[str, Any]) -> str | None:
    given = {name for name in _LIMITS if pd.notna(load.get(name))}
    if not {"input_tokens", "output_tokens"} <= given or len(given) != 3:
        return "give input_tokens, output_tokens, and either concurrency or rate"
    for name in sorted(given):
        if not isinstance(load[name], int | float) or not _LIMITS[name][0] <= load[name] <= _LIMITS[name][1]:
            return f"{name} must be a number from {_LIMITS[name][0]:g} to {_LIMITS[name][1]:,.0f}"
    return None if load["arrivals"] in (None, "poisson", "constant") else "arrivals must be poisson or constant"


def _frame(rows: list[tuple[str, dict[str, Any]]], *more: str) -> pd.DataFrame:
    """Each row comes with its place, for a message."""
    if not 0 < len(rows) <= MAX_ROWS:
        raise BadInput(f"give 1 to {MAX_ROWS:,} loads.")
    for place, load in rows:
        stated = load.get("arrivals") if pd.notna(load.get("arrivals")) else None
        load["arrivals"] = str(stated or "poisson").strip().lower() if pd.notna(load.get("rate")) else None
        if problem := _problem(load):
            raise BadInput(f"{place}{problem}.")
    found = pd.DataFrame([load for _, load in rows], columns=["target", *LOAD, *more])
    return found.astype(dict.fromkeys([*_LIMITS, *more], float))


def checked_loads(loads: Any, one: dict[str, Any]) -> pd.DataFrame:
    rows = [one] if loads is None else pd.DataFrame(loads).to_dict("records")
    return _frame([(f"load {number}: " * (len(rows) > 1), row) for number, row in enumerate(rows, 1)])


def _time_column(table: Rows, name: str) -> tuple[int, str, bool]:
    """Its position, its unit if the header has one, and whether it holds medians."""
    pattern = re.compile(rf"(mean|avg|median|p50)?{name}(mean|avg|median|p50)?(ms|s)?")
    found = [(at, match) for at, header in enumerate(table.header) if (match := pattern.fullmatch(key_of(header)))]
    found = [(at, match) for at, match in found if {"mean", "avg"} & {*match.groups()}] or found
    if len(found) != 1:
        raise BadInput(f"{table.file}:{table.line}: it needs one column such as {name}_ms, and has {len(found)}.")
    at, match = found[0]
    return at, match[3] or "", bool({"median", "p50"} & {*match.groups()})


def _read(path: Path, times: tuple[str, ...]) -> tuple[pd.DataFrame, bool]:
    table = read_rows(path, MAX_BYTES, has_any(_NAMES["input_tokens"]), "input_tokens")
    columns = {name: at for name, spellings in _NAMES.items() if (at := table.column(*spellings)) is not None}
    timed = {f"{name}_s": _time_column(table, name) for name in times}
    columns |= {name: at for name, (at, *_) in timed.items()}
    texts = {"target": table.column("target", "model"), "arrivals": table.column("arrivals")}
    cells = [row[at] for _, row in table.rows for at in columns.values()]
    counts = "".join(str(row[at]) for _, row in table.rows for name, at in columns.items() if "tokens" in name)
    mark = decimal_mark(cells) or (None if "." in counts or "," in "".join(map(str, cells)) else ".")
    rows = []
    for line, row in table.rows:
        load: dict[str, Any] = {name: str(row[at]).strip() or None for name, at in texts.items() if at is not None}
        for name, at in columns.items():
            try:
                number = read_number(row[at], mark, whole=name not in ("rate", *timed))
                unit = name in timed and number and (number.unit or timed[name][1])
                if name == "rate" and number and not _A_SECOND(number.unit):
                    raise ValueError("give a rate in requests a second")
                if name in timed and not (number and number.value > 0 and unit in _SECONDS):
                    raise ValueError("give a time above zero, with ms or s in the header or the cell")
            except ValueError as error:
                raise BadInput(f"{path.name}:{line}: {table.header[at]}: {error}.") from None
            load[name] = number and number.value * _SECONDS.get(str(unit), 1)
        rows.append((f"{path.name}:{line}: ", load))
    return _frame(rows, *timed), all(is_median for *_, is_median in timed.values())


def read_loads(path: Path) -> pd.DataFrame:
    return _read(path, ())[0]


def read_measurements(path: Path) -> pd.DataFrame:
    rows, is_median = _read(path, ("ttft", "tpot"))
    if rows.target.isna().any() and rows.target.notna().any():
        raise BadInput(f"{path.name}: some rows name their target and some do not. Name it in every row.")
    rate = rows.rate.fillna(rows.concurrency / (rows.ttft_s + rows.tpot_s * (rows.output_tokens - 1)))
    known = {"target": rows.target.astype(object).fillna(UNNAMED), "throughput_tok_s": rate * rows.output_tokens}
    return rows.assign(**known, is_median=is_median, slots=np.nan, streaming_peak=np.nan)
