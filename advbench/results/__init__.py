"""What a task returns, its statistics, and its format in a run directory."""

from advbench.results.types import (
    CaptionedImage,
    EvaluatedModel,
    Gallery,
    Heatmap,
    Lines,
    Metric,
    Plot,
    Result,
    SampleOutcomes,
    Table,
)

__all__ = [
    "CaptionedImage",
    "EvaluatedModel",
    "Gallery",
    "Heatmap",
    "Lines",
    "Metric",
    "Plot",
    "Result",
    "SampleOutcomes",
    "Table",
]
