"""What a section is made of, and the wording that sections share."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from bench_core.analysis.deployments import speed_points
from bench_core.analysis.runs import Runs
from bench_core.analysis.speed import Figures
from bench_core.report.columns import describe
from bench_core.report.table import Table, build, digits_for

SETTINGS = (
    "scenario",
    "task",
    "input_tokens",
    "output_tokens",
    "concurrency",
    "sampling",
    "shared_tokens",
    "time_scale",
)


@dataclass
class Heading:
    text: str


@dataclass
class Text:
    """One paragraph, or a list. Always plain text."""

    lines: Sequence[str]
    warning: bool = False


@dataclass
class Links:
    targets: dict[str, str]  # addresses by their text


@dataclass
class Plot:
    name: str
    title: str
    note: str
    data: pd.DataFrame
    draw: Callable[[Any, pd.DataFrame, dict[str, str]], object]  # given the axes, a panel's rows and the palette
    by: Sequence[str] = ()


Part = Heading | Text | Links | Table | Plot
Parts = Iterator[Part]
Section = Callable[[Runs], Parts]


def of_notebook(runs: Runs, *notebooks: str) -> list[Figures]:
    return [point for point in runs.entries if point["notebook"] in notebooks]


def varying(points: Sequence[Figures], without: Sequence[str] = ()) -> list[str]:
    """The settings in which these points differ."""
    return [key for key in SETTINGS if key not in without and len({str(_setting(point, key)) for point in points}) > 1]


def _setting(point: Figures, key: str) -> Any:
    spread = point.get(key.replace("_tokens", "_spread")) if key in ("input_tokens", "output_tokens") else None
    return f"{spread['min']:,}–{spread['max']:,}" if spread else point.get(key)


def keyed(points: Sequence[Figures], *always: str, without: Sequence[str] = ()) -> dict[str, Any]:
    """The columns that say which point a row is."""
    shown = {*varying(points, without), *always}
    return dict.fromkeys(["label", *(key for key in SETTINGS if key in shown)])


def shown(points: Sequence[Figures]) -> list[Figures]:
    """Points as table rows: a length that varies is its range, and a verdict names its worst findings."""
    rows = []
    for point in points:
        worst = {"invalid": "invalid", "caveats": "caveat"}.get(point.get("verdict", ""))
        codes = ", ".join(
            dict.fromkeys(found["code"] for found in point.get("findings", ()) if found["severity"] == worst)
        )
        lengths = {key: _setting(point, key) for key in ("input_tokens", "output_tokens")}
        counts = {key: point.get(key) or None for key in ("requests_failed", "requests_rate_limited")}
        reason = point["findings"][0]["message"] if point.get("verdict") == "skipped" else codes
        rows.append(point.get("facts", {}) | point | lengths | counts | {"because": reason})
    return rows


def setting_words(point: Figures, keys: Sequence[str]) -> str:
    return ", ".join(filter(None, (describe(key, _setting(point, key)) for key in keys)))


def fixed_words(points: Sequence[Figures]) -> str:
    """The lengths and load that all these points share, as a sentence."""
    keys = [key for key in ("input_tokens", "output_tokens", "concurrency") if key not in varying(points)]
    words = setting_words(points[0], keys).replace(" in", " tokens in").replace(" out", " tokens out") if points else ""
    return f"All at {words}." if words else ""


def number(value: float) -> str:
    return f"{value:,.{digits_for([value])}f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def seconds(value: float) -> str:
    return (
        f"{number(value * 1e3)} ms"
        if value < 1
        else f"{number(value)} s"
        if value < 300
        else f"{number(value / 60)} min"
    )


def ratio_words(result: Figures | None) -> str | None:
    """A comparison in one cell: the ratio, its interval and its verdict."""
    if result is None:
        return None
    interval = f" ({result['low']:.2f}–{result['high']:.2f})" if result["low"] is not None else ""
    needs = (
        f", needs {result['repeats_needed']} repeats"
        if result["repeats_needed"]
        else f", {result['reason']}"
        if result["reason"]
        else ""
    )
    return f"{result['ratio']:.2f}×{interval} {result['verdict'].replace('_', ' ')}{needs}"


def at_most(lines: list[str], count: int = 8) -> list[str]:
    return lines if len(lines) <= count else [*lines[: count - 1], f"The table holds {len(lines) - count + 1} more."]


def main_table(runs: Runs) -> Table:
    points = speed_points(runs.entries) or runs.entries
    figures = [
        "ttft_p50_s",
        "ttft_p95_s",
        "ttft_p99_s",
        "latency_p50_s",
        "latency_p95_s",
        "latency_p99_s",
        "decode_tok_s",
        "throughput_tok_s",
    ]
    columns = keyed(points, "concurrency") | {"rate_rps": "Requests/s"}
    columns |= dict.fromkeys(
        [*figures, "accuracy", "requests_ok", "requests_failed", "requests_rate_limited", "verdict", "because"]
    )
    model, *others = {point["facts"].get("model") for point in points}
    named = f"Model: {model}. " if model and not others and model != points[0]["label"] else ""
    return build("results", "Speed of each point", shown(points), columns, (named + fixed_words(points)).strip())
