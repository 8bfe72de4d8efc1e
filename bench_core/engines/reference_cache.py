"""The reference server's prefix cache. A word is a token. When it is full, the ends of the oldest texts go first."""

from collections import OrderedDict
from itertools import takewhile

_PAGE = 256  # words


class PrefixCache:
    def __init__(self, room: int) -> None:
        self._room = room
        self._pages: OrderedDict[int, tuple[str, int, int]] = OrderedDict()  # the text, its tokens, and its opening
        self._by_opening: dict[int, int] = {}  # the page that was last seen to begin so, after the same pages

    def take(self, texts: list[str]) -> int:
        """Keeps these texts, and returns how many of their leading tokens it had."""
        key, hits, is_hit, path = 0, 0, True, []
        for words in (text.split(" ") for text in texts):
            for page in (words[at : at + _PAGE] for at in range(0, len(words), _PAGE)):
                text = " ".join(page)
                key, opening = hash((key, text)), hash((key, text[:40]))
                if key in self._pages:
                    hits += len(page) * is_hit
                else:
                    if is_hit and opening in self._by_opening:
                        pairs = zip(self._pages[self._by_opening[opening]][0].split(" "), page, strict=False)
                        hits += len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
                    self._pages[key], self._by_opening[opening], is_hit = (text, len(page), opening), key, False
                    self._room -= len(page)
                path.append(key)
        for key in reversed(path):
            self._pages.move_to_end(key)
        while self._room < 0:
            key, (_, tokens, opening) = self._pages.popitem(last=False)
            self._room += tokens
            if self._by_opening.get(opening) == key:
                del self._by_opening[opening]
        return hits
