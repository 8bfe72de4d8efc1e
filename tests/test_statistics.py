"""The statistics, by simulated coverage and against SciPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal, stats

from bench_core import metrics
from bench_core.analysis import statistics
from bench_core.analysis.statistics import Variance

SAMPLES = st.lists(st.integers(1, 10_000), min_size=2, max_size=8, unique=True)


def welch(a, b):
    return Variance.total(Variance.of(np.log(side)).over(len(side)) for side in (a, b))


@pytest.mark.parametrize("repeats", [3, 5])
def test_identical_targets_are_rarely_told_apart(repeats):
    rng, trials = np.random.default_rng(33), 2000
    accused = covered = covered_rate = 0
    for a, b in rng.lognormal(0, 0.08, (trials, 2, repeats)):
        low, high = stats.gmean(a) / stats.gmean(b) * welch(a, b).factor() ** np.array([-1, 1])
        accused += statistics.verdict(low, high, 0.05, True) in ("better", "worse")
        covered += abs(np.log(a).mean()) <= np.log(statistics.t_factor(a))
        covered_rate += abs(np.log(a.mean()) - 0.0032) <= np.log(statistics.jackknife_factor([1] * repeats, a))
    assert accused / trials <= 0.055
    assert (covered / trials, covered_rate / trials) == pytest.approx((0.95, 0.95), abs=0.015)


@given(SAMPLES, SAMPLES)
def test_welch_agrees_with_scipy(a, b):
    ratio, theirs = stats.gmean(a) / stats.gmean(b), stats.ttest_ind(np.log(a), np.log(b), equal_var=False)
    assert welch(a, b).p_value(ratio) == pytest.approx(theirs.pvalue, abs=1e-6)
    assert np.log(ratio * welch(a, b).factor()) == pytest.approx(theirs.confidence_interval().high, abs=1e-6)


@pytest.mark.parametrize(
    ("low", "high", "verdict"),
    [(1.01, 1.04, "tie"), (1.01, 1.2, "better"), (0.7, 0.99, "worse"), (0.9, 1.1, "cannot_tell")],
)
def test_verdicts(low, high, verdict):
    assert statistics.verdict(low, high, 0.05, True) == verdict


def test_holm():
    assert statistics.holm([0.04, 0.01, 0.03]) == [False, True, False]
    assert statistics.holm([0.04, 0.01, 0.02]) == [True, True, True]


@given(st.integers(0, 60), st.integers(1, 60))
def test_wilson_and_mcnemar_agree_with_scipy(hits, misses):
    theirs = stats.binomtest(hits, hits + misses)
    assert statistics.wilson(hits, hits + misses) == pytest.approx(
        tuple(theirs.proportion_ci(method="wilson")), abs=1e-9
    )
    assert statistics.paired_difference(hits, misses, 200)[3] == pytest.approx(theirs.pvalue)


@pytest.mark.parametrize(("noise", "memory"), [(0.05, 0), (0.3, 0), (0.1, 0.8), (0.1, 0.95)])
def test_a_steady_but_noisy_server_is_rarely_accused(noise, memory):
    """576 rounds, each as slow as the one before by `memory`."""
    shocks = np.random.default_rng(4).normal(0, noise * np.sqrt(1 - memory**2), (500, 676))
    rounds = 1 + signal.lfilter([1], [1, -memory], shocks)[:, 100:]
    assert np.mean([statistics.drift(run.reshape(12, -1).mean(axis=1), 0.05).is_real for run in rounds]) <= 0.055


@given(st.lists(st.tuples(st.integers(0, 50), st.integers(1, 20)), min_size=1, max_size=10))
def test_union_and_peak_agree_with_counting(windows):
    starts, ends = [start for start, _ in windows], [start + length for start, length in windows]
    open_at = [sum(start <= t < end for start, end in zip(starts, ends, strict=True)) for t in range(70)]
    assert metrics.union_s(starts, ends) == np.count_nonzero(open_at)
    assert metrics.peak_in_flight(starts, ends) == max(open_at)
    assert metrics.mean_in_flight(starts, ends, 0, 70) == pytest.approx(np.mean(open_at))
