"""OpenAI's Responses, as the hosted API, vLLM, SGLang, llama-server and Ollama speak it."""

import json
from collections.abc import Iterator
from typing import Any

import msgspec

from bench_core.apis.chat import parts
from bench_core.apis.reply import UNSAID, Prompt, Reply, count, decoded
from bench_core.apis.usage import Usage

ROUTE = "responses"
HEADERS: dict[str, str] = {}
LENGTH_FIELDS = ("max_output_tokens",)
STREAM_FIELDS: dict[str, Any] = {}
HOSTED_FIELDS: dict[str, Any] = {}
TEXT_EVENT = b"event: response.output_text.delta\ndata: "
TEXT_KEYS = (b'"delta":', b'"delta": ')
_CALLS = ("response.function_call_arguments.delta", "response.custom_tool_call_input.delta")
_ENDS = ("response.completed", "response.incomplete", "response.failed")


class Event(msgspec.Struct, gc=False):
    type: str = ""
    delta: Any = None
    item_id: str | None = None
    item: dict[str, Any] | None = None
    response: dict[str, Any] | None = None
    error: Any = None
    object: Any = None


_DECODER = msgspec.json.Decoder(Event)


def _items(prompt: Prompt, number: int) -> Iterator[dict[str, Any]]:
    message = prompt.messages[number]
    role, text = message["role"], message["content"]
    if role == "tool":
        yield {
            "type": "function_call_output",
            "call_id": message["tool_call_id"],
            "output": parts(prompt, number, "input_text"),
        }
        return
    if "reasoning_details" in message:
        yield from message["reasoning_details"]
    elif thought := message.get("reasoning_content"):
        yield {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": thought}]}
    whole = parts(prompt, number, "input_text")
    if images := [{"type": "input_image", "image_url": url, "detail": "auto"} for url in message.get("images", ())]:
        whole = [*([{"type": "input_text", "text": whole}] if isinstance(whole, str) else whole), *images]
    if text or images:
        yield {"type": "message", "role": role, "content": whole}
    for call in message.get("tool_calls", ()):
        yield {"type": "function_call", "call_id": call["id"], **call["function"]}


def content(prompt: Prompt) -> dict[str, Any]:
    """Left alone, the hosted API would keep every reply."""
    body = {
        "input": [item for number in range(len(prompt.messages)) for item in _items(prompt, number)],
        "store": False,
    }
    body |= (
        {"text": {"format": {"type": "json_schema", "name": "reply", "schema": prompt.schema}}} if prompt.schema else {}
    )
    body |= {"include": ["reasoning.encrypted_content"]} if prompt.keeps_reasoning else {}
    return body | (
        {"tools": [{"type": "function", **tool["function"]} for tool in prompt.tools]} if prompt.tools else {}
    )


class ResponsesReader:
    def __init__(self) -> None:
        self._usage: Any = None

    def read(self, data: bytes, reply: Reply, now: float) -> bool:
        event = decoded(data, _DECODER)
        if event is None:
            return False
        if reply.first_chunk_at is None:
            reply.first_chunk_at = now
        kind, item = event.type, event.item or {}
        if kind in ("response.output_text.delta", "response.refusal.delta"):
            if not event.delta:
                reply.empty_token(now)
                return False
            reply.token(now, str(event.delta))
            return True
        if kind in _CALLS and event.delta:
            reply.token(now, call=reply.call(event.item_id, None, None, event.delta))
        elif event.delta:  # reasoning, which has many names
            reply.unknown({kind: event.delta}, now)
        elif kind == "response.output_item.added":
            _take_call(item, reply, now)
        elif kind == "response.output_item.done" and item.get("type") == "function_call":
            reply.calls_whole_at = now
            call = reply.calls.get(str(item.get("id") or item.get("call_id")))
            if call is None:
                _take_call(item, reply, now)
            elif not call.pieces:  # some servers give the arguments only here
                reply.token(now, call=call.add(item.get("call_id"), None, item.get("arguments")))
        elif kind == "response.output_item.done" and item.get("type") == "reasoning":
            reply.kept[len(reply.kept)] = item
        elif kind in _ENDS:
            self._end(event.response or {}, kind.removeprefix("response."), reply, now)
        elif event.object == "response":  # a whole reply, not streamed
            whole = json.loads(data.decode(errors="replace"))
            _take_whole(_objects(whole.get("output")), reply, now)
            self._end(whole, "completed", reply, now)
        elif event.error or kind == "error":
            reply.error(event.error or json.loads(data.decode(errors="replace")))
        return False

    def _end(self, response: dict[str, Any], status: str, reply: Reply, now: float) -> None:
        """The status holds, whatever the event is called."""
        self._usage, status = response.get("usage"), response.get("status") or status
        reply.id, reply.served_by = response.get("id"), (response.get("model"),)
        if status == "failed" or response.get("error"):
            return reply.error(response.get("error") or "the response failed")
        why = next((str(each.get("reason")) for each in _objects([response.get("incomplete_details")])), "length")
        status, why = ("incomplete", str(status)) if status not in ("completed", "incomplete") else (status, why)
        reply.finish(why if status == "incomplete" else "tool_calls" if reply.calls else UNSAID, now)
        reply.close()

    def usage(self) -> Usage:
        return Usage(
            input=count(self._usage, "input_tokens") or None,
            output=count(self._usage, "output_tokens") or None,
            cached=count(self._usage, "input_tokens_details", "cached_tokens"),
            written=count(self._usage, "input_tokens_details", "cache_write_tokens") or None,
            reasoning=count(self._usage, "output_tokens_details", "reasoning_tokens") or None,
        )


def _objects(value: Any) -> list[dict[str, Any]]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def _take_call(item: dict[str, Any], reply: Reply, now: float) -> None:
    if item.get("type") == "function_call" and item.get("name"):
        key = str(item.get("id") or item.get("call_id"))
        reply.token(now, call=reply.call(key, item.get("call_id"), item["name"], item.get("arguments")))


def _take_whole(items: list[dict[str, Any]], reply: Reply, now: float) -> None:
    for item in items:
        _take_call(item, reply, now)
        reply.kept |= {len(reply.kept): item} if item.get("type") == "reasoning" else {}
        pieces = _objects(item.get("content")) or _objects(item.get("summary"))
        if text := "".join(str(part.get("text") or part.get("refusal") or "") for part in pieces):
            reply.token(now, *(("", text) if item.get("type") == "reasoning" else (text,)))


reader = ResponsesReader
