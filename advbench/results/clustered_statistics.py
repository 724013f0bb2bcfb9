"""95% intervals for outcomes that are correlated within a subject.

A sample of few subjects often misses the rare subject that causes most of the errors, so neither
resampling nor an estimated design effect reaches 95% coverage. Gaffke's (2005) bound for the mean
of a bounded variable does: it is a quantile of the Bayesian bootstrap over the subjects plus one
pseudo-subject with the extreme outcome. Here that distribution is approximated by the beta
distribution with its mean, variance and range. With one outcome per subject, the result is exactly
the Clopper-Pearson interval.
"""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from advbench.results.types import Direction, Metric

Side = Literal["lower", "upper"]

TAIL_PROBABILITY = 0.025
# Below this variance, all subjects agree with the pseudo-subject, and the bound is 0 or 1.
MIN_VARIANCE = 1e-24


def estimate_clustered_proportion(
    outcomes: ArrayLike, subjects: ArrayLike, *, better: Direction | None = None
) -> Metric:
    """The fraction of true `outcomes`, with an interval for new subjects.

    `subjects` has one identifier per outcome.
    """
    flags = np.asarray(outcomes, dtype=bool)
    identifiers = np.asarray(subjects)
    if flags.shape != identifiers.shape:
        raise ValueError(f"outcomes has shape {flags.shape}, but subjects has {identifiers.shape}")
    if flags.size == 0:
        return Metric(None, 0, unit="fraction", better=better, subject_count=0)
    subject_indices = np.unique(identifiers.ravel(), return_inverse=True)[1]
    sample_counts = np.bincount(subject_indices)
    event_counts = np.bincount(subject_indices, flags.ravel())
    interval = (
        compute_rate_bound(event_counts, sample_counts, "lower"),
        compute_rate_bound(event_counts, sample_counts, "upper"),
    )
    return Metric(
        float(flags.mean()),
        flags.size,
        interval,
        unit="fraction",
        better=better,
        subject_count=len(sample_counts),
    )


def compute_rate_bound(
    event_counts: ArrayLike,
    sample_counts: ArrayLike,
    side: Side,
    tail_probability: float = TAIL_PROBABILITY,
) -> float:
    """A one-sided bound on a rate, from counts of shape (subjects,).

    With counts of shape (rates, subjects), it bounds the mean of those rates.
    """
    events = np.atleast_2d(event_counts)
    samples = np.atleast_2d(sample_counts)
    pseudo_samples = compute_pseudo_subject_size(samples)
    pseudo_events = pseudo_samples if side == "upper" else np.zeros_like(pseudo_samples)
    events = np.column_stack([events, pseudo_events])
    samples = np.column_stack([samples, pseudo_samples])
    totals = samples.sum(1, keepdims=True)
    rates = events.sum(1, keepdims=True) / totals
    influences = ((events - rates * samples) / totals).mean(0)
    # A subject without samples gets the overall rate, which is inside the range of the others.
    subject_rates = np.where(samples > 0, events / np.maximum(samples, 1), rates)
    support = (subject_rates.min(1).mean(), subject_rates.max(1).mean())
    observed_influences = influences[samples.any(0)]
    return compute_beta_bound(rates.mean(), observed_influences, support, side, tail_probability)


def compute_pseudo_subject_size(sample_counts: np.ndarray) -> np.ndarray:
    """The size of the subject of a random sample, on average over the last axis."""
    return np.square(sample_counts).sum(-1) / sample_counts.sum(-1)


def compute_beta_bound(
    mean: float,
    influences: np.ndarray,
    support: tuple[float, float],
    side: Side,
    tail_probability: float = TAIL_PROBABILITY,
) -> float:
    """A quantile of the Bayesian bootstrap of a statistic whose value is `mean`.

    `influences` has the statistic's derivative by each subject's weight, the pseudo-subject's too.
    `support` is the range of the statistic over all weights.
    """
    from scipy.special import betaincinv

    minimum, maximum = support
    variance = np.square(influences).sum() * len(influences) / (len(influences) + 1)
    if variance < MIN_VARIANCE:
        return float(np.clip(mean, minimum, maximum))
    concentration = (mean - minimum) * (maximum - mean) / variance - 1
    scaled_mean = (mean - minimum) / (maximum - minimum)
    probability = 1 - tail_probability if side == "upper" else tail_probability
    alpha = scaled_mean * concentration
    quantile = betaincinv(alpha, concentration - alpha, probability)
    return float(minimum + (maximum - minimum) * quantile)
