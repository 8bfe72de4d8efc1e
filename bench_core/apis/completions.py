"""OpenAI's plain completions: one text in, with no chat template. Its events are read as chat's are."""

from typing import Any

from bench_core.apis import chat
from bench_core.apis.reply import Prompt

ROUTE = "completions"
HEADERS: dict[str, str] = {}
LENGTH_FIELDS = chat.LENGTH_FIELDS
STREAM_FIELDS = chat.STREAM_FIELDS
HOSTED_FIELDS: dict[str, Any] = {}
TEXT_EVENT = b""
TEXT_KEYS = (b'"text":', b'"text": ')

reader = chat.reader


def content(prompt: Prompt) -> dict[str, Any]:
    return {"prompt": "\n\n".join(message["content"] for message in prompt.messages)} | chat.response_format(prompt)


def logprob_fields(count: int) -> dict[str, Any]:
    return {"logprobs": count}
