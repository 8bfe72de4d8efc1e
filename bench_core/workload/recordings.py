"""The user's own conversations: lists of messages, ShareGPT, MT-Bench's turns and MLPerf's agent rows."""

import json
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from bench_core.errors import BadInput
from bench_core.workload import files
from bench_core.workload.files import Messages

_COLUMNS = (*files.PROMPT_COLUMNS, *files.OTHER_PROMPT_COLUMNS)
_Wait = Annotated[float, Meta(ge=0, le=7 * 86400)]


class Step(Struct):
    """What one request adds to the history, and the reply that was recorded for it."""

    messages: Messages
    wait_s: float | None = None
    reply: dict[str, Any] | None = None


class Recording(Struct):
    steps: list[Step]
    tools: list[dict[str, Any]] = []


def read_recordings(path: Path, column: str | None) -> list[Recording]:
    columns = (column,) if column else (*_COLUMNS, "conversation_id")
    table = files.rows_of(path, columns, bool(column))
    at = table.column(*columns)
    if at is None:
        raise BadInput(f"{path.name}:1: no 'messages' among {', '.join(table.header)}. Name one with `prompt_column`.")
    names, is_by_message = [name.strip().lower() for name in table.header], table.column("role") is not None
    found: dict[object, Recording] = {}
    for line, cells in table.rows:
        row = {name: cell for name, cell in zip(names, cells, strict=True) if cell not in (None, "")}
        recording = found.setdefault(str(row.get("conversation_id")) if is_by_message else line, Recording([]))
        try:
            recording.tools = recording.tools or _tools(_listed(row.get("tools")))
            if "system" in row and not recording.steps:
                _add(recording, {"role": "system", "content": row["system"]})
            for entry in [row] if is_by_message else _listed(cells[at]):
                _add(
                    recording,
                    entry if isinstance(entry, dict) else {"role": "user", "content": entry},
                    not isinstance(entry, dict),
                )
        except ValueError as error:
            raise BadInput(f"{path.name}:{line}: {error}.") from None
    for recording in found.values():
        recording.steps = [
            step for step in recording.steps if any(m["role"] in ("user", "tool") for m in step.messages)
        ]
    if not (kept := [recording for recording in found.values() if recording.steps]):
        raise BadInput(f"{path.name}:1: no conversation has a user's turn.")
    return kept


def _listed(cell: Any) -> list[Any]:
    if isinstance(cell, str) and cell.lstrip()[:1] == "[" and cell.rstrip()[-1:] == "]":
        cell = files.list_in(cell)
    return cell if isinstance(cell, list) else [] if cell is None else [cell]


def _tools(listed: list[Any]) -> list[dict[str, Any]]:
    if not all(isinstance(tool, dict) and isinstance(tool.get("function"), dict) for tool in listed):
        raise ValueError("each of `tools` needs a `function`, as in chat completions")
    if not all("name" in tool["function"] for tool in listed):
        raise ValueError("each of `tools` needs a name")
    return listed


def _call(call: Any) -> dict[str, Any]:
    function = call.get("function") if isinstance(call, dict) else None
    if not (isinstance(function, dict) and function.get("name") and call.get("id")):
        raise ValueError("each tool call needs an `id`, and a `function` with a `name`")
    arguments = function.get("arguments") or "{}"
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return {"id": str(call["id"]), "type": "function", "function": {"name": function["name"], "arguments": text}}


def _add(recording: Recording, entry: dict[str, Any], is_own_turn: bool = False) -> None:
    fields, steps = {key.lower(): value for key, value in entry.items()}, recording.steps
    role, content = files.role_and_content({"content": ""} | fields if "value" not in fields else fields, True)
    if role == "assistant":
        reply: dict[str, Any] = {"role": role, "content": content}
        if calls := list(map(_call, _listed(fields.get("tool_calls")))):
            reply["tool_calls"] = calls
        if fields.get("reasoning_content"):
            reply["reasoning_content"] = str(fields["reasoning_content"])
        # One that opens a conversation, or follows another, answers nothing.
        if steps and steps[-1].reply is None and steps[-1].messages[-1]["role"] != "system":
            steps[-1].reply = reply
        return
    if not steps or steps[-1].reply or (is_own_turn and steps[-1].messages[-1]["role"] == "user"):
        steps.append(Step([], _wait(fields.get("delay_seconds"))))
    if role != "tool":
        steps[-1].messages.append({"role": role, "content": content})
        return
    calls = (steps[-2].reply or {}).get("tool_calls", []) if len(steps) > 1 else []
    for result in _listed(fields.get("tool_results")) or [fields]:
        if not isinstance(result, dict) or str(result.get("tool_call_id")) not in (call["id"] for call in calls):
            raise ValueError("a tool's result names no call of the reply before it")
        text = files.role_and_content({"role": role, "content": ""} | result, True)[1]
        steps[-1].messages.append({"role": role, "tool_call_id": str(result["tool_call_id"]), "content": text})


def _wait(value: Any) -> float | None:
    try:
        return msgspec.convert(value, _Wait | None, strict=False)
    except msgspec.ValidationError:
        raise ValueError("delay_seconds must be a number of seconds, up to seven days") from None
