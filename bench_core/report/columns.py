"""How each figure is named, measured and defined wherever a reader meets it."""

from numbers import Real
from typing import Any, NamedTuple

from bench_core.errors import BadInput, suggest

# For each unit in which figures are stored: the units in which they may be shown, and the factor.
UNITS: dict[str, dict[str, float]] = {
    "s": {"µs": 1e6, "ms": 1e3, "s": 1, "min": 1 / 60, "h": 1 / 3600},
    "tok/s": {"tok/s": 1, "ktok/s": 1e-3},
    "bytes": {"MB": 1e-6, "GB": 1e-9, "GiB": 2**-30},
    "share": {"%": 100, "points": 100, "share": 1},
}


class Quantity(NamedTuple):
    label: str
    unit: str = ""
    definition: str = ""

    def shown_in(self, typical: float) -> str:
        """The unit that suits figures of this size."""
        if self.unit == "s":
            return (
                "ms"
                if typical < 1 or self.label.startswith(("TTFT", "TPOT")) and typical < 10
                else "s"
                if typical < 300
                else "min"
            )
        return {"bytes": "MB" if typical < 1e9 else "GB", "share": "%"}.get(self.unit, self.unit)

    def factor(self, unit: str) -> float:
        choices = UNITS.get(self.unit, {self.unit: 1})
        if unit not in choices:
            raise BadInput(f"{self.label} cannot be shown in '{unit}'; {suggest(unit, choices)}")
        return choices[unit]


_TIMES = {
    "ttft": ("TTFT", "TTFT: from sending to the first token."),
    "latency": ("Latency", "Latency: from sending to the finish reason."),
    "tpot": ("TPOT", "TPOT: time per output token after the first."),
    "first_answer": ("First answer", "First answer: from sending to the first text that is not reasoning."),
    "ttft_from_schedule": ("TTFT from schedule", "From schedule: counted from when the request was due."),
    "latency_from_schedule": ("Latency from schedule", "From schedule: counted from when the request was due."),
}
BASES = {
    "active": "output tokens ÷ the time in which any measured request was open (active basis)",
    "steady": "output tokens that arrived between the first and last measured send ÷ that time (steady basis)",
    "wall": "output tokens ÷ the time from the first measured send to the last finish (wall basis)",
}
# What a caveat or an invalid point means, for a reader who has only the caption.
FINDINGS = {
    "errors": "some requests failed",
    "input_length": "prompts were not of the stated length",
    "output_length": "replies were not of the stated length",
    "cache_hits": "a cache served prompts that were meant to be cold",
    "client_limited": "the measuring client could not keep up",
    "late_sends": "requests left late",
    "load_not_reached": "the stated load was not reached",
    "littles_law": "throughput, latency and load disagree",
    "drift": "speed changed during the measurement",
    "thermal": "a GPU ran hot",
    "no_overlap": "replies did not all stream at once",
    "estimated_tokens": "token counts are estimates",
    "single_chunk": "replies came in one piece",
    "hidden_reasoning": "some tokens were billed but not streamed",
    "no_answer": "some replies never reached an answer",
    "cache_missed": "warm requests missed the cache",
    "cache_unconfirmed": "the server did not confirm the cache hits",
    "engine_untuned": "the engine did not make full use of the hardware",
    "setting_dropped": "the server refused a sampling setting",
    "mixed_backends": "several models or providers answered",
    "synthetic_speculation": "speculative decoding ran on synthetic text",
    "incomplete": "part of the measurement is missing",
    "stopped_early": "failures cut the measurement short",
    "worker_lost": "a measuring process died",
    "engine_lost": "the server died",
}
QUANTITIES = {
    **{
        f"{key}_p{rank}_s": Quantity(f"{label} p{rank}", "s", text)
        for key, (label, text) in _TIMES.items()
        for rank in (50, 95, 99)
    },
    **{f"{key}_s": Quantity(label, "s", text) for key, (label, text) in _TIMES.items()},
    "label": Quantity("Target"),
    "input_tokens": Quantity("Input", "tokens"),
    "output_tokens": Quantity("Output", "tokens"),
    "concurrency": Quantity("Streams"),
    "shared_tokens": Quantity("Shared", "tokens"),
    "requests_ok": Quantity("n"),
    "requests_failed": Quantity("Failed"),
    "requests_rate_limited": Quantity("Rate-limited"),
    "requests_unanswered": Quantity("No answer"),
    "requests_at_limit": Quantity("Cut at limit", "", "Cut at limit: replies that the limit on output tokens ended."),
    "decode_tok_s": Quantity(
        "Decode per stream", "tok/s", "Decode per stream: 1 ÷ the median time per token after the first."
    ),
    "prefill_tok_s": Quantity(
        "Prefill", "tok/s", "Prefill: uncached input tokens ÷ the engine's prefill time, else ÷ TTFT at one stream."
    ),
    "end_to_end_tok_s": Quantity("End-to-end speed", "tok/s", "End-to-end speed: a reply's tokens ÷ its latency."),
    "engine_prefill_p50_s": Quantity("Engine's prefill", "s"),
    "engine_tpot_p50_s": Quantity("Engine's TPOT", "s", "Engine's figures: as the server reports them."),
    "chunk_gap_p50_s": Quantity("Chunk gap p50", "s", "Chunk gap: time between token-bearing events."),
    "throughput_tok_s": Quantity("Throughput", "tok/s"),
    "active_throughput_tok_s": Quantity("Active throughput", "tok/s", f"Active throughput: {BASES['active']}."),
    "throughput_per_gpu_tok_s": Quantity("Per GPU", "tok/s"),
    "start_spread_max_s": Quantity(
        "Start spread", "s", "Start spread: the most between a round's first and last send."
    ),
    "common_active_min_s": Quantity("Overlap", "s", "Overlap: the least time in a round with all replies streaming."),
    "gain": Quantity("Throughput gain", "×"),
    "wait": Quantity("Each waits", "×"),
    "efficiency": Quantity("Efficiency", "share"),
    "cost_per_hour": Quantity("Cost per hour"),
    "cost_per_mtok": Quantity(
        "Cost per million output tokens",
        "",
        "Costs are in the currency of the study's prices, input included; an hourly price is spread over this "
        "point's throughput.",
    ),
    "cost_per_request": Quantity("Cost per request"),
    "cost_per_answer": Quantity(
        "Cost per answer", "", "Cost per answer: the cost of all replies ÷ those that reached an answer."
    ),
    "gpu_s_per_request": Quantity("GPU time per request", "s"),
    "duration_s": Quantity("Duration", "s"),
    "elapsed_s": Quantity("Time from the first measured request", "s"),
    "drift_per_hour": Quantity("Trend per hour", "share"),
    "drift": Quantity(
        "Trend over the run",
        "share",
        "Trend: Theil–Sen slope of throughput over the time windows; it counts as drift only where the verdict says "
        "so.",
    ),
    "drift_verdict": Quantity("Drift"),
    "thermal_verdict": Quantity("Temperature"),
    "offered_rps": Quantity("Offered", "req/s"),
    "max_rate_rps": Quantity("Highest rate met", "req/s"),
    "missed_rate_rps": Quantity("Lowest rate missed", "req/s"),
    "goodput_rps": Quantity(
        "Goodput", "req/s", "Goodput: the offered rate × the share of requests within every limit; a failure is a miss."
    ),
    "attainment": Quantity("Within limits", "share"),
    "send_delay_p99_s": Quantity("Send delay p99", "s"),
    "cached_tokens_p50": Quantity("Cached p50", "tokens", "Cached: input tokens that the server says it reused."),
    "visible_tokens_mean": Quantity("Visible", "tokens", "Token counts are means for each reply."),
    "reasoning_tokens_mean": Quantity("Reasoning", "tokens"),
    "hidden_tokens_mean": Quantity("Hidden", "tokens"),
    "output_tokens_mean": Quantity("Billed", "tokens"),
    "limit_covers_reasoning": Quantity("Limit covers reasoning"),
    "accuracy": Quantity(
        "Accuracy",
        "share",
        "Accuracy: exact answers ÷ items, a failed request being wrong, with Wilson's 95% interval.",
    ),
    "format_valid": Quantity("Valid format", "share"),
    "engine_cpu_percent": Quantity("Engine CPU", "% of a core"),
    "client_cpu_percent": Quantity("Client CPU", "% of a core"),
    "engine_rss_bytes": Quantity("Engine memory", "bytes"),
    "client_rss_bytes": Quantity("Client memory", "bytes"),
    "gpu_memory_bytes": Quantity(
        "Reserved per GPU",
        "bytes",
        "Reserved per GPU: the most in use on one GPU, with the KV cache that the server set aside.",
    ),
    "weights_gb": Quantity("Weights", "GB"),
    "params_b": Quantity("Parameters", "billions"),
    "active_params_b": Quantity("Active parameters", "billions"),
    "gpu": Quantity("GPU"),
    "gpus": Quantity("GPUs"),
    "power_mean_w": Quantity("GPU power", "W"),
    "energy_wh": Quantity("GPU energy", "Wh"),
    "energy_per_token_j": Quantity(
        "Energy per token", "J", "Energy: GPUs only, over the measured window, idle power not subtracted."
    ),
    "energy_per_token_above_idle_j": Quantity("Energy per token, idle subtracted", "J"),
    "tokens_per_joule": Quantity("Tokens per joule"),
    "temperature_max_c": Quantity("Hottest", "°C"),
    "temperature_c": Quantity("Temperature", "°C"),
    "power_w": Quantity("GPU power", "W"),
    "sm_clock_mhz": Quantity("SM clock", "MHz"),
    "queued_max": Quantity("Longest queue"),
    "kv_use_max": Quantity("KV use", "share"),
    "speculative_acceptance": Quantity("Drafts accepted", "share"),
    "round_trip_s": Quantity(
        "Round trip", "s", "Round trip: the quickest TCP connect, which may end at an edge server."
    ),
    "round_trip_share": Quantity("Share of TTFT", "share"),
}


def quantity(key: str) -> Quantity:
    words = key.replace("_", " ")
    if key.endswith("_s") and not key.endswith("_tok_s"):
        return QUANTITIES.get(key) or Quantity(words[0].upper() + words[1:-2], "s")
    return QUANTITIES.get(key) or Quantity(words[:1].upper() + words[1:])


def describe(key: str, value: Any) -> str:
    """One setting in words."""
    if isinstance(value, dict):
        return ", ".join(f"{name} {item}" for name, item in value.items()) or "default sampling"
    if value is None or value != value:
        return ""
    number = f"{value:,g}" if isinstance(value, Real) else str(value)
    words = {
        "input_tokens": "{} in",
        "output_tokens": "{} out",
        "shared_tokens": "{} shared",
        "time_scale": "time × {}",
    }
    words |= {"concurrency": "{} stream" if value == 1 else "{} streams", "rate_rps": "{} req/s"}
    return words.get(key, "{}").format(number)
