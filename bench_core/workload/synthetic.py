"""Synthetic text of an exact length, made of words that are one token each."""

import random
from functools import lru_cache
from itertools import accumulate

from msgspec import Struct

# Each is a single token, with or without a space before it, in the tokenizers of SmolLM2 and GPT-2.
# The preflight holds them against the target's own tokenizer.
WORDS = """
action activity add age air allow area arm art back big bird blue book box build building buy car care case center
change city class clear close cold college color company computer control cost country court create cut dark data
day deep doctor door early effect end event eye face fact fall family fast father few field figure film fire first
fish follow food foot force form free friend full game good great green ground group grow hair hand hard head health
heart high history home hot hour house image include interest issue job key kind land large last law lead leader
learn level life light line list little live long lot love map market matter member mind minute model money month
moon mother move movie music name nation need new news next night north note number offer office oil old open other
own page paper parent part party pass patient pay people person phone picture piece place plan play player point
policy power price problem process product program project public rain raise rate reach read real reason record red
report result return right river road role room run same school season sell send sense service set ship short show
side simple site size slow small soft sound source space stand star state stay step stone stop story street strong
student study sun support system table tax team test thing time town train tree type use value view voice wait walk
wall watch water way week win wind window word work worker world write year young
""".split()  # noqa: SIM905
# Ends each prompt, so that a server which cannot force the output length still has reason to reach it.
REQUEST = "now write a very long story that uses every word above and do not stop"
PREFIX_WORDS = 6
MIN_WORDS = 3  # fewer cannot keep prompts apart
_POOL_WORDS = 20_000


class PromptSizing(Struct):
    """How one target counts a prompt: `overhead` + `per_word` × words, the chat template included."""

    words: list[str] = []
    overhead: float = 0.0
    per_word: float = 1.0
    request_fits: bool = True  # whether REQUEST is one token a word too

    def words_for(self, tokens: int) -> int:
        return round((tokens - self.overhead) / self.per_word)

    @property
    def shortest(self) -> int:
        return round(self.overhead + MIN_WORDS * self.per_word)


@lru_cache(maxsize=2)
def _pool(seed: int, words: tuple[str, ...], size: int) -> tuple[str, list[int]]:
    chosen = random.Random(seed).choices(words, k=size)
    return " ".join(chosen) + " ", [0, *accumulate(len(word) + 1 for word in chosen)]


class Writer:
    """Cuts prompts from one seeded text, so that making one costs a copy and no more."""

    def __init__(self, seed: int, sizing: PromptSizing, longest: int) -> None:
        self._sizing = sizing
        self._text, self._starts = _pool(seed, tuple(sizing.words), _POOL_WORDS + longest)

    def prefix(self, number: int, count: int = PREFIX_WORDS) -> str:
        """Spells a number in words, lowest digit first, so that neighbours differ from their first token on."""
        words, spelt = self._sizing.words, []
        for _ in range(count):
            number, digit = divmod(number, len(words))
            spelt.append(words[digit])
        return " ".join(spelt)

    def passage(self, number: int, index: int, count: int, asks: bool = False) -> str:
        """`count` words: the prefix for `number`, the body for `index`, and the request if it `asks`."""
        ending = REQUEST.count(" ") + 1
        ending *= asks and self._sizing.request_fits and count >= 3 * ending
        start = index * 7919 % _POOL_WORDS
        length = max(count - PREFIX_WORDS - ending, 0)
        body = self._text[self._starts[start] : self._starts[start + length]]
        return f"{self.prefix(number, min(count, PREFIX_WORDS))} {body}{REQUEST if ending else ''}".rstrip()
