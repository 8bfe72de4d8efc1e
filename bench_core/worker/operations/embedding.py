"""Embeddings and rerank: a batch of inputs goes in, and a vector or a score for each comes back at once."""

from collections.abc import Callable
from typing import Any

from msgspec import structs

from bench_core import apis
from bench_core.apis.reply import Prompt
from bench_core.errors import Unavailable
from bench_core.record.schema import Request
from bench_core.shapes.load import Load
from bench_core.study import keys
from bench_core.worker.http.endpoint import Dialect
from bench_core.worker.http.response import Outcome, Response, clean, without_folder
from bench_core.worker.operations.preflight import Preflight
from bench_core.worker.operations.probe import Probe
from bench_core.workload.files import ask
from bench_core.workload.prompts import Turn
from bench_core.workload.synthetic import PromptSizing

APIS = ("embeddings", "rerank")


def check(load: Load) -> None:
    if not load.batch or load.HAS_TURNS or (load.text == "synthetic") != bool(load.input_tokens):
        raise ValueError("give a batch; and input_tokens if, and only if, the text is synthetic")


def body(dialect: Dialect, prompt: Prompt, turn: Turn | None = None) -> dict[str, Any]:
    return {"model": dialect.model, **dialect.module.content(prompt), **dialect.fields}


class Batch(Response):
    """It ends with its last byte, and is read only then."""

    def judge(self) -> Outcome:
        if self.first_chunk_at is None:
            self.read_whole()
        return self.failure or (("ok", None) if self.results else ("empty", "the reply holds no vector or score"))

    def count(self, row: Request, tokenizer: Callable[[str], int] | None) -> None:
        super().count(row, tokenizer)
        row.input_tokens, row.results = self.reader.usage().input, self.results
        row.served_by = clean(without_folder(str(next(iter(self.served_by), None) or "")))


def response(dialect: Dialect, turn: Turn | None = None) -> Batch:
    return Batch(dialect.module, streamed=False)


class _Preflight(Preflight):
    async def run(self) -> tuple[Dialect, PromptSizing]:
        target, found = self.server.target, self.server.found
        api: Any = apis.named(target.api)
        extra, model = keys.filled(target.extra_body), await self.server.model(self.probe.model)
        dialect = Dialect(
            api=target.api, model=model, stream=False, length_field="", fields=api.OPTIONAL_FIELDS | extra
        )
        if (row := await self._at_either_base(dialect, "one two")).status != "ok" and api.OPTIONAL_FIELDS:
            dialect = structs.replace(dialect, fields=extra)
            row = await self._probe(dialect, "one two")
        if row.status != "ok":
            raise Unavailable(f"the server refused a small request for {target.api}: {row.error}")
        self._require_model(model)
        found.pop("context", None)  # a server may take longer inputs and cut them, which is to be seen
        sizing = await self._sizing(dialect, min(self.probe.longest_input, 128))
        self._note(dialect, sizing, body(dialect, Prompt(ask("…").messages)))
        found |= {"usage": bool(row.input_tokens), "first_token_s": row.latency_s or 0, "token_s": 0}
        found["dropped_by_sampling"] = [[sampling, []] for sampling in self.probe.samplings]
        return dialect, sizing

    async def _probe(self, dialect: Dialect, text: str, *_: Any, **__: Any) -> Request:
        reply = response(dialect)
        row = await self.probe.send(dialect.module.ROUTE, body(dialect, Prompt(ask(text).messages)), reply, None)
        self._served_by = reply.served_by
        return row


async def preflight(probe: Probe) -> tuple[Dialect, PromptSizing]:
    return await _Preflight(probe).run()
