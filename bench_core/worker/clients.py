"""What the drivers need of a client, and the two besides the timed stream: the OpenAI SDK, and in process."""

import asyncio
import json
import threading
from functools import reduce
from time import perf_counter
from typing import Any, Protocol
from urllib.parse import parse_qsl, urlsplit

from bench_core.apis.reply import Malformed
from bench_core.engines.in_process import InProcess
from bench_core.shapes.stage import Sender
from bench_core.worker.http.endpoint import SESSION_HEADER, Endpoint
from bench_core.worker.http.response import Response


class Client(Protocol):
    def sender(self) -> Sender: ...
    def encode(self, route: str, body: dict[str, Any], session: str | None = None) -> Any: ...


class _OwnSender:
    """A client that has no connection of ours to open."""

    def sender(self) -> Any:
        return self

    async def open(self) -> None:
        return

    def close(self) -> None:
        return


class SdkClient(_OwnSender):
    """What an application sees: the SDK's encoding, pooling, connecting and parsing are inside the times."""

    def __init__(self, endpoint: Endpoint, timeout_s: float) -> None:
        import openai

        self._openai, self._timeout_s = openai, timeout_s
        address = urlsplit(endpoint.url)
        limits = type(openai.DEFAULT_CONNECTION_LIMITS)(max_connections=None, max_keepalive_connections=None)
        transport = openai.DefaultAsyncHttpxClient(
            verify=endpoint.tls() or True, proxy=endpoint.proxy, trust_env=False, follow_redirects=False, limits=limits
        )
        # Left unset, these would be filled from OPENAI_* variables and sent to whatever the URL is.
        unset = dict.fromkeys(("Authorization", "OpenAI-Organization", "OpenAI-Project"), openai.Omit())
        self._headers = unset | endpoint.headers
        self.sdk = openai.AsyncOpenAI(
            base_url=address._replace(query="").geturl(),
            api_key=endpoint.key or "none",
            default_query=dict(parse_qsl(address.query)),
            max_retries=0,
            timeout=None,
            http_client=transport,
        )

    def encode(self, route: str, body: dict[str, Any], session: str | None = None) -> Any:
        named = {key: body[key] for key in ("model", "messages", "prompt", "input", "stream") if key in body}
        extra = {key: body[key] for key in body.keys() - named.keys()}
        headers = self._headers | ({SESSION_HEADER: session} if session else {})
        return reduce(getattr, route.split("/"), self.sdk), named | {"extra_body": extra, "extra_headers": headers}

    async def exchange(self, payload: Any, reply: Response) -> None:
        route, arguments = payload
        reply.sent = perf_counter()
        try:
            async with asyncio.timeout(self._timeout_s):
                response = await route.create(**arguments)
                reply.begin(200, {}, perf_counter())
                if arguments["stream"]:
                    async with response:
                        async for chunk in response:
                            self._take(chunk, reply, perf_counter())
                else:
                    self._take(response, reply, perf_counter())
        except self._openai.APIStatusError as error:
            reply.begin(
                error.status_code, dict(error.response.headers) | {"content-encoding": "identity"}, perf_counter()
            )
            reply.feed(json.dumps(error.body).encode(), perf_counter())
        except TimeoutError:
            reply.cut("timeout", f"no complete reply in {self._timeout_s:g} s")
        except self._openai.APIConnectionError as error:
            reply.cut("connect_error" if reply.http_status is None else "unfinished", str(error.__cause__ or error))
        except self._openai.APIError as error:
            reply.fail("error_event", error.message)
        except (Malformed, ValueError, AttributeError) as error:
            reply.fail("malformed", str(error))
        except Exception as error:  # the SDK lets its transport's own errors out of a stream
            reply.cut("unfinished", f"{type(error).__name__}: {error}")
        reply.end(perf_counter())

    @staticmethod
    def _take(chunk: Any, reply: Response, now: float) -> None:
        reply.reader.read(chunk.model_dump_json(warnings=False).encode(), reply, now)


class InProcessClient(_OwnSender):
    def __init__(self, engine: InProcess, timeout_s: float) -> None:
        self._engine, self._timeout_s = engine, timeout_s

    def encode(self, route: str, body: dict[str, Any], session: str | None = None) -> Any:
        return self._engine.prompt_tokens(body), body

    async def exchange(self, payload: Any, reply: Response) -> None:
        (tokens, body), stop = payload, threading.Event()
        work = asyncio.ensure_future(asyncio.to_thread(self._generate, tokens, body, reply, stop))
        try:
            await asyncio.shield(work)
        finally:  # the engine must be idle before anything closes it
            stop.set()
            await work

    def _generate(self, tokens: list[int], body: dict[str, Any], reply: Response, stop: threading.Event) -> None:
        cached, count, finish = self._engine.begin(tokens), 0, "stop"
        first = now = reply.sent = perf_counter()
        try:
            for count, text in enumerate(self._engine.generate(tokens, body), 1):
                now = perf_counter()
                first = now if count == 1 else first
                reply.first_chunk_at = first
                if text:
                    reply.token(now, text)
                if now - reply.sent > self._timeout_s:
                    reply.fail("timeout", f"no complete reply in {self._timeout_s:g} s")
                if stop.is_set():
                    reply.fail("cancelled", "the run was stopped")
                if count == body["max_tokens"] or reply.done:
                    finish = "length"
                    break
        except (RuntimeError, ValueError) as error:
            reply.fail("error_event", str(error))
        usage = {"prompt_tokens": len(tokens), "completion_tokens": count}
        timings = {"cache_n": cached, "prompt_ms": (first - reply.sent) * 1e3, "predicted_ms": (now - first) * 1e3}
        reply.finish(finish, perf_counter())
        reply.reader.read(json.dumps({"usage": usage, "timings": timings}).encode(), reply, now)
        reply.end(perf_counter())
