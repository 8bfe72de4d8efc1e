"""What a run records. Unknown is None, never zero. Fields may be added, but never renamed or removed."""

from typing import Any

from msgspec import Struct, structs

FORMAT = 1
METHOD = 1
# The client ended these requests, so they say nothing about the target: neither a success nor a failure.
UNJUDGED = ("cancelled", "lost")


class Point(Struct, kw_only=True):
    """One target at one setting of a scenario's grid."""

    id: str
    family: str
    scenario: str
    target: str
    load: str  # rounds, closed or open
    input_tokens: int | None = None
    output_tokens: int | None = None
    concurrency: int | None = None
    input_spread: dict[str, Any] | None = None
    output_spread: dict[str, Any] | None = None
    sampling: dict[str, Any] = {}
    rate_rps: float | None = None
    time_scale: float | None = None
    shared_tokens: int | None = None
    task: str | None = None
    setting: str = ""  # equal for the points of two targets that may be compared
    blocks: int = 1
    warmup: int = 0  # requests in each block
    requests: int | None = None  # measured requests in each block; None if the clock or a search decides

    def at_rate(self, rate: float, duration_s: float, trials: int) -> "Point":
        """The open-loop point at this rate. A search has one point in the plan, and one more for each step."""
        return structs.replace(
            self,
            id=f"{self.id}-rate{rate:g}",
            setting=f"{self.setting}-rate{rate:g}",
            rate_rps=rate,
            blocks=trials,
            requests=max(1, round(rate * duration_s)),
        )


class Request(Struct, kw_only=True, omit_defaults=True, gc=False):
    """One request. `sent_s` and `scheduled_s` count from the start of the run; other times from `sent_s`."""

    request: int  # unique within its folder
    point: str  # empty for a probe
    target: str
    attempt: int
    block: int
    repeat: int
    worker: int
    phase: str  # probe, warmup or measured
    status: str
    sent_s: float
    index: int | None = None  # with the seed and the block's nonce, this gives the prompt
    scheduled_s: float | None = None
    connect_s: float | None = None
    tls_s: float | None = None
    headers_s: float | None = None
    first_chunk_s: float | None = None
    ttft_s: float | None = None
    first_answer_s: float | None = None
    last_token_s: float | None = None
    latency_s: float | None = None
    ended_s: float | None = None
    resent: bool | None = None
    http_status: int | None = None
    finish_reason: str | None = None
    error: str | None = None
    input_tokens_asked: int | None = None
    output_tokens_asked: int | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    token_source: str | None = None
    first_chunk_tokens: int | None = None
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None
    hidden_tokens: int | None = None
    engine_prefill_s: float | None = None
    engine_decode_s: float | None = None
    served_by: str | None = None
    response_id: str | None = None
    item: int | None = None
    format_ok: bool | None = None
    correct: bool | None = None
    prompt: str | None = None
    reply: str | None = None
    expected: str | None = None
    chunks_us: list[int] | None = None  # kept in chunks.parquet


class Sample(Struct, kw_only=True, omit_defaults=True):
    """One reading of one sensor."""

    time_s: float
    target: str
    source: str  # engine, client, nvml or prometheus
    device: str = ""  # a GPU; empty for a whole process or server
    cpu_percent: float | None = None
    rss_bytes: float | None = None
    power_w: float | None = None
    energy_j: float | None = None
    temperature_c: float | None = None
    sm_clock_mhz: float | None = None
    memory_clock_mhz: float | None = None
    clock_limit_bits: float | None = None
    gpu_memory_bytes: float | None = None
    queued_requests: float | None = None
    running_requests: float | None = None
    kv_use_ratio: float | None = None
    drafted_tokens: float | None = None
    accepted_tokens: float | None = None
    acceptance_ratio: float | None = None


class Health(Struct, kw_only=True):
    """How one worker fared while it drove a block."""

    lag_p99_s: float | None = None
    lag_max_s: float | None = None
    first_token_lag_p99_s: float | None = None
    cpu_share: float | None = None
    host: int = 0  # workers on one machine share this number
    clock_offset_s: float = 0.0
    clock_error_s: float = 0.0


class Block(Struct, kw_only=True, tag="block"):
    """Written when a block starts and again when it ends. The last one written holds."""

    point: Point
    block: int
    attempt: int
    nonce: int
    started_s: float
    ended_s: float | None = None
    # started, complete, failing, outage, interrupted, budget, engine_lost or worker_lost
    status: str = "started"
    met: int | None = None  # requests of a capacity trial that met its limits
    workers: list[Health] = []

    @property
    def is_done(self) -> bool:
        return self.status in ("complete", "failing")


class Start(Struct, kw_only=True, tag="start"):
    """What was learnt of a target when it was started or first reached, or why it was skipped."""

    target: str
    attempt: int
    time_s: float
    skipped: str | None = None
    engine: dict[str, Any] = {}
    preflight: dict[str, Any] = {}
    points_skipped: dict[str, str] = {}


class End(Struct, kw_only=True, tag="end"):
    """Why an attempt stopped short."""

    attempt: int
    status: str  # interrupted, budget or failed
    reason: str


Entry = Block | Start | End
