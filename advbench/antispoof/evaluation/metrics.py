"""The error rates of ISO/IEC 30107-3, over files, with 95% intervals for new subjects.

APCER is the fraction of spoofs that are accepted, BPCER the fraction of live files that are
rejected, and ACER their mean.
"""

from bisect import bisect_left
from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Interval

from advbench.antispoof.data.dataset import FileDetections, LabeledSamples
from advbench.antispoof.evaluation.conformal import select_conformal_threshold
from advbench.antispoof.evaluation.records import FileScores
from advbench.results import Metric
from advbench.results.clustered_statistics import (
    TAIL_PROBABILITY,
    Side,
    compute_beta_bound,
    compute_pseudo_subject_size,
    compute_rate_bound,
    estimate_clustered_proportion,
)

TargetBpcer = Annotated[float, Interval(ge=0, lt=1)]


class RocCurve(NamedTuple):
    """The distinct scores, and the pooled rates below all of them and then at each one."""

    thresholds: np.ndarray
    apcer: np.ndarray
    bpcer: np.ndarray


def compute_roc(files: FileScores) -> RocCurve:
    thresholds, indices = np.unique(files.score, return_inverse=True)
    accepted_spoofs = np.cumsum([0, *np.bincount(indices, files.is_spoof)])
    accepted_live = np.cumsum([0, *np.bincount(indices, ~files.is_spoof)])
    return RocCurve(
        thresholds, accepted_spoofs / accepted_spoofs[-1], 1 - accepted_live / accepted_live[-1]
    )


def select_threshold(files: FileScores, bpcer: float | None) -> float:
    """The threshold that bounds a new subject's expected BPCER; for None, that of the EER."""
    if bpcer is not None:
        live = files[~files.is_spoof]
        return select_conformal_threshold(live.score, live.subject, bpcer)
    roc = compute_roc(files)
    midpoints = np.append((roc.thresholds[:-1] + roc.thresholds[1:]) / 2, roc.thresholds[-1])
    return float(midpoints[np.maximum(roc.apcer, roc.bpcer)[1:].argmin()])


def measure_error_rates(files: FileScores, threshold: float) -> dict[str, Metric]:
    """All metrics of a test split, in which a score above `threshold` is classified as a spoof."""
    rates = measure_threshold_rates(files, threshold)
    overall_rates = {name: rates[name] for name in ("acer", "apcer", "bpcer")}
    return overall_rates | measure_separation(files) | rates


def measure_threshold_rates(files: FileScores, threshold: float) -> dict[str, Metric]:
    """`bpcer`, `apcer[/TYPE]` if there are spoofs, and `acer` if there are both classes."""
    is_error = (files.score > threshold) != files.is_spoof
    rates = {"bpcer": _measure_rate(is_error, files, ~files.is_spoof)}
    if files.is_spoof.any():
        rates["apcer"] = measure_worst_type(is_error, files)
        if not files.is_spoof.all():
            rates["acer"] = measure_worst_type(is_error, files, with_live=True)
    return rates | _measure_rates_by_type("apcer", is_error, files)


def measure_separation(files: FileScores) -> dict[str, Metric]:
    """`eer` and `auc`, which need no threshold. `files` must contain both classes."""
    return {"eer": _measure_eer(files), "auc": _measure_auc(files)}


def measure_non_response(files: FileDetections | None) -> dict[str, Metric]:
    """The rates of files without a detected face: `bpnrr`, and for any spoofs `apnrr[/TYPE]`."""
    if files is None:
        return {}
    metrics = {"bpnrr": _measure_rate(~files.has_face, files, ~files.is_spoof)}
    if files.is_spoof.any():
        metrics["apnrr"] = measure_worst_type(~files.has_face, files)
        metrics |= _measure_rates_by_type("apnrr", ~files.has_face, files)
    return metrics


def _measure_rate(outcomes: np.ndarray, files: LabeledSamples, mask: np.ndarray) -> Metric:
    """The rate of the boolean `outcomes` among the files in `mask`."""
    return estimate_clustered_proportion(outcomes[mask], files.subject[mask], better="lower")


def _measure_rates_by_type(
    name: str, outcomes: np.ndarray, files: LabeledSamples
) -> dict[str, Metric]:
    """The rate of `outcomes` for each spoof type, as `name/TYPE`."""
    return {
        f"{name}/{spoof_type}": _measure_rate(outcomes, files, files.category == spoof_type)
        for spoof_type in files.spoof_types
    }


def measure_worst_type(
    outcomes: np.ndarray, files: LabeledSamples, *, with_live: bool = False
) -> Metric:
    """The highest rate of any spoof type. `with_live` averages it with the live files' rate."""
    _, subject_indices = np.unique(files.subject, return_inverse=True)
    spoof_types = files.spoof_types
    live_masks = [~files.is_spoof] if with_live else []
    # Any one type can raise the lower bound, so it takes a Bonferroni correction.
    lower_tail = TAIL_PROBABILITY / len(spoof_types)
    estimates = []
    for spoof_type in spoof_types:
        masks = [files.category == spoof_type, *live_masks]
        event_counts = [np.bincount(subject_indices, outcomes & mask) for mask in masks]
        sample_counts = [np.bincount(subject_indices, mask) for mask in masks]
        value = np.mean([outcomes[mask].mean() for mask in masks])
        lower = compute_rate_bound(event_counts, sample_counts, "lower", lower_tail)
        upper = compute_rate_bound(event_counts, sample_counts, "upper")
        estimates.append((value, lower, upper))
    value, lower, upper = np.max(estimates, axis=0).tolist()
    worst_type = spoof_types[np.argmax(estimates, axis=0)[0]]
    subjects = files.subject[np.any([files.category == worst_type, *live_masks], axis=0)]
    return Metric(value, len(subjects), (lower, upper), "fraction", "lower", len(set(subjects)))


def _measure_eer(files: FileScores) -> Metric:
    """The equal error rate. Each bound is where that bound of APCER meets that of BPCER."""
    subjects, subject_indices = np.unique(files.subject, return_inverse=True)
    is_spoof = files.is_spoof
    roc = compute_roc(files)
    thresholds = np.append(-np.inf, roc.thresholds)
    spoof_counts = np.bincount(subject_indices, is_spoof)
    live_counts = np.bincount(subject_indices, ~is_spoof)

    def compute_bounds(threshold: float, side: Side) -> tuple[float, float]:
        is_rejected = files.score > threshold
        accepted_counts = np.bincount(subject_indices, is_spoof & ~is_rejected)
        rejected_counts = np.bincount(subject_indices, ~is_spoof & is_rejected)
        apcer_bound = compute_rate_bound(accepted_counts, spoof_counts, side)
        bpcer_bound = compute_rate_bound(rejected_counts, live_counts, side)
        return apcer_bound, bpcer_bound

    def compute_bounds_at_crossing(side: Side) -> list[tuple[float, float]]:
        index = bisect_left(thresholds, 0, key=lambda t: np.subtract(*compute_bounds(t, side)))
        return [compute_bounds(t, side) for t in thresholds[max(index - 1, 0) : index + 1]]

    # At every threshold, the EER lies between APCER and BPCER.
    lower = max(map(min, compute_bounds_at_crossing("lower")))
    upper = min(map(max, compute_bounds_at_crossing("upper")))
    value = float(np.interp(0, roc.apcer - roc.bpcer, roc.apcer))
    return Metric(value, len(files), (lower, upper), "fraction", "lower", len(subjects))


def _measure_auc(files: FileScores) -> Metric:
    """The probability that a spoof scores above a live file; a tie counts as one half."""
    subjects, subject_indices = np.unique(files.subject, return_inverse=True)
    weights = np.ones(len(files))

    def compute_bound(side: Side, is_pseudo_spoof: bool) -> float:
        """With a pseudo-subject whose files are all of one class, and have an extreme score."""
        class_counts = np.bincount(subject_indices, files.is_spoof == is_pseudo_spoof)
        pseudo_score = np.inf if is_pseudo_spoof == (side == "upper") else -np.inf
        auc, influences = _compute_auc_influences(
            np.append(files.score, pseudo_score),
            np.append(files.is_spoof, is_pseudo_spoof),
            np.append(weights, compute_pseudo_subject_size(class_counts)),
        )
        subject_influences = np.bincount(np.append(subject_indices, len(subjects)), influences)
        # An AUC is a mean over pairs of subjects, so only 0 and 1 are known to limit it.
        return compute_beta_bound(auc, subject_influences, (0, 1), side)

    value, _ = _compute_auc_influences(files.score, files.is_spoof, weights)
    lower = min(compute_bound("lower", True), compute_bound("lower", False))
    upper = max(compute_bound("upper", True), compute_bound("upper", False))
    # Summing the weights leaves a rounding error, which would show a perfect AUC as imperfect.
    value, lower, upper = np.round([value, lower, upper], 12).tolist()
    return Metric(value, len(files), (lower, upper), "fraction", "higher", len(subjects))


def _compute_auc_influences(
    scores: np.ndarray, is_spoof: np.ndarray, weights: np.ndarray
) -> tuple[float, np.ndarray]:
    """The weighted AUC, and each file's influence on it, from DeLong's placement values."""
    ranks = np.unique(scores, return_inverse=True)[1]
    class_weights = weights / np.where(is_spoof, weights[is_spoof].sum(), weights[~is_spoof].sum())
    spoof_mass = np.bincount(ranks, class_weights * is_spoof)
    live_mass = np.bincount(ranks, class_weights * ~is_spoof)
    live_below = live_mass.cumsum() - live_mass / 2
    spoofs_above = 1 - spoof_mass.cumsum() + spoof_mass / 2
    auc = float(np.clip(spoof_mass @ live_below, 0, 1))
    placements = np.where(is_spoof, live_below[ranks], spoofs_above[ranks])
    return auc, class_weights * (placements - auc)
