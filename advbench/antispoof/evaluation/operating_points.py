"""The trade-off between the worst type's APCER and the BPCER, over all thresholds."""

from bisect import bisect_left
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from advbench.antispoof.evaluation.records import FileScores
from advbench.results import Metric
from advbench.results.clustered_statistics import TAIL_PROBABILITY, compute_rate_bound

# Maps the event counts and the file counts of each subject to a rate, or to a bound on it.
RateEstimator = Callable[[np.ndarray, np.ndarray], float]


class DetCurve(NamedTuple):
    """The error rates at each of `thresholds`, in order of increasing APCER.

    Attributes:
        thresholds: An infinite one that rejects every file, and then each distinct score.
        apcer: The maximum over the spoof types.
    """

    thresholds: np.ndarray
    apcer: np.ndarray
    bpcer: np.ndarray
    apcer_by_type: dict[str, np.ndarray]


def compute_det(files: FileScores) -> DetCurve:
    """The detection error trade-off of `files`, which must contain both classes."""
    thresholds = np.append(-np.inf, np.unique(files.score))

    def count_accepted(mask: np.ndarray) -> np.ndarray:
        return np.searchsorted(np.sort(files.score[mask]), thresholds, side="right")

    masks = {spoof_type: files.category == spoof_type for spoof_type in files.spoof_types}
    apcer_by_type = {name: count_accepted(mask) / mask.sum() for name, mask in masks.items()}
    live_count = (~files.is_spoof).sum()
    bpcer = (live_count - count_accepted(~files.is_spoof)) / live_count
    return DetCurve(thresholds, np.max([*apcer_by_type.values()], axis=0), bpcer, apcer_by_type)


def measure_bpcer_at_apcer(files: FileScores, max_apcer: float) -> Metric:
    """The lowest BPCER of any threshold at which no type's APCER exceeds `max_apcer`.

    The interval includes the uncertainty of that threshold: each limit is that bound of the BPCER,
    at the threshold where the same bound of the APCER exceeds `max_apcer`.
    """
    subject_indices = np.unique(files.subject, return_inverse=True)[1]
    is_live = ~files.is_spoof
    type_masks = [files.category == spoof_type for spoof_type in files.spoof_types]
    cutoffs = np.concatenate([[-np.inf], np.unique(files.score[~is_live]), [np.inf]])

    def estimate_rate(estimate: RateEstimator, events: np.ndarray, mask: np.ndarray) -> float:
        indices = subject_indices[mask]
        return estimate(np.bincount(indices, events[mask]), np.bincount(indices))

    def estimate_bpcer(apcer_estimator: RateEstimator, bpcer_estimator: RateEstimator) -> float:
        def exceeds_max_apcer(cutoff: float) -> bool:
            is_accepted = files.score <= cutoff
            rates = (estimate_rate(apcer_estimator, is_accepted, mask) for mask in type_masks)
            return max(rates) > max_apcer

        index = bisect_left(cutoffs[:-1], True, key=exceeds_max_apcer)
        return estimate_rate(bpcer_estimator, files.score >= cutoffs[index], is_live)

    upper_bound = partial(compute_rate_bound, side="upper")
    lower_bound = partial(compute_rate_bound, side="lower")
    # Any one type can raise the lower limit, so it takes a Bonferroni correction.
    type_lower_bound = partial(lower_bound, tail_probability=TAIL_PROBABILITY / len(type_masks))
    value = estimate_bpcer(_compute_rate, _compute_rate)
    lower = estimate_bpcer(type_lower_bound, lower_bound)
    upper = estimate_bpcer(upper_bound, upper_bound)
    subject_count = int(subject_indices.max()) + 1
    return Metric(value, len(files), (lower, upper), "fraction", "lower", subject_count)


def _compute_rate(event_counts: np.ndarray, file_counts: np.ndarray) -> float:
    return float(event_counts.sum() / file_counts.sum())
