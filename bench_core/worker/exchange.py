"""Sends the turns of one load, and makes a row of each."""

import asyncio
from collections.abc import Callable, Iterator
from functools import lru_cache
from time import perf_counter
from typing import Any, NamedTuple

from msgspec import structs

from bench_core.apis.reply import Prompt
from bench_core.record.schema import Request
from bench_core.study import keys
from bench_core.worker.clients import Client, Sender
from bench_core.worker.orders import Orders, Sink
from bench_core.worker.response import Response
from bench_core.workload import grading
from bench_core.workload.files import Item
from bench_core.workload.prompts import WARMUP_FROM, Turn


@lru_cache(maxsize=2)
def token_counter(tokenizer_json: str) -> Callable[[str], int]:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_str(tokenizer_json).compile()
    return lambda text: len(tokenizer.encode(text, add_special_tokens=False, truncation=None, padding=None).ids)


class Ready(NamedTuple):
    """A turn that is encoded, so that sending it costs one write."""

    conversation: int
    turn: Turn
    payload: Any


class Exchanges:
    def __init__(self, orders: Orders, label: str, client: Client, sink: Sink, request_ids: Iterator[int]) -> None:
        self._orders, self._client, self._sink, self._request_ids = orders, client, sink, request_ids
        self._label = label if len(orders.loads) > 1 else None
        self._dialect, self._grader = orders.loads[label].dialect, orders.loads[label].workload.material.grader
        self._api = self._dialect.module
        self._tokenizer = token_counter(orders.tokenizer) if orders.tokenizer else None

    def encode(self, conversation: int, turn: Turn, prompt: Prompt, session: str | None = None) -> Ready:
        body = self._dialect.body(prompt, turn.output_tokens)
        return Ready(conversation, turn, self._client.encode(self._api.ROUTE, body, session))

    async def send(self, sender: Sender, ready: Ready, repeat: int, due: float | None = None) -> Response:
        return await self.exchange(sender, ready, self.row(ready, repeat, due))

    def row(self, ready: Ready, repeat: int, due: float | None) -> Request:
        orders, turn = self._orders, ready.turn
        return Request(
            request=next(self._request_ids),
            point=orders.point,
            target=orders.target,
            attempt=orders.attempt,
            block=orders.block,
            repeat=repeat,
            worker=orders.worker,
            phase="warmup" if ready.conversation >= WARMUP_FROM else "measured",
            status="lost",
            sent_s=round(perf_counter() - orders.origin, 7),
            scheduled_s=None if due is None else round(due - orders.origin, 7),
            load=self._label,
            index=ready.conversation,
            input_tokens_asked=turn.input_tokens,
            output_tokens_asked=turn.output_tokens,
            input_words=turn.words,
            item=turn.item,
        )

    async def exchange(
        self, sender: Sender, ready: Ready, row: Request, judge: Callable[[Request, Response], None] | None = None
    ) -> Response:
        """`judge` may amend the row before it is recorded."""
        orders, turn, reply = self._orders, ready.turn, Response(self._api, self._dialect.stream)
        reply.sent, reply.nearly_over = perf_counter(), turn.output_tokens - 2
        self._sink.sent(structs.replace(row))
        try:
            await sender.exchange(ready.payload, reply)
        except asyncio.CancelledError:
            reply.cut("cancelled", "the run was stopped")
            raise
        finally:
            row.sent_s = round(reply.sent - orders.origin, 7)
            reply.record(row, self._tokenizer)
            if judge:
                judge(row, reply)
            self._add_text(row, turn, reply)
            self._sink.finished(row)
        return reply

    def _add_text(self, row: Request, turn: Turn, reply: Response) -> None:
        endpoint = self._orders.endpoint
        if row.error or endpoint.key or endpoint.hidden:
            endpoint.clear_key(row)
        if self._grader and turn.expected is not None:
            graded = grading.grade(self._grader, reply.answer()[0], turn.expected)
            row.format_ok, row.correct = graded if row.status == "ok" else (False, False)
        if self._orders.store_text:
            text = reply.answer()[0].encode(errors="replace").decode()
            row.reply = keys.replaced(text, endpoint.hidden | ({endpoint.key: "[key]"} if endpoint.key else {}))
            row.prompt, row.expected = Item(turn.messages).text, turn.expected
