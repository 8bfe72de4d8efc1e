"""The prompts of one block: what request number N sends."""

import math
import random
from functools import lru_cache
from typing import Any

from msgspec import Struct

from bench_core.errors import BadInput
from bench_core.record.schema import Point
from bench_core.study.scenarios import Capacity, Quality, Reasoning, Scenario
from bench_core.workload import files, grading, tasks, traces
from bench_core.workload.files import Item, Messages
from bench_core.workload.synthetic import MIN_WORDS, Ruler, Writer

OWN_TASK = "own"
GENERATED_ITEMS = 200
WARMUP_FROM = 1 << 40  # warm-ups are numbered apart, so that their count changes no measured prompt
_WARMUP_SHIFT = 1 << 23  # keeps a warm-up's prefix from a measured one's, also when only three words are spelt


class Material(Struct):
    """What a scenario reads or generates before anything is sent."""

    items: list[Item] = []
    trace: list[traces.Arrival] = []
    grader: str | None = None


def material(scenario: Scenario, task: str | None, seed: int) -> Material:
    path = getattr(scenario, "prompts", None)
    if isinstance(scenario, Quality) and path:
        names = (scenario.answer_column,) if scenario.answer_column else files.ANSWER_COLUMNS
        items = _read_items(path, scenario.prompt_column, names, path.exists() and path.stat().st_mtime_ns)
        for number, item in enumerate(items, 1):
            if not grading.is_gradable(scenario.grader, item.expected or ""):
                raise BadInput(f"{path.name}: the expected answer of item {number} is not valid {scenario.grader}.")
        return Material(items[: scenario.items], grader=scenario.grader)
    if isinstance(scenario, Quality):
        return Material(tasks.generate(str(task), scenario.items or GENERATED_ITEMS, seed), grader=task)
    if path:
        column = getattr(scenario, "prompt_column", None)
        items = _read_items(path, column, (), path.exists() and path.stat().st_mtime_ns)
        return Material(random.Random(seed).sample(items, len(items)))
    if isinstance(scenario, Reasoning):
        return Material(tasks.generate("puzzle", GENERATED_ITEMS, seed))
    if isinstance(scenario, Capacity) and scenario.trace:
        return Material(trace=traces.read_trace(scenario.trace))
    return Material()


@lru_cache(maxsize=4)
def _read_items(path: Any, column: str | None, answers: tuple[str, ...], changed: int) -> list[Item]:
    return files.read_items(path, column, answers)


def context_needed(point: Point, source: Material, generous: bool) -> int:
    """Tokens of the point's longest request. A user's text is not counted yet, so it is bounded from one side."""
    if source.trace:
        return max(arrival.input_tokens + arrival.output_tokens for arrival in source.trace)
    output = _longest(point.output_tokens, point.output_spread) + (point.shared_tokens or 0) * bool(source.items)
    if source.items:
        sizes = (len(item.text.encode()) // 2 + 128 if generous else len(item.text.split()) for item in source.items)
        return max(sizes) + output
    return _longest(point.input_tokens, point.input_spread) + output


def _longest(tokens: int | None, spread: dict[str, Any] | None) -> int:
    return spread["max"] if spread else tokens or 0


def too_short(point: Point, ruler: Ruler) -> str | None:
    """Why this target's chat template leaves no room for the point's prompts, if it does not."""
    if point.input_tokens is None or ruler.words_for(point.input_tokens) - (point.shared_tokens or 0) >= MIN_WORDS:
        return None
    least = ruler.shortest + (point.shared_tokens or 0)
    return f"the chat template takes {ruler.overhead:.0f} tokens here; raise input_tokens to {least} or more"


class Workload(Struct, kw_only=True):
    """All that a worker needs to make a block's prompts."""

    seed: int
    nonce: int
    point: Point
    ruler: Ruler
    material: Material
    prefixed: bool  # whether a user's prompt gets a unique prefix


class Prompt(Struct):
    messages: Messages
    input_tokens: int | None
    output_tokens: int
    item: int | None = None
    expected: str | None = None


class Prompts:
    def __init__(self, workload: Workload) -> None:
        self._work = workload
        longest = context_needed(workload.point, workload.material, generous=False)
        self._writer = Writer(workload.seed, workload.ruler, longest)

    def __getitem__(self, index: int) -> Prompt:
        work, point, source = self._work, self._work.point, self._work.material
        is_warmup = index >= WARMUP_FROM
        number = work.nonce + (index - WARMUP_FROM + _WARMUP_SHIFT if is_warmup else index)
        if source.trace:
            arrival = source.trace[0 if is_warmup else index]
            tokens = max(arrival.input_tokens, work.ruler.shortest)
            text = self._replayed([] if is_warmup else arrival.shared, number, index, work.ruler.words_for(tokens))
            return Prompt(files.ask(text).messages, tokens, arrival.output_tokens)
        output = self._length(point.output_tokens, point.output_spread, index, "output")
        shared = point.shared_tokens or 0
        opening = f"{self._writer.passage(work.nonce - 1, 0, shared)} " if shared else ""
        if source.items:
            at = (WARMUP_FROM - 1 - index if is_warmup else index) % len(source.items)  # warm-ups take the last ones
            first, *rest = source.items[at].messages
            if work.prefixed:
                first = first | {"content": f"{opening}{self._writer.prefix(number)}\n{first['content']}"}
            return Prompt([first, *rest], None, output, at, source.items[at].expected)
        tokens = max(self._length(point.input_tokens, point.input_spread, index, "input"), work.ruler.shortest)
        text = opening + self._writer.passage(number, index, work.ruler.words_for(tokens) - shared, asks=True)
        return Prompt([{"role": "user", "content": text}], tokens, output)

    def _length(self, fixed: int | None, spread: dict[str, Any] | None, index: int, side: str) -> int:
        if spread is None:
            return fixed or 0
        rng = random.Random(f"{self._work.seed}/{side}/{index}")
        if spread["mean"] is None:
            return rng.randint(spread["min"], spread["max"])
        variance = math.log1p((spread["stddev"] / spread["mean"]) ** 2)
        drawn = rng.lognormvariate(math.log(spread["mean"]) - variance / 2, math.sqrt(variance))
        return min(max(round(drawn), spread["min"]), spread["max"])

    def _replayed(self, shared: list[int], number: int, index: int, words: int) -> str:
        """Equal ids give equal blocks of text, within this attempt only."""
        pieces = []
        for block in shared:
            if (count := min(words, traces.SHARED_BLOCK_TOKENS)) > 0:
                pieces.append(self._writer.passage(self._work.nonce - 1 - block, block, count))
                words -= count
        return " ".join([*pieces, self._writer.passage(number, index, words)] if words else pieces)
