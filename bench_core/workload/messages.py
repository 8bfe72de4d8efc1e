"""One message, tool or tool call of a user's file, in the words of chat completions."""

import ast
import json
import re
from typing import Any

from bench_core.errors import suggest
from bench_core.inputs.tabular import key_of
from bench_core.workload import images

Messages = list[dict[str, Any]]
_ROLES = {
    "system": "system",
    "developer": "developer",
    "user": "user human prompter",
    "assistant": "assistant gpt chatgpt bard bing model bot ai function_call tool_call",
    "tool": "tool function observation function_response tool_response ipython",
}
ROLES = {name: role for role, names in _ROLES.items() for name in names.split()}
_IMAGE_PARTS = ("image_url", "input_image", "image")
_TEXT_PARTS = ("text", "input_text", "output_text")


def list_in(cell: str) -> Any:
    """A list in a table's cell, as JSON or as pandas writes it."""
    try:
        return json.loads(cell)
    except ValueError:
        try:  # pandas writes an array's members with no commas
            return ast.literal_eval(re.sub(r"\}\s*\n\s*\{", "}, {", cell.strip()))
        except (ValueError, SyntaxError, MemoryError, RecursionError):
            raise ValueError("this list of messages is neither JSON nor a Python list") from None


def listed(cell: Any) -> list[Any]:
    if isinstance(cell, str) and cell.lstrip()[:1] == "[" and cell.rstrip()[-1:] == "]":
        cell = list_in(cell)
    return cell if isinstance(cell, list) else [] if cell in (None, "") else [cell]


def text_in(cell: Any, what: str) -> str:
    if isinstance(cell, float) and cell.is_integer():  # a spreadsheet keeps 42 as 42.0
        cell = int(cell)
    text = json.dumps(cell, ensure_ascii=False) if isinstance(cell, dict | list | bool) else str(cell)
    if not text.strip():
        raise ValueError(f"the {what} is empty. Fill it in, or remove the row")
    if re.search("[\ud800-\udfff]", text):
        raise ValueError(f"the {what} holds half of a surrogate pair, which is not text")
    return text


def tools_in(cell: Any) -> list[dict[str, Any]]:
    """Of chat completions, of Responses, of Messages, or bare functions."""
    tools = []
    for tool in listed(cell):
        function = tool.get("function", tool) if isinstance(tool, dict) else None
        if not (isinstance(function, dict) and function.get("name")):
            raise ValueError("each of `tools` needs a name, or a `function` with one")
        function = {key.replace("input_schema", "parameters"): item for key, item in function.items() if key != "type"}
        tools.append({"type": "function", "function": function})
    return tools


def _call(call: Any, otherwise_id: str) -> dict[str, Any]:
    function = call.get("function", call) if isinstance(call, dict) else None
    if not (isinstance(function, dict) and function.get("name")):
        raise ValueError("each tool call needs a `name`, or a `function` with one")
    arguments = function.get("arguments") or "{}"
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    whole = {"name": function["name"], "arguments": text}
    return {"id": str(call.get("id") or otherwise_id), "type": "function", "function": whole}


def _images(content: Any) -> list[str]:
    """Of the parts of a message, in any API's words."""
    urls = []
    for part in (part for part in listed(content) if isinstance(part, dict) and part.get("type") in _IMAGE_PARTS):
        inner = part.get("image_url") or part.get("source")
        if isinstance(inner, dict):
            inner = inner.get("url") or f"data:{inner.get('media_type')};base64,{inner.get('data')}"
        urls.append(images.checked(inner))
    return urls


def _content(content: Any) -> str:
    if isinstance(content, list):
        content = [part for part in content if not (isinstance(part, dict) and part.get("type") in _IMAGE_PARTS)]
        for kind in {str(part.get("type")) if isinstance(part, dict) else "?" for part in content} - {*_TEXT_PARTS}:
            raise ValueError(f"a message has a part of the type '{kind}', and only text and images can be sent")
        content = "\n".join(text_in(part.get("text") or "", "message") for part in content)
    content = text_in(content, "message") if type(content) in (int, float) else content or ""
    if not isinstance(content, str):
        raise ValueError("each message needs a `content` that is text")
    return content.strip() and text_in(content, "message")


def messages_in(entry: Any, before: Messages) -> Messages:
    """One entry of a conversation: a message or, for the results of several tools, one for each."""
    fields = {key_of(key): value for key, value in entry.items()} if isinstance(entry, dict) else {}
    named = fields.get("role") or fields.get("from")
    if not isinstance(named, str):
        raise ValueError("each message needs a `role` and a `content` that is text")
    if (named := named.strip().lower()) not in ROLES:
        raise ValueError(f"the role '{named[:40]}' is not known; {suggest(named, _ROLES)}")
    role, content = ROLES[named], _content(fields.get("content") or fields.get("value") or fields.get("text"))
    if role == "tool":
        return _results(listed(fields.get("toolresults")) or [entry], before)
    if isinstance(fields.get("content"), list) and (urls := _images(fields["content"])):
        return [{"role": role, "content": content, "images": urls}]
    if role != "assistant":
        if not content and role == "user":
            raise ValueError("a user's message has no `content`. Fill it in, or remove it")
        return [{"role": role, "content": content}] if content else []
    calls = listed(fields.get("toolcalls") or fields.get("functioncall"))
    if named.endswith("_call"):
        calls, content = listed(list_in(content)), ""
    made = [_call(call, f"call{len(before):03}{number:02}") for number, call in enumerate(calls)]
    further = {"tool_calls": made, "reasoning_content": str(fields.get("reasoningcontent") or "")}
    return [{"role": role, "content": content} | {key: value for key, value in further.items() if value}]


def _results(results: list[Any], before: Messages) -> Messages:
    """One that names no call answers the first that is still open."""
    asking = next((message for message in reversed(before) if message["role"] != "tool"), {})
    answered = {message.get("tool_call_id") for message in before[-len(asking.get("tool_calls", ())) :]}
    waiting, found = [call["id"] for call in asking.get("tool_calls", ()) if call["id"] not in answered], []
    for result in results:
        fields = {key_of(key): value for key, value in result.items()} if isinstance(result, dict) else {}
        own_id = str(fields.get("toolcallid") or next(iter(waiting), ""))
        if not fields or own_id not in waiting:
            raise ValueError("a tool's result names no call of the reply before it")
        waiting.remove(own_id)
        found.append(
            {"role": "tool", "tool_call_id": own_id, "content": _content(fields.get("content") or fields.get("value"))}
        )
    return found
