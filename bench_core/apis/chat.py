"""OpenAI's chat completions, in every dialect that we know of."""

from typing import Any

import msgspec

from bench_core.apis.reply import Prompt, Reply, Usage, count, decoded, seconds

ROUTE = "chat/completions"
HEADERS: dict[str, str] = {}
LENGTH_FIELDS = ("max_tokens", "max_completion_tokens")
STREAM_FIELDS = {"stream_options": {"include_usage": True}}
TEXT_EVENT = b""
TEXT_KEYS = (b'"content":', b'"content": ')


class Delta(msgspec.Struct, gc=False):
    content: str | list[dict[str, Any]] | None = None
    reasoning: Any = None
    reasoning_content: Any = None
    reasoning_details: Any = None
    refusal: str | None = None
    tool_calls: Any = None
    function_call: Any = None


class Choice(msgspec.Struct, gc=False):
    delta: Delta | None = None
    message: Delta | None = None
    text: str | None = None  # of plain completions
    finish_reason: str | None = None
    error: Any = None


class Event(msgspec.Struct, gc=False):
    choices: list[Choice] | None = None
    usage: dict[str, Any] | None = None
    timings: dict[str, Any] | None = None
    x_groq: dict[str, Any] | None = None
    error: Any = None
    message: Any = None  # with no choices, this is how some servers word an error
    id: Any = None
    model: Any = None
    provider: Any = None


_DECODER = msgspec.json.Decoder(Event)


def content(prompt: Prompt) -> dict[str, Any]:
    return {"messages": prompt.messages} | ({"tools": prompt.tools} if prompt.tools else {})


class ChatReader:
    def __init__(self) -> None:
        self._usage: dict[str, Any] = {}
        self._timings: dict[str, Any] = {}

    def read(self, data: bytes, reply: Reply, now: float) -> bool:
        if data == b"[DONE]":
            reply.close()
            return False
        event = decoded(data, _DECODER)
        if event is None:
            return False
        if reply.first_chunk_at is None:
            reply.first_chunk_at = now
        usage, error, is_plain = event.usage, event.error, False
        if event.choices:
            choice, before = event.choices[0], len(reply.times)
            running = count(usage, "completion_tokens") if usage else None
            is_plain = _take(choice, reply, now) and running is None
            if len(reply.times) == before and _is_empty_token(choice, reply, running):
                reply.empty_token(now)
            if len(reply.times) > before:
                if not before:
                    reply.id, reply.served_by = event.id, (event.model, event.provider)
                if running is not None:
                    reply.counts.append(running)
            if choice.finish_reason:
                reply.finish(choice.finish_reason, now)
            error = error or choice.error
        elif not usage:
            error = error or event.message
        if event.x_groq:
            usage, error = event.x_groq.get("usage") or usage, error or event.x_groq.get("error")
        if usage and isinstance(usage, dict):
            self._usage = usage
        if event.timings:
            self._timings = event.timings
        if error:
            reply.error(error)
        return is_plain

    def usage(self) -> Usage:
        usage, timings = self._usage, self._timings
        total, prompt, completion = (count(usage, f"{name}_tokens") for name in ("total", "prompt", "completion"))
        # Some providers count reasoning in the total but not in the completion.
        unlisted = max(total - prompt - completion, 0) if total and prompt and completion is not None else 0
        computed = count(timings, "prompt_n")
        cached = (
            count(usage, "prompt_tokens_details", "cached_tokens"),
            count(usage, "prompt_cache_hit_tokens"),
            count(timings, "cache_n"),
            max(prompt - computed, 0) if prompt and computed else None,
        )
        return Usage(
            input=prompt or None,
            output=(completion or 0) + unlisted or count(timings, "predicted_n") or None,
            cached=next((value for value in cached if value is not None), None),
            reasoning=count(usage, "completion_tokens_details", "reasoning_tokens") or unlisted or None,
            prefill_s=seconds(timings, "prompt_ms", 0.001) or seconds(usage, "prompt_time", 1),
            decode_s=seconds(timings, "predicted_ms", 0.001) or seconds(usage, "completion_time", 1),
        )


def _is_empty_token(choice: Choice, reply: Reply, running: int | None) -> bool:
    if running is not None and reply.counts:
        return running > reply.counts[-1]
    is_empty = (choice.delta.content if choice.delta else choice.text) == ""
    return is_empty and not choice.finish_reason and not reply.is_finished


def _call_text(delta: Delta, reply: Reply) -> str:
    calls = delta.tool_calls if isinstance(delta.tool_calls, list) else [{"function": delta.function_call}]
    return "".join(
        reply.call(str(call.get("index", at)), call.get("id"), function.get("name"), function.get("arguments"))
        for at, call in enumerate(calls)
        if isinstance(call, dict) and isinstance(function := call.get("function"), dict)
    )


def _take(choice: Choice, reply: Reply, now: float) -> bool:
    """Adds the choice's token to the reply, if it bears one. True if that was plain text."""
    delta = choice.delta or choice.message
    if delta is None:
        if choice.text:
            reply.token(now, choice.text)
        return bool(choice.text)
    text, thought = delta.content, delta.reasoning or delta.reasoning_content
    if text and type(text) is str and not thought:
        reply.token(now, text)
        return True
    if isinstance(text, list):
        thought = thought or [part["thinking"] for part in text if part.get("thinking")]
        text = "".join(str(part.get("text") or "") for part in text)
    if not thought and isinstance(delta.reasoning_details, list):
        details = [part for part in delta.reasoning_details if isinstance(part, dict)]
        thought = "".join(str(part.get("text") or part.get("summary") or "") for part in details)
    text = text or delta.refusal
    if text or thought or delta.tool_calls or delta.function_call:
        reply.token(now, text or "", thought, _call_text(delta, reply))
    return False


reader = ChatReader
