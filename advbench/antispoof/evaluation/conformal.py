"""A threshold that bounds a new subject's expected BPCER, by conformal risk control.

Each of n calibration subjects has a loss: the fraction of their live files that a threshold
rejects. At the lowest threshold with (sum of the losses + 1) / (n + 1) <= `bpcer`, the expected
loss of another subject from the same population is at most `bpcer`.
"""

import math

import numpy as np

# Absorbs rounding where the bound equals `bpcer` exactly.
TOLERANCE = 1e-9


def select_conformal_threshold(scores: np.ndarray, subjects: np.ndarray, bpcer: float) -> float:
    """The threshold for the (N,) `scores` of live files, of which a higher one is rejected.

    With too few `subjects` for `bpcer`, it is the highest score, which has the lowest bound.
    """
    _, subject_indices, file_counts = np.unique(subjects, return_inverse=True, return_counts=True)
    descending_order = np.argsort(-scores)
    total_losses = np.cumsum(1 / file_counts[subject_indices[descending_order]])
    max_total_loss = bpcer * (len(file_counts) + 1) - 1
    rejected_count = int(np.count_nonzero(total_losses <= max_total_loss + TOLERANCE))
    return float(scores[descending_order[min(rejected_count, len(scores) - 1)]])


def compute_bpcer_bound(bpcer: float, subject_count: int) -> float:
    """The bound on the expected BPCER that `subject_count` calibration subjects justify."""
    return max(bpcer, 1 / (subject_count + 1))


def count_required_subjects(bpcer: float) -> int:
    """The fewest calibration subjects that justify a positive `bpcer`."""
    return math.ceil((1 - TOLERANCE) / bpcer) - 1


def describe_guarantee(bpcer: float, subject_count: int) -> str:
    """State the bound, and the number of subjects that `bpcer` needs if there are too few."""
    bound = compute_bpcer_bound(bpcer, subject_count)
    guarantee = (
        f"With live files of {subject_count:,} subjects for the threshold, the expected BPCER of a "
        f"new subject under the same conditions is at most {100 * bound:.3g}%."
    )
    if bpcer and subject_count >= count_required_subjects(bpcer):
        return guarantee
    requirement = (
        f"needs {count_required_subjects(bpcer):,} subjects"
        if bpcer
        else "cannot be guaranteed by any number of subjects"
    )
    return f"{guarantee} bpcer={bpcer:g} {requirement}, so the threshold is the highest live score."
