"""The user's own prompts, with or without expected answers."""

import json
import re
from pathlib import Path
from typing import Any

from msgspec import Struct

from bench_core.errors import BadInput
from bench_core.inputs import tabular
from bench_core.inputs.text import MIB, json_values, note, read_text

MAX_BYTES = 256 * MIB
PROMPT_COLUMNS = ("prompt", "messages", "conversations")
ANSWER_COLUMNS = ("expected", "answer", "expected_answer")
_ROLES = {"human": "user", "gpt": "assistant", "chatgpt": "assistant", "bard": "assistant", "bing": "assistant"}
_TABLE_SUFFIXES = {".csv", ".tsv", *tabular.SHEET_SUFFIXES}

Messages = list[dict[str, Any]]


class Item(Struct):
    messages: Messages
    expected: str | None = None

    @property
    def text(self) -> str:
        return "\n\n".join(message["content"] for message in self.messages)


def ask(text: str, expected: str | None = None) -> Item:
    return Item([{"role": "user", "content": text}], expected)


def read_items(path: Path, column: str | None = None, answers: tuple[str, ...] = ()) -> list[Item]:
    """`answers` names the columns that may hold the expected answer; with none, answers are not read."""
    columns = (column,) if column else PROMPT_COLUMNS
    table = _rows(path, columns, must_have_header=bool(column or answers))
    at, answer_at = table.column(*columns), table.column(*answers)
    for found, names, key in ((at, columns, "prompt_column"), (answer_at, answers, "answer_column")):
        if names and found is None:
            raise BadInput(f"{path.name}:1: no '{names[0]}' among {', '.join(table.header)}. Name one with `{key}`.")
    if not column and sum(table.column(name) is not None for name in columns) > 1:
        raise BadInput(f"{path.name}:1: more than one column could hold the prompt. Name one with `prompt_column`.")
    assert at is not None
    if (system_at := table.column("system", "system_prompt")) not in (None, at):
        note(f"{path.name}: '{table.header[system_at]}' is not sent. To send it, give a list of `messages`.")
    items = []
    for line, cells in table.rows:
        try:
            item = _item(cells[at])
            if item and answer_at is not None:
                item.expected = _text(cells[answer_at], "expected answer")
        except ValueError as error:
            raise BadInput(f"{path.name}:{line}: {error}.") from None
        items += [item] if item else []
    if not items:
        raise BadInput(f"{path.name}:1: no conversation has a user's turn.")
    if len(items) < len(table.rows):
        note(f"{path.name}: {len(table.rows) - len(items)} conversations have no user's turn and are left out.")
    return items


def _rows(path: Path, columns: tuple[str, ...], must_have_header: bool) -> tabular.Rows:
    is_header, suffix = tabular.has_any(columns), path.suffix.lower()
    if suffix not in _TABLE_SUFFIXES:
        text = read_text(path, MAX_BYTES)
        if suffix in tabular.JSON_SUFFIXES or re.match(r'\s*(\[\s*)?\{\s*"', text):
            values = json_values(path, text)
            only = values[0][1]
            if len(values) == 1 and isinstance(only, dict) and list(only) in (["prompts"], ["data"]):
                inner = next(iter(only.values()))
                values = [(1, value) for value in inner] if isinstance(inner, list) and inner else values
            return tabular.json_rows(path, [(n, v if isinstance(v, dict) else {columns[0]: v}) for n, v in values])
        lines = [(n, line) for n, line in enumerate(re.split(r"\r\n|\r|\n", text), 1) if line.strip()]
        headed = is_header(re.split(r"[,;]", lines[0][1])) or any(is_header(x.split("\t")) for _, x in lines[:5])
        if not (headed or must_have_header):
            return tabular.Rows(path.name, [columns[0]], [(n, [line]) for n, line in lines])
    return tabular.read_rows(path, MAX_BYTES, is_header, f"a '{columns[0]}' column (name another with `prompt_column`)")


def _text(cell: Any, what: str) -> str:
    if isinstance(cell, float) and cell.is_integer():  # a spreadsheet keeps 42 as 42.0
        cell = int(cell)
    text = json.dumps(cell, ensure_ascii=False) if isinstance(cell, dict | list | bool) else str(cell)
    if not text.strip():
        raise ValueError(f"the {what} is empty. Fill it in, or remove the row")
    if re.search("[\ud800-\udfff]", text):
        raise ValueError(f"the {what} holds half of a surrogate pair, which is not text")
    return text


def _item(cell: Any) -> Item | None:
    if isinstance(cell, str) and re.match(r'\s*\[\s*\{\s*"(role|content)"', cell):  # a message list in a table's cell
        cell = json.loads(cell)
    if isinstance(cell, dict):
        raise ValueError("a prompt is text or a list of messages")
    if not isinstance(cell, list):
        return ask(_text(cell, "prompt"))
    messages = []
    for turn in cell:
        fields = {key.lower(): value for key, value in turn.items()} if isinstance(turn, dict) else {}
        role, content = fields.get("role", fields.get("from")), fields.get("content", fields.get("value"))
        if isinstance(content, list) and all(isinstance(part, dict) and part.get("type") == "text" for part in content):
            content = "\n".join(_text(part.get("text") or "", "message") for part in content)
        if not isinstance(role, str) or not isinstance(content, str):
            raise ValueError("each message needs a `role` and a `content` that is text")
        role = role.strip().lower()
        role = _ROLES.get(role, role)
        if "from" not in fields:
            messages.append(fields | {"role": role, "content": content.strip() and _text(content, "message")})
        elif role in ("system", "user") and content.strip():  # ShareGPT: the first question is the prompt
            messages.append({"role": role, "content": _text(content, "message")})
            if role == "user":
                break
    while messages and messages[-1]["role"] == "assistant":  # the recorded reply is what the model is to write
        messages.pop()
    return Item(messages) if any(message["role"] == "user" for message in messages) else None
