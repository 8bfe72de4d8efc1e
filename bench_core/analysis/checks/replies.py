"""Were the prompts and replies what was asked for, and can their tokens be counted?"""

from bench_core.analysis.checks.finding import Findings, severity_if
from bench_core.analysis.evidence import Evidence
from bench_core.analysis.speed import Figures
from bench_core.study.scenarios import PrefixCache, Quality, Reasoning

_PREFIX_TOKENS = 6  # two prompts may begin with the same few words by chance


def lengths(item: Evidence, figures: Figures) -> Findings:
    ok, limits = item.ok, item.study.thresholds
    off = (ok.input_tokens - ok.input_tokens_asked).abs()
    share = (off / ok.input_tokens_asked).where(off > limits.input_length_tokens)
    if (share > limits.input_length).any():
        worst = ok.loc[share.idxmax()]
        yield (
            "input_length",
            severity_if(share.max() > limits.length_invalid),
            f"The server counted {worst.input_tokens:,.0f} input tokens where {worst.input_tokens_asked:,.0f} were "
            "sent. It cuts long prompts, or tokenizes unevenly. Raise its context size, or pin a `tokenizer`.",
        )
    counted = ok[["output_tokens", "output_tokens_asked"]]
    share = (counted.output_tokens / counted.output_tokens_asked - 1).abs()
    if (share > 0).any() and not isinstance(item.scenario, Quality | Reasoning):
        forced, is_counted = item.preflight.get("forced_length"), figures["token_sources"] == ["usage"]
        worst = counted.loc[share.idxmax()]
        cause = (
            "The length was forced, so the server ignored that (set `force_length: false`) or ran out of context."
            if forced
            else "The length was not forced, so replies end when the model ends them."
        )
        yield (
            "output_length",
            severity_if(forced and is_counted and share.max() > limits.length_invalid),
            f"{(share > 0).sum()} of {len(ok)} replies were not the length asked for, at worst "
            f"{worst.output_tokens:,.0f} tokens for {worst.output_tokens_asked:,.0f}. {cause} Compare decode speed, "
            "not latency.",
        )


def cache(item: Evidence, figures: Figures) -> Findings:
    ok, shared, cached = item.ok, item.point.shared_tokens, figures["cached_tokens_p50"]
    if shared and len(ok) and cached is None:
        yield (
            "cache_unconfirmed",
            "caveat",
            "The server reports no cached-token counts, so hits are not confirmed. Turn that report on if it has one.",
        )
    elif shared and len(ok) and cached < shared / 2:
        yield (
            "cache_missed",
            "caveat",
            f"Only {cached:,.0f} of {shared:,} shared tokens came from the cache. It is off or has a minimum length; "
            "or set `cache_hints`.",
        )
    elif not shared and (item.scenario.is_cold or isinstance(item.scenario, PrefixCache)):
        template = item.preflight.get("template_tokens", 0)
        share = (ok.cached_tokens - template).where(lambda extra: extra > _PREFIX_TOKENS) / ok.input_tokens
        if share.notna().any():
            yield (
                "cache_hits",
                severity_if(share.max() > item.study.thresholds.cache_hits_invalid),
                f"Up to {share.max():.0%} of a prompt came from the server's cache, beyond the chat template, so TTFT "
                "is too low. A gateway may add a prompt of its own; turn prefix caching off.",
            )


def tokens(item: Evidence, figures: Figures) -> Findings:
    ok = item.ok
    if estimated := [source for source in figures["token_sources"] if source != "usage"]:
        remedy = " Pin a `tokenizer` for a closer count." if "chunks" in estimated else ""
        yield (
            "estimated_tokens",
            "caveat",
            f"The server reported no usage, so tokens were counted by {' and '.join(estimated)}, and rates are "
            f"estimates.{remedy}",
        )
    elif len(ok) and item.point.input_tokens and ok.input_tokens.isna().all():
        yield "estimated_tokens", "caveat", "The server did not count the input, so its length could not be checked."
    # One word and the end-of-text token, which is never streamed, also make one chunk.
    if whole := int(((ok.last_token_s == ok.ttft_s) & (ok.output_tokens > 1 + (ok.finish_reason != "length"))).sum()):
        yield (
            "single_chunk",
            "caveat",
            f"{whole} of {len(ok)} replies came in one piece, so they have no decode speed, and their TTFT is their "
            "latency. A proxy or a filter may be buffering.",
        )
    if (ok.hidden_tokens > 0).any():
        yield (
            "hidden_reasoning",
            "caveat",
            f"About {ok.hidden_tokens.mean():,.0f} tokens a reply were billed but not streamed. Their time is inside "
            "TTFT, and decode speed leaves them out.",
        )
    if isinstance(item.scenario, Reasoning | Quality) and figures["requests_unanswered"]:
        yield (
            "no_answer",
            "caveat",
            f"{figures['requests_unanswered']} replies never reached an answer. Reasoning used up the limit; raise "
            "`output_tokens`.",
        )
