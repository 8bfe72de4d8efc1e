"""The findings. Each says what was seen, the likely cause and the remedy."""

from bench_core.analysis.checks import failures, replies, targets, timing
from bench_core.analysis.evidence import Evidence
from bench_core.analysis.speed import Figures

_CHECKS = [
    failures.completeness,
    failures.errors,
    replies.lengths,
    replies.cache,
    timing.client,
    timing.load,
    timing.drift,
    replies.tokens,
    targets.target,
]


def judge(item: Evidence, figures: Figures) -> Figures:
    if item.measured.empty and not any(block.status.endswith("_lost") for block in item.blocks):
        found = [failures.why_empty(item)]
    else:
        found = [finding for check in _CHECKS for finding in check(item, figures)]
    found += targets.origin(item, figures)
    severities = {severity for _, severity, _ in found}
    verdict = "invalid" if "invalid" in severities else "caveats" if "caveat" in severities else "valid"
    return {
        "verdict": "skipped" if found and found[0][0] == "skipped" else verdict,
        "findings": [{"code": code, "severity": severity, "message": message} for code, severity, message in found],
    }
