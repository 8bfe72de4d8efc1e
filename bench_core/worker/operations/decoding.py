"""How many tokens were decoded between a reply's first and last event, by the evidence of the events themselves.

A server's usage is one witness, and it can count tokens that were never sent, or miss some that were. Arrival
times can be a proxy's, and not the engine's.
"""

import re
from typing import NamedTuple

import numpy as np

from bench_core.apis.reply import Reply
from bench_core.apis.usage import Usage

TOLERANCE = 0.05  # two counts within this share of each other agree
_SAME_ARRIVAL_S = (0.0001, 0.001)  # the least and the most by which events of one arrival may be apart
_ONE_TOKEN_EACH = 0.95  # of the events, for a stream to be taken as one token an event
_PIECES = re.compile(r" ?[A-Za-z]+|\s+(?!\S)| ?[^\sA-Za-z]|\s").findall
_IS_ONE_PIECE = re.compile(r"\W?[A-Za-z]*| ?\d{1,3}| ?[^\w\s]+\s*|\s+", re.A).fullmatch


class Decoding(NamedTuple):
    timed: int | None  # tokens after the first arrival; 0 withholds the speed, and None leaves it to N - 1
    unexplained: int = 0  # what usage counts beyond the events, or falls short of them
    largest_lump: int | None = None  # the most tokens that came at one moment, if more than one


def _most_tokens(text: str) -> float:
    """What a usual tokenizer makes of this text at the most: long words split, and rare letters go by the byte."""
    pieces = (piece.strip() for piece in _PIECES(text))
    return max(
        1,
        sum(
            1 + max(len(piece) - 6, 0) / 4 if piece.isascii() else len(piece.encode(errors="replace"))
            for piece in pieces
        ),
    )


def fewest_tokens(reply: Reply) -> int:
    """Each event with text holds a token, and so does each word."""
    words = len("".join(reply.all_texts()).split())
    return max(len(reply.times) - len(reply.empty), words)


def _arrivals(times: list[float]) -> np.ndarray:
    """For each event, the number of its arrival. Events that were forwarded together share one."""
    gaps = np.diff(times)
    least, most = _SAME_ARRIVAL_S
    together_s = min(max((times[-1] - times[0]) / len(gaps) / 10, least), most)
    return np.concatenate([[0], np.cumsum(gaps > together_s)])


def _running(reply: Reply) -> np.ndarray | None:
    """The tokens of each event, from the server's running count, if that is one."""
    if len(reply.counts) != len(reply.times):
        return None
    each = np.diff(reply.counts, prepend=0)
    return each if each.min() >= 0 and (each > 0).mean() >= 1 - TOLERANCE else None


def _by_text(reply: Reply, tokens: int, is_engine_s_time: bool) -> tuple[np.ndarray, int]:
    """The tokens of each event, and how many of `tokens` the events cannot have held."""
    texts = reply.all_texts()
    single = [_IS_ONE_PIECE(text) is not None for text in texts]
    if sum(single) >= _ONE_TOKEN_EACH * len(texts):
        sizes = np.array(
            [1 if is_single else _most_tokens(text) for text, is_single in zip(texts, single, strict=True)], float
        )
    else:
        sizes = np.array([_most_tokens(text) for text in texts], float)
    surplus = tokens - sizes.sum()
    if surplus <= 0 or is_engine_s_time:
        return sizes * tokens / sizes.sum(), 0
    # The end-of-text token is counted, and never sent.
    unexplained = round(surplus) - (reply.finish_reason != "length")
    return sizes, unexplained if unexplained > TOLERANCE * tokens else 0


def decoding(reply: Reply, usage: Usage, tokens: int) -> Decoding:
    """`tokens` is the count less any reasoning that is known to be hidden."""
    events = len(reply.times)
    if (fewest := fewest_tokens(reply)) > (1 + TOLERANCE) * tokens:
        return Decoding(0, tokens - fewest)
    if events < 2:
        return Decoding(None)
    span_s, unexplained = reply.times[-1] - reply.times[0], 0
    if (each := _running(reply)) is not None:
        each[0] = min(each[0], _most_tokens(reply.all_texts()[0]))  # any others sent no event
    elif events >= tokens:
        each = np.full(events, tokens / events)
    else:
        is_engine_s_time = usage.decode_s is not None and abs(usage.decode_s - span_s) <= TOLERANCE * span_s
        each, unexplained = _by_text(reply, tokens, is_engine_s_time)
    lumps = np.bincount(_arrivals(reply.times), weights=each)
    largest = round(lumps.max())
    return Decoding(round(lumps[1:].sum()), unexplained, largest if largest > 1 else None)
