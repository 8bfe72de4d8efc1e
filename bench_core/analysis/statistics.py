"""Intervals and tests. The repeat is the independent unit, not the request."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

ALPHA = 0.05
Z = float(special.ndtri(1 - ALPHA / 2))
MIN_WINDOWS = 8


def _t(freedom: float) -> float:
    return float(special.stdtrit(freedom, 1 - ALPHA / 2))


def t_half_width(values: Sequence[float]) -> float | None:
    return _t(len(values) - 1) * float(np.std(values, ddof=1)) / math.sqrt(len(values)) if len(values) > 1 else None


def jackknife_half_width(amounts: Sequence[float], times: Sequence[float]) -> float | None:
    """For total amount ÷ total time, leaving out one repeat at a time."""
    count = len(amounts)
    if count < 2:
        return None
    without = (sum(amounts) - np.array(amounts)) / (sum(times) - np.array(times))
    return _t(count - 1) * math.sqrt((count - 1) * float(np.var(without)))


class Welch(NamedTuple):
    """Welch's test on the logs of two sets of repeats."""

    error: float
    freedom: float
    spread: float  # the error that one repeat on each side would leave

    @classmethod
    def of(cls, a: Sequence[float], b: Sequence[float]) -> "Welch | None":
        if min(len(a), len(b)) < 2 or min(*a, *b) <= 0:
            return None
        counts = np.array([len(a), len(b)])
        variances = np.array([np.var(np.log(a), ddof=1), np.var(np.log(b), ddof=1)]) + 1e-24
        parts = variances / counts
        freedom = parts.sum() ** 2 / (parts**2 / (counts - 1)).sum()
        return cls(math.sqrt(parts.sum()), float(freedom), math.sqrt(variances.sum()))

    def interval(self, ratio: float) -> tuple[float, float]:
        factor = math.exp(_t(self.freedom) * self.error)
        return ratio / factor, ratio * factor

    def p_value(self, ratio: float) -> float:
        return 2 * float(special.stdtr(self.freedom, -abs(math.log(ratio)) / self.error))

    def repeats_needed(self, ratio: float, margin: float, done: int) -> int | None:
        """The repeats a side at which this ratio and this noise would give a verdict, a tie included."""
        size = abs(math.log(ratio))
        room = max(size, math.log1p(margin) - size)
        return next((n for n in range(done + 1, 10_000) if _t(2 * n - 2) * self.spread / math.sqrt(n) < room), None)


def verdict(low: float, high: float, margin: float, higher_is_better: bool) -> str:
    if 1 / (1 + margin) <= low and high <= 1 + margin:
        return "tie"
    if low > 1 or high < 1:
        return "better" if (low > 1) == higher_is_better else "worse"
    return "cannot_tell"


def holm(p_values: Sequence[float]) -> list[bool]:
    """Which tests stand when all are taken together."""
    stands = [False] * len(p_values)
    for rank, at in enumerate(np.argsort(p_values)):
        if p_values[at] > ALPHA / (len(p_values) - rank):
            break
        stands[at] = True
    return stands


def wilson(hits: int, count: int) -> tuple[float, float]:
    centre = (hits + Z**2 / 2) / (count + Z**2)
    half = Z * math.sqrt(hits * (count - hits) / count + Z**2 / 4) / (count + Z**2)
    return max(0.0, centre - half), min(1.0, centre + half)


def paired_difference(only_a: int, only_b: int, count: int) -> tuple[float, float, float, float]:
    """Accuracy of a minus b on the same items: the difference, Agresti and Min's interval, and McNemar's exact p."""
    padded, lead = count + 2, only_a - only_b
    half = Z * math.sqrt(only_a + only_b + 1 - lead**2 / padded) / padded
    p_value = min(1.0, 2 * float(special.bdtr(min(only_a, only_b), only_a + only_b, 0.5))) if only_a + only_b else 1.0
    return lead / count, max(-1.0, lead / padded - half), min(1.0, lead / padded + half), p_value


class Drift(NamedTuple):
    trend: float  # change from the start to the end, as a share of the start
    step: float | None  # the size of a step, where one explains the windows better than a line
    is_real: bool


def drift(windows: Sequence[float], practical: float) -> Drift | None:
    """Kendall's test with Theil–Sen's slope, and a test for one step. A change must be significant and sizeable."""
    values, at = np.array(windows, float), np.arange(len(windows)) + 0.5
    if len(values) < MIN_WINDOWS or np.median(values) <= 0:
        return None
    if np.ptp(values) == 0:
        return Drift(0.0, None, False)
    from scipy import stats

    slope, start = stats.theilslopes(values, at, method="joint")[:2]
    trend = float(slope * len(values) / (start if start > 0 else np.median(values)))
    # Neighbouring windows are still a little alike, and there are two tests, so each gets a tenth of the risk.
    trending = stats.kendalltau(at, values).pvalue < ALPHA / 10 and abs(trend) > practical
    cuts = range(2, len(values) - 1)
    left_over, cut = min((np.var(values[:n]) * n + np.var(values[n:]) * (len(values) - n), n) for n in cuts)
    before, after = values[:cut].mean(), values[cut:].mean()
    error = math.sqrt(left_over / (len(values) - 2) * (1 / cut + 1 / (len(values) - cut))) or 1e-300
    p_value = 2 * special.stdtr(len(values) - 2, -abs(after - before) / error) * len(cuts)
    size = float(after / before - 1) if before else 1.0
    shifted = p_value < ALPHA / 10 and abs(size) > practical
    line = np.polyval(np.polyfit(at, values, 1), at)
    is_step = shifted and left_over < ((values - line) ** 2).sum()
    return Drift(trend, size if is_step else None, bool(trending or shifted))


def change_point(values: np.ndarray) -> int:
    """The position that best splits a series into two levels."""
    left = np.arange(1, len(values))
    return 1 + int(np.argmax(np.cumsum(values - values.mean())[:-1] ** 2 / (left * (len(values) - left))))
