"""What a later analysis works out otherwise. In an older run, that is a remark and no fault."""

import contextlib
import re
from typing import Any

from bench_core.analysis.checks import CHECKS, verdict_of
from bench_core.analysis.summary import Finding

# What each version of the analysis corrected. In an older run, a difference there is a note.
_REVISED = {
    2: r"confounders(\[\d+\]?)?$|\.(energy_\w+|power_mean_w|tokens_per_joule|hours\b.*"
    r"|requests_(unanswered|at_limit))$",
    3: r"\.comparisons\b|_(low|high)$|\.(interval_over|latency_trend)$",
    4: r"\.capacity\b|attainment_(low|high)$|\.(ideal_cache_hit_rate|cache_lost\w*|lost_turns_share|energy_\w+"
    r"|hours\b.*|power_mean_w|tokens_per_joule|queued_(mean|max)|speculative_acceptance|witnesses\b.*)$",
}


def is_revised(difference: str, version: int) -> bool:
    place = difference.partition(": ")[0] if "]: " not in difference else difference.partition("]: ")[0]
    return any(re.search(pattern, place) for since, pattern in _REVISED.items() if since > version)


def set_aside_newer_checks(stored: Any, computed: dict[str, Any], version: int) -> list[str]:
    """A check that came or changed after the run is no fault of it. What such a check finds is returned."""
    newer = {code for code, check in CHECKS.items() if check.since > version}
    remarks = [
        f"a newer check finds {found['code']} ({found['severity']}) at {point['id']}"
        for point in computed["points"]
        for found in point["findings"]
        if found["code"] in newer and found["severity"] != "note"
    ]
    with contextlib.suppress(LookupError, TypeError):  # a summary of another shape is named by the comparison
        for point in (*stored["points"], *computed["points"]):
            findings = [Finding(**found) for found in point["findings"]]
            kept = sorted((found for found in findings if found.code not in newer), key=lambda found: found.code)
            if point["verdict"] == verdict_of(findings):
                point["verdict"] = verdict_of(kept)
            point["findings"] = [{"code": found.code, "severity": found.severity} for found in kept]
    return remarks


def corrected(point: dict[str, Any]) -> str:
    """A pattern of the figures of this point that version 4 corrects or withholds."""
    codes = {found["code"] for found in point["findings"]}
    of_rates = "throughput|repeat_values|start_values|cost_per|gpu_s|findings|verdict"
    patterns = {
        of_rates: point["over_whole_cycles"],
        "ttft_p|latency_p|with_failures|repeat_values": "timeout" in point["failures"],
        "accuracy|items|marks|format_valid|findings|verdict": point["task"] and point["requests_failed"],
        "limits_met|goodput": point["backlog_grew"],
        "counter|counted|ttft_mean": point["counted_times"],
        "facts": "other_model_answered" in codes,
        "bandwidth_share|findings|verdict": point["withheld_because"],
        "cach|prefill|findings|verdict": "ollama" in str(point["facts"].get("engine")).lower(),
    }
    return "|".join([*point["withheld_because"], *(pattern for pattern, applies in patterns.items() if applies)])


def set_aside_corrected(stored: Any, computed: dict[str, Any], version: int) -> list[str]:
    remarks = []
    with contextlib.suppress(LookupError, TypeError, AttributeError):  # a summary of another shape is named later
        for old, new in zip(stored["points"], computed["points"], strict=False) if version < 4 else ():
            pattern = corrected(new)
            for name in [name for name in old if pattern and re.match(pattern, name) and old[name] != new[name]]:
                if not isinstance(old[name], list | dict):
                    remarks.append(f"{new['id']}: {name} was {old[name]}, and is corrected to {new[name]}")
                old[name] = new[name]
        if version < 4 and (remarks or any(each["is_unfair"] for each in computed["comparisons"])):
            stored |= {name: computed[name] for name in ("comparisons", "accuracy_differences") if name in stored}
    return [f"{len(remarks)} figure(s) are corrected today; the first is {remarks[0]}"] if remarks else []
