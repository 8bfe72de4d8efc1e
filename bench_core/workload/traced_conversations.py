"""Conversations that were recorded as lengths and block ids, with no text: Weka's and Bailian's."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from bench_core.errors import BadInput
from bench_core.inputs import tabular
from bench_core.inputs.text import json_values, kind_of, note, read_text
from bench_core.workload import traces

MAX_FILES, MAX_BYTES = 10_000, 8 * traces.MAX_BYTES
_Tokens = Annotated[int, Meta(ge=0, le=traces.MAX_TOKENS)]


class Call(Struct, array_like=True):
    """One request. Its input is the whole prompt."""

    input_tokens: int
    output_tokens: int
    wait_s: float
    blocks: list[int]
    seen_tokens: int = 0  # what an endless cache would hold of it
    cuts: list[int] = []


class Traced(Struct):
    calls: list[Call]
    block_tokens: int
    is_local: bool  # whether its ids mean something only within it
    shared_blocks: list[int] = []  # the ids of an opening that it declares to share with all others


class _WekaRequest(Struct):
    input_tokens: _Tokens | None = msgspec.field(name="in", default=None)
    out: _Tokens = 0
    hash_ids: list[int] = []
    think_time: Annotated[float, Meta(ge=-1e9, le=1e9)] | None = None
    requests: list["_WekaRequest"] = []  # of a sub-agent


class _Weka(Struct):
    block_size: Annotated[int, Meta(ge=1, le=65_536)]
    requests: list[_WekaRequest]
    tool_tokens: _Tokens = 0
    system_tokens: _Tokens = 0
    hash_id_scope: str = "local"


def files_of(path: Path) -> list[Path]:
    """A trace is one file, or a folder with one for each conversation."""
    found = sorted(path.glob("*.json*")) if path.is_dir() else [path]
    if not 0 < len(found) <= MAX_FILES:
        raise BadInput(f"{path.name}: a folder of traces holds from 1 to {MAX_FILES:,} JSON files.")
    if path.is_dir() and sum(file.stat().st_size for file in found) > MAX_BYTES:
        raise BadInput(f"{path.name}: the folder is over the limit of {MAX_BYTES >> 20:,} MiB. Use a part.")
    return found


def read_traced(path: Path) -> list[Traced]:
    found = [traced for file in files_of(path) for traced in _read(file) if traced.calls]
    if not found:
        raise BadInput(f"{path.name}:1: every request has zero tokens.")
    everywhere: set[int] = set()
    for traced in found:
        seen = set(traced.shared_blocks) if traced.is_local else everywhere
        for call in traced.calls:
            hits = next((n for n, block in enumerate(call.blocks) if block not in seen), len(call.blocks))
            call.seen_tokens = min(hits * traced.block_tokens, call.input_tokens)
            seen.update(call.blocks)
    sharing = [traced.calls for traced in found if traced.is_local]
    openings = [traced.shared_blocks for traced in found if traced.is_local]
    of_all = [call for traced in found if not traced.is_local for call in traced.calls]
    for calls, opening in zip([*sharing, of_all], [*openings, []], strict=True):
        for call, own in zip(calls, traces.cuts([call.blocks for call in calls], opening), strict=True):
            call.cuts = own
    return found


def _read(path: Path) -> Iterator[Traced]:
    if kind_of(path) in tabular.JSON_SUFFIXES:
        values = json_values(path, read_text(path, MAX_BYTES))
        if isinstance(values[0][1], dict) and "requests" in values[0][1]:
            yield from (_weka(f"{path.name}:{line}", value) for line, value in values)
            return
    yield from _bailian(path)


def _flat(requests: list[_WekaRequest]) -> Iterator[_WekaRequest]:
    """A sub-agent's requests take their turn in its parent's conversation."""
    for request in requests:
        yield from _flat(request.requests) if request.input_tokens is None else [request]


def _weka(place: str, value: Any) -> Traced:
    try:
        weka = msgspec.convert(value, _Weka, strict=False)
    except msgspec.ValidationError as error:
        raise BadInput(f"{place}: this is not a Weka trace ({error}).") from None
    calls, size = [], weka.block_size
    for number, request in enumerate(_flat(weka.requests), 1):
        tokens, ids = request.input_tokens or 0, request.hash_ids
        if ids and not tokens // size - 1 <= len(ids) <= tokens // size + 1:
            raise BadInput(
                f"{place}: request {number} is ambiguous: {len(ids):,} blocks of {size} tokens do not make its "
                f"{tokens:,}. Check block_size, and that `in` counts the whole prompt."
            )
        if tokens and request.out:
            calls.append(Call(tokens, request.out, max(request.think_time or 0, 0), ids))
    if len(calls) < sum(1 for _ in _flat(weka.requests)):
        note(f"{place.partition(':')[0]}: requests with zero tokens are left out.")
    shared = calls[0].blocks[: (weka.tool_tokens + weka.system_tokens) // size] if calls else []
    is_local = weka.hash_id_scope == "local"
    return Traced(calls, size, is_local, shared if is_local else [])


def _bailian(path: Path) -> Iterator[Traced]:
    table, arrivals = traces.read_arrivals(path)
    own_at, parent_at = table.column("chat_id"), table.column("parent_chat_id")
    if own_at is None or parent_at is None:
        has_ids = table.column("session_id") is not None
        why = "with session_id, it is ambiguous whether a length is the whole prompt or the new part. " * has_ids
        raise BadInput(f"{path.name}:1: {why}Conversations need a Weka trace, or chat_id and parent_chat_id.")
    rows = sorted(zip(arrivals, table.rows, strict=True), key=lambda pair: pair[0].time_s)
    ends: dict[str, tuple[Traced, float]] = {}  # by the id of its last request so far
    started: list[Traced] = []
    for arrival, (line, cells) in (row for row in rows if row[0].input_tokens and row[0].output_tokens):
        new = Traced([], arrival.block_tokens, is_local=False), arrival.time_s
        traced, before_s = ends.pop(str(cells[parent_at]), new)
        if traced.calls and not arrival.shared and arrival.input_tokens < traced.calls[-1].input_tokens:
            raise BadInput(
                f"{path.name}:{line}: this prompt is shorter than the one before it and has no hash_ids, so it is "
                "ambiguous whether a length is the whole prompt or the new part."
            )
        traced.calls.append(
            Call(arrival.input_tokens, arrival.output_tokens, arrival.time_s - before_s, arrival.shared)
        )
        ends[str(cells[own_at])] = traced, arrival.time_s
        if traced is new[0]:
            started.append(traced)
    if empty := sum(not (arrival.input_tokens and arrival.output_tokens) for arrival in arrivals):
        note(f"{path.name}: {empty} requests have zero tokens and are left out.")
    note(f"{path.name}: it times sends only, so each pause includes the time that the recorded reply took.")
    yield from started
