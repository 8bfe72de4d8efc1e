"""A few tiny requests that find what a target accepts and how it counts a prompt."""

import asyncio
import re
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

import numpy as np
from msgspec import structs

from bench_core import apis, metrics
from bench_core.engines.in_process import SAMPLING, InProcess
from bench_core.errors import Unavailable
from bench_core.record.schema import Request
from bench_core.study.recipe import Recipe
from bench_core.study.targets import Target
from bench_core.worker.clients import Client, InProcessClient
from bench_core.worker.endpoint import Dialect, Endpoint
from bench_core.worker.exchange import token_counter
from bench_core.worker.http import HttpClient
from bench_core.worker.recorder import Recorder
from bench_core.worker.response import Response, clean, without_folder
from bench_core.workload import synthetic
from bench_core.workload.files import ask
from bench_core.workload.synthetic import PromptSizing

PROBE_TOKENS = 4
LOOKUP_TIMEOUT_S = 20  # a probe gets the scenario's timeout, since it may wake a cold model
_TRIES = 3
_SHORT_REPLY = "Reply with the one word OK"
_TOKENIZE_ROUTES = (
    ("/tokenize", "content"),
    ("/tokenize", "prompt"),
    ("tokenize", "prompt"),
    ("/extras/tokenize", "input"),
)
Counter = Callable[[str], Awaitable[int | None]]


@dataclass
class Preflight:
    target: Target
    recipe: Recipe
    samplings: list[dict[str, Any]]
    endpoint: Endpoint
    recorder: Recorder
    new_row: Callable[[], Request]
    origin: float
    tokenizer: str | None = None
    engine: InProcess | None = None
    found: dict[str, Any] = field(default_factory=dict)
    dropped: list[str] = field(default_factory=list)
    _silent: bool = False

    async def run(self, longest_input: int) -> tuple[Dialect, PromptSizing]:
        """Raises Unavailable if the target cannot be measured at all."""
        self._connect()
        model = self.target.model or "" if self.engine else await self._model()
        optional: dict[str, Any] = {"ignore_eos": True} if self.recipe.length == "forced" else {}
        api = apis.named(self.target.api)
        optional |= api.STREAM_FIELDS if self.recipe.stream else {}
        optional |= {key: value for setting in self.samplings for key, value in setting.items()}
        if self.engine:
            self.dropped = sorted(optional.keys() - {*SAMPLING, "seed", "ignore_eos", "stream_options"})
        dialect = Dialect(
            api=self.target.api,
            length_field=api.LENGTH_FIELDS[0],
            model=model,
            stream=self.recipe.stream,
            fields=optional | self.target.extra_body,
        )
        row = await self._negotiate(dialect, [key for key in optional if key not in self.target.extra_body])
        # A server may accept ignore_eos and pay it no heed; asked for one word, it then stops early.
        forced = bool(dialect.fields.get("ignore_eos")) and row.finish_reason == "length"
        sizing = await self._sizing(dialect, longest_input)
        self.found |= {
            "model": self.endpoint.without_key(without_folder(model)),
            "length_field": dialect.length_field,
            "forced_length": forced,
            "usage": row.token_source == "usage",
            "first_token_s": row.ttft_s or 0,
            "token_s": float(np.nan_to_num(metrics.tpot(row.ttft_s, row.last_token_s, row.output_tokens))),
            "dropped": self.dropped,
            "template_tokens": sizing.overhead,
            "tokens_per_word": sizing.per_word,
            "url": None if self.target.engine else self.endpoint.url,
            "proxied": bool(self.endpoint.proxy),
        }
        self.found["request"] = dialect.body(ask("…").messages, PROBE_TOKENS) | {"model": self.found["model"]}
        for key in {key for setting in self.samplings for key in setting} - self.target.extra_body.keys():
            dialect.fields.pop(key, None)  # each point adds its own
        return dialect, sizing

    def _connect(self) -> None:
        timeout_s = self.recipe.timeout_s
        self._http = HttpClient(self.endpoint, timeout_s)
        self._client: Client = InProcessClient(self.engine, timeout_s) if self.engine else self._http

    async def _exchange(self, payload: Any, reply: Response, is_probe: bool = False) -> Response:
        self._http.timeout_s = self.recipe.timeout_s if is_probe else min(self.recipe.timeout_s, LOOKUP_TIMEOUT_S)
        sender = self._client.sender()
        try:
            await sender.exchange(payload, reply)
        finally:
            sender.close()
        if reply.connect_s is not None:
            self.found["round_trip_s"] = min(reply.connect_s, self.found.get("round_trip_s", reply.connect_s))
            self.found["tls_s"] = reply.tls_s
        return reply

    async def _json(self, route: str, body: dict[str, Any] | None = None) -> Any:
        return (await self._exchange(self._http.encode(route, body), Response(streamed=False))).json()

    async def _model(self) -> str:
        reply = await self._exchange(self._http.encode("models", None), Response(streamed=False))
        if reply.http_status == 404 and (other := self._other_base()):
            typed = self.endpoint.url
            self._rebase(other)
            reply = await self._exchange(self._http.encode("models", None), Response(streamed=False))
            if reply.http_status != 200:
                self._rebase(typed)
        if reply.failure and reply.failure[0] in ("connect_error", "malformed"):
            raise Unavailable(reply.failure[1])
        listing = reply.json()
        entries = listing.get("data") if isinstance(listing, dict) else listing
        models = (
            {str(m["id"]): m for m in entries if isinstance(m, dict) and "id" in m} if isinstance(entries, list) else {}
        )
        self._offered = self.endpoint.without_key(", ".join(list(models)[:12]))
        model = self.target.model if self.target.engine in (None, "command") else None
        if model is None and len(models) != 1:
            self._refuse_if_final(reply.http_status, *reply.outcome())
            raise Unavailable(f"name a `model` (--model): the server lists {self._offered or 'none'}")
        model = model or next(iter(models))
        entry = models.get(model, {})
        self.found["simulated"] = entry.get("owned_by") == "benchbook-reference"
        context, slots = entry.get("max_model_len"), None
        if self.target.engine or entry.get("owned_by") in ("llamacpp", "benchbook-reference"):
            props = await self._json("/props")
            if isinstance(props, dict) and isinstance(defaults := props.get("default_generation_settings", {}), dict):
                context, slots = defaults.get("n_ctx", context), props.get("total_slots")
                self.found["build"] = clean(props.get("build_info"))
        self.found |= {
            name: value for name, value in (("context", context), ("slots", slots)) if type(value) is int and value > 0
        }
        return model

    def _other_base(self) -> str | None:
        parts = urlsplit(self.endpoint.url)
        if re.search(r"/v\d\w*/|/deployments/", parts.path):
            return None
        path = parts.path.removesuffix("/v1") if parts.path.endswith("/v1") else f"{parts.path}/v1"
        return parts._replace(path=path).geturl()

    def _rebase(self, url: str) -> None:
        self.endpoint.url = url
        self._connect()

    def _refuse_if_final(self, http_status: int | None, status: str, error: str | None) -> None:
        if http_status in (401, 403):
            name = self.target.api_key_env
            fix = (
                f"the key in {name} was refused. Check it"
                if name
                else "it wants a key. Name its variable with api_key_env (--api-key-env)"
            )
            raise Unavailable(f"HTTP {http_status}: {fix}")
        if status in ("connect_error", "redirect"):
            raise Unavailable(self.endpoint.without_key(error))

    async def _probe(self, dialect: Dialect, text: str) -> Request:
        """One recorded request, tried again if it fails in a way that may pass."""
        for _ in range(_TRIES):
            if self.recorder.halted.is_set():
                raise Unavailable("the budget ran out" if self.recorder.why == "budget" else "the disk is full")
            row, reply = self.new_row(), Response(dialect.module, dialect.stream)
            row.output_tokens_asked = PROBE_TOKENS
            self.recorder.sent(structs.replace(row))
            body = dialect.body(ask(text).messages, PROBE_TOKENS)
            await self._exchange(self._client.encode(dialect.module.ROUTE, body), reply, is_probe=True)
            reply.record(row)
            row.sent_s, row.served_by, row.response_id = reply.sent - self.origin, None, None
            self.endpoint.clear_key(row)
            self.recorder.finished(row)
            self._refuse_if_final(row.http_status, row.status, row.error)
            self._silent = row.status == "timeout"
            if row.status == "ok" or self._silent or _is_refusal(row):
                break
            if row.status == "rate_limited":
                await asyncio.sleep(min(reply.retry_after_s() or 1, self._http.timeout_s))
        return row

    async def _negotiate(self, dialect: Dialect, optional: list[str]) -> Request:
        """Drops what the server names as the trouble. If it names nothing, drops all, then adds each back."""
        text = f"{secrets.choice(synthetic.WORDS)} {secrets.choice(synthetic.WORDS)} {_SHORT_REPLY}"
        suspects: dict[str, Any] = {}
        row = first = await self._probe(dialect, text)
        if row.http_status == 404 and (other := self._other_base()):
            typed = self.endpoint.url
            self._rebase(other)
            if (row := await self._probe(dialect, text)).http_status == 404:
                self._rebase(typed)
                row = first
        while _is_refusal(row) and row.http_status != 404:
            left = [key for key in optional if key in dialect.fields]
            last_field = dialect.module.LENGTH_FIELDS[-1]
            if named := [key for key in left if re.search(rf"\b{re.escape(key)}\b", row.error or "")]:
                self.dropped.append(named[0])
                del dialect.fields[named[0]]
            elif dialect.length_field != last_field and (not left or dialect.length_field in (row.error or "")):
                dialect.length_field = last_field
            elif left:
                suspects = {key: dialect.fields.pop(key) for key in left}
            else:
                break
            row = await self._probe(dialect, text)
        if row.status == "http_error":
            offered = f". It lists: {self._offered}" if row.http_status == 404 and self._offered else ""
            raise Unavailable(f"the server refused a small request: {first.error}{offered}")
        for key, value in suspects.items():
            dialect.fields[key] = value
            if _is_refusal(trial := await self._probe(dialect, text)):
                self.dropped.append(key)
                del dialect.fields[key]
            else:
                row = trial
        return row

    async def _counter(self, dialect: Dialect) -> tuple[str, Counter | None]:
        local = self.engine.count if self.engine else token_counter(self.tokenizer) if self.tokenizer else None

        async def count_here(text: str) -> int | None:
            return local(text) if local else None

        for route, key in () if self.engine or self._silent else _TOKENIZE_ROUTES:

            async def count_there(text: str, route: str = route, key: str = key) -> int | None:
                answer = await self._json(route, {"model": dialect.model, key: text, "add_special_tokens": False})
                tokens = answer.get("tokens") if isinstance(answer, dict) else None
                return len(tokens) or None if isinstance(tokens, list) else None

            if await count_there("one two"):
                return "tokenize route", count_there
        return ("tokenizer", count_here) if local else ("usage", None)

    async def _input_tokens(self, dialect: Dialect, text: str) -> int | None:
        for stream in (
            () if self._silent else dict.fromkeys((dialect.stream, False))
        ):  # some count only when not streaming
            fields = {key: value for key, value in dialect.fields.items() if stream or key != "stream_options"}
            row = await self._probe(structs.replace(dialect, stream=stream, fields=fields), text)
            if row.input_tokens:
                return row.input_tokens
        return None

    async def _sizing(self, dialect: Dialect, longest_input: int) -> PromptSizing:
        sizing = PromptSizing(list(synthetic.WORDS))
        if not longest_input:
            return sizing
        self.found["input_counted_by"], count = await self._counter(dialect)
        if count:
            await _keep_single_tokens(sizing, count)
        words = secrets.SystemRandom().sample(sizing.words, len(sizing.words))
        few, many = words[:8], words[8 : max(longest_input // 2, 24)]
        short = await self._input_tokens(dialect, " ".join(few))
        if short is None:
            self.found["input_counted_by"] = None
            return sizing
        if not count and (long := await self._input_tokens(dialect, " ".join(many))):
            sizing.per_word = max(1.0, (long - short) / (len(many) - len(few)))
        sizing.overhead = max(0.0, short - len(few) * sizing.per_word)
        return sizing


def _is_refusal(row: Request) -> bool:
    """A client error; or any failure that names an optional field, as some servers word it under 200 or 500."""
    if (
        re.search(r"\b(ignore_eos|stream_options|max_tokens|temperature|seed)\b", row.error or "")
        and row.status != "rate_limited"
    ):
        return True
    return (
        row.status == "http_error" and row.http_status is not None and row.http_status < 500 and row.http_status != 408
    )


async def _keep_single_tokens(sizing: PromptSizing, count: Counter) -> None:
    """Leaves out words that are several tokens here. If nearly all are, lengths can only be close."""
    base = await count("the") or 1

    async def added(text: str) -> int:
        return (await count(f"the {text}") or 0) - base

    total = await added(" ".join(sizing.words))
    if total != len(sizing.words):
        single = [word for word in sizing.words if await added(word) == 1 and await count(word) == base]
        if len(single) < 32:
            sizing.per_word = max(1.0, total / len(sizing.words))
            return
        sizing.words = single
    sizing.request_fits = await added(synthetic.REQUEST) == len(synthetic.REQUEST.split())
