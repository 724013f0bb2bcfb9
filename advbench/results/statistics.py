"""Metrics with 95% intervals, from one value per sample."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from advbench.results.gaffke import compute_upper_bound
from advbench.results.types import Direction, Metric

# The fraction of `upper - lower` by which floating-point error may put a value out of range.
BOUND_TOLERANCE = 1e-3


def estimate_proportion(outcomes: ArrayLike, *, better: Direction | None = None) -> Metric:
    """The fraction of true outcomes, with the Clopper-Pearson interval, which never undercovers."""
    flags = np.asarray(outcomes, dtype=bool)
    n = flags.size
    true_count = int(flags.sum())
    if n == 0:
        return Metric(None, 0, unit="fraction", better=better)
    low = _compute_beta_quantile(true_count, n - true_count + 1, 0.025) if true_count > 0 else 0.0
    high = _compute_beta_quantile(true_count + 1, n - true_count, 0.975) if true_count < n else 1.0
    return Metric(true_count / n, n, (low, high), unit="fraction", better=better)


def compute_exact_proportion(outcomes: ArrayLike, *, better: Direction | None = None) -> Metric:
    """The fraction of true outcomes in an entire population, which needs no interval."""
    return replace(estimate_proportion(outcomes, better=better), ci95=None)


def estimate_bounded_mean(
    values: ArrayLike, *, lower: float, upper: float, better: Direction | None = None
) -> Metric:
    """The mean, with Gaffke's interval, which holds for any distribution on [`lower`, `upper`].

    The bounds must not depend on `values`. The interval is continuous and monotone in each value.
    """
    samples = np.asarray(values, dtype=np.float64).ravel()
    if samples.size == 0 or np.isnan(samples).any():
        return Metric(None, samples.size, better=better)
    span = upper - lower
    clipped = samples.clip(lower, upper)
    if np.abs(samples - clipped).max() > BOUND_TOLERANCE * span:
        raise ValueError(
            f"values from {samples.min():g} to {samples.max():g} are outside [{lower:g}, {upper:g}]"
        )
    fractions = (clipped - lower) / (span or 1)
    low = lower + span * (1 - compute_upper_bound(1 - fractions, 0.025))
    high = upper - span * (1 - compute_upper_bound(fractions, 0.025))
    return Metric(float(clipped.mean()), samples.size, (float(low), float(high)), better=better)


def estimate_median(values: ArrayLike) -> Metric:
    """The median, with the interval from order statistics. Infinity marks a censored value."""
    ordered = np.sort(np.asarray(values, dtype=np.float64))
    n = ordered.size
    if n == 0 or np.isinf(median := np.median(ordered)):
        return Metric(None, n)
    tail_count = int((compute_binomial_cdf(np.arange(n), n, 0.5) <= 0.025).sum())
    if not tail_count or np.isinf(ordered[-tail_count]):
        return Metric(float(median), n)
    return Metric(float(median), n, (float(ordered[tail_count - 1]), float(ordered[-tail_count])))


def estimate_mean_fraction(fractions: ArrayLike, *, better: Direction | None = None) -> Metric:
    """The mean of one fraction per sample, such as an image's bit accuracy."""
    return replace(
        estimate_bounded_mean(fractions, lower=0, upper=1, better=better), unit="fraction"
    )


def compute_binomial_cdf(count: ArrayLike, trial_count: int, probability: float) -> Any:
    """P(X ≤ `count`). SciPy is imported on the first call, as many small runs make none."""
    from scipy.special import bdtr

    return bdtr(count, trial_count, probability)


def _compute_beta_quantile(alpha: int, beta: int, probability: float) -> float:
    """The closed forms, which cover outcomes that are all equal, need no import of SciPy."""
    if beta == 1:
        return probability ** (1 / alpha)
    if alpha == 1:
        return -math.expm1(math.log1p(-probability) / beta)
    from scipy.special import betaincinv

    return float(betaincinv(alpha, beta, probability))
