"""Recorded traffic: Azure's and Mooncake's traces, and plain tables of times and lengths."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import pairwise, takewhile
from pathlib import Path
from typing import Any

from msgspec import Struct

from bench_core.errors import BadInput
from bench_core.inputs import numbers, tabular
from bench_core.inputs.text import MIB, note

MAX_BYTES = 128 * MIB
MAX_TOKENS = 2_000_000
MAX_DAYS = 7
MOONCAKE_BLOCK = 512  # the tokens that one hash id stands for
_BLOCKS = (MOONCAKE_BLOCK, 8, 16, 32, 64, 128, 256, 1024)
_MILLISECONDS = ("time_ms", "timestamp_ms", "arrival_ms")
_NO_UNIT = ("timestamp", "time", "arrival_time")
_TIME = ("time_s", "timestamp_s", "arrival_s", *_MILLISECONDS, *_NO_UNIT)
_INPUT = ("input_tokens", "ContextTokens", "input_length", "prompt_tokens", "Request tokens")
_OUTPUT = ("output_tokens", "GeneratedTokens", "output_length", "completion_tokens", "Response tokens")


class Arrival(Struct, array_like=True):
    time_s: float
    input_tokens: int
    output_tokens: int
    shared: list[int] = []
    block_tokens: int = MOONCAKE_BLOCK
    cuts: list[int] = []


def cuts(prompts: list[list[int]], opening: Sequence[int] = ()) -> list[list[int]]:
    """For each prompt, the numbers of its blocks at which some prompt's reuse of an earlier one ends.

    A server that caches only up to marks needs one there, in the prompt that writes and in the one that reads.
    """
    seen, ends = set(opening), set(opening[-1:])
    for blocks in prompts:
        ends.update(list(takewhile(seen.__contains__, blocks))[-1:])
        seen.update(blocks)
    return [[count for count, block in enumerate(blocks, 1) if block in ends] for blocks in prompts]


def _is_mooncake(table: tabular.Rows) -> bool:
    """Bailian's has the same names, with seconds and smaller blocks."""
    is_named_so = tabular.key_of(table.header[_column(table, _TIME)]) == "timestamp"
    return is_named_so and table.column("input_length") is not None and table.column("chat_id") is None


def read_arrivals(path: Path) -> tuple[tabular.Rows, list[Arrival]]:
    """One for each row, as it stands."""
    table = tabular.read_rows(path, MAX_BYTES, tabular.has_any(_INPUT), "time_s, input_tokens and output_tokens")
    time_at, input_at, output_at = (_column(table, names) for names in (_TIME, _INPUT, _OUTPUT))
    shared_at = table.column("hash_ids")
    time_name = tabular.key_of(table.header[time_at])
    scale = 0.001 if _is_mooncake(table) or time_name in map(tabular.key_of, _MILLISECONDS) else 1.0
    mark = numbers.decimal_mark(cells[time_at] for _, cells in table.rows)
    mark = mark or ("." if time_name in ("times", "timestamps", "arrivals") and _dotted(table, time_at) else None)
    arrivals = []
    for line, cells in table.rows:
        try:
            shared = _ids(cells[shared_at]) if shared_at is not None else []
            moment = _moment(cells[time_at], mark, scale)
            arrivals.append(Arrival(moment, _tokens(cells[input_at]), _tokens(cells[output_at]), shared))
        except ValueError as error:
            raise BadInput(f"{path.name}:{line}: {error}.") from None
    block_tokens = _block_size(table, arrivals)
    for arrival in arrivals:
        arrival.block_tokens = block_tokens
    return table, arrivals


def read_trace(path: Path) -> list[Arrival]:
    """Arrivals in order of time, the first at zero."""
    table, arrivals = read_arrivals(path)
    time_at, is_mooncake = _column(table, _TIME), _is_mooncake(table)
    has_ids = table.column("hash_ids") is not None
    kept = sorted((item for item in arrivals if item.input_tokens and item.output_tokens), key=lambda item: item.time_s)
    if not kept:
        raise BadInput(f"{path.name}:1: every request has zero tokens.")
    if len(kept) < len(arrivals):
        note(f"{path.name}: {len(arrivals) - len(kept)} requests have zero tokens and are left out.")
    first = kept[0].time_s
    is_assumed = tabular.key_of(table.header[time_at]) in map(tabular.key_of, _NO_UNIT) and not (
        table.column("chat_id") is not None or is_mooncake and has_ids and kept[0].block_tokens == MOONCAKE_BLOCK
    )
    if is_assumed and re.fullmatch(r"[\d.,]+", str(table.rows[0][1][time_at])):
        in_seconds = 1e6 < first < 1e7 or any(round(item.time_s * 1e3, 3) % 1 for item in kept)  # a date, or fractions
        if is_mooncake and in_seconds:
            raise BadInput(
                f"{path.name}:1: the columns are Mooncake's, which counts milliseconds, but the times look like "
                "seconds. Name the column time_s or time_ms."
            )
        note(
            f"{path.name}: '{table.header[time_at]}' is read as {'milli' * is_mooncake}seconds, so the trace lasts "
            f"{kept[-1].time_s - first:,.6g} s. If that is wrong, name the column time_s or time_ms."
        )
    if kept[-1].time_s - first > MAX_DAYS * 86400:
        after = max(pairwise(kept), key=lambda pair: pair[1].time_s - pair[0].time_s)[0]
        line, days = table.rows[arrivals.index(after)][0], (kept[-1].time_s - first) / 86400
        raise BadInput(
            f"{path.name}:{line}: the trace lasts {days:,.0f} days, and its longest pause follows this line. The limit "
            f"is {MAX_DAYS} days. Check this time and the unit, or use a part."
        )
    for arrival, own in zip(kept, cuts([arrival.shared for arrival in kept]), strict=True):
        arrival.time_s, arrival.cuts = round(arrival.time_s - first, 6), own
    return kept


def _block_size(table: tabular.Rows, arrivals: list[Arrival]) -> int:
    """No trace states it, so it is the one size at which the ids of every request cover its prompt."""
    lined = [(line, item) for (line, _), item in zip(table.rows, arrivals, strict=True) if item.shared]
    fitting = [
        size
        for size in _BLOCKS
        if all(item.input_tokens // size <= len(item.shared) <= -(-item.input_tokens // size) for _, item in lined)
    ]
    too_many = [line for line, item in lined if len(item.shared) > -(-item.input_tokens // MOONCAKE_BLOCK)]
    if MOONCAKE_BLOCK in fitting or len(fitting) == 1:
        return fitting[0]
    if not too_many:  # the ids are those of an opening only
        return MOONCAKE_BLOCK
    raise BadInput(
        f"{table.file}:{too_many[0]}: the tokens that one of the hash_ids stands for are ambiguous: "
        f"{' or '.join(map(str, fitting)) or 'no one size'} would fit every request. Give an id for each block."
    )


def _dotted(table: tabular.Rows, at: int) -> bool:
    """Seconds written to the millisecond throughout: 1.250 is not a thousand and more."""
    return all("." in str(cells[at]) and "," not in str(cells[at]) for _, cells in table.rows)


def _column(table: tabular.Rows, names: tuple[str, ...]) -> int:
    at = table.column(*names)
    if at is None:
        raise BadInput(f"{table.file}:1: a trace needs a column '{names[0]}'. It has: {', '.join(table.header)}.")
    return at


def _tokens(cell: Any) -> int:
    figure = numbers.read_number(cell, None, whole=True)
    if (
        figure is None
        or not figure.value.is_integer()
        or figure.value > MAX_TOKENS
        or figure.unit not in ("", "tokens")
    ):
        raise ValueError(f"'{cell}' is not a whole number of tokens up to {MAX_TOKENS:,}")
    return int(figure.value)


def _ids(cell: Any) -> list[int]:
    text = ",".join(map(str, cell)) if isinstance(cell, list) else str(cell)
    if not re.fullmatch(r"[\[\]\d,; ]*", text := re.sub(r"\.0\b", "", text)):
        raise ValueError("hash_ids must be a list of whole numbers")
    return [int(number) for number in re.findall(r"\d+", text)]


def _moment(cell: Any, mark: str | None, scale: float) -> float:
    text = str(cell).strip()
    if re.match(r"\d{4}[-/]\d\d[-/]\d\d[ T]\d", text):
        moment = datetime.fromisoformat(text.replace("/", "-").removesuffix(" UTC"))
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    if re.search(r"\d[:/-]\d", text):
        raise ValueError(f"the time '{text}' is ambiguous. Write it as 2024-05-31 18:15:46.68, or as seconds")
    # 2,000 ms is whole, but 100.125 ms may be either.
    figure = numbers.read_number(cell, mark, whole=scale < 1 and text.endswith("00"))
    if figure is None or figure.unit not in ("", "s", "ms"):
        raise ValueError(f"'{text}' is not a time in seconds, or a date and time")
    seconds = figure.value * {"": scale, "s": 1.0, "ms": 0.001}[figure.unit]
    if seconds > 1e11:
        raise ValueError(f"{text} is too large for seconds. If it is milliseconds, name the column time_ms")
    return seconds
