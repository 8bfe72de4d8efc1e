"""Was the whole point measured, and did its requests succeed?"""

from bench_core.analysis.checks.finding import Finding, Findings, severity_if
from bench_core.analysis.evidence import Evidence
from bench_core.analysis.speed import Figures
from bench_core.study.scenarios import Capacity

_CUT_SHORT = (
    "The server cut streams short. llama-cpp-python's server does so whenever another request waits: start it with "
    "--interrupt_requests false, or use one stream."
)
_REMEDIES = {
    "rate_limited": "The provider limits the rate, so this measures your quota and not its compute. Lower the load.",
    "timeout": "The server is overloaded or stuck. Lower the load, or raise `timeout`.",
    "unfinished": _CUT_SHORT,
    "empty": f"{_CUT_SHORT} A model that ends its reply at once looks the same.",
    "connect_error": "The server is down or takes no more connections. Check it, and its open-file limit.",
}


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
            severity_if((share > item.study.thresholds.errors_invalid and not on_purpose) or not len(item.ok)),
            f"{share:.1%} of requests failed ({kinds}), for example: “{text}”. They are left out of the times. "
            f"{remedy}",
        )


def why_empty(item: Evidence) -> Finding:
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
