"""Checks the arithmetic of a published table. A question is not an accusation: it asks for what the table omits."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

from bench_core import metrics
from bench_core.inputs.numbers import Number
from bench_core.tools.published import PublishedRow, read_published
from bench_core.tools.published_hardware import bandwidth_of

# Little's law holds for the mean latency at a full load. A median, and a ramp at each end, move a row this far.
FITS = (0.80, 1.15)
SERIES_MARGIN = 0.10  # two rows are two runs, and runs differ


def audit(path: Path, output_tokens: int | None, columns: dict[str, str]) -> dict[str, Any]:
    first, *others = (_of_table(rows, headers, output_tokens) for rows, headers in read_published(path, columns))
    for other in others:
        first |= {name: first[name] + found for name, found in other.items() if name != "columns"}
        both = {role: [first["columns"].get(role), header] for role, header in other["columns"].items()}
        first["columns"] |= {role: " | ".join(dict.fromkeys(filter(None, each))) for role, each in both.items()}
    return first


def _of_table(rows: list[PublishedRow], headers: dict[str, str], output_tokens: int | None) -> dict[str, Any]:
    checked, unchecked, questions = [], [], []
    for row in rows:
        if output_tokens:
            row.figures.setdefault("output_tokens", Number(output_tokens, 0, ""))
        _derive_latency(row)
        if missing := [
            role for role in ("concurrency", "output_tokens", "latency", "throughput") if role not in row.figures
        ]:
            hint = (
                " (give --output-tokens)"
                if "output_tokens" in missing and len(missing) <= 1 + ("tpot" in row.figures)
                else ""
            )
            unchecked.append({"line": row.line, "row": _name(row), "reason": f"no {', '.join(missing)}{hint}"})
        else:
            implied, fits = _little(row)
            ratio = row.figures["throughput"].value / implied
            checked.append(
                {"line": row.line, "row": _name(row), "implied_tok_s": implied, "ratio": ratio, "fits": fits}
            )
            if not fits:
                cause = (
                    "Does it count input tokens too?"
                    if ratio > 1
                    else "Was the load reached, or is it the speed of one stream?"
                )
                questions.append(
                    _question(
                        "littles_law",
                        [row],
                        f"throughput is {ratio:.2f}× the {implied:,.1f} tokens/s that its latency implies. {cause}",
                    )
                )
        ttft, latency = row.figures.get("ttft"), row.figures.get("latency")
        if ttft and latency and ttft.value - ttft.step / 2 > latency.value + latency.step / 2:
            questions.append(
                _question(
                    "ttft_above_latency", [row], "the first token comes after the whole reply. Are the units right?"
                )
            )
    limited = bandwidth_of(rows)
    for row, found in limited:
        if found.is_impossible:
            message = (
                f"a stream gets {found.speed_tok_s:,.1f} tokens/s, and the memory allows {found.ceiling_tok_s:,.1f}. "
                "Was decoding speculative, or the model smaller?"
            )
            questions.append(_question("beyond_bandwidth", [row], message))
    shares = [
        {"line": row.line, "row": _name(row), "share": found.speed_tok_s / found.ceiling_tok_s}
        for row, found in limited
        if row.value("concurrency") in (1, None)
    ]
    pairs = [*_series(rows, "concurrency", "the load"), *_series(rows, "gpus", "the GPUs")]
    questions += filter(None, pairs)
    return {
        "columns": headers,
        "checked": checked,
        "unchecked": unchecked,
        "pairs": len(pairs),
        "bandwidth": shares,
        "questions": questions,
    }


def _derive_latency(row: PublishedRow) -> None:
    """A table that gives TTFT and the time per token implies it."""
    if "latency" not in row.figures and {"ttft", "tpot", "output_tokens"} <= row.figures.keys():
        ttft, tpot, steps = row.figures["ttft"], row.figures["tpot"], row.figures["output_tokens"].value - 1
        row.figures["latency"] = Number(ttft.value + steps * tpot.value, ttft.step + steps * tpot.step, "s")


def _name(row: PublishedRow, without: str = "") -> str:
    units = {"gpus": "GPUs", "input_tokens": "in", "concurrency": "streams"}
    counts = [f"{row.value(role):g} {unit}" for role, unit in units.items() if role in row.figures and role != without]
    return ", ".join(filter(None, [*row.labels, *counts]))


def _question(code: str, rows: list[PublishedRow], message: str, without: str = "") -> dict[str, Any]:
    return {"code": code, "lines": [row.line for row in rows], "message": f"{_name(rows[0], without)}: {message}"}


def _bounds(figure: Number) -> tuple[float, float]:
    return figure.value - figure.step / 2, figure.value + figure.step / 2


def _little(row: PublishedRow) -> tuple[float, bool]:
    streams, tokens, latency = (row.figures[role] for role in ("concurrency", "output_tokens", "latency"))
    most, least = (metrics.littles_throughput(streams.value, tokens.value, seconds) for seconds in _bounds(latency))
    low, high = _bounds(row.figures["throughput"])
    return metrics.littles_throughput(streams.value, tokens.value, latency.value), high >= FITS[
        0
    ] * least and low <= FITS[1] * most


def _series(rows: list[PublishedRow], axis: str, what: str) -> Iterator[dict[str, Any] | None]:
    """Neighbouring rows that differ in one count alone: a question for each pair, or None."""
    series: dict[tuple[object, ...], list[PublishedRow]] = {}
    for row in rows:
        if axis in row.figures and "throughput" in row.figures:
            others = [
                row.value(role) for role in ("concurrency", "gpus", "input_tokens", "output_tokens") if role != axis
            ]
            series.setdefault((*(label.casefold() for label in row.labels), *others), []).append(row)
    for members in series.values():
        for a, b in pairwise(sorted(members, key=lambda row: row.figures[axis].value)):
            (a_low, a_high), (b_low, b_high) = (_bounds(row.figures["throughput"]) for row in (a, b))
            grown, gain = (b.figures[role].value / a.figures[role].value for role in (axis, "throughput"))
            step = f"{a.value(axis):g} → {b.value(axis):g} {'GPUs' if axis == 'gpus' else 'streams'}"
            if grown > 1 and b_low / a_high > grown * (1 + SERIES_MARGIN):
                message = (
                    f"throughput gains {gain:.2f}× from {grown:g}× {what} ({step}), better than linear. What else "
                    "changed?"
                )
                yield _question("superlinear", [a, b], message, axis)
            elif grown > 1 and axis == "concurrency" and b_high / a_low < 1 - SERIES_MARGIN:  # more GPUs can be slower
                message = (
                    f"throughput falls by {1 - gain:.0%} as the load rises ({step}). Did requests fail, or memory run "
                    "out?"
                )
                yield _question("falls_with_load", [a, b], message, axis)
            elif grown > 1:
                yield None


def in_words(result: dict[str, Any]) -> str:
    lines = ["Columns: " + "; ".join(f"{role} = {header}" for role, header in result["columns"].items())]
    if checked := result["checked"]:
        ratios = [row["ratio"] for row in checked]
        lines.append(
            f"Little's law: {sum(row['fits'] for row in checked)} of {len(checked)} rows fit, at {min(ratios):.2f} to "
            f"{max(ratios):.2f} of streams × output tokens ÷ latency."
        )
    if result["unchecked"]:
        lines.append(
            f"Could not be checked against Little's law, which is not a pass: {len(result['unchecked'])} row(s)."
        )
        lines += [f"  line {row['line']}: {row['row']}: {row['reason']}" for row in result["unchecked"]]
    lines.append(f"Scaling: {result['pairs']} pair(s) of rows differ in streams or GPUs alone, and were compared.")
    if result["bandwidth"]:
        lines.append("Memory bandwidth that one stream uses:")
        lines += [f"  line {row['line']}: {row['row']}: {row['share']:.0%}" for row in result["bandwidth"]]
    lines.append(f"Questions: {len(result['questions']) or 'none'}")
    lines += [f"  line {' and '.join(map(str, found['lines']))}: {found['message']}" for found in result["questions"]]
    return "\n".join(lines)
