"""SNR and Welch's t-test."""

import numpy as np
import pytest
from scipy import stats

from advbench.sidechannel import GroupStatistics


def accumulate_groups(groups, traces, count):
    statistics = GroupStatistics(count)
    for indices in np.array_split(np.arange(len(traces)), 7):
        statistics.update(groups[indices], traces[indices])
    return statistics


def test_welch_matches_scipy():
    rng = np.random.default_rng(0)
    groups = (rng.random(400) < 0.3).astype(int)
    traces = rng.normal(1e6 + groups[:, None] * np.arange(5), 1 + groups[:, None])
    expected = stats.ttest_ind(traces[groups == 0], traces[groups == 1], equal_var=False)
    t, degrees_of_freedom = accumulate_groups(groups, traces, 2).welch_t()
    assert np.allclose(t, expected.statistic) and np.allclose(degrees_of_freedom, expected.df)


def test_snr_is_unbiased_with_small_groups():
    rng = np.random.default_rng(0)
    groups = rng.integers(256, size=700)
    signal = np.bitwise_count(groups)[:, None] * np.array([0, 1, 0])  # Its variance is 2.
    traces = signal + rng.normal(size=(700, 3)) * [1, 1, 0]
    assert accumulate_groups(groups, traces, 256).snr() == pytest.approx([0, 2, 0], abs=0.25)


def test_snr_threshold_has_the_stated_false_positive_rate():
    rng = np.random.default_rng(0)
    statistics = accumulate_groups(rng.integers(20, size=50), rng.normal(size=(50, 5000)), 20)
    assert np.mean(statistics.snr() > statistics.compute_snr_threshold(0.05)) == pytest.approx(
        0.05, abs=0.01
    )
