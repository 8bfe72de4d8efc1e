"""What each metric needs. Where that is missing, the metric is null with the reason, and nothing can rank it."""

import re
from collections.abc import Callable
from typing import NamedTuple

from bench_core import metrics
from bench_core.analysis.evidence import Evidence
from bench_core.analysis.speed import Figures
from bench_core.study.targets import LLAMA_ENGINES

_DECODE = r"tpot_p\d\d_s|decode_tok_s|engine_tpot_p50_s"
_COST = r"cost_per_(request|mtok|answer|conversation)"
_THROUGHPUT = r"(active_)?throughput_(per_gpu_)?tok_s|gpu_s_per_request"
_TIMES = r"(ttft|latency|first_answer|first_chunk)_(p\d\d|mean)_s|end_to_end_tok_s|prefill_tok_s"
_FEWEST_TOKENS = 5
_TEMPLATE_SLACK = 6  # tokens with which two prompts may begin by chance
_COST_SLACK = 0.02
UNTIMED_ORIGINS = ("sglang.bench_serving", "llmperf")  # their files do not say when a request was sent


class Need(NamedTuple):
    metrics: str  # a pattern of their names
    lack: Callable[[Evidence, Figures], str | None]  # what is missing, if it is


def _counted_tokens(item: Evidence, known: Figures) -> str | None:
    return "the server counted no tokens, and a chunk may hold several" if "chunks" in known["token_sources"] else None


def _enough_tokens(item: Evidence, known: Figures) -> str | None:
    is_short = len(item.ok) and item.ok.output_tokens.median() < _FEWEST_TOKENS
    return f"replies of under {_FEWEST_TOKENS} tokens are too short to time their decoding" if is_short else None


def _true_counts(item: Evidence, known: Figures) -> str | None:
    is_short = (item.numbers("timed_tokens") == 0) & (item.numbers("unexplained_tokens") < 0)
    is_wrong = is_short.sum() > item.thresholds.odd_replies * len(item.ok)
    return "the server counted fewer tokens than it streamed" if is_wrong else None


def _has_no_cache(item: Evidence) -> bool:
    return item.target.engine in (*LLAMA_ENGINES, "reference") and not item.recipe.keeps_cache


def _known_hits(item: Evidence, known: Figures) -> str | None:
    """Nothing can be cached of a prompt whose opening is unique."""
    is_cold = _has_no_cache(item) or (item.recipe.cache == "cold" and not item.is_imported)
    if item.ok.usage_conflict.notna().any():
        return "the server's counts of cached tokens cannot be true"
    return None if is_cold or item.ok.cached_tokens.notna().any() else "the server does not say how much was cached"


def _no_hits(item: Evidence, known: Figures) -> str | None:
    """Of prompts that go unchanged, to be read in full."""
    if item.recipe.cache != "off" or item.ok.empty:
        return None
    cached = item.ok.cached_tokens.fillna(0).mean() if item.ok.cached_tokens.notna().any() else None
    cached = known.get("counted_cached_tokens") if cached is None else cached
    if cached is None:
        return None if _has_no_cache(item) else "the server may have cached the prompts, and does not say"
    allowed = item.template_tokens + _TEMPLATE_SLACK
    is_hit = cached - allowed > item.thresholds.cache_hits_invalid * (known["input_tokens_mean"] or 0)
    return "the server took a part of the prompts from its cache" if is_hit else None


def _cache_prices(item: Evidence, known: Figures) -> str | None:
    price, cost = item.target.price, known.get("cost_per_request")
    if not (price and price.input_per_mtok and cost):
        return None
    for column, key in (("cached_tokens", "cached_input_per_mtok"), ("cache_write_tokens", "cache_write_per_mtok")):
        at_stake = metrics.cost(item.target, item.ok[column].fillna(0).mean(), 0, 0) or 0
        if getattr(price, key) is None and at_stake > _COST_SLACK * cost:
            return f"the provider's cache was used, and the price has no {key}"
    return _known_hits(item, known) if item.recipe.keeps_cache else None


def _whole_answers(item: Evidence, known: Figures) -> str | None:
    """An item that was never answered, or whose reply was cut while it was still going somewhere, may be right."""
    if known.get("accuracy") is None:
        return None
    graded, asked = item.ok[item.ok.correct.notna()], item.measured["item"].nunique()
    is_cut = (graded.finish_reason == "length") & ~graded.correct & ~graded.degenerate.fillna(False)
    if item.target.engine == "reference" or item.preflight.get("simulated"):  # it has no answer to reach
        is_cut &= graded.reasoning_tokens > 0
    unsettled = is_cut.sum() + asked - graded["item"].nunique()
    if unsettled <= item.study.report.accuracy_margin * asked:
        return None
    return f"{unsettled} of {asked} items were cut at the limit or never answered, and might have been right"


def _send_times(item: Evidence, known: Figures) -> str | None:
    return "the file does not say when each request was sent" if item.manifest.origin in UNTIMED_ORIGINS else None


NEEDS = (
    Need(f"{_DECODE}|{_THROUGHPUT}|{_COST}|end_to_end_tok_s|energy_per_token.*|tokens_per_joule", _counted_tokens),
    Need(_DECODE, _enough_tokens),
    Need(f"{_THROUGHPUT}|{_COST}|end_to_end_tok_s", _true_counts),
    Need(f"{_TIMES}|{_THROUGHPUT}|{_COST}", _no_hits),
    Need("prefill_tok_s", _known_hits),
    Need(_COST, _cache_prices),
    Need("accuracy|format_valid|marks", _whole_answers),
    Need(f"{_THROUGHPUT}|achieved_concurrency|streaming_peak|(offered|achieved)_rps", _send_times),
)


def withheld(item: Evidence, known: Figures) -> Figures:
    """What is to take the place of the known figures."""
    reasons: dict[str, str] = {}
    for need in NEEDS:
        if lack := need.lack(item, known):
            names = filter(re.compile(need.metrics).fullmatch, known)
            reasons = {name: lack for name in names if known[name] is not None} | reasons
    gone = {key for name in reasons for key in (name, f"{name}_low", f"{name}_high") if key in known}
    return dict.fromkeys(gone) | {"withheld_because": reasons}
