"""The user's own prompts, with or without expected answers."""

import ast
import json
import re
from pathlib import Path
from typing import Any

from msgspec import Struct

from bench_core.errors import BadInput
from bench_core.inputs import tabular
from bench_core.inputs.text import MIB, json_values, kind_of, note, read_text, require_few_lines

MAX_BYTES = 256 * MIB
PROMPT_COLUMNS = ("prompt", "messages", "conversations")
OTHER_PROMPT_COLUMNS = ("turns", "question")  # MT-Bench's and GSM8K's, where none of those is there
ANSWER_COLUMNS = ("expected", "answer", "expected_answer")
_ROLES = {"human": "user", "gpt": "assistant", "chatgpt": "assistant", "bard": "assistant", "bing": "assistant"}
_UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u9fff]")
_TABLE_SUFFIXES = {".csv", ".tsv", ".parquet", *tabular.SHEET_SUFFIXES}

Messages = list[dict[str, Any]]


class Item(Struct):
    messages: Messages
    expected: str | None = None

    @property
    def text(self) -> str:
        return "\n\n".join(message["content"] for message in self.messages)

    @property
    def words(self) -> int:
        """Any tokenizer makes at least this many tokens of it. Some scripts have no spaces, so their letters count."""
        text = self.text
        return max(len(text.split()), len(_UNSPACED.findall(text)) // 4)


def ask(text: str, expected: str | None = None) -> Item:
    return Item([{"role": "user", "content": text}], expected)


def read_items(path: Path, column: str | None = None, answers: tuple[str, ...] = ()) -> list[Item]:
    """`answers` names the columns that may hold the expected answer; with none, answers are not read."""
    columns: tuple[str, ...] = (column,) if column else PROMPT_COLUMNS
    table = rows_of(path, columns if column else (*columns, *OTHER_PROMPT_COLUMNS), bool(column or answers))
    if not column and table.column(*columns) is None and table.column(*OTHER_PROMPT_COLUMNS) is not None:
        columns = OTHER_PROMPT_COLUMNS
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
            is_listed = (
                tabular.key_of(table.header[at]) == "turns" and isinstance(cells[at], str) and cells[at].startswith("[")
            )
            item = _item(list_in(cells[at]) if is_listed else cells[at])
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


def rows_of(path: Path, columns: tuple[str, ...], must_have_header: bool) -> tabular.Rows:
    is_header, suffix = tabular.has_any(columns), kind_of(path)
    if suffix not in _TABLE_SUFFIXES:
        text = read_text(path, MAX_BYTES)
        if suffix in tabular.JSON_SUFFIXES or re.match(r'\s*(\[\s*)?\{\s*"', text) or _is_list_of_texts(text):
            values = json_values(path, text)
            only = values[0][1]
            if len(values) == 1 and isinstance(only, dict) and list(only) in (["prompts"], ["data"]):
                inner = next(iter(only.values()))
                values = [(1, value) for value in inner] if isinstance(inner, list) and inner else values
            return tabular.json_rows(path, [(n, v if isinstance(v, dict) else {columns[0]: v}) for n, v in values])
        require_few_lines(path, text)
        lines = [(n, line) for n, line in enumerate(re.split(r"\r\n|\r|\n", text), 1) if line.strip()]
        first = re.split(r"[,;]", lines[0][1])
        # A first prompt may begin with the word itself. A header's cells are names, and the rows have as many.
        has_columns = all(len(re.split(r"[,;]", line)) >= len(first) or '"' in line for _, line in lines[:20])
        is_names = all(len(cell.split()) <= 3 for cell in first)
        headed = (is_header(first) and has_columns and is_names) or any(is_header(x.split("\t")) for _, x in lines[:5])
        if not (headed or must_have_header):
            return tabular.Rows(path.name, [columns[0]], [(n, [line]) for n, line in lines])
    return tabular.read_rows(path, MAX_BYTES, is_header, f"a '{columns[0]}' column (name another with `prompt_column`)")


def _is_list_of_texts(text: str) -> bool:
    return bool(re.match(r'\s*\[\s*"', text) and re.search(r'"\s*\]\s*$', text[-100:]))


def list_in(cell: str) -> Any:
    """A list in a table's cell, as JSON or as pandas writes it."""
    try:
        return json.loads(cell)
    except ValueError:
        try:  # pandas writes an array's members with no commas
            return ast.literal_eval(re.sub(r"\}\s*\n\s*\{", "}, {", cell.strip()))
        except (ValueError, SyntaxError, MemoryError, RecursionError):
            raise ValueError("this list of messages is neither JSON nor a Python list") from None


def _text(cell: Any, what: str) -> str:
    if isinstance(cell, float) and cell.is_integer():  # a spreadsheet keeps 42 as 42.0
        cell = int(cell)
    text = json.dumps(cell, ensure_ascii=False) if isinstance(cell, dict | list | bool) else str(cell)
    if not text.strip():
        raise ValueError(f"the {what} is empty. Fill it in, or remove the row")
    if re.search("[\ud800-\udfff]", text):
        raise ValueError(f"the {what} holds half of a surrogate pair, which is not text")
    return text


def role_and_content(fields: dict[str, Any], may_be_null: bool = False) -> tuple[str, str]:
    role, content = fields.get("role", fields.get("from")), fields.get("content", fields.get("value"))
    if isinstance(content, list) and all(isinstance(part, dict) and part.get("type") == "text" for part in content):
        content = "\n".join(_text(part.get("text") or "", "message") for part in content)
    content = "" if content is None and may_be_null else content
    if not isinstance(role, str) or not isinstance(content, str):
        raise ValueError("each message needs a `role` and a `content` that is text")
    role = role.strip().lower()
    return _ROLES.get(role, role), content.strip() and _text(content, "message")


def _item(cell: Any) -> Item | None:
    if isinstance(cell, str) and re.match(r"""\s*\[\s*\{\s*["'](role|content|from)["']""", cell):
        cell = list_in(cell)
    if isinstance(cell, list) and cell and all(isinstance(turn, str) for turn in cell):  # a user's turns
        cell = cell[0]
    if isinstance(cell, dict):
        raise ValueError("a prompt is text or a list of messages")
    if not isinstance(cell, list):
        return ask(_text(cell, "prompt"))
    messages = []
    for turn in cell:
        fields = {key.lower(): value for key, value in turn.items()} if isinstance(turn, dict) else {}
        role, content = role_and_content(fields)
        if "from" not in fields:
            messages.append(fields | {"role": role, "content": content})
        elif role in ("system", "user") and content:  # ShareGPT: the first question is the prompt
            messages.append({"role": role, "content": content})
            if role == "user":
                break
    while messages and messages[-1]["role"] == "assistant":  # the recorded reply is what the model is to write
        messages.pop()
    return Item(messages) if any(message["role"] == "user" for message in messages) else None
