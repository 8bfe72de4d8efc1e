"""A batching server and our client, step by step and with no clock. It shares no formula with the server model."""

import heapq
import random
from collections import deque
from dataclasses import dataclass
from statistics import median


@dataclass
class Server:
    base_s: float = 0.008
    request_s: float = 0.0003
    context_s: float = 1e-7
    prefill_s: float = 5e-5
    chunk: int = 512
    slots: int = 16
    prefill_first: bool = False  # nothing is decoded while a prompt waits
    noise: float = 0.02

    def step(self, running, rng):
        """How long it lasts, and the requests that get a token."""
        room, waits = self.chunk, any(request.unread for request in running)
        writing = [] if self.prefill_first and waits else [request for request in running if not request.unread]
        for request in (request for request in running if request.unread):
            read = min(request.unread, room)
            request.unread, room = request.unread - read, room - read
            writing += [] if request.unread else [request]
        work = sum(self.request_s + self.context_s * (r.prompt + len(r.times)) for r in writing)
        return (self.base_s + work + self.prefill_s * (self.chunk - room)) * rng.lognormvariate(0, self.noise), writing

    def measure(self, input_tokens, output_tokens, concurrency=None, rate=None, arrivals=None, seconds=None, seed=0):
        """A closed loop warms up with a request for each stream, and then lasts so long, or four replies each."""
        rng, now, running, queue, done = random.Random(seed), 0.0, [], deque(), []
        if concurrency:
            ramp_s = self.prefill_s * input_tokens + self.base_s * output_tokens
            due = [ramp_s * n / concurrency for n in range(concurrency)]
        else:
            due = sorted(rng.uniform(0, 300 / rate) if arrivals == "poisson" else n / rate for n in range(300))
        sent, deadline = len(due), None
        while due or running or queue:
            now = now if running or queue else max(now, due[0])
            while due and due[0] <= now:
                queue.append(Request(heapq.heappop(due), input_tokens, input_tokens, []))
            running += [queue.popleft() for _ in range(min(len(queue), self.slots - len(running)))]
            lasts, writing = self.step(running, rng)
            now += lasts
            for request in writing:
                request.times.append(now)
                if len(request.times) == output_tokens:
                    running.remove(request)
                    done.append(request)
                    deadline = deadline or now + (seconds or 0)
                    if concurrency and (now < deadline or sent < (3 if seconds else 5) * concurrency):
                        heapq.heappush(due, now + 1e-4)
                        sent += 1
        kept = sorted(done, key=lambda request: request.sent)[concurrency or 0 :]
        begin, end = kept[0].sent, kept[-1].sent
        if concurrency:  # whole cycles
            end = kept[(len(kept) - 1) // concurrency * concurrency].sent
        tokens = sum(begin < time <= end for request in done for time in request.times)
        return {
            "ttft_s": median(r.times[0] - r.sent for r in kept),
            "tpot_s": median((r.times[-1] - r.times[0]) / (output_tokens - 1) for r in kept),
            "throughput_tok_s": (tokens / (end - begin) if end > begin else None)
            if concurrency
            else rate * output_tokens,
            "took_s": now,
        }


@dataclass(eq=False)
class Request:
    sent: float
    prompt: int
    unread: int
    times: list
