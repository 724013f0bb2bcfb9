"""The kernel distance of KID (an unbiased squared MMD), with a jackknife confidence interval."""

from dataclasses import dataclass, replace

import numpy as np
from torch_fidelity.metric_kid import kernel_poly

from advbench.results import Metric
from advbench.results.statistics import estimate_bounded_mean

# KID's kernel matrices grow with the square of this.
MAX_KID_IMAGES = 5000
# The bounds of n pseudo-values lie this many times their range / n beyond the observed extremes.
RANGE_EXTRAPOLATION = 8


@dataclass(frozen=True)
class KernelDistance:
    """The estimate with its leave-one-out values.

    Subtracting the distances of two sample sets from the same noise gives a paired interval.

    Attributes:
        value: The estimate from all images.
        without_sample: (m,), the estimate without each sample.
        without_reference: (n,), the estimate without each reference image.
        unpaired_radius: For a difference, half the range of the operands' pseudo-values. However
            well the observed pairs agree, the interval allows for rare pairs that differ by this.
    """

    value: float
    without_sample: np.ndarray
    without_reference: np.ndarray
    unpaired_radius: float = 0.0

    @classmethod
    def from_features(cls, features: np.ndarray, reference: np.ndarray) -> KernelDistance:
        """The distance between the samples' (m, D) `features` and the (n, D) `reference`."""
        x = _subsample(features)
        y = _subsample(reference)
        xx, xx_without = _compute_off_diagonal_means(x)
        yy, yy_without = _compute_off_diagonal_means(y)
        xy = kernel_poly(x, y)
        m, n = xy.shape
        return cls(
            float(xx + yy - 2 * xy.mean()),
            xx_without + yy - 2 * (xy.sum() - xy.sum(1)) / ((m - 1) * n),
            xx + yy_without - 2 * (xy.sum() - xy.sum(0)) / (m * (n - 1)),
        )

    def __sub__(self, other: KernelDistance) -> KernelDistance:
        ranges = [np.ptp(_compute_pseudo_values(term.without_sample)) for term in (self, other)]
        return KernelDistance(
            self.value - other.value,
            self.without_sample - other.without_sample,
            self.without_reference - other.without_reference,
            float(max(ranges)) / 2,
        )

    def transform(self, *, factor: float, offset: float) -> KernelDistance:
        """The statistic `factor` × distance + `offset`."""
        return replace(
            self,
            value=factor * self.value + offset,
            without_sample=factor * self.without_sample + offset,
            without_reference=factor * self.without_reference + offset,
        )

    def to_metric(self) -> Metric:
        """With an interval from the jackknife pseudo-values of the samples and of the reference.

        A cubic kernel makes them skewed, so each set gets an asymmetric interval. The two sets are
        independent, so their half-widths add in quadrature.
        """
        sample_widths = _compute_half_widths(self.without_sample, self.unpaired_radius)
        reference_widths = _compute_half_widths(self.without_reference, 0.0)
        below, above = np.hypot(sample_widths, reference_widths).tolist()
        interval = (self.value - below, self.value + above)
        return Metric(self.value, len(self.without_sample), interval, better="lower")


def compute_kernel_variance(features: np.ndarray) -> float:
    """The total variance of `features` in the feature space of KID's kernel."""
    subset = _subsample(features)
    kernel = kernel_poly(subset, subset)
    return float((kernel.trace() - kernel.sum() / len(subset)) / (len(subset) - 1))


def _compute_pseudo_values(leave_one_out: np.ndarray) -> np.ndarray:
    """The jackknife pseudo-values, centered on 0."""
    return (len(leave_one_out) - 1) * (leave_one_out.mean() - leave_one_out)


def _compute_half_widths(leave_one_out: np.ndarray, min_radius: float) -> tuple[float, float]:
    """The distances from the mean of the pseudo-values to the ends of its interval."""
    values = _compute_pseudo_values(leave_one_out)
    extrapolation = RANGE_EXTRAPOLATION * np.ptp(values) / len(values)
    lower = min(values.min() - extrapolation, -min_radius)
    upper = max(values.max() + extrapolation, min_radius)
    low, high = estimate_bounded_mean(values, lower=lower, upper=upper).ci95 or (0.0, 0.0)
    return -low, high


def _subsample(features: np.ndarray) -> np.ndarray:
    """A random subset, as data may be sorted by class. Equal counts select equal indices."""
    indices = np.random.default_rng(0).permutation(len(features))[:MAX_KID_IMAGES]
    return features[np.sort(indices)]


def _compute_off_diagonal_means(features: np.ndarray) -> tuple[float, np.ndarray]:
    """The mean kernel between different images, and that mean without each image."""
    n = len(features)
    kernel = kernel_poly(features, features)
    row_sums = kernel.sum(1) - kernel.diagonal()
    total = row_sums.sum()
    return total / (n * (n - 1)), (total - 2 * row_sums) / ((n - 1) * (n - 2))
