"""Definitions, n and caveats. They travel with every table and figure."""

from collections.abc import Iterable, Sequence

from bench_core import metrics
from bench_core.analysis.checks import CHECKS
from bench_core.analysis.summary import BASES, Summary
from bench_core.report.columns import quantity

ORIGINS = ("simulated", "engine_level", "imported")  # findings that are said in full


def caption(
    points: Sequence[Summary],
    keys: Iterable[str],
    note: str,
    has_intervals: bool,
    asked: Iterable[str] = (),
    with_counts: bool = True,
) -> str:
    """`keys` are the columns shown, and `asked` includes those that no row could fill."""
    keys, measured = list(keys), [point for point in points if point.requests_ok and with_counts]
    parts = [found.message for point in points for found in point.findings if found.code in ORIGINS]
    parts += [note.strip(), *(quantity(key).definition for key in keys)]
    if {"throughput_tok_s", "throughput_per_gpu_tok_s", "gain"} & set(keys):
        parts += _bases(measured)
    if measured:
        parts += _counts(measured, list(asked))
    if has_intervals:
        units = " or ".join(dict.fromkeys(point.interval_over for point in measured))
        parts.append(f"Intervals are 95%, over {units}." if units else "")
    parts += [_findings(points, "invalid", "Invalid"), _findings(points, "caveat", "Caveats")]
    return " ".join(dict.fromkeys(filter(None, parts)))


def brief(points: Sequence[Summary], note: str, has_intervals: bool) -> str:
    """For the article. It names the hardware, and a figure that is not a measurement of ours still says so."""
    origins = (CHECKS[code].words.capitalize() + "." for code in ORIGINS if any(code in p.codes for p in points))
    hardware = list(dict.fromkeys(point.hardware for point in points))
    on = f"On {' and '.join(map(str, hardware))}." if all(hardware) and len(hardware) in (1, 2) else ""
    return " ".join(filter(None, [note, "Intervals are 95%." if has_intervals else "", on, *origins]))


def _bases(points: list[Summary]) -> list[str]:
    users: dict[str, dict[str, None]] = {}
    for point in points:
        users.setdefault(point.throughput_basis, {})[point.scenario] = None
    if len(users) == 1:
        return [f"Throughput: {BASES[basis]}." for basis in users]
    return [f"Throughput in {', '.join(scenarios)}: {BASES[basis]}." for basis, scenarios in users.items()]


def _counts(points: list[Summary], asked: list[str]) -> list[str]:
    fewest, most = (pick(point.requests_ok for point in points) for pick in (min, max))
    parts = [f"n = {fewest:,}{f' to {most:,}' if most > fewest else ''} responses a point."]
    for rank in (95, 99):
        needed = metrics.RESPONSES_NEEDED[rank]
        if fewest < needed and any(f"_p{rank}_" in key and key != "send_delay_p99_s" for key in asked):
            parts.append(f"p{rank} is shown only from {needed} responses.")
    return parts


def _findings(points: Sequence[Summary], severity: str, word: str) -> str:
    labels: dict[str, list[str]] = {}
    for point in points:
        for found in (found for found in point.findings if found.severity == severity):
            labels.setdefault(found.code, []).append(point.label)
    listed = [f"{CHECKS[code].words} ({code}{_where(names, len(points))})" for code, names in labels.items()]
    return f"{word}: {'; '.join(listed)}." if listed else ""


def _where(labels: list[str], total: int) -> str:
    if len(labels) == total:
        return ", every point" if total > 1 else ""
    names = list(dict.fromkeys(labels))
    return f", {len(labels)} of {total} points{': ' + ', '.join(names) if len(names) <= 3 else ''}"
