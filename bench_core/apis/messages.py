"""Anthropic's Messages, as the hosted API, vLLM, SGLang, llama-server and Ollama speak it."""

import json
from typing import Any

import msgspec

from bench_core.apis.reply import Prompt, Reply, count, decoded
from bench_core.apis.usage import Usage

ROUTE = "messages"
HEADERS = {"anthropic-version": "2023-06-01"}  # the newer version refuses sampling fields
LENGTH_FIELDS = ("max_tokens",)
STREAM_FIELDS: dict[str, Any] = {}
HOSTED_FIELDS: dict[str, Any] = {}
TEXT_EVENT = b""
TEXT_KEYS = (b'"text":', b'"text": ')
_MARK = {"cache_control": {"type": "ephemeral"}}


class Event(msgspec.Struct, gc=False):
    type: str = ""
    index: int = 0
    delta: dict[str, Any] | None = None
    content_block: dict[str, Any] | None = None
    message: Any = None
    usage: dict[str, Any] | None = None
    error: Any = None


_DECODER = msgspec.json.Decoder(Event)


def _arguments(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return {"arguments": text}


def _image(url: str) -> dict[str, Any]:
    kind, _, data = url.removeprefix("data:").partition(";base64,")
    source = {"type": "base64", "media_type": kind, "data": data} if data else {"type": "url", "url": url}
    return {"type": "image", "source": source}


def _blocks(prompt: Prompt, number: int) -> list[dict[str, Any]]:
    message, pieces = prompt.messages[number], prompt.pieces(number)
    blocks = [{"type": "text", "text": text} | (_MARK if marked else {}) for text, marked in pieces if text]
    if message["role"] == "tool":
        result = {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": message["content"]}
        blocks = [result | (_MARK if pieces[-1][1] else {})]
    blocks += map(_image, message.get("images", ()))
    thought = message.get("reasoning_content")
    unsigned = [{"type": "thinking", "thinking": thought, "signature": ""}] if thought else []
    for call in message.get("tool_calls", ()):
        name, arguments = call["function"]["name"], _arguments(call["function"]["arguments"])
        blocks.append({"type": "tool_use", "id": call["id"], "name": name, "input": arguments})
    return [*message.get("reasoning_details", unsigned), *blocks]


def content(prompt: Prompt) -> dict[str, Any]:
    system: list[dict[str, Any]] = []
    turns: list[dict[str, Any]] = []
    for number, message in enumerate(prompt.messages):
        blocks, role = _blocks(prompt, number), message["role"].replace("tool", "user")
        if role in ("system", "developer"):
            system += blocks
        elif turns and turns[-1]["role"] == role:
            turns[-1]["content"] += blocks
        else:
            turns.append({"role": role, "content": blocks})
    tools = [
        {
            "name": f["name"],
            "description": f.get("description", ""),
            "input_schema": {"type": "object"} | (f.get("parameters") or {}),
        }
        for f in (tool["function"] for tool in prompt.tools)
    ]
    form = prompt.schema and {"format": {"type": "json_schema", "schema": prompt.schema}}
    fields = {"system": system, "messages": turns, "tools": tools, "output_config": form}
    return {name: value for name, value in fields.items() if value}


class MessagesReader:
    def __init__(self) -> None:
        self._usage: dict[str, Any] = {}

    def read(self, data: bytes, reply: Reply, now: float) -> bool:
        event = decoded(data, _DECODER)
        if event is None:
            return False
        if reply.first_chunk_at is None:
            reply.first_chunk_at = now
        kind, delta = event.type, event.delta or {}
        if kind == "content_block_delta":
            return _take(delta, event.index, reply, now)
        if kind == "content_block_start" and event.content_block:
            _open(event.content_block, event.index, reply, now)
        elif kind == "content_block_stop" and event.index in reply.calls:
            reply.calls_whole_at = now
        elif kind == "message_stop":
            reply.close()
        elif kind == "message_delta":
            self._note(delta | {"usage": event.usage}, reply, now)
        elif kind in ("message_start", "message"):  # the latter is a whole reply, not streamed
            message = event.message if kind == "message_start" else json.loads(data.decode(errors="replace"))
            self._note(message if isinstance(message, dict) else {}, reply, now)
        elif event.error:
            reply.error(event.error)
        return False

    def _note(self, message: dict[str, Any], reply: Reply, now: float) -> None:
        if "id" in message:
            reply.id, reply.served_by = message["id"], (message.get("model"),)
        for index, block in enumerate(message["content"] if isinstance(message.get("content"), list) else ()):
            _open(block if isinstance(block, dict) else {}, index, reply, now)
        if isinstance(usage := message.get("usage"), dict):  # running totals, which replace the earlier ones
            self._usage |= {name: value for name, value in usage.items() if value is not None}
        if reason := message.get("stop_reason"):
            reply.finish(str(reason), now)

    def usage(self) -> Usage:
        parts = (count(self._usage, f"{part}input_tokens") for part in ("", "cache_read_", "cache_creation_"))
        return Usage(
            input=sum(part or 0 for part in parts) or None,
            output=count(self._usage, "output_tokens") or None,
            cached=count(self._usage, "cache_read_input_tokens"),
            written=count(self._usage, "cache_creation_input_tokens") or None,
            reasoning=count(self._usage, "output_tokens_details", "thinking_tokens") or None,
        )


def _open(block: dict[str, Any], index: int, reply: Reply, now: float) -> None:
    if block.get("type") == "tool_use":
        arguments = json.dumps(block["input"]) if block.get("input") else ""
        reply.token(now, call=reply.call(index, block.get("id"), block.get("name"), arguments))
    elif block.get("type") == "redacted_thinking":
        reply.kept[index] = block
    elif block.get("text") or block.get("thinking") or block.get("signature"):
        _take(block, index, reply, now)


def _take(delta: dict[str, Any], index: int, reply: Reply, now: float) -> bool:
    if text := delta.get("text"):
        reply.token(now, str(text))
        return True
    if delta.get("thinking"):
        reply.token(now, thought=delta["thinking"])
    elif delta.get("partial_json"):
        reply.token(now, call=reply.call(index, None, None, delta["partial_json"]))
    elif text == "":
        reply.empty_token(now)
    elif "citation" not in delta:
        reply.unknown(delta, now)
    if delta.get("thinking") or delta.get("signature"):
        kept = reply.kept.setdefault(index, {"type": "thinking", "thinking": "", "signature": ""})
        kept |= {key: kept.get(key, "") + str(delta.get(key) or "") for key in ("thinking", "signature")}
    return False


reader = MessagesReader
