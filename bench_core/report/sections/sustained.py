"""Whether the system held up, and what it drew."""

from typing import Any

import pandas as pd
import seaborn as sns

from bench_core.analysis import deployments
from bench_core.analysis.comparisons import compare
from bench_core.analysis.runs import Runs
from bench_core.analysis.speed import Figures
from bench_core.report.parts import (
    SETTINGS,
    Heading,
    Parts,
    Plot,
    Text,
    fixed_words,
    keyed,
    number,
    of_notebook,
    ratio_words,
    seconds,
    setting_words,
    shown,
)
from bench_core.report.table import build

_SENSORS = {
    "engine CPU and memory": ["engine_cpu_percent", "engine_rss_bytes"],
    "client CPU and memory": ["client_cpu_percent", "client_rss_bytes"],
    "GPU memory": ["gpu_memory_bytes"],
    "power": ["power_mean_w", "energy_per_token_j", "energy_per_token_above_idle_j", "tokens_per_joule"],
    "temperature": ["temperature_max_c"],
    "queue depth": ["queued_max"],
    "KV use": ["kv_use_max"],
    "speculative acceptance": ["speculative_acceptance"],
}


def _sentence(point: Figures) -> str:
    opening = (
        f"{point['label']} ({setting_words(point, ['concurrency', 'input_tokens', 'output_tokens'])}) gave "
        f"{number(point['throughput_tok_s'])} tokens/s over {seconds(point['duration_s'])}"
    )
    if point["drift_verdict"] == "stalled":
        return f"{opening}, with a stall after about {seconds(point['stall_at_s'])}."
    if point.get("step"):
        return f"{opening}. Its throughput stepped by {point['step']:+.1%} after {seconds(point['step_at_s'])}."
    if point["drift_verdict"] in ("slowing", "speeding up"):
        return (
            f"{opening}, and was {point['drift_verdict']}: {point['drift']:+.1%} in all, or "
            f"{point['drift_per_hour']:+.1%} an hour."
        )
    return (
        f"{opening}, with no drift shown."
        if point["drift_verdict"] == "steady"
        else f"{opening}, too short to judge drift."
    )


def _line(key: str) -> Any:
    return lambda ax, part, colours: sns.lineplot(
        part, x="elapsed_s", y=key, hue="label", palette=colours, marker="o", errorbar=None, ax=ax
    )


def sustained(runs: Runs) -> Parts:
    points = of_notebook(runs, "sustained")
    if not points:
        return
    timed = [point for point in points if point.get("windows")]
    yield Heading("Does it last?")
    if timed:
        yield Text([_sentence(point) for point in timed])
    limits = runs.sources[0].study.thresholds
    figures = [
        "duration_s",
        "rounds",
        "requests_ok",
        "requests_failed",
        "throughput_tok_s",
        "latency_p50_s",
        "latency_p95_s",
    ]
    columns = keyed(points) | dict.fromkeys(
        [*figures, "drift_verdict", "drift", "drift_per_hour", "thermal_verdict", "verdict", "because"]
    )
    note = (
        f"{fixed_words(points)} Each result holds for its own point only. Temperature is stable, by criteria pinned "
        f"beforehand, if it stays at or under {limits.thermal_max_c:g} °C, rises at most {limits.thermal_rise_c:g} °C "
        f"from the third quarter to the fourth, and slows the clocks in at most {limits.thermal_throttled:.0%} of "
        "samples."
    )
    # A trend of a few seconds that is not even real says nothing of an hour.
    brief = [point.get("drift_verdict") == "steady" and point["duration_s"] < 600 for point in points]
    rows = [row | {"drift_per_hour": None} if hide else row for row, hide in zip(shown(points), brief, strict=True)]
    yield build("sustained", "Sustained runs", rows, columns, note.strip())
    windows = [
        {key: point[key] for key in ("id", "label", *SETTINGS)}
        | window
        | {"elapsed_s": (window["from_s"] + window["to_s"]) / 2}
        for point in timed
        for window in point["windows"]
    ]
    if windows:
        data = pd.DataFrame(windows)
        for key, name in (
            ("throughput_tok_s", "throughput"),
            ("latency_p50_s", "latency"),
            ("requests_failed", "errors"),
        ):
            if data[key].any():
                yield Plot(
                    f"sustained-{name}",
                    f"{name.capitalize()} over time",
                    "One mark for each time window.",
                    data,
                    _line(key),
                    SETTINGS,
                )
        if not data.requests_failed.any():
            yield Text(["No request failed in any window."])
    yield from _against_short(runs, timed)
    if hours := [point | hour for point in timed for hour in point.get("hours") or ()]:
        columns = keyed(timed) | dict.fromkeys(
            ["hour", "duration_s", "power_mean_w", "energy_wh", "temperature_max_c", "sm_clock_mhz"]
        )
        yield build(
            "sustained-hours", "Power and heat by the hour", hours, columns, "GPUs only; idle power is not subtracted."
        )


def _against_short(runs: Runs, timed: list[Figures]) -> Parts:
    rows = []
    for point in timed:
        for short in deployments.speed_points(runs.entries):
            if all(short[key] == point[key] for key in ("family", "label", "setting", "load")):
                found = {
                    metric: compare(point, short, metric, runs.settings.margin)
                    for metric in ("throughput_tok_s", "latency_p50_s")
                }
                rows.append(
                    point
                    | {"short": short["scenario"]}
                    | {f"{key} ratio": ratio_words(value) for key, value in found.items()}
                )
    if rows:
        columns = keyed(rows) | {
            "short": "Short scenario",
            "throughput_tok_s ratio": "Throughput",
            "latency_p50_s ratio": "Latency",
        }
        note = (
            "Sustained ÷ short, with the 95% interval. The sustained throughput keeps the gaps between rounds, and "
            "the short one does not."
        )
        yield build("sustained-against-short", "Against the short measurement of the same point", rows, columns, note)


def resources(runs: Runs) -> Parts:
    points = [point for point in runs.entries if point["requests_ok"]]
    present = {name: keys for name, keys in _SENSORS.items() if any(point.get(keys[0]) is not None for point in points)}
    if present:
        absent = ", ".join(name for name in _SENSORS if name not in present)
        columns = (
            keyed(points)
            | {"rate_rps": "Requests/s"}
            | dict.fromkeys(["weights_gb", *(key for keys in present.values() for key in keys)])
        )
        note = "CPU and power are means; the others are peaks. A blank is not measured." + (
            f" Not measured at all: {absent}." if absent else ""
        )
        yield Heading("Resources")
        yield build("resources", "What each point used", shown(points), columns, note)
