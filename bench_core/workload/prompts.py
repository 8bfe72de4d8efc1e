"""The script of one load in one block: the turns that conversation number N sends."""

import math
import random
from collections.abc import Mapping
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from msgspec import Struct

from bench_core.errors import BadInput
from bench_core.inputs.text import note
from bench_core.study.recipe import AnyLoad, Length, Load, Recipe, longest, typical
from bench_core.workload import files, grading, tasks, traces
from bench_core.workload.files import Item, Messages
from bench_core.workload.synthetic import MIN_WORDS, PromptSizing, Writer

GENERATED_ITEMS = 200
WARMUP_FROM = 1 << 40  # warm-ups are numbered apart, so that their count changes no measured prompt
_WARMUP_SHIFT = 1 << 23  # keeps a warm-up's prefix from a measured one's, also when only three words are spelt
LOAD_SHIFT = (1 << 32) + (1 << 20)  # does the same for the loads of one recipe


class Material(Struct):
    """What a load reads or generates before anything is sent."""

    items: list[Item] = []
    trace: list[traces.Arrival] = []
    grader: str | None = None


class Materials:
    """Those of one scenario, each made once."""

    def __init__(self, paths: Mapping[str, Path], seed: int) -> None:
        self._paths, self.seed = paths, seed
        self._made: dict[str, Material] = {}

    def of(self, recipe: Recipe, load: Load) -> Material:
        if load.text not in self._made:
            self._made[load.text] = self._make(recipe, load.text)
        return self._made[load.text]

    def context_needed(self, recipe: Recipe, generous: bool) -> int:
        return max(context_needed(load, self.of(recipe, load), generous) for load in recipe.loads.values())

    def _make(self, recipe: Recipe, text: str) -> Material:
        if text == "synthetic":
            return Material()
        if text == "trace":
            return Material(trace=traces.read_trace(self._paths[text]))
        if text != "prompts":
            return Material(tasks.generate(text, recipe.items or GENERATED_ITEMS, self.seed), grader=recipe.grader)
        path = self._paths[text]
        changed = path.exists() and path.stat().st_mtime_ns
        if not recipe.grader:
            items = _read_items(path, recipe.prompt_column, (), changed)
            return Material(random.Random(self.seed).sample(items, len(items)))
        answers = (recipe.answer_column,) if recipe.answer_column else files.ANSWER_COLUMNS
        items = _read_items(path, recipe.prompt_column, answers, changed)
        grader = recipe.grader
        if grader == "text" and all(grading.WORKED_ANSWER.search(item.expected or "") for item in items):
            note(f"{path.name}: each answer ends in #### and a number, so replies are graded by their final number.")
            grader = "number"
        for number, item in enumerate(items, 1):
            if not grading.is_gradable(grader, item.expected or ""):
                raise BadInput(f"{path.name}: the expected answer of item {number} is not valid {grader}.")
        return Material(items[: recipe.items], grader=grader)


@lru_cache(maxsize=4)
def _read_items(path: Any, column: str | None, answers: tuple[str, ...], changed: int) -> list[Item]:
    return files.read_items(path, column, answers)


def context_needed(load: Load, source: Material, generous: bool) -> int:
    """Tokens of the load's longest request. A user's text is not counted yet, so it is bounded from one side."""
    if source.trace:
        return max(arrival.input_tokens + arrival.output_tokens for arrival in source.trace)
    if source.items:
        sizes = (len(item.text.encode()) // 2 + 128 if generous else len(item.text.split()) for item in source.items)
        return max(sizes) + (load.shared_tokens or 0) + longest(load.output_tokens)
    return longest(load.input_tokens) + longest(load.output_tokens)


def too_short(load: Load, sizing: PromptSizing) -> str | None:
    """Why this target's chat template leaves no room for the load's prompts, if it does not."""
    tokens, shared = typical(load.input_tokens), load.shared_tokens or 0
    if tokens is None or sizing.words_for(tokens) - shared >= MIN_WORDS:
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


class Script:
    def __init__(self, workload: Workload) -> None:
        self._work = workload
        needed = context_needed(workload.load, workload.material, generous=False)
        self._words = cache(lambda at: workload.material.items[at].words)
        self._writer = Writer(workload.seed, workload.sizing, needed)

    def __getitem__(self, index: int) -> list[Turn]:
        return [self._only_turn(index)]

    def _only_turn(self, index: int) -> Turn:
        work, load, source = self._work, self._work.load, self._work.material
        is_warmup = index >= WARMUP_FROM
        number = work.nonce + (index - WARMUP_FROM + _WARMUP_SHIFT if is_warmup else index)
        if source.trace:
            arrival = source.trace[0 if is_warmup else index]
            tokens = max(arrival.input_tokens, work.sizing.shortest)
            text = self._replayed(
                traces.Arrival(0, 0, 0) if is_warmup else arrival, number, index, work.sizing.words_for(tokens)
            )
            return Turn(files.ask(text).messages, tokens, arrival.output_tokens)
        output = self._length(load.output_tokens, index, "output")
        shared = load.shared_tokens or 0
        opening = f"{self._writer.passage(work.nonce - 1, 0, shared)} " if shared else ""
        if source.items:
            at = (WARMUP_FROM - 1 - index if is_warmup else index) % len(source.items)  # warm-ups take the last ones
            first, *rest = source.items[at].messages
            if work.prefixed:
                first = first | {"content": f"{opening}{self._writer.prefix(number)}\n{first['content']}"}
            return Turn([first, *rest], None, output, at, source.items[at].expected, self._words(at))
        tokens = max(self._length(load.input_tokens, index, "input"), work.sizing.shortest)
        text = opening + self._writer.passage(number, index, work.sizing.words_for(tokens) - shared, asks=True)
        return Turn([{"role": "user", "content": text}], tokens, output)

    def _length(self, length: Length | None, index: int, side: str) -> int:
        if not isinstance(length, dict):
            return length or 0
        rng = random.Random(f"{self._work.seed}/{side}/{index}")
        if length["mean"] is None:
            return rng.randint(length["min"], length["max"])
        variance = math.log1p((length["stddev"] / length["mean"]) ** 2)
        drawn = rng.lognormvariate(math.log(length["mean"]) - variance / 2, math.sqrt(variance))
        return int(min(max(round(drawn), length["min"]), length["max"]))

    def _replayed(self, arrival: traces.Arrival, number: int, index: int, words: int) -> str:
        """Equal ids give equal blocks of text, within this attempt only."""
        pieces = []
        for block in arrival.shared:
            if (count := min(words, arrival.block_tokens)) > 0:
                pieces.append(self._writer.passage(self._work.nonce - 1 - block, block, count))
                words -= count
        return " ".join([*pieces, self._writer.passage(number, index, words)] if words else pieces)
