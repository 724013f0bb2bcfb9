"""Test vector leakage assessment (TVLA): the fixed-versus-random t-test."""

from dataclasses import dataclass

import numpy as np
from scipy.special import betaln, stdtrit

from advbench.sidechannel.distinguishers.group_statistics import GroupStatistics

# TVLA's conventional bound on |t|. It is raised where noise would exceed it too often.
MIN_T_THRESHOLD = 4.5
# The probability that any sample of a trace set without leakage is flagged.
FALSE_ALARM_RATE = 0.01
# An input that makes up this fraction of a trace set, or more, is its fixed input.
MIN_FIXED_FRACTION = 0.2


@dataclass(frozen=True)
class TvlaResult:
    """The outcome of the test.

    Attributes:
        welch_t: (samples,) t-statistics.
        threshold: The bound on |t|, corrected for the number of samples.
        is_leaking: (samples,) mask, or None if the groups are too small to test.
    """

    welch_t: np.ndarray
    threshold: float
    is_leaking: np.ndarray | None


def find_random_traces(inputs: np.ndarray) -> np.ndarray | None:
    """The (N,) mask of rows of `inputs` other than the fixed input, or None if there is none."""
    _, indices, counts = np.unique(inputs, axis=0, return_inverse=True, return_counts=True)
    has_fixed_input = max(2, MIN_FIXED_FRACTION * len(inputs)) <= counts.max() <= len(inputs) - 2
    return indices != counts.argmax() if has_fixed_input else None


def run_tvla(statistics: GroupStatistics) -> TvlaResult:
    """Welch's t-test on two groups, with a Bonferroni correction over the samples."""
    welch_t, _ = statistics.welch_t()
    sample_alpha = FALSE_ALARM_RATE / len(welch_t)
    smaller_count = statistics.counts.min()
    total_count = statistics.counts.sum()
    # Hsu's degrees of freedom hold for any two variances; Welch's own are estimates.
    threshold = max(MIN_T_THRESHOLD, float(-stdtrit(smaller_count - 1, sample_alpha / 2)))

    # A sample with two levels separates the groups perfectly in 2 of all possible assignments.
    larger_count = statistics.counts.max()
    log_assignments = -np.log1p(total_count) - betaln(smaller_count + 1, larger_count + 1)
    if np.log(2) - log_assignments > np.log(sample_alpha):
        return TvlaResult(welch_t, threshold, None)
    # Under skewed noise, a small group that misses the tail underestimates its variance, which
    # inflates Welch's t. The pooled t has no such error.
    pooled_threshold = -stdtrit(total_count - 2, sample_alpha / 2)
    is_leaking = np.abs(welch_t) > threshold
    is_leaking &= np.abs(statistics.compute_pooled_t()) > pooled_threshold
    return TvlaResult(welch_t, threshold, is_leaking)
