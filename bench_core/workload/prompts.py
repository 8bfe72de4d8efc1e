"""The script of one load in one block: the turns that conversation number N sends."""

import math
import random
from collections.abc import Mapping
from functools import cache, lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any, cast

from msgspec import Struct
from msgspec.json import encode

from bench_core.errors import BadInput
from bench_core.inputs.text import note
from bench_core.shapes import AnyLoad, Users
from bench_core.shapes.load import Length, Load, longest, typical
from bench_core.shapes.stage import WARMUP_FROM
from bench_core.study.recipe import Recipe
from bench_core.workload import files, grading, tasks, traces
from bench_core.workload.files import Item
from bench_core.workload.messages import Messages
from bench_core.workload.recordings import Recording, read_recordings
from bench_core.workload.synthetic import MIN_WORDS, PromptSizing, Writer
from bench_core.workload.traced_conversations import Traced, read_traced

GENERATED_ITEMS = 200
_TEMPLATE_TOKENS = 32  # generously, for the two messages of one turn
_WARMUP_SHIFT = 1 << 23  # keeps a warm-up's prefix from a measured one's, also when only three words are spelt
LOAD_SHIFT = (1 << 32) + (1 << 20)  # does the same for the loads of one recipe


class Material(Struct):
    """What a load reads or generates before anything is sent."""

    items: list[Item] = []
    trace: list[traces.Arrival] = []
    grader: str | None = None
    recordings: list[Recording] = []
    traced: list[Traced] = []


class Materials:
    """Those of one scenario, each made once."""

    def __init__(self, paths: Mapping[str, Path], seed: int) -> None:
        self._paths, self.seed = paths, seed
        self._made: dict[tuple[str, bool], Material] = {}
        self._notes: list[str] = []

    def of(self, recipe: Recipe, load: Load) -> Material:
        key = (load.text, load.HAS_TURNS)
        if key not in self._made:
            self._made[key] = (self._make_conversations if key[1] else self._make)(recipe, load.text)
        return self._made[key]

    def notes(self) -> list[str]:
        """On what the files hold that is not sent."""
        return self._notes

    def tools(self, recipe: Recipe) -> list[dict[str, Any]]:
        """Those of the first prompt or conversation that has any."""
        sources = [self.of(recipe, load) for load in recipe.loads.values()]
        rows: list[Item | Recording] = [
            row for source in sources for rows in (source.items, source.recordings) for row in rows
        ]
        return next((row.tools for row in rows if row.tools), [])

    def context_needed(self, recipe: Recipe, generous: bool) -> int:
        return max(context_needed(load, self.of(recipe, load), generous) for load in recipe.loads.values())

    def _make_conversations(self, recipe: Recipe, text: str) -> Material:
        if text == "prompts":
            found, notes = read_recordings(self._paths[text], recipe.prompt_column)
            self._notes += notes
            return Material(recordings=random.Random(self.seed).sample(found, len(found)))
        return Material(traced=read_traced(self._paths[text]) if text == "trace" else [])

    def _make(self, recipe: Recipe, text: str) -> Material:
        if text == "synthetic":
            return Material()
        if text == "trace":
            return Material(trace=traces.read_trace(self._paths[text]))
        if text != "prompts":
            return Material(tasks.generate(text, recipe.items or GENERATED_ITEMS, self.seed), grader=recipe.grader)
        path = self._paths[text]
        changed = path.exists() and path.stat().st_mtime_ns
        answers = () if not recipe.grader else (recipe.answer_column,) if recipe.answer_column else files.ANSWER_COLUMNS
        items, notes = _read_items(path, recipe.prompt_column, answers, changed)
        self._notes += notes
        if not recipe.grader:
            return Material(random.Random(self.seed).sample(items, len(items)))
        grader = recipe.grader
        if grader == "text" and all(grading.WORKED_ANSWER.search(item.expected or "") for item in items):
            note(f"{path.name}: each answer ends in #### and a number, so replies are graded by their final number.")
            grader = "number"
        for item in items:
            if not grading.is_gradable(grader, item.expected or ""):
                raise BadInput(
                    f"{path.name}:{item.line}: the expected answer is not valid {grader}, so it cannot be graded."
                )
        return Material(items[: recipe.items], grader=grader)


@lru_cache(maxsize=4)
def _read_items(path: Any, column: str | None, answers: tuple[str, ...], changed: int) -> tuple[list[Item], list[str]]:
    return files.read_items(path, column, answers)


def context_needed(load: Load, source: Material, generous: bool) -> int:
    """Tokens of the load's longest request. A user's text is not counted yet, so it is bounded from one side."""
    if load.HAS_TURNS:  # a history that outgrows the context is counted, so only the first turn must fit
        turns = cast(Users, load)
        return _longest_history(turns, source) if generous else turns.system_tokens + turns.start_tokens
    if source.trace:
        return max(arrival.input_tokens + arrival.output_tokens for arrival in source.trace)
    if source.items:
        sizes = (
            len(encode([item.text, item.tools])) // 2 + 128 if generous else len(item.text.split())
            for item in source.items
        )
        return max(sizes) + (load.shared_tokens or 0) + longest(load.output_tokens)
    return longest(load.input_tokens) + longest(load.output_tokens)


def usual_history(load: Load) -> int:
    """The tokens that a made-up conversation reaches in its last turn. 0 for any other load."""
    if not load.HAS_TURNS or load.text != "synthetic":
        return 0
    users, each = cast(Users, load), (typical(load.input_tokens) or 0) + (typical(load.output_tokens) or 0)
    return users.system_tokens + users.start_tokens + (users.turns or 1) * each


def _longest_history(load: Users, source: Material) -> int:
    if source.traced:
        calls = (call for traced in source.traced for call in traced.calls[: load.turns])
        return round(max(call.input_tokens + call.output_tokens for call in calls) * load.length_scale) + 1
    reply = longest(load.output_tokens) + _TEMPLATE_TOKENS
    if source.recordings:
        sizes = (len(encode([each.tools, each.steps[: load.turns]])) // 2 for each in source.recordings)
        return max(
            size + (reply + 300) * len(each.steps[: load.turns])
            for size, each in zip(sizes, source.recordings, strict=True)
        )
    return load.system_tokens + load.start_tokens + (load.turns or 1) * (longest(load.input_tokens) + reply)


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

    def __getitem__(self, index: int) -> list[Turn]:
        return [self._only_turn(index)]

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
            first, *rest = source.items[at].messages
            if work.prefixed:
                first = first | {"content": f"{opening}{self._writer.prefix(number)}\n{first['content']}"}
            return Turn(
                [first, *rest],
                None,
                output,
                at,
                source.items[at].expected,
                self._words(at),
                marks,
                tools=source.items[at].tools,
            )
        tokens = max(self._length(load.input_tokens, index, "input"), work.sizing.shortest)
        text = opening + self._writer.passage(number, index, work.sizing.words_for(tokens) - shared, asks=True)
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
