"""The script of one load in one block: the turns that conversation number N sends."""

import math
import random
from collections.abc import Mapping
from functools import cache
from itertools import accumulate
from typing import Any

from msgspec import Struct

from bench_core.shapes import AnyLoad
from bench_core.shapes.load import Length, Load, typical
from bench_core.shapes.stage import WARMUP_FROM
from bench_core.workload import files, images, traces
from bench_core.workload.files import Item
from bench_core.workload.materials import Material, context_needed
from bench_core.workload.messages import Messages
from bench_core.workload.synthetic import MIN_WORDS, PromptSizing, Writer

_WARMUP_SHIFT = 1 << 23  # keeps a warm-up's prefix from a measured one's, also when only three words are spelt
LOAD_SHIFT = (1 << 32) + (1 << 20)  # does the same for the loads of one recipe


def drawn(spread: Mapping[str, Any], rng: random.Random) -> float:
    """Uniform from min to max, or log-normal and cut at those."""
    if spread["mean"] is None:
        return float((rng.randint if isinstance(spread["max"], int) else rng.uniform)(spread["min"], spread["max"]))
    variance = math.log1p((spread["stddev"] / spread["mean"]) ** 2)
    value = rng.lognormvariate(math.log(spread["mean"]) - variance / 2, math.sqrt(variance))
    return float(min(max(value, spread["min"]), spread["max"]))


def too_short(load: Load, sizing: PromptSizing) -> str | None:
    """Why this target's chat template leaves no room for the load's prompts, if it does not."""
    tokens, shared = typical(load.input_tokens), load.shared_tokens or 0
    if tokens is None or load.HAS_TURNS or sizing.words_for(tokens) - shared >= MIN_WORDS:
        return None
    least = sizing.shortest + shared
    return f"the chat template takes {sizing.overhead:.0f} tokens here; raise input_tokens to {least} or more"


class Workload(Struct, kw_only=True):
    """All that a worker needs to make the script of one load."""

    seed: int
    nonce: int
    load: AnyLoad
    sizing: PromptSizing
    material: Material
    prefixed: bool  # whether a user's prompt gets a unique prefix


class Turn(Struct):
    """What one request adds to its conversation."""

    messages: Messages
    input_tokens: int | None
    output_tokens: int
    item: int | None = None
    expected: str | None = None
    words: int | None = None  # of a text whose tokens we have not counted
    marks: dict[int, list[int]] = {}  # as in apis.Prompt
    tools: list[dict[str, Any]] = []
    schema: dict[str, Any] | None = None
    # Only in a conversation of several turns:
    wait_s: float = 0.0  # before it
    reply: dict[str, Any] | None = None  # recorded or made up, for a history that does not take the live one
    is_whole: bool = False  # its messages are the whole prompt
    seen_share: float | None = None  # of its prompt that was sent before, where the history does not tell


def marks_at(cuts: list[int], pieces: list[str]) -> dict[int, list[int]]:
    """Those of a prompt of one message, after so many of its pieces. Each piece ends in a space, or is empty."""
    ends = list(accumulate(map(len, pieces)))
    marks = sorted({ends[count - 1] - 1 for count in cuts if count <= len(ends) and ends[count - 1]})
    return {0: marks} if marks else {}


class Script:
    def __init__(self, workload: Workload) -> None:
        self._work = workload
        needed = context_needed(workload.load, workload.material, generous=False)
        self._words = cache(lambda at: workload.material.items[at].words)
        self._writer = Writer(workload.seed, workload.sizing, needed)
        in_items = (message.get("images") for item in workload.material.items for message in item.messages)
        self.has_images = bool(workload.load.images or any(in_items))

    def __getitem__(self, index: int) -> list[Turn]:
        load = self._work.load
        turn = self._batch(index, load.batch) if load.batch else self._only_turn(index)
        turn.schema = turn.schema or load.json_schema
        if self.has_images:
            turn.messages = self._with_images(turn.messages, f"{self._work.nonce}/{index}", index)
            turn.words, turn.input_tokens = turn.words or Item(turn.messages).words, None  # the server sizes images
        return [turn]

    def _batch(self, index: int, size: int) -> Turn:
        """Each input is a message."""
        first = WARMUP_FROM + (index - WARMUP_FROM) * size if index >= WARMUP_FROM else index * size
        turns = [self._only_turn(first + at) for at in range(size)]
        messages = [files.ask(Item(turn.messages).text).messages[0] for turn in turns]
        tokens, words = (sum(getattr(turn, name) or 0 for turn in turns) or None for name in ("input_tokens", "words"))
        return Turn(messages, tokens, 0, words=words)

    def _with_images(self, messages: Messages, seed: str, index: int) -> Messages:
        wanted, pictures = self._work.load.images, self._work.material.pictures

        def own(url: str, *key: int) -> str:
            return images.marked(url, f"{seed}/{key}") if self._work.prefixed else url

        messages = [
            message | {"images": [own(url, at, n) for n, url in enumerate(message["images"])]}
            if "images" in message
            else message
            for at, message in enumerate(messages)
        ]
        more = (
            [
                own(pictures[(index * wanted.count + n) % len(pictures)], n)
                if pictures
                else images.generated(wanted.width, wanted.height, f"{seed}/{n}")
                for n in range(wanted.count)
            ]
            if wanted
            else []
        )
        last = max(at for at, message in enumerate(messages) if message["role"] == "user")
        return [
            m | {"images": [*m.get("images", ()), *more]} if at == last and more else m for at, m in enumerate(messages)
        ]

    def _only_turn(self, index: int) -> Turn:
        work, load, source = self._work, self._work.load, self._work.material
        is_warmup = index >= WARMUP_FROM
        number = work.nonce + (index - WARMUP_FROM + _WARMUP_SHIFT if is_warmup else index)
        if source.trace:
            arrival = source.trace[0 if is_warmup else index]
            tokens = max(arrival.input_tokens, work.sizing.shortest)
            pieces = self._replayed(
                traces.Arrival(0, 0, 0) if is_warmup else arrival, number, index, work.sizing.words_for(tokens)
            )
            marks = marks_at([] if is_warmup else arrival.cuts, pieces)
            return Turn(files.ask("".join(pieces).rstrip()).messages, tokens, arrival.output_tokens, marks=marks)
        output = self._length(load.output_tokens, index, "output")
        shared = load.shared_tokens or 0
        opening = f"{self._writer.passage(work.nonce - 1, 0, shared)} " if shared else ""
        marks = {0: [len(opening) - 1]} if opening else {}
        if source.items:
            at = (WARMUP_FROM - 1 - index if is_warmup else index) % len(source.items)  # warm-ups take the last ones
            item = source.items[at]
            first, *rest = item.messages
            if work.prefixed:
                first = first | {"content": f"{opening}{self._writer.prefix(number)}\n{first['content']}"}
            limit, words = item.limit or output, self._words(at)
            return Turn([first, *rest], None, limit, at, item.expected, words, marks, item.tools, item.schema)
        tokens = max(self._length(load.input_tokens, index, "input"), work.sizing.shortest)
        text = opening + self._writer.passage(
            number, index, work.sizing.words_for(tokens) - shared, asks=load.generates and not load.json_schema
        )
        return Turn([{"role": "user", "content": text}], tokens, output, marks=marks)

    def _length(self, length: Length | None, index: int, side: str) -> int:
        if not isinstance(length, dict):
            return length or 0
        return round(drawn(length, random.Random(f"{self._work.seed}/{side}/{index}")))

    def _replayed(self, arrival: traces.Arrival, number: int, index: int, words: int) -> list[str]:
        """Equal ids give equal blocks of text, within this attempt only."""
        pieces = []
        for block in arrival.shared:
            if (count := min(words, arrival.block_tokens)) > 0:
                pieces.append(self._writer.passage(self._work.nonce - 1 - block, block, count))
                words -= count
        return [f"{piece} " for piece in ([*pieces, self._writer.passage(number, index, words)] if words else pieces)]
