"""The findings. Each says what was seen, the likely cause and the remedy."""

from collections.abc import Callable, Iterator

from bench_core import metrics
from bench_core.analysis.evidence import Evidence
from bench_core.analysis.speed import Figures
from bench_core.study.scenarios import Capacity, PrefixCache, Quality, Reasoning

Finding = tuple[str, str, str]  # code, severity, message
Findings = Iterator[Finding]
_PREFIX_TOKENS = 6  # two prompts may begin with the same few words by chance
_BUILD_FEATURES = {"avx2": "AVX2", "asimddp": "DOTPROD"}
_REMEDIES = {
    "rate_limited": "The provider limits the rate, so this measures your quota and not its compute. Lower the load.",
    "timeout": "The server is overloaded or stuck. Lower the load, or raise `timeout`.",
    "unfinished": "The server cut streams short. llama-cpp-python's server does so whenever another request waits: "
    "start it with --interrupt_requests false, or use one stream.",
    "connect_error": "The server is down or takes no more connections. Check it, and its open-file limit.",
}


def _severity(is_invalid: object) -> str:
    return "invalid" if is_invalid else "caveat"


def completeness(item: Evidence, figures: Figures) -> Findings:
    statuses = {block.status for block in item.blocks}
    lost = int((item.rows.status == "lost").sum())
    if "worker_lost" in statuses:
        yield (
            "worker_lost",
            "invalid",
            f"A worker died with {lost} requests in flight, so the load was not the planned one. Measure again with "
            "`run --resume`.",
        )
    elif "engine_lost" in statuses:
        yield (
            "engine_lost",
            "invalid",
            "The server died during this point, often for lack of memory. Read its log, then `run --resume`.",
        )
    elif statuses & {"failing", "outage"}:
        overloaded = isinstance(item.scenario, Capacity)
        yield (
            "stopped_early",
            "note" if overloaded else "invalid",
            f"Nearly every request failed, so the point was stopped after {len(item.measured)} measured ones. See "
            "`errors`.",
        )
    elif statuses != {"complete"} or len(item.blocks) < item.point.blocks:
        planned = f" of {item.point.requests * item.point.blocks}" if item.point.requests else ""
        yield (
            "incomplete",
            "caveat",
            f"Only {len(item.measured)}{planned} requests were measured: {item.stopped or 'the run is not over'}. "
            "`run --resume` measures the rest.",
        )
    if item.superseded:
        yield (
            "measured_again",
            "note",
            f"An unfinished attempt left {item.superseded} rows. They are kept, labelled superseded, and not joined "
            "to these.",
        )


def errors(item: Evidence, figures: Figures) -> Findings:
    if failures := figures["failures"]:
        share, commonest = figures["requests_failed"] / len(item.measured), max(failures, key=failures.get)
        kinds = ", ".join(
            f"{count} {status.replace('rate_limited', 'rate_limited (429)')}" for status, count in failures.items()
        )
        text = item.measured.error[item.measured.status == commonest].iloc[0]
        on_purpose = isinstance(item.scenario, Capacity) and len(item.ok)
        remedy = _REMEDIES.get(commonest, "See the `error` column of requests.parquet, and the server's log.")
        yield (
            "errors",
            _severity((share > item.study.thresholds.errors_invalid and not on_purpose) or not len(item.ok)),
            f"{share:.1%} of requests failed ({kinds}), for example: “{text}”. They are left out of the times. "
            f"{remedy}",
        )


def lengths(item: Evidence, figures: Figures) -> Findings:
    ok, limits = item.ok, item.study.thresholds
    off = (ok.input_tokens - ok.input_tokens_asked).abs()
    share = (off / ok.input_tokens_asked).where(off > limits.input_length_tokens)
    if (share > limits.input_length).any():
        worst = ok.loc[share.idxmax()]
        yield (
            "input_length",
            _severity(share.max() > limits.length_invalid),
            (
                f"The server counted {worst.input_tokens:,.0f} input tokens where {worst.input_tokens_asked:,.0f} "
                "were sent. "
                "It cuts long prompts, or tokenizes unevenly. Raise its context size, or pin a `tokenizer`."
            ),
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
            _severity(forced and is_counted and share.max() > limits.length_invalid),
            (
                f"{(share > 0).sum()} of {len(ok)} replies were not the length asked for, at worst "
                f"{worst.output_tokens:,.0f} "
                f"tokens for {worst.output_tokens_asked:,.0f}. {cause} Compare decode speed, not latency."
            ),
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
                _severity(share.max() > item.study.thresholds.cache_hits_invalid),
                (
                    f"Up to {share.max():.0%} of a prompt came from the server's cache, beyond the chat template, so "
                    "TTFT "
                    "is too low. A gateway may add a prompt of its own; turn prefix caching off."
                ),
            )


def client(item: Evidence, figures: Figures) -> Findings:
    limits, cpu = item.study.thresholds, figures["client_cpu_share"] or 0
    pairs = [
        (figures["client_first_token_lag_p99_s"], figures["ttft_p50_s"]),
        (figures["client_lag_p99_s"], figures["latency_p50_s"]),
    ]
    late = [(lag / time, lag) for lag, time in pairs if time and (lag or 0) > limits.client_lag]
    share, lag = max(late, default=(0, figures["client_lag_p99_s"] or 0))
    if share > limits.client_lag_share or cpu > limits.client_cpu:
        yield (
            "client_limited",
            _severity(share > limits.client_lag_invalid),
            (
                f"The worker ran up to {lag * 1e3:.1f} ms late (p99) and used {cpu:.0%} of a core, so times may be "
                "too long "
                "and throughput too low. Free this machine, or raise `workers`."
            ),
        )
    if (figures.get("send_delay_p99_s") or 0) > limits.client_lag:
        cause = (
            "`max_in_flight` held them back"
            if getattr(item.scenario, "max_in_flight", None)
            else "The client was busy or connecting; free this machine, or raise `workers`"
        )
        yield (
            "late_sends",
            "caveat",
            f"Requests left up to {figures['send_delay_p99_s'] * 1e3:,.1f} ms after their time (p99), which is "
            f"counted against the limits. {cause}.",
        )


def load(item: Evidence, figures: Figures) -> Findings:
    point, limits, slots = item.point, item.study.thresholds, item.preflight.get("slots")
    planned, unit = (
        (figures.get("offered_rps"), "requests/s") if point.load == "open" else (point.concurrency, "streams")
    )
    achieved = figures.get("achieved_rps" if point.load == "open" else "achieved_concurrency")
    if item.manifest.origin != "benchbook":  # an import's load was read off its requests, so there is no plan to miss
        return
    if planned and achieved is not None and achieved < limits.load_reached * planned:
        yield (
            "load_not_reached",
            _severity(achieved < limits.load_invalid * planned),
            (
                f"The load reached {achieved:.3g} of {planned:.4g} {unit}. Streams waited on connections or rate "
                "limits, "
                "or there were too few requests. Raise `requests`, or lower the load."
            ),
        )
    if slots and (point.concurrency or 0) > slots:
        yield "queued", "note", f"{point.concurrency} streams share {slots} slots, so TTFT includes queueing."
    if figures.get("rounds_without_overlap"):
        yield (
            "no_overlap",
            "caveat",
            f"In {figures['rounds_without_overlap']} rounds, one reply had ended before another began. The server "
            "took them in turn; give it more slots, or ask for longer replies.",
        )
    if figures["throughput_basis"] == "steady" and len(item.ok) and achieved and not figures["requests_failed"]:
        implied = metrics.littles_throughput(achieved, figures["output_tokens_mean"], figures["latency_mean_s"])
        if abs(figures["throughput_tok_s"] / implied - 1) > limits.littles_law:
            yield (
                "littles_law",
                "caveat",
                f"Throughput is {figures['throughput_tok_s']:,.1f} tokens/s, but the latency implies {implied:,.1f}. "
                "The load had not settled; raise `warmup` and `requests`.",
            )
    if point.load == "closed" and len(item.ok) and not item.steady_windows:
        yield (
            "few_requests",
            "note",
            "There are under two requests a stream, so throughput is on the wall basis and reads low. Raise "
            "`requests`.",
        )


def drift(item: Evidence, figures: Figures) -> Findings:
    if figures.get("drift_verdict") == "stalled":
        yield (
            "drift",
            "caveat",
            f"Throughput fell below half its usual level after about {figures['stall_at_s'] / 60:,.1f} min. The stall "
            "counts in the figure; look at the errors and the server's log.",
        )
    elif figures.get("drift_verdict") in ("slowing", "speeding up"):
        step = figures.get("step")
        seen = (
            f"stepped by {step:+.1%} after {figures['step_at_s'] / 60:,.1f} min"
            if step
            else f"changed by {figures['drift']:+.1%} over the run"
        )
        yield (
            "drift",
            "caveat",
            f"Throughput {seen}. Heat, a leak or other load may be the cause; look at the telemetry, and quote the "
            "figure with its duration.",
        )
    elif figures.get("slow_start"):
        yield (
            "drift",
            "caveat",
            f"The first measured requests took {figures['slow_start']:.1f} times as long as the rest. The server was "
            "still warming up; raise `warmup`.",
        )
    elif figures.get("latency_trend") and "drift_verdict" not in figures:
        yield (
            "drift",
            "caveat",
            f"Latency changed by {figures['latency_trend']:+.0%} over the point. The server or its neighbours changed "
            "meanwhile; measure again.",
        )
    if figures.get("thermal_verdict") in ("throttled", "too hot"):
        yield (
            "thermal",
            "caveat",
            f"A GPU was {figures['thermal_verdict']} (at most {figures['temperature_max_c']:.0f} °C). Better cooling "
            "may give other figures.",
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
            "latency. A "
            "proxy or a filter may be buffering.",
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


def target(item: Evidence, figures: Figures) -> Findings:
    engine, found = item.engine, item.preflight
    offered = item.manifest.provenance.get("cpu", {}).get("features", [])
    built = engine.get("cpu_features")
    unused = [
        name for flag, name in _BUILD_FEATURES.items() if flag in offered and built is not None and name not in built
    ]
    if engine.get("gpu_unused"):
        yield (
            "engine_untuned",
            "caveat",
            "The engine leaves this machine's GPU unused. Use a build for that GPU (`binary`), and check `gpu_layers`.",
        )
    elif unused and not engine.get("gpu_names"):
        yield (
            "engine_untuned",
            "caveat",
            f"The engine was built without this CPU's {unused[0]}. It is slower than it need be, and may rank "
            "quantizations otherwise. Build llama.cpp here, and set `binary`.",
        )
    if engine.get("lacking"):
        yield (
            "setting_lacking",
            "note",
            f"This build has no {', '.join(engine['lacking'])}, so its own default applied.",
        )
    if dropped := sorted(set(found.get("dropped", [])) & item.point.sampling.keys()):
        yield (
            "setting_dropped",
            "caveat",
            f"The target refused {', '.join(dropped)}, so its own default applied. Set the other targets to match.",
        )
    if len(figures["served_by"]) > 1:
        yield (
            "mixed_backends",
            "caveat",
            f"Replies came from {' and '.join(figures['served_by'])}. The gateway routes as it likes; pin a provider "
            "in `extra_body`.",
        )
    stated = str(figures["facts"].get("speculative")).lower() not in ("none", "false", "no", "off")
    if (stated or figures.get("speculative_acceptance")) and item.point.input_tokens:
        yield (
            "synthetic_speculation",
            "caveat",
            "Speculative decoding gains or loses with the text, and this text is synthetic. Compare on your own "
            "`prompts`.",
        )


def origin(item: Evidence, figures: Figures) -> Findings:
    if item.target.engine == "reference" or item.preflight.get("simulated"):
        yield "simulated", "note", "Simulated: this is the reference server, which runs no model."
    if item.target.engine == "llama-cpp-python":
        yield (
            "engine_level",
            "note",
            "Engine-level: timed in process, with no HTTP. Not comparable with a server's figures.",
        )
    if item.manifest.origin != "benchbook":
        yield (
            "imported",
            "note",
            f"Measured by {item.manifest.origin}, and recomputed by benchbook's definitions. Its client error is not "
            "known.",
        )


_CHECKS: list[Callable[[Evidence, Figures], Findings]] = [
    completeness,
    errors,
    lengths,
    cache,
    client,
    load,
    drift,
    tokens,
    target,
]


def judge(item: Evidence, figures: Figures) -> Figures:
    if item.measured.empty and not any(block.status.endswith("_lost") for block in item.blocks):
        found = [_why_empty(item)]
    else:
        found = [finding for check in _CHECKS for finding in check(item, figures)]
    found += origin(item, figures)
    severities = {severity for _, severity, _ in found}
    verdict = "invalid" if "invalid" in severities else "caveats" if "caveat" in severities else "valid"
    return {
        "verdict": "skipped" if found and found[0][0] == "skipped" else verdict,
        "findings": [{"code": code, "severity": severity, "message": message} for code, severity, message in found],
    }


def _why_empty(item: Evidence) -> Finding:
    failed = item.rows[item.rows.status != "ok"]
    if any(block.status in ("failing", "outage") for block in item.blocks):
        remedy = _REMEDIES.get(failed.status.iloc[0], "See the server's log.")
        return (
            "errors",
            "invalid",
            f"{len(failed)} warm-up requests failed ({failed.status.iloc[0]}), for example: “{failed.error.iloc[0]}”. "
            f"The point was stopped early. {remedy}",
        )
    reason = item.start and (item.start.skipped or item.start.points_skipped.get(item.point.id))
    return "skipped", "note", f"Not measured: {reason or item.stopped or 'the run has not reached it yet'}."
