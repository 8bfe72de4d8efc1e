"""OpenAI's embeddings. Each message of a prompt is one input. Vectors are counted and checked, and never decoded."""

from collections import Counter
from typing import Any

import msgspec

from bench_core.apis.reply import Malformed, Prompt, Reply, count
from bench_core.apis.usage import Usage

ROUTE = "embeddings"
HEADERS: dict[str, str] = {}
LENGTH_FIELDS = ("",)
STREAM_FIELDS: dict[str, Any] = {}
HOSTED_FIELDS: dict[str, Any] = {}
OPTIONAL_FIELDS = {"encoding_format": "base64"}  # a quarter of the bytes, as OpenAI's own SDK asks for
TEXT_EVENT = b""
TEXT_KEYS: tuple[bytes, ...] = ()


class _Vector(msgspec.Struct, gc=False):
    index: int | None = None
    embedding: msgspec.Raw = msgspec.Raw(b"null")


class _Body(msgspec.Struct):
    data: list[_Vector] = []
    usage: Any = None
    model: Any = None
    error: Any = None


_DECODER = msgspec.json.Decoder(_Body)


def content(prompt: Prompt) -> dict[str, Any]:
    return {"input": [message["content"] for message in prompt.messages]}


def _size(vector: bytes) -> int:
    """0 for one that is empty, or holds something other than numbers."""
    if vector.startswith(b'"'):
        return len(vector) - 2 - vector.count(b"\\")
    return 0 if b"n" in vector or b"," not in vector else vector.count(b",") + 1


class VectorReader:
    def __init__(self) -> None:
        self._usage: Any = None

    def read(self, data: bytes, reply: Reply, now: float) -> bool:
        try:
            body = _DECODER.decode(data)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            raise Malformed("the reply is not the JSON of embeddings") from None
        reply.first_chunk_at, reply.served_by, self._usage = now, (body.model,), body.usage
        sizes = {
            at if each.index is None else each.index: _size(bytes(each.embedding)) for at, each in enumerate(body.data)
        }
        reply.results = max(Counter(filter(None, sizes.values())).values(), default=0)  # of the usual size
        if body.error:
            reply.error(body.error)
        return False

    def usage(self) -> Usage:
        return Usage(input=count(self._usage, "prompt_tokens") or count(self._usage, "total_tokens") or None)


reader = VectorReader
