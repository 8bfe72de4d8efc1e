"""Did the client keep up, was the load the planned one, and did the speed hold?"""

from bench_core import metrics
from bench_core.analysis.checks.finding import Findings, severity_if
from bench_core.analysis.evidence import Evidence
from bench_core.analysis.speed import Figures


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
            severity_if(share > limits.client_lag_invalid),
            f"The worker ran up to {lag * 1e3:.1f} ms late (p99) and used {cpu:.0%} of a core, so times may be too "
            "long and throughput too low. Free this machine, or raise `workers`.",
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
        cause = (
            "Requests waited on connections or on `max_in_flight`. Raise `duration`, or lower the rate."
            if point.load == "open"
            else "Streams waited on connections, rate limits or usage that came long after the reply; or there were "
            "too few requests. Raise `requests`, or lower the load."
        )
        yield (
            "load_not_reached",
            severity_if(achieved < limits.load_invalid * planned),
            f"The load reached {achieved:.3g} of {planned:.4g} {unit}. {cause}",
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
