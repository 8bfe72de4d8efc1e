"""The script of a load of users: the turns of conversation number N, each with the pause before it."""

import json
import random
from collections.abc import Iterator
from statistics import fmean
from typing import Any, cast

from bench_core.shapes import Users
from bench_core.shapes.load import Length
from bench_core.workload.materials import context_needed
from bench_core.workload.prompts import Turn, Workload, drawn, marks_at
from bench_core.workload.recordings import Recording
from bench_core.workload.synthetic import Writer
from bench_core.workload.traced_conversations import Traced

_STRIDE = 1_000_003  # keeps the texts of two conversations apart
_CHARACTERS_A_TOKEN = 4
_USUAL_REPLY_TOKENS = 300


class Conversations:
    def __init__(self, workload: Workload) -> None:
        self._work, self.load = workload, cast(Users, workload.load)
        self._sources: list[Recording | Traced] = [*workload.material.recordings, *workload.material.traced]
        self._writer = Writer(workload.seed, workload.sizing, context_needed(self.load, workload.material, True))
        self._has_waits = any(wait_s is not None for wait_s in self._waits())
        self._system = self._text(-1, self.load.system_tokens)

    def _item(self, number: int) -> int:
        """Each pass of the file starts somewhere else, or a user could draw the same conversation every time."""
        passes, at = divmod(number, len(self._sources))
        return (at + (passes and random.Random(passes).randrange(len(self._sources)))) % len(self._sources)

    def length(self, number: int) -> int:
        if not self._sources:
            return self.load.turns or 1
        source = self._sources[self._item(number)]
        recorded = len(source.steps if isinstance(source, Recording) else source.calls)
        return min(recorded, self.load.turns or recorded)

    def __getitem__(self, number: int) -> Iterator[Turn]:
        """Each turn is made when it is asked for, so that memory holds only the history."""
        source = self._sources[self._item(number)] if self._sources else None
        if isinstance(source, Traced):
            return self._traced(number, source)
        return self._recorded(number, source) if source else self._synthetic(number)

    def wait_s(self, number: int, turn: int, recorded_s: float | None = None, again: int = 0) -> float:
        load, rng = self.load, random.Random(f"{self._work.seed}/think/{number}/{turn}/{again}")
        think = load.think_s
        if load.recorded_waits and self._has_waits:
            wait_s = recorded_s or 0
        elif load.pause_every and turn % load.pause_every == 0:
            wait_s = rng.expovariate(1 / load.pause_s)
        else:
            wait_s = drawn(think, rng) if isinstance(think, dict) else think and rng.expovariate(1 / think)
        return min(wait_s, load.max_think_s)

    def mean_wait_s(self) -> float:
        if not (self.load.recorded_waits and self._has_waits):
            return fmean(self.wait_s(n, n) for n in range(900))
        return fmean(min(wait_s or 0, self.load.max_think_s) for wait_s in self._waits())

    def _waits(self) -> Iterator[float | None]:
        for number, source in enumerate(self._sources):
            steps = source.steps if isinstance(source, Recording) else source.calls
            yield from (step.wait_s for step in steps[: self.length(number)])

    def _text(self, number: int, tokens: float, asks: bool = False) -> str:
        words = round(tokens / self._work.sizing.per_word)
        return self._writer.passage(self._work.nonce + number, number, words, asks) if words > 0 else ""

    def _length(self, length: Length | None, *key: object) -> int:
        if isinstance(length, dict):
            return round(drawn(length, random.Random(f"{self._work.seed}/{key}")))
        return length or 0

    def _made_up(self, number: int, turn: int, tokens: int) -> dict[str, Any]:
        return {"role": "assistant", "content": self._text(-2 - number * _STRIDE - turn, max(tokens, 2))}

    def _synthetic(self, number: int) -> Iterator[Turn]:
        load = self.load
        for turn in range(self.length(number)):
            tokens = self._length(load.input_tokens, "input", number, turn) + (0 if turn else load.start_tokens)
            output = self._length(load.output_tokens, "output", number, turn)
            messages = [{"role": "user", "content": self._text(number * _STRIDE + turn, tokens, asks=True)}]
            made = Turn(messages, None, output, wait_s=self.wait_s(number, turn))
            made.reply, made.words = self._made_up(number, turn, output), round(tokens / self._work.sizing.per_word)
            if not turn:
                made.messages = [{"role": "system", "content": self._system}] * bool(self._system) + messages
                made.seen_share = load.system_tokens / (load.system_tokens + tokens)
                made.words += round(load.system_tokens / self._work.sizing.per_word)
            yield made

    def _recorded(self, number: int, source: Recording) -> Iterator[Turn]:
        for turn, step in enumerate(source.steps[: self.length(number)]):
            size = len(json.dumps(step.reply)) // _CHARACTERS_A_TOKEN if step.reply else _USUAL_REPLY_TOKENS
            output = self._length(self.load.output_tokens, "output", number, turn) or size
            made = Turn(step.messages, None, output, self._item(number), tools=source.tools)
            made.words = sum(len(message["content"].split()) for message in step.messages)
            made.wait_s = self.wait_s(number, turn, step.wait_s)
            made.reply = step.reply or self._made_up(number, turn, output)
            if not turn:  # what follows the system prompt is new to the server, whichever pass this is
                at = next(n for n, message in enumerate(step.messages) if message["role"] != "system")
                salted = f"{self._writer.prefix(self._work.nonce + number)}\n{step.messages[at]['content']}"
                made.messages = [*step.messages[:at], step.messages[at] | {"content": salted}, *step.messages[at + 1 :]]
                shared = len(json.dumps([step.messages[:at], source.tools])) if at or source.tools else 0
                made.seen_share = shared / (shared + len(json.dumps(made.messages[at:])))
            yield made

    def _traced(self, number: int, source: Traced) -> Iterator[Turn]:
        """Equal ids give equal text: within the conversation if they are local, else within one pass of the trace."""
        scale, texts = self.load.length_scale, dict[int, str]()
        size = source.block_tokens * scale / self._work.sizing.per_word
        scope = (number if source.is_local else number // len(self._sources)) + 1
        shared = {block: at for at, block in enumerate(source.shared_blocks)}
        for turn, call in enumerate(source.calls[: self.length(number)]):
            words = max(self._work.sizing.words_for(round(call.input_tokens * scale)), 3)
            blocks = call.blocks[: int(words / size)]
            for at, block in enumerate(blocks):
                if block not in texts:
                    name = shared[block] if block in shared else scope * _STRIDE + block
                    count = round((at + 1) * size) - round(at * size)
                    texts[block] = self._writer.passage(self._work.nonce + name, name, count) + " " if count else ""
            rest = words - round(len(blocks) * size)
            tail = self._writer.passage(self._work.nonce - number * _STRIDE - turn - 1, turn, rest) if rest > 0 else ""
            text = ("".join(map(texts.__getitem__, blocks)) + tail).rstrip()
            made = Turn([{"role": "user", "content": text}], None, max(round(call.output_tokens * scale), 1))
            made.marks = marks_at(call.cuts, [texts[block] for block in blocks])
            made.item, made.words, made.is_whole = self._item(number), words, True
            made.wait_s, made.seen_share = self.wait_s(number, turn, call.wait_s), call.seen_tokens / call.input_tokens
            yield made
