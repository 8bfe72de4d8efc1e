"""Rerank, as Cohere, Jina, vLLM, SGLang and llama-server speak it. Each message of a prompt is one document."""

import json
import math
from typing import Any

from bench_core.apis.reply import Malformed, Prompt, Reply, count
from bench_core.apis.usage import Usage

ROUTE = "rerank"
HEADERS: dict[str, str] = {}
LENGTH_FIELDS = ("",)
STREAM_FIELDS: dict[str, Any] = {}
HOSTED_FIELDS: dict[str, Any] = {}
OPTIONAL_FIELDS: dict[str, Any] = {}
TEXT_EVENT = b""
TEXT_KEYS: tuple[bytes, ...] = ()
_QUERY_WORDS = 6


def content(prompt: Prompt) -> dict[str, Any]:
    """The query is the opening of the first document, and so is as new to the server as that is."""
    documents = [message["content"] for message in prompt.messages]
    return {"query": " ".join((documents[0].split() * _QUERY_WORDS)[:_QUERY_WORDS]), "documents": documents}


def _is_scored(result: Any) -> bool:
    score = result.get("relevance_score", result.get("score")) if isinstance(result, dict) else None
    return isinstance(score, int | float) and math.isfinite(score)


class ScoreReader:
    def __init__(self) -> None:
        self._tokens: int | None = None

    def read(self, data: bytes, reply: Reply, now: float) -> bool:
        try:
            body = json.loads(data)
        except (ValueError, RecursionError):
            raise Malformed("the reply is not the JSON of a rerank") from None
        body = body if isinstance(body, dict) else {"results": body}
        results = list(filter(_is_scored, body["results"] if isinstance(body.get("results"), list) else ()))
        reply.first_chunk_at, reply.served_by = now, (body.get("model"),)
        reply.results = len({str(result.get("index", at)) for at, result in enumerate(results)})
        each = sum(count(result, "meta_info", "prompt_tokens") or 0 for result in results)
        self._tokens = count(body, "usage", "prompt_tokens") or count(body, "usage", "total_tokens") or each or None
        if body.get("error"):
            reply.error(body["error"])
        return False

    def usage(self) -> Usage:
        return Usage(input=self._tokens)


reader = ScoreReader
