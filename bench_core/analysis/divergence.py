"""Whether two sets of greedy replies to the same prompts are the same. Sums in another order flip near ties."""

import math
from itertools import islice
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bench_core.analysis import statistics
from bench_core.record.schema import LOGPROB_STEP

SAME, DIFFERS, CANNOT_TELL = "same", "differs", "cannot_tell"
MEASURED = (
    "kl",
    "kl_low",
    "kl_high",
    "control_kl",
    "top_token_share",
    "breaks",
    "identical_share",
    "first_divergence_p50",
)
_FEWEST_PROMPTS = 8
_NEAR_TIE = 1.0  # nats; no rounding makes a model choose a token that is this much less likely
_FEWEST_BREAKS = 2
_NOT_GREEDY = 0.05  # of the positions
_EARLY_WORDS, _EARLY_SHARE = 3, 0.25  # rounding parts a few texts in a hundred this soon
_TEXT_MARGIN = 0.05
_PLACES = 6  # the stored logprobs are too coarse for more


class Said(NamedTuple):
    """One reply, as hashes."""

    request: int
    input_tokens: float
    is_degenerate: bool
    is_at_limit: bool
    words: list[int]
    tokens: list[int]
    tops: list[dict[int, float]]  # for each token, the logprobs of the likeliest


Replies = dict[int, list[Said]]  # by prompt, in the order sent
Pairs = list[tuple[Said, Said]]


def replies_of(ok: pd.DataFrame, kept: dict[int, dict[str, Any]]) -> Replies:
    found: Replies = {}
    rows = ok[["request", "item", "input_tokens", "degenerate", "finish_reason"]].fillna({"degenerate": False})
    for row in rows.itertuples():
        if own := kept.get(row.request):
            entries = iter(zip(own["top_hashes"] or (), own["top_costs"] or (), strict=False))
            tops = [
                {token: -cost * LOGPROB_STEP for token, cost in islice(entries, n)} for n in own["top_counts"] or ()
            ]
            about = (row.request, row.input_tokens, row.degenerate, row.finish_reason == "length")
            found.setdefault(int(row.item), []).append(
                Said(*about, own["word_hashes"], own["token_hashes"] or [], tops)
            )
    return found


def kl(base: dict[int, float], other: dict[int, float]) -> float:
    """Over the first one's top tokens, and one bucket for the rest. Unknown odds are taken in the second's favour."""
    p = np.exp(list(base.values()))
    least, is_known = math.exp(min(other.values())), np.array([token in other for token in base])
    q = np.array([math.exp(other[token]) if token in other else min(least, math.exp(base[token])) for token in base])
    spare = max(1 - sum(map(math.exp, other.values())), 1e-4)  # the stored logprobs are rounded
    q[~is_known] *= min(1, spare / (q[~is_known].sum() or 1))
    p, q = (np.append(each, max(1 - each.sum(), 1e-4)) for each in (p, q))
    p, q = p / p.sum(), q / q.sum()
    return float((p * np.log(p / q)).sum())


def _shared(first: list[int], second: list[int]) -> int:
    return next(
        (at for at, (a, b) in enumerate(zip(first, second, strict=False)) if a != b), min(len(first), len(second))
    )


def _positions(base: Said, other: Said) -> list[int]:
    """While the two share their text, and the first token that differs. Past it the contexts differ."""
    count = min(_shared(base.tokens, other.tokens) + 1, len(base.tokens), len(other.tokens))
    return [at for at in range(count) if base.tops[at] and other.tops[at]]


def _is_break(base: Said, other: Said) -> bool:
    """Whether the replies part where there was no near tie. One may do so by ending."""
    at = _shared(base.tokens, other.tokens)
    shorter, longer = sorted((base, other), key=lambda said: len(said.tokens))
    if at == len(shorter.tokens) < len(longer.tokens) - 1:  # some servers list the token that ends a reply
        first, second, *_ = *sorted(longer.tops[at].values(), reverse=True), None, None
        return not shorter.is_at_limit and first is not None and second is not None and first - second > _NEAR_TIE
    if at not in _positions(base, other):
        return False
    top = base.tops[at]
    return max(top.values()) - top.get(other.tokens[at], min(top.values())) > _NEAR_TIE


def _kl_of(pairs: Pairs) -> tuple[float, float | None, float | None]:
    each = [[kl(a.tops[at], b.tops[at]) for at in _positions(a, b)] for a, b in pairs]
    return statistics.clustered_ratio(np.array(list(map(sum, each))), np.array(list(map(len, each))))


def _is_greedy(replies: Replies) -> bool:
    chosen = (
        (token, top) for each in replies.values() for token, top in zip(each[0].tokens, each[0].tops, strict=True)
    )
    misses = [top.get(token, -math.inf) < max(top.values()) - 0.1 for token, top in chosen if top]
    return not misses or bool(np.mean(misses) <= _NOT_GREEDY)


def _why_only_text(pairs: Pairs) -> str | None:
    if 2 * sum(bool(_positions(a, b)) for a, b in pairs) <= len(pairs):
        return "a server gave no logprobs"
    if sum(abs(a.input_tokens - b.input_tokens) > 0 for a, b in pairs) > 0.1 * len(pairs):
        return "the two count the same prompts differently, so their tokenizers or templates differ"
    return None


def _early(pairs: Pairs) -> int:
    return sum(a.words != b.words and _shared(a.words, b.words) < _EARLY_WORDS for a, b in pairs)


def _twice(replies: Replies) -> Pairs:
    return [(each[0], each[1]) for each in replies.values() if len(each) > 1]


def compared(base: Replies, other: Replies, margin: float) -> dict[str, Any]:
    """`base` against itself, sent twice, is the control. With `other` as `base`, that is all there is."""
    control = _twice(base)
    pairs = control if other is base else [(base[item][0], other[item][0]) for item in sorted(base.keys() & other)]
    found: dict[str, Any] = {"verdict": CANNOT_TELL, "reason": None, "test": None, "prompts": len(pairs)}
    found |= dict.fromkeys(MEASURED) | {"parted": []}
    if len(pairs) < _FEWEST_PROMPTS:
        return found | {"reason": f"under {_FEWEST_PROMPTS} prompts were answered by both"}
    weaker = _why_only_text(pairs)
    texts = [(a.words, b.words) if weaker else (a.tokens, b.tokens) for a, b in pairs]
    parted = sorted(
        (_shared(*two), a.request, b.request) for two, (a, b) in zip(texts, pairs, strict=True) if two[0] != two[1]
    )
    found |= {"test": "text" if weaker else "logprobs", "identical_share": 1 - len(parted) / len(pairs)}
    found |= {"first_divergence_p50": median(at + 1 for at, *_ in parted) if parted else None}
    found["parted"] = [[str(a), str(b)] for _, a, b in parted[:3]]  # the requests of the replies that part soonest
    noisy = max((_early(each) / len(each) for each in (control, _twice(other)) if each), default=0)
    if not (_is_greedy(base) and _is_greedy(other)) or (weaker and noisy > _EARLY_SHARE):
        return found | {"reason": "a server does not always choose its likeliest token, as temperature 0 asks"}
    return found | (_by_text(pairs, control, noisy, weaker) if weaker else _by_logprobs(pairs, control, margin))


def _by_logprobs(pairs: Pairs, control: Pairs, margin: float) -> dict[str, Any]:
    pairs, control = ([pair for pair in each if _positions(*pair)] for each in (pairs, control))
    (value, low, high), (usual, _, usual_high) = _kl_of(pairs), _kl_of(control) if control else (0.0, None, None)
    breaks, usual_breaks = (sum(_is_break(*pair) for pair in each) for each in (pairs, control))
    same_top = [a.tokens[at] == b.tokens[at] for a, b in pairs for at in _positions(a, b)]
    verdict, reason = CANNOT_TELL, "the interval reaches from within the margin to beyond it. More prompts would tell"
    if (low or 0) > (usual_high or usual) + margin or (breaks >= _FEWEST_BREAKS and not usual_breaks):
        verdict, reason = DIFFERS, ""
    elif usual > 5 * margin:
        reason = "the baseline differs too much from itself"
    elif (high or value) <= usual + margin and breaks <= usual_breaks:
        verdict, reason = SAME, ""
    sizes = {"kl": value, "kl_low": low, "kl_high": high, "control_kl": usual}
    measured = {name: size and round(max(size, 0), _PLACES) for name, size in sizes.items()}
    return measured | {
        "breaks": breaks,
        "verdict": verdict,
        "reason": reason or None,
        "top_token_share": float(np.mean(same_top)),
    }


def _by_text(pairs: Pairs, control: Pairs, noisy: float, why: str) -> dict[str, Any]:
    def lost(each: Pairs) -> tuple[float, float | None, float | None]:
        """The share of the words that come after the texts part."""
        sizes = np.array([max(len(a.words), len(b.words), 1) for a, b in each])
        return statistics.clustered_ratio(
            np.array(
                [
                    0 if a.words == b.words else n - _shared(a.words, b.words)
                    for (a, b), n in zip(each, sizes, strict=True)
                ]
            ),
            sizes,
        )

    broken = sum(b.is_degenerate and not a.is_degenerate and _shared(a.words, b.words) < _EARLY_WORDS for a, b in pairs)
    verdict = CANNOT_TELL
    if statistics.wilson(_early(pairs), len(pairs))[0] > noisy + _EARLY_SHARE or broken >= _FEWEST_BREAKS:
        verdict = DIFFERS
    elif (lost(pairs)[2] or 0) <= min(lost(control)[0] if control else 0, _EARLY_SHARE) + _TEXT_MARGIN:
        verdict = SAME
    return {"verdict": verdict, "reason": f"only the texts were compared, which is the weaker test, because {why}"}
