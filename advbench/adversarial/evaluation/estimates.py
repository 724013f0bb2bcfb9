"""Metrics whose intervals account for subjects and for samples that the attack could not test."""

from bisect import bisect_left
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from advbench.images import ImageSet
from advbench.results import Metric
from advbench.results.clustered_statistics import (
    Side,
    compute_rate_bound,
    estimate_clustered_proportion,
)
from advbench.results.statistics import estimate_median, estimate_proportion
from advbench.results.types import Caveat, Direction


def add_caveat(metric: Metric, caveat: Caveat) -> Metric:
    if caveat in metric.caveats:
        return metric
    return replace(metric, caveats=(*metric.caveats, caveat))


def add_data_caveats(metric: Metric, data: ImageSet) -> Metric:
    """For a metric that depends on labels, which for unlabeled `data` are the model's own."""
    if data.labels is None:
        metric = add_caveat(metric, "model_labels")
    return reduce(add_caveat, data.caveats, metric)


def estimate_rate(
    outcomes: np.ndarray,
    subjects: np.ndarray | None,
    *,
    mask: np.ndarray | None = None,
    untested: np.ndarray | None = None,
    better: Direction | None = None,
) -> Metric:
    """The fraction of true `outcomes` among the samples in `mask`.

    The `untested` samples count as false, and the interval extends to where they are all true.
    """
    selection = slice(None) if mask is None else mask

    def compute_rate(flags: np.ndarray) -> Metric:
        if subjects is None:
            return estimate_proportion(flags[selection], better=better)
        return estimate_clustered_proportion(flags[selection], subjects[selection], better=better)

    if untested is None or not untested[selection].any():
        return compute_rate(outcomes)
    lower = compute_rate(outcomes & ~untested)
    upper = compute_rate(outcomes | untested)
    interval = lower.ci95 and upper.ci95 and (lower.ci95[0], upper.ci95[1])
    return add_caveat(replace(lower, ci95=interval), "untested_samples")


def estimate_clustered_mean(values: np.ndarray, subjects: np.ndarray, upper: float) -> Metric:
    """The mean of `values` in [0, `upper`], with an interval for new subjects."""
    subject_indices = np.unique(subjects, return_inverse=True)[1]
    sample_counts = np.bincount(subject_indices)
    totals = np.bincount(subject_indices, np.clip(values / (upper or 1), 0, 1))
    low = upper * compute_rate_bound(totals, sample_counts, "lower")
    high = upper * compute_rate_bound(totals, sample_counts, "upper")
    return Metric(float(values.mean()), len(values), (low, high), subject_count=len(sample_counts))


def estimate_subject_median(values: np.ndarray, subjects: np.ndarray | None) -> Metric:
    """With `subjects`, the interval inverts that of the rate of `values <= m` (Woodruff, 1952)."""
    metric = estimate_median(values)
    if subjects is None:
        return metric
    subject_indices = np.unique(subjects, return_inverse=True)[1]
    sample_counts = np.bincount(subject_indices)
    metric = replace(metric, ci95=None, subject_count=len(sample_counts))
    if metric.value is None:
        return metric

    def is_bound_above_half(threshold: float, side: Side) -> bool:
        event_counts = np.bincount(subject_indices, values <= threshold)
        return compute_rate_bound(event_counts, sample_counts, side) >= 0.5

    def find_first_threshold(side: Side) -> float:
        key = partial(is_bound_above_half, side=side)
        return thresholds[bisect_left(thresholds, True, hi=len(thresholds) - 1, key=key)]

    thresholds = [-np.inf, *np.unique(values[np.isfinite(values)]), np.inf]
    low = find_first_threshold("upper")
    high = find_first_threshold("lower")
    if np.isinf(low) or np.isinf(high):
        return metric
    return replace(metric, ci95=(float(low), float(high)))
