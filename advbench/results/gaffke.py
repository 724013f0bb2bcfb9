"""Gaffke's confidence bound for the mean of a variable on [0, 1].

The upper bound is a quantile of Σ wᵢxᵢ over the samples and one more value of 1, with weights w
from the flat Dirichlet distribution. It assumes nothing else of the distribution, and on 0/1 data
it is the Clopper-Pearson bound. Learned-Miller and Thomas (2019) derive the same bound.
"""

import math
from collections.abc import Callable

import numpy as np

# A power of two, so that 0, 1 and k/128 are grid points.
GRID_INTERVALS = 1024
# The midpoint rule over s, at the frequencies sinh(s), in blocks until the integrand vanishes.
STEP = 0.05
NODE_BLOCKS = STEP * (np.arange(512).reshape(-1, 64) + 0.5)
ROOT_TOLERANCE = 1e-8


def compute_upper_bound(values: np.ndarray, tail_probability: float) -> float:
    """A bound that is below the true mean with at most `tail_probability`."""
    points, counts = _bin_values(np.append(values, 1.0))
    if len(points) == 1:
        return 1.0
    center = np.average(points, weights=counts)
    std = math.sqrt(np.average((points - center) ** 2, weights=counts) / (counts.sum() + 1))

    def compute_excess(z_score: float) -> float:
        offsets = points - center - z_score * std
        return _compute_positive_probability(offsets, counts) - tail_probability

    # Cantelli's inequality brackets the quantile.
    z_score = _find_root(compute_excess, -1, tail_probability**-0.5)
    return min(float(center + z_score * std), 1.0)


def _find_root(function: Callable[[float], float], low: float, high: float) -> float:
    """The root of a decreasing `function`, by bisection and then linear interpolation.

    Importing `scipy.optimize` would take a tenth of a small command's time.
    """
    low_value = function(low)
    high_value = function(high)
    # The interpolation error is quadratic in the width of the bracket.
    while high - low > math.sqrt(ROOT_TOLERANCE):
        middle = (low + high) / 2
        if (value := function(middle)) > 0:
            low, low_value = middle, value
        else:
            high, high_value = middle, value
    return low + (high - low) * low_value / (low_value - high_value)


def _bin_values(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The occupied grid points and their fractional counts, which limit the cost for large samples.

    Each value is divided between its two neighbors. That keeps the mean, adds a little variance,
    and leaves the bound continuous and monotone in each value.
    """
    positions = values * GRID_INTERVALS
    indices = np.minimum(positions.astype(int), GRID_INTERVALS - 1)
    fractions = positions - indices
    counts = np.bincount(indices, 1 - fractions, GRID_INTERVALS + 1)
    counts += np.bincount(indices + 1, fractions, GRID_INTERVALS + 1)
    (occupied,) = np.nonzero(counts > 1e-9)
    return occupied / GRID_INTERVALS, counts[occupied]


def _compute_positive_probability(coefficients: np.ndarray, shapes: np.ndarray) -> float:
    """P(Σ coefficientᵢ · Gamma(shapeᵢ) > 0), from its characteristic function (Imhof, 1961)."""
    standardized = coefficients / math.sqrt(coefficients**2 @ shapes)
    integral = 0.0
    for nodes in NODE_BLOCKS:
        scaled = np.outer(np.sinh(nodes), standardized)
        phases = np.arctan(scaled) @ shapes
        magnitudes = np.exp(-0.5 * np.log1p(scaled**2) @ shapes)
        integral += STEP * float(np.sin(phases) @ (magnitudes / np.tanh(nodes)))
        if magnitudes[-1] < 1e-10:
            break
    return 0.5 + integral / math.pi
