"""Streaming leakage detection without a leakage model: SNR and t-tests between trace groups."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import fdtri

from advbench.errors import InputError


class GroupStatistics:
    """An accumulator of the mean and variance of each time sample in each group of traces.

    Args:
        groups: The number of groups.
        quantization_step: The ADC's step. Variances are at least its quantization noise: a few
            traces often have equal values at some sample, which would imply zero noise.

    Attributes:
        counts: (groups,) number of traces in each group.
    """

    def __init__(self, groups: int, quantization_step: float = 0.0) -> None:
        self.counts = np.zeros(groups, np.int64)
        self._min_variance = quantization_step**2 / 12

    def update(self, groups: ArrayLike, traces: np.ndarray) -> None:
        """Add (N, samples) `traces` with their (N,) group indices. Index -1 excludes a trace."""
        groups = np.asarray(groups)
        if not self.counts.any():
            self._means, self._scatter = np.zeros((2, len(self.counts), traces.shape[1]))
        for group in np.unique(groups[groups >= 0]):
            members = traces[groups == group].astype(np.float64)
            count = len(members)
            previous_count = self.counts[group]
            # Centering on the first row gives a constant sample a variance of exactly zero.
            delta = members[0] - self._means[group]
            members -= members[0].copy()
            mean = members.mean(0)
            members -= mean
            delta += mean
            # Chan's pairwise update of the mean and the sum of squared deviations.
            self._scatter[group] += np.einsum("ij,ij->j", members, members)
            self._scatter[group] += delta**2 * (previous_count * count / (previous_count + count))
            self._means[group] += delta * (count / (previous_count + count))
            self.counts[group] += count

    def snr(self) -> np.ndarray:
        """(samples,) signal-to-noise ratio: between-group over within-group variance.

        This is the ANOVA estimate. The variance of the group means would include their sampling
        noise, and so indicate leakage wherever groups are small.
        """
        trace_count = self.counts.sum()
        group_count = np.count_nonzero(self.counts)
        if not 1 < group_count < trace_count:
            raise InputError(
                f"SNR needs two groups or more, and two traces in one; {trace_count} traces fall "
                f"into {group_count} groups"
            )
        offsets = self._means - self._means[self.counts.argmax()]
        deviations = offsets - self.counts @ offsets / trace_count
        between = self.counts @ deviations**2 / (group_count - 1)
        within = self._compute_pooled_variance()
        signal = np.maximum(between - within, 0) / self._compute_effective_group_size()
        return _divide_safely(signal, within)

    def compute_snr_threshold(self, probability: float) -> float:
        """The SNR that a sample without leakage exceeds with `probability`, by the F-test."""
        group_count = np.count_nonzero(self.counts)
        critical_f = 1 / fdtri(self.counts.sum() - group_count, group_count - 1, probability)
        return float((critical_f - 1) / self._compute_effective_group_size())

    def welch_t(self) -> tuple[np.ndarray, np.ndarray]:
        """Welch's t of group 0 against group 1, and its degrees of freedom; both (samples,)."""
        if len(self.counts) != 2 or self.counts.min() < 2:
            raise InputError(f"a t-test needs two groups of 2 traces or more, not {self.counts}")
        counts = self.counts[:, None]
        squared_errors = np.maximum(self._scatter / (counts - 1), self._min_variance) / counts
        total = squared_errors.sum(0)
        t = _divide_safely(self._means[0] - self._means[1], np.sqrt(total))
        degrees_of_freedom = _divide_safely(total**2, (squared_errors**2 / (counts - 1)).sum(0))
        return t, np.where(degrees_of_freedom > 0, degrees_of_freedom, self.counts.sum() - 2)

    def compute_pooled_t(self) -> np.ndarray:
        """(samples,) Student's t of group 0 against group 1, with the pooled variance."""
        squared_error = self._compute_pooled_variance() * np.sum(1 / self.counts[:2])
        return _divide_safely(self._means[0] - self._means[1], np.sqrt(squared_error))

    def _compute_pooled_variance(self) -> np.ndarray:
        degrees_of_freedom = self.counts.sum() - np.count_nonzero(self.counts)
        return np.maximum(self._scatter.sum(0) / degrees_of_freedom, self._min_variance)

    def _compute_effective_group_size(self) -> float:
        """n₀ of an unbalanced one-way ANOVA."""
        trace_count = self.counts.sum()
        weighted_size = self.counts @ self.counts / trace_count
        return float((trace_count - weighted_size) / (np.count_nonzero(self.counts) - 1))


def estimate_quantization_step(traces: np.ndarray) -> float:
    """The smallest difference between two values in `traces`. Without quantization it is tiny."""
    values = np.unique(traces).astype(np.float64)
    return float(np.diff(values).min()) if len(values) > 1 else 0.0


def _divide_safely(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """0 / 0 is 0, and x / 0 is ±1e12, since JSON cannot represent infinity."""
    return numerator / np.maximum(denominator, 1e-12 * np.abs(numerator) + np.finfo(float).tiny)
