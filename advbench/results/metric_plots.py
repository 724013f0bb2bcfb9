"""Line plots of metrics, with their intervals as bands."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from advbench.results.types import Lines, Metric


def plot_metric_curves(
    x_label: str,
    y_label: str,
    x: ArrayLike,
    metrics: Mapping[str, Sequence[Metric]],
    *,
    reference_lines: Sequence[float] = (),
) -> Lines:
    """Plot `metrics`, which has one metric for each value of `x`, by curve name.

    A curve is omitted unless every point has a value, and its band unless every point has `ci95`.
    """
    curves = {}
    intervals = {}
    for name, points in metrics.items():
        if any(point.value is None for point in points):
            continue
        curves[name] = np.array([point.value for point in points])
        if all(point.ci95 for point in points):
            low, high = np.array([point.ci95 for point in points]).T
            intervals[name] = (low, high)
    return Lines(x_label, y_label, x, curves, reference_lines=reference_lines, intervals=intervals)
