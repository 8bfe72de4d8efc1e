"""How the reference server reads a request, and words a reply, in each API."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from bench_core.engines.reference_model import Token


class Counts(NamedTuple):
    input: int
    cached: int
    output: int
    reasoning: int
    is_cut: bool = True  # by its limit


def chunk(payload: object, name: str = "") -> bytes:
    opening = f"event: {name}\n" if name else ""
    data = f"{opening}data: {payload if isinstance(payload, str) else json.dumps(payload)}\n\n".encode()
    return b"%x\r\n%b\r\n" % (len(data), data)


def _typed(kind: str, **fields: Any) -> bytes:
    return chunk({"type": kind, **fields}, kind)


def texts_of(value: Any) -> list[str]:
    """The texts of a prompt in their order, from a body of any API."""
    if isinstance(value, dict):
        keys = ("system", "messages", "input", "prompt", "reasoning_content", "thinking", "content", "text", "output")
        return [text for key in keys for text in texts_of(value.get(key))]
    if isinstance(value, list):
        return [text for each in value for text in texts_of(each)]
    return [value.strip()] if isinstance(value, str) and value.strip() else []


class Chat:
    has_template = True

    def __init__(self, name: str, counts: Counts, model: str = "reference") -> None:
        self.counts, self.about = counts, {"id": name, "model": model}
        self.finish = "length" if counts.is_cut else "stop"

    def opening(self) -> bytes:
        return chunk({"choices": [{"delta": {"role": "assistant"}}]})

    def _choice(self, text: str, key: str, field: str = "content") -> dict[str, Any]:
        return {key: {field: text}}

    def piece(self, text: str, is_thought: bool = False, tokens: Sequence[Token] = ()) -> bytes:
        choice = self._choice(text, "delta", "reasoning_content" if is_thought else "content")
        if any(token.top for token in tokens):
            tops = ([{"token": text, "logprob": value} for text, value in token.top] for token in tokens)
            choice["logprobs"] = {"content": [top[0] | {"top_logprobs": top} for top in tops]}
        return chunk(self.about | {"choices": [choice | {"finish_reason": None}]})

    def _usage(self) -> dict[str, Any]:
        return {
            "prompt_tokens": self.counts.input,
            "completion_tokens": self.counts.output,
            "prompt_tokens_details": {"cached_tokens": self.counts.cached},
            "completion_tokens_details": {"reasoning_tokens": self.counts.reasoning},
        }

    def ending(self) -> bytes:
        finish = chunk(self.about | {"choices": [self._choice("", "delta") | {"finish_reason": self.finish}]})
        return finish + chunk({"choices": [], "usage": self._usage()}) + chunk("[DONE]")

    def whole(self, text: str) -> dict[str, Any]:
        choice = self._choice(text, "message") | {"finish_reason": self.finish}
        return self.about | {"choices": [choice], "usage": self._usage()}


class Completions(Chat):
    has_template = False

    def opening(self) -> bytes:
        return b""

    def _choice(self, text: str, key: str, field: str = "content") -> dict[str, Any]:
        return {"text": text}


class Messages(Chat):
    @property
    def _reason(self) -> str:
        return "max_tokens" if self.counts.is_cut else "end_turn"

    def opening(self) -> bytes:
        return _typed("message_start", message=self.about | {"usage": self._usage() | {"output_tokens": 0}})

    def piece(self, text: str, is_thought: bool = False, tokens: Sequence[Token] = ()) -> bytes:
        kind = "thinking" if is_thought else "text"
        return _typed("content_block_delta", index=0, delta={"type": f"{kind}_delta", kind: text})

    def _usage(self) -> dict[str, Any]:
        return {
            "input_tokens": self.counts.input - self.counts.cached,
            "cache_read_input_tokens": self.counts.cached,
            "output_tokens": self.counts.output,
            "output_tokens_details": {"thinking_tokens": self.counts.reasoning},
        }

    def ending(self) -> bytes:
        return _typed("message_delta", delta={"stop_reason": self._reason}, usage=self._usage()) + _typed(
            "message_stop"
        )

    def whole(self, text: str) -> dict[str, Any]:
        content = [{"type": "text", "text": text}]
        return self.about | {"type": "message", "content": content, "stop_reason": self._reason, "usage": self._usage()}


class Responses(Chat):
    def opening(self) -> bytes:
        return _typed("response.created", response=self.about)

    def piece(self, text: str, is_thought: bool = False, tokens: Sequence[Token] = ()) -> bytes:
        return _typed(f"response.{'reasoning' if is_thought else 'output'}_text.delta", item_id="item", delta=text)

    def _usage(self) -> dict[str, Any]:
        return {
            "input_tokens": self.counts.input,
            "input_tokens_details": {"cached_tokens": self.counts.cached},
            "output_tokens": self.counts.output,
            "output_tokens_details": {"reasoning_tokens": self.counts.reasoning},
        }

    def ending(self) -> bytes:
        return _typed(f"response.{'incomplete' if self.counts.is_cut else 'completed'}", response=self.whole(""))

    def whole(self, text: str) -> dict[str, Any]:
        output = [{"type": "message", "content": [{"type": "output_text", "text": text}]}]
        cut = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
        cut = cut if self.counts.is_cut else {"status": "completed"}
        return self.about | cut | {"object": "response", "output": output, "usage": self._usage()}


ROUTES = {b"/chat/completions": Chat, b"/completions": Completions, b"/messages": Messages, b"/responses": Responses}
