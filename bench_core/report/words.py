"""Figures and settings in words, for sentences and tables. A row is one of `runs.points`, or of `runs.compare`."""

import math
import re
from collections.abc import Iterable, Sequence
from numbers import Real
from statistics import median
from typing import Any

import pandas as pd

SETTINGS = (
    "scenario",
    "task",
    "input_tokens",
    "output_tokens",
    "concurrency",
    "users",
    "sampling",
    "shared_tokens",
    "time_scale",
)
_PHRASES = {
    "input_tokens": "{} in",
    "output_tokens": "{} out",
    "concurrency": "{} streams",
    "users": "{} users",
    "shared_tokens": "{} shared",
    "time_scale": "time × {}",
    "rate_rps": "{} req/s",
    "scenario": "{}",
    "task": "{}",
    "label": "{}",
    "family": "{}",
    "gpus": "{} GPUs",
}
_CONTROLS = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_SPREADS = {"input_tokens": "input_spread", "output_tokens": "output_spread"}


def known(value: Any) -> bool:
    return isinstance(value, list | dict | tuple) or not (pd.isna(value) or value == "")


def visible(text: str) -> str:
    """Control characters from a file or a server are shown, so that no terminal obeys them."""
    return _CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def digits_for(values: Iterable[float]) -> int:
    """Three significant digits for a typical figure, and two at least for a small one."""
    sizes = [abs(value) for value in values if value and math.isfinite(value)]
    if all(float(size).is_integer() for size in sizes):
        return 0
    typical, small = (math.floor(math.log10(size)) for size in (median(sizes), min(sizes)))
    return min(max(2 - typical, min(1 - small, 3 - typical), 0), 8)


def number(value: float) -> str:
    return f"{value:,.{digits_for([value])}f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def seconds(value: float) -> str:
    if value < 1:
        return f"{number(value * 1e3)} ms"
    return f"{number(value)} s" if value < 300 else f"{number(value / 60)} min"


def listed(names: Iterable[Any], most: int = 4, plural: str = "targets") -> str:
    """As in "a, b and c". Too many are counted."""
    texts = list(dict.fromkeys(f"{name:,g}" if isinstance(name, Real) else str(name) for name in names))
    if len(texts) > most:
        return f"{len(texts)} {plural}"
    return " and ".join(filter(None, [", ".join(texts[:-1]), *texts[-1:]]))


def _is_narrow(row: Any, key: str) -> bool:
    low, high = row.get(f"{key}_low"), row.get(f"{key}_high")
    return bool(known(low) and high - low < 0.06 * row.get(key))


def amount(row: Any, key: str, beside: Any = None) -> str:
    """A time or a speed with its unit, to the digits that its interval supports: two, or three if it is narrow.

    Two figures that stand beside each other get the same digits, or rounding could turn their order round.
    """
    value = row.get(key)
    digits = 3 if _is_narrow(row, key) or (beside is not None and _is_narrow(beside, key)) else 2
    value, unit = (value, "tokens/s") if key.endswith("_tok_s") else (value, "s") if value >= 1 else (value * 1e3, "ms")
    rounded = float(f"{value:.{digits}g}")
    places = max(digits - 1 - math.floor(math.log10(rounded or 1)), 0)
    return f"{rounded:,.{places}f} {unit}"


def times(ratio: float, low: float, high: float, more: str = "as much", less: str = "less") -> str:
    """As in "1.8 times as much (1.7 to 1.9)", with the fewest decimals that keep the three apart, and off 1.

    Under 1, as in "34% less (32 to 36)".
    """
    if high < 1:
        gap, least, most = (100 * (1 - value) for value in (ratio, high, low))
        places = 0 if 1 <= round(least) < round(most) < 100 else 1
        return f"{gap:.{places}f}% {less} ({least:.{places}f} to {most:.{places}f})"
    for places in range(0 if low >= 10 else 1 if low >= 1 else 2, 4):
        rounded = [round(value, places) for value in (low, ratio, high)]
        if rounded[0] > 0 and not {1} & {*rounded} - {low, ratio, high} and (len({*rounded}) == 3 or places >= 2):
            break
    return f"{ratio:,.{places}f} times {more} ({low:,.{places}f} to {high:,.{places}f})"


def condition(row: Any, points: pd.DataFrame, without: Sequence[str] = ()) -> str:
    """A point's setting for a sentence, as in "4 streams and 128 tokens in". It names a scenario only if it must."""
    loads = ("concurrency", "users", "rate_rps")
    keys = [key for key in dict.fromkeys([*loads, *varying(points)]) if key not in ("scenario", *without)]
    text = setting(row, keys)
    same = points[[setting(other, keys) == text for other in points.to_dict("records")]]
    parts = [re.sub(r"(\d) (in|out|shared)$", r"\1 tokens \2", setting(row, [key])) for key in keys]
    scenario = f" (scenario “{row['scenario']}”)" if same.scenario.nunique() > 1 else ""
    return (listed(filter(None, parts), len(parts)) or "this setting") + scenario


def level(row: Any, key: str) -> Any:
    """A length that varies is its range."""
    spread = row.get(_SPREADS[key]) if key in _SPREADS else None
    return f"{spread['min']:,}–{spread['max']:,}" if isinstance(spread, dict) else row.get(key)


def _phrase(key: str, value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {item}" for name, item in value.items()) or "default sampling"
    if not known(value):
        return ""
    if key in ("concurrency", "users", "gpus") and value == 1:
        return _PHRASES[key].format(1).removesuffix("s")
    text = f"{value:,g}" if isinstance(value, Real) and not isinstance(value, bool) else str(value)
    return _PHRASES[key].format(text) if key in _PHRASES else f"{key.replace('_', ' ')} {text}"


def setting(row: Any, keys: Iterable[str] = ("concurrency", "input_tokens", "output_tokens")) -> str:
    """As in "4 streams, 128 in, 32 out"."""
    return visible(", ".join(filter(None, (_phrase(key, level(row, key)) for key in keys))))


def settings_of(points: pd.DataFrame) -> list[str]:
    """The usual settings, and the axes of a scenario of one's own."""
    axes = (name for axes in points.get("axes", ()) if isinstance(axes, dict) for name in axes if name != "rate_rps")
    return list(dict.fromkeys([*SETTINGS, *axes]))


def varying(points: pd.DataFrame, without: Sequence[str] = ()) -> list[str]:
    """The settings in which these points differ."""
    keys = [key for key in settings_of(points) if key in points and key not in without]
    rows = points[[key for key in (*keys, *_SPREADS.values()) if key in points]].to_dict("records")
    return [key for key in keys if len({_phrase(key, level(row, key)) for row in rows}) > 1]


def keys(points: pd.DataFrame, *always: str, without: Sequence[str] = ()) -> dict[str, Any]:
    """The columns of a table that say which point a row is."""
    shown = {*varying(points, without), *always}
    return dict.fromkeys(["label", *(key for key in settings_of(points) if key in shown)])


def name(row: Any, points: pd.DataFrame, without: Sequence[str] = ()) -> str:
    """A row's target, with the settings that tell it from the other points."""
    where = setting(row, varying(points, without))
    return f"{row['label']} ({where})" if where else str(row["label"])


def fixed(points: pd.DataFrame) -> str:
    """The lengths and load that all these points share, as a sentence."""
    if points.empty:
        return ""
    shared = [key for key in ("input_tokens", "output_tokens", "concurrency") if key not in varying(points)]
    text = setting(points.iloc[0], shared).replace(" in", " tokens in").replace(" out", " tokens out")
    return f"All at {text}." if text else ""


def results(compared: pd.DataFrame) -> pd.Series:
    """Each comparison in one cell: its size, its interval and its verdict."""
    return pd.Series([_result(row) for row in compared.itertuples()], index=compared.index, dtype=object)


def allowance(compared: pd.DataFrame) -> str:
    """Says where an interval was widened for starts or runs that were not sampled, and what to do about it."""
    widened = compared.dropna(subset="variation_added")
    if widened.empty:
        return ""
    sizes = dict.fromkeys(f"{size:.0%}" for size in (widened.variation_added.min(), widened.variation_added.max()))
    advice = " or ".join(widened.advice.dropna().unique())
    return (
        "Where the sides were not interleaved over at least three server starts, or repeats of an endpoint, the "
        f"interval allows each a variation of {' to '.join(sizes)} (`report.start_variation`)."
    ) + (f" For a sharper verdict, {advice}." if advice else "")


def _result(row: Any) -> str:
    verdict = row.verdict.replace("_", " ")
    if row.metric == "accuracy":
        return f"{row.difference * 100:+.1f} points ({row.low * 100:+.1f} to {row.high * 100:+.1f}) {verdict}"
    interval = f" ({row.low:.2f}–{row.high:.2f})" if known(row.low) else ""
    if known(row.variation_added) and not known(row.repeats_needed) and known(row.advice):
        verdict += {"start": ", needs restarts", "run": ", needs more runs"}.get(row.unit, ", not interleaved")
    elif known(row.repeats_needed):
        verdict += f", needs {row.repeats_needed:.0f} repeats"
    elif known(row.reason):
        verdict += f", {row.reason}"
    return f"{row.ratio:.2f}×{interval} {verdict}"
