"""A model of a batching server, which takes one step at a time for all its requests.

A step decodes a token for each running request, and reads up to `chunk` tokens of waiting prompts. Given the chunk,
the slots and an exponent, a request's times are sums of counts times constants. So the fit is linear.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import nnls

Array = np.ndarray
DECODE = ("step_s", "per_request_s", "per_context_token_s", "per_prefill_token_s")
FIRST_TOKEN = ("overhead_s", "per_prompt_token_s", "own_steps", "waiting", "per_prompt_token_squared_s", "crowding_s")
_RELUCTANCE = np.array([0, 0, 0, 0, 0.15, 0.15])  # the last two grow fastest, so they must earn their place
_CHUNKS = (math.inf, 8192, 4096, 2048, 1024, 512, 256, 128)
_EXPONENTS = (1.0, 0.85, 0.7, 0.55, 0.4, 0.25)
_GAIN = 0.9  # a change of structure must cut the misfit to this share, so that noise chooses none
_OUTLIER = 0.03  # a relative error beyond which a row counts for less
_POISSON_SKEW = 0.3  # by which a Poisson count's median is under its mean, roughly


class Loads(NamedTuple):
    """Arrays of one length. A closed loop has no rate, and an open one no concurrency."""

    input_tokens: Array
    output_tokens: Array
    concurrency: Array
    rate: Array
    is_poisson: Array

    def at(self, rows: Any) -> "Loads":
        return Loads(*(column[rows] for column in self))

    def in_flight(self, latency_s: Array) -> Array:
        """The mean number of open requests, by Little's law."""
        return np.where(np.isnan(self.rate), self.concurrency, self.rate * latency_s)

    def company(self, in_flight: Array, is_median: bool) -> tuple[Array, Array]:
        """How many other requests one has beside it, and how many start during its life."""
        at_random = np.maximum(in_flight - _POISSON_SKEW * is_median, 0)
        evenly = (in_flight + in_flight % 1 * (1 - in_flight % 1) / in_flight - 1, np.floor(in_flight))
        beside, starting = (np.where(self.is_poisson, at_random, each) for each in evenly)
        return tuple(np.where(np.isnan(self.rate), in_flight - 1, each) for each in (beside, starting))


class Model(NamedTuple):
    is_median: bool  # its times are medians, as in a run; a table's are taken for means
    slots: float = math.inf
    chunk: float = math.inf
    exponent: float = 1.0  # of the batch size; under 1 where requests share work, as experts do
    decode: Array = np.zeros(len(DECODE))
    first_token: Array = np.zeros(len(FIRST_TOKEN))

    def counts(self, loads: Loads, in_flight: Array, is_median: bool) -> tuple[Array, Array]:
        """What multiplies each constant: for the time per output token, and for the time to the first token."""
        prompt, reply, is_closed = loads.input_tokens, loads.output_tokens, np.isnan(loads.rate)
        others, starting = (np.minimum(each, self.slots - 1) for each in loads.company(in_flight, is_median))
        own_steps = np.maximum(np.ceil(prompt / self.chunk), 1)
        # Where prompts come faster than chunks are read, requests hold their slots while they wait for that.
        backlog = np.maximum((others + 1) * prompt / self.chunk - reply - own_steps, 0) * is_closed
        batch = 1 + others * reply / (reply + backlog + own_steps - 1)
        work = np.stack([np.ones(len(prompt)), batch**self.exponent, batch * (prompt + reply / 2)], axis=1)
        step_s = work @ self.decode[:3]
        steps_missed = np.where(is_closed, (others > 0) & (in_flight <= self.slots), 0.5 * np.minimum(others, 1))
        ahead = self._tokens_ahead(loads, in_flight, own_steps, step_s, steps_missed)
        ahead = np.minimum(ahead + backlog * min(self.chunk, 1e9), others * prompt)
        decode = np.column_stack([work, (starting * prompt - ahead * is_closed) / np.maximum(reply - 1, 1)])
        own_s = own_steps * np.where(others > 0, step_s, self.decode[0])
        waiting_s = (steps_missed + backlog) * step_s + ahead * self.decode[3]
        return decode, np.stack([np.ones(len(prompt)), prompt, own_s, waiting_s, prompt**2, others * prompt], axis=1)

    def _spacing_s(self, loads: Loads, in_flight: Array) -> Array:
        """The streams of a closed loop start within the time of one lone reply, and then keep their distance."""
        return (loads.input_tokens * self.decode[3] + loads.output_tokens * self.decode[0] + 1e-9) / in_flight

    def _tokens_ahead(self, loads: Loads, in_flight: Array, own_steps: Array, step_s: Array, missed: Array) -> Array:
        """Of other prompts, that are read between a request's start and its first token."""
        prompt, rate = loads.input_tokens, np.isnan(loads.rate) / self._spacing_s(loads, in_flight)
        read_s = prompt * self.decode[3] + (own_steps - 1) * step_s
        each_step = np.minimum(rate * prompt * step_s / np.maximum(1 - rate * read_s, 1e-3), self.chunk)
        bunched = (rate * (read_s + step_s) > 1) * np.maximum(each_step * (own_steps + missed) - prompt, 0)
        busy = np.minimum(np.nan_to_num(loads.rate) * (read_s + step_s * (own_steps > 1)), 0.95)
        return np.asarray(bunched + loads.is_poisson * prompt * busy**2 / (2 * (1 - busy)))

    def queue(self, loads: Loads, in_flight: Array, decode_counts: Array) -> tuple[Array, Array, Array]:
        """The wait for a slot, in times that one is held: the typical one, the shortest and the longest.

        Slots come free in a burst. Some requests get one in the burst in which they came, and the rest in the next.
        """
        mean = np.maximum(in_flight / self.slots - 1, 0) * np.isnan(loads.rate)
        if not self.is_median or self.slots == math.inf:
            return mean, mean, mean
        step_s, read_s = decode_counts[:, :3] @ self.decode[:3] + 1e-9, loads.input_tokens * self.decode[3]
        apart = np.maximum((self._spacing_s(loads, in_flight) - read_s) / step_s, loads.input_tokens / self.chunk)
        burst = np.minimum(
            self.slots * (apart * step_s + read_s) / (self.slots * read_s + loads.output_tokens * step_s), 1
        )
        late = mean % 1  # the share that waits for the next burst
        shortest = mean - late * (1 - burst)
        longest = shortest + (1 - burst) * (late > 0)
        return np.where(np.abs(late - 0.5) < 0.03, mean, np.where(late < 0.5, shortest, longest)), shortest, longest

    def expected(self, loads: Loads) -> dict[str, Array]:
        """At a rate, the load and the latency raise each other until they settle. Past saturation they never do."""
        in_flight, steps = np.nan_to_num(loads.concurrency, nan=1e-3), loads.output_tokens - 1
        for _ in range(200):
            decode, first = self.counts(loads, before := in_flight, is_median=False)
            held_s = np.maximum(first @ self.first_token + decode @ self.decode * steps, 1e-9)
            in_flight = np.minimum(loads.in_flight(held_s), 1e7)
            if (is_settled := np.abs(in_flight / before - 1) < 1e-3).all():
                break
        decode, first = self.counts(loads, in_flight, self.is_median)
        waits = (first @ self.first_token + wait * held_s for wait in self.queue(loads, in_flight, decode))
        found = dict(zip(("ttft_s", "shortest_ttft_s", "longest_ttft_s"), waits, strict=True))
        rate = np.where(np.isnan(loads.rate), np.minimum(in_flight, self.slots) / held_s, loads.rate)
        found |= {
            "tpot_s": decode @ self.decode,
            "throughput_tok_s": rate * loads.output_tokens,
            "in_flight": in_flight,
        }
        is_saturated = ~np.isnan(loads.rate) & (~is_settled | (in_flight > min(self.slots, 1e6)))
        return {name: np.where(is_saturated, np.nan, each) for name, each in found.items()}


def constants(counts: Array, measured: Array, weights: Array, reluctance: Array | float = 0) -> Array:
    """Those, none below zero, that give the least relative error."""
    scaled, count = counts * (weights / measured)[:, None], counts.shape[1]
    sizes = np.maximum(scaled.max(axis=0), 1e-300)
    rows, wanted = np.vstack([scaled / sizes, np.eye(count) * reluctance]), np.append(weights, np.zeros(count))
    return np.asarray(nnls(rows, wanted, maxiter=500)[0] / sizes)


def _solved(model: Model, loads: Loads, ttft_s: Array, tpot_s: Array, weights: Array) -> tuple[float, Model, Array]:
    """Its misfit, the model with new constants, and its errors. Some counts rest on the earlier constants."""
    decode_s = tpot_s * (loads.output_tokens - 1)
    in_flight = loads.in_flight(ttft_s + decode_s)
    model = model._replace(decode=constants(model.counts(loads, in_flight, model.is_median)[0], tpot_s, weights[1]))
    decode, first = model.counts(loads, in_flight, model.is_median)
    wait = model.queue(loads, in_flight, decode)[0]
    own_s = np.maximum(ttft_s - wait * decode_s, 0.05 * ttft_s)
    found = constants(first * (1 + wait)[:, None], own_s, weights[0] * own_s / ttft_s, _RELUCTANCE)
    ratios = [(first @ found * (1 + wait) + wait * decode_s) / ttft_s, decode @ model.decode / tpot_s]
    errors = np.abs(np.log(np.maximum(ratios, 1e-9))) * [[1 / 4], [1]]  # a first token's time varies more
    return float(np.hypot(errors, _OUTLIER / 10).sum()), model._replace(first_token=found), errors


def fit(loads: Loads, ttft_s: Array, tpot_s: Array, slots: Sequence[float], is_median: bool) -> Model:
    """The first of `slots` is the likeliest. The others are tried in turn, as are the exponents and the chunks."""
    weights = np.ones((2, len(ttft_s)))

    def solved(model: Model) -> tuple[float, Model, Array]:
        return _solved(model, loads, ttft_s, tpot_s, weights)

    misfit, model, errors = solved(solved(Model(is_median, slots[0]))[1])
    choices = {"slots": slots, "exponent": _EXPONENTS, "chunk": _CHUNKS}
    settled = 0
    for key in ("slots", "chunk", "exponent") * 2:
        others = (model._replace(**{key: value}) for value in choices[key] if value != getattr(model, key))  # type: ignore[arg-type]
        best = min(map(solved, others), key=lambda found: found[0], default=None)
        if best and best[0] < _GAIN * misfit:
            (misfit, model, errors), settled = solved(best[1]), 0
        if (settled := settled + 1) == len(choices):
            break
    for _ in range(3):
        weights = np.sqrt(_OUTLIER / np.maximum(errors, _OUTLIER))
        misfit, model, errors = solved(model)
    return model
