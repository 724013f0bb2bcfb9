"""Robust accuracy as a function of ε, from the smallest perturbation found for each image."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from advbench.adversarial.attacks.lp_balls import Norm
from advbench.adversarial.evaluation.estimates import (
    add_caveat,
    estimate_rate,
    estimate_subject_median,
)
from advbench.adversarial.evaluation.records import AttackRecords
from advbench.results import Metric


@dataclass(frozen=True)
class MinimalPerturbations:
    """The smallest successful perturbations of an epsilon search. Arrays have shape (N,).

    Attributes:
        norms: 0 for a misclassified or untested clean image, and infinite for a robust one.
        is_clean_correct: Whether the clean image is classified correctly.
        is_untested: The attack had no signal at the full budget, so there is no measurement.
        is_uncertain: It had none at some budget, so the true norm may be smaller.
        subjects: The subject ids if samples are clustered, else None.
    """

    norms: np.ndarray
    is_clean_correct: np.ndarray
    is_untested: np.ndarray
    is_uncertain: np.ndarray
    subjects: np.ndarray | None

    @classmethod
    def from_records(cls, records: AttackRecords, norm: Norm) -> MinimalPerturbations:
        is_clean_correct = records.is_clean_correct(records.source)
        is_untested = records.is_untested(records.source)
        # The saved image is the smallest perturbation found, and its norm is exact.
        norms = records.linf if norm == "linf" else records.l2
        norms = np.where(is_clean_correct & ~is_untested, norms, 0)
        norms = np.where(records.is_robust(records.source), np.inf, norms)
        is_uncertain = is_untested | records.diagnostics.get("smallest_eps_untested", False)
        return cls(norms, is_clean_correct, is_untested, is_uncertain, records.subjects)

    def to_column(self) -> list[float | None]:
        """The norms, with None for robust and untested images."""
        return np.ma.masked_where(np.isinf(self.norms) | self.is_untested, self.norms).tolist()

    def estimate_median(self) -> Metric:
        """The median norm over the correctly classified clean images that were tested."""
        is_measured = self.is_clean_correct & ~self.is_untested
        subjects = None if self.subjects is None else self.subjects[is_measured]
        median = estimate_subject_median(self.norms[is_measured], subjects)
        if self.is_uncertain.any():
            median = add_caveat(median, "untested_samples")
        return replace(median, better="higher")

    def estimate_curve(self, radii: Iterable[float]) -> dict[float, Metric]:
        """The robust accuracy at 0 and at each of `radii`, in ascending order."""
        curve = {0.0: estimate_rate(self.is_clean_correct, self.subjects)}
        for eps in sorted(set(radii) - {0}):
            is_robust = self.norms > eps
            is_untested = self.is_untested | (self.is_uncertain & is_robust)
            curve[eps] = estimate_rate(is_robust, self.subjects, untested=is_untested)
        return curve
