"""The benchmark that most people write: an async loop on the OpenAI SDK. Prints its measured TTFTs as JSON."""

import asyncio
import json
import sys
import time

import openai


async def main(url: str, streams: int, requests: int, tokens: int) -> None:
    limits = type(openai.DEFAULT_CONNECTION_LIMITS)(max_connections=None, max_keepalive_connections=None)
    client = openai.AsyncOpenAI(
        base_url=url, api_key="none", max_retries=0, http_client=openai.DefaultAsyncHttpxClient(limits=limits)
    )
    numbers, ttfts = iter(range(-streams, requests)), []

    async def stream() -> None:
        for number in numbers:
            sent, first = time.perf_counter(), None
            messages = [{"role": "user", "content": " ".join(["word"] * tokens)}]
            async for chunk in await client.chat.completions.create(
                model="schedule", messages=messages, max_tokens=tokens, stream=True
            ):
                if first is None and chunk.choices and chunk.choices[0].delta.content:
                    first = time.perf_counter() - sent
            if number >= 0:
                ttfts.append(first)

    await asyncio.gather(*(stream() for _ in range(streams)))
    print(json.dumps(ttfts))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], *map(int, sys.argv[2:])))
