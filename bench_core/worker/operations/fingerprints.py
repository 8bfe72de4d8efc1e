"""What is kept of a reply so that it can be compared with another, and not be read."""

import hashlib
from typing import Any

from bench_core.apis.reply import Reply
from bench_core.record.schema import LOGPROB_STEP, Request

_LEAST_LOGPROB = -100.0


def _token(entry: dict[str, Any]) -> bytes:
    """Its bytes, since servers spell half a character in different ways."""
    try:
        return (
            bytes(entry["bytes"])
            if isinstance(entry.get("bytes"), list)
            else str(entry.get("token")).encode(errors="replace")
        )
    except (TypeError, ValueError):
        return b""


def record(row: Request, reply: Reply, prompt: str) -> None:
    """Only who has the prompt can test a guess at a hash, and equal tokens at two positions hash apart."""
    key = hashlib.sha256(prompt.encode(errors="replace")).digest()

    def hashed(position: int, piece: bytes) -> int:
        return int.from_bytes(hashlib.blake2b(b"%d/%b" % (position, piece), key=key, digest_size=3).digest())

    words = "".join(reply.all_texts()).split()
    row.word_hashes = [hashed(at, word.encode(errors="replace")) for at, word in enumerate(words)]
    tops = [
        {_token(top): top["logprob"] for top in reversed(entry.get("top_logprobs") or ()) if _is_sound(top)}
        for entry in reply.logprobs
    ]
    if any(tops):
        row.token_hashes = [hashed(at, _token(entry)) for at, entry in enumerate(reply.logprobs)]
        row.top_counts = list(map(len, tops))
        row.top_hashes = [hashed(at, token) for at, top in enumerate(tops) for token in top]
        row.top_costs = [
            round(-max(min(value, 0), _LEAST_LOGPROB) / LOGPROB_STEP) for top in tops for value in top.values()
        ]


def _is_sound(top: Any) -> bool:
    return isinstance(top, dict) and type(top.get("logprob")) in (int, float)
