"""The life cycle of a run, and the types that a user's own task returns."""

from advbench.results import Heatmap, Lines, Metric, Result
from advbench.runs.run import Run

__all__ = ["Heatmap", "Lines", "Metric", "Result", "Run"]
