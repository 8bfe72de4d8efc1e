"""The user's own conversations: lists of messages, ShareGPT, MT-Bench's turns and MLPerf's agent rows."""

from pathlib import Path
from typing import Any

from msgspec import Struct

from bench_core.errors import BadInput
from bench_core.inputs import numbers
from bench_core.inputs.tabular import Rows, key_of
from bench_core.workload import files
from bench_core.workload.messages import Messages, listed, messages_in, tools_in

_COLUMNS = (*files.PROMPT_COLUMNS, "turns", "question")
_IDS = ("conversation_id", "conv_id", "session_id", "chat_id", "thread_id", "dialogue_id")
_OF_A_MESSAGE = "role from content value text tool_calls tool_results tool_call_id reasoning_content delay_seconds"
_LONGEST_WAIT_S = 7 * 86400


class Step(Struct):
    """What one request adds to the history, and the reply that was recorded for it."""

    messages: Messages
    wait_s: float | None = None
    reply: dict[str, Any] | None = None


class Recording(Struct):
    steps: list[Step]
    tools: list[dict[str, Any]] = []


def read_recordings(path: Path, column: str | None) -> tuple[list[Recording], list[str]]:
    """With a note on all that is not sent."""
    table = files.rows_of(path, (column,) if column else (*_COLUMNS, *_IDS), bool(column))
    is_by_message = table.column("role", "from") is not None
    at = table.column(*_IDS) if is_by_message else table.column(*([column] if column else _COLUMNS))
    if at is None:
        wanted, advice = ("conversation_id", "") if is_by_message else ("messages", " Name one with `prompt_column`.")
        raise BadInput(f"{path.name}:1: no '{wanted}' among {', '.join(table.header)}.{advice}")
    used = ["tools", "system", "system_prompt", *(_OF_A_MESSAGE.split() if is_by_message else ())]
    found, unanswering = _conversations(table, at, is_by_message)
    notes = files.unsent(table, [at, *map(table.column, used)])
    for recording in found:
        recording.steps = [
            step for step in recording.steps if any(m["role"] in ("user", "tool") for m in step.messages)
        ]
    if not (kept := [recording for recording in found if recording.steps]):
        raise BadInput(f"{path.name}:1: no conversation has a user's turn.")
    if len(kept) < len(found):
        notes.append(f"{path.name}: {len(found) - len(kept)} conversations have no user's turn and are left out.")
    if unanswering:
        notes.append(f"{path.name}:{unanswering[0]}: {len(unanswering)} replies open a conversation, and are left out.")
    return kept, notes


def _conversations(table: Rows, at: int, is_by_message: bool) -> tuple[list[Recording], list[int]]:
    """And the line of each reply that answers nothing."""
    names, found, unanswering = list(map(key_of, table.header)), dict[object, Recording](), []
    wait_at, own_id = table.column("delay_seconds"), ""
    mark = None if wait_at is None else numbers.decimal_mark(cells[wait_at] for _, cells in table.rows)
    for line, cells in table.rows:
        row = {name: cell for name, cell in zip(names, cells, strict=True) if cell not in (None, "")}
        own_id = str(cells[at]).strip() or own_id  # a merged cell is saved as blanks under its value
        recording = found.setdefault(own_id if is_by_message else line, Recording([]))
        try:
            recording.tools = recording.tools or tools_in(row.get("tools"))
            if (system := row.get("system") or row.get("systemprompt")) and not recording.steps:
                _add(recording, {"role": "system", "content": system}, None)
            for entry in [row] if is_by_message else listed(cells[at]):
                unanswering += [] if _add(recording, entry, mark) else [line]
        except ValueError as error:
            raise BadInput(f"{table.file}:{line}: {error}.") from None
    return list(found.values()), unanswering


def _add(recording: Recording, entry: Any, mark: str | None) -> bool:
    """False for a reply that answers nothing. A plain text is a turn of the user's."""
    steps, is_own_turn = recording.steps, not isinstance(entry, dict)
    entry = {"role": "user", "content": entry} if is_own_turn else entry
    before = [message for step in steps for message in (*step.messages, *filter(None, [step.reply]))]
    for message in messages_in(entry, before):
        if message["role"] == "assistant":
            if not steps or steps[-1].messages[-1]["role"] in ("system", "developer"):
                return False
            steps[-1].reply = _joined(steps[-1].reply, message)
            continue
        if not steps or steps[-1].reply or (is_own_turn and steps[-1].messages[-1]["role"] == "user"):
            steps.append(Step([], _wait({key_of(key): item for key, item in entry.items()}.get("delayseconds"), mark)))
        steps[-1].messages.append(message)
    return True


def _joined(first: dict[str, Any] | None, second: dict[str, Any]) -> dict[str, Any]:
    """Two messages of the model in a row are one reply."""
    if first is None:
        return second
    calls = [*first.get("tool_calls", ()), *second.get("tool_calls", ())]
    text = "\n\n".join(filter(None, [first["content"], second["content"]]))
    return first | second | {"content": text} | ({"tool_calls": calls} if calls else {})


def _wait(cell: Any, mark: str | None) -> float | None:
    try:
        wait = None if cell is None else numbers.read_number(cell, mark or (None if "," in str(cell) else "."))
    except ValueError as error:
        raise ValueError(f"delay_seconds: {error}") from None
    if wait and (wait.unit not in ("", "s") or wait.value > _LONGEST_WAIT_S):
        raise ValueError("delay_seconds must be a number of seconds, up to seven days")
    return wait.value if wait else None
