"""The immutable value that a task returns, and its parts."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from advbench.io.secrecy import Sensitivity
from advbench.results.display import format_html, format_text

Direction = Literal["higher", "lower"]
# Why a value is not the measurement that its name suggests.
Caveat = Literal["model_labels", "untested_samples", "synthetic_training_data", "score_based_only"]

# The values of each column, by its name. All columns have the same length.
Table = dict[str, Sequence[Any]]


@dataclass(frozen=True)
class Metric:
    """One measurement.

    Attributes:
        value: None if no sample qualified.
        n: The sample count.
        ci95: The lower and upper limit of the 95% confidence interval.
        unit: "fraction" for a value in [0, 1] that is displayed as a percentage.
        better: The direction that favors the model's owner.
        subject_count: The number of independent subjects behind `ci95`, if samples are clustered.
        caveats: Displayed beside the value, and stored with it.
    """

    value: float | None
    n: int
    ci95: tuple[float, float] | None = None
    unit: Literal["fraction"] | None = None
    better: Direction | None = None
    subject_count: int | None = None
    caveats: tuple[Caveat, ...] = ()


@dataclass(frozen=True)
class CaptionedImage:
    """An image for the report. `pixels` is uint8, with shape (H, W, 1) or (H, W, 3)."""

    pixels: np.ndarray
    title: str
    caption: str


# The images that are displayed side by side in each row, by the row's title.
Gallery = dict[str, list[CaptionedImage]]


@dataclass(frozen=True)
class Lines:
    """A line plot of named `curves` over the same `x`.

    Attributes:
        reference_lines: The y values of dashed horizontal lines.
        intervals: By curve name, the lower and upper limits of a band around it.
        x_denominator: If set, x values are labeled as fractions of it, such as 2/255.
    """

    x_label: str
    y_label: str
    x: ArrayLike
    curves: Mapping[str, ArrayLike]
    log_x: bool = False
    reference_lines: Sequence[float] = ()
    intervals: Mapping[str, tuple[ArrayLike, ArrayLike]] = field(default_factory=dict)
    x_denominator: int | None = None


@dataclass(frozen=True)
class Heatmap:
    """A matrix plot. `values` has shape (len(rows), len(columns)), and is printed in the cells."""

    x_label: str
    y_label: str
    columns: Sequence[str]
    rows: Sequence[str]
    values: ArrayLike


Plot = Lines | Heatmap


@dataclass(frozen=True)
class SampleOutcomes:
    """The per-sample events behind rates, on which two runs can be compared with a paired test.

    Attributes:
        sample_ids: Unique strings that identify the same sample in another run.
        values: By metric name, whether each sample raises that metric. None leaves a sample out.
        subjects: The subject of each sample if samples are clustered, else empty.
        subject_terms: For a metric that weights its samples, such as ACER: by its name and then by
            subject, the terms whose sum is its value.
    """

    sample_ids: Sequence[str]
    values: Mapping[str, Sequence[bool | None]]
    subjects: Sequence[str] = ()
    subject_terms: Mapping[str, Mapping[str, float]] = field(default_factory=dict)


@dataclass(frozen=True)
class EvaluatedModel:
    """A model that a result is about. The dashboard groups results by `sha256`.

    Attributes:
        sha256: The hash of its weights, from `hash_weights`.
        name: For display. None names it after the run.
        metric: The name of the metric that summarizes it. None is the headline metric.
    """

    sha256: str
    name: str | None = None
    metric: str | None = None


@dataclass(frozen=True)
class Result:
    """Everything that a task reports. It is built once, and only written out afterwards.

    Attributes:
        metrics: By name, in display order.
        headline: The name of the primary metric, which a search sweeper optimizes.
        tables: Each is written as `NAME.csv`.
        figures: Image galleries, by title.
        plots: By title.
        notes: Sentences on how to interpret the metrics.
        provenance: JSON values. The dashboard reads `data.source`, `data.sha256` and `model.name`.
        sensitivity: By the name of a table, figure or plot. The default is "public".
        outcomes: The per-sample outcomes behind those metrics that are rates.
        models: The evaluated models.
        auxiliary_hashes: The hashes of other weights that the metrics depend on, by a plural
            label such as "FID extractors". The dashboard warns where they differ between runs.
    """

    metrics: Mapping[str, Metric]
    headline: str
    tables: Mapping[str, Table] = field(default_factory=dict)
    figures: Mapping[str, Gallery] = field(default_factory=dict)
    plots: Mapping[str, Plot] = field(default_factory=dict)
    notes: Sequence[str] = field(default_factory=list)
    provenance: Mapping[str, Any] = field(default_factory=dict)
    sensitivity: Mapping[str, Sensitivity] = field(default_factory=dict)
    outcomes: SampleOutcomes | None = None
    models: Sequence[EvaluatedModel] = ()
    auxiliary_hashes: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # A misspelled name would otherwise leave the intended part public.
        if names := self.sensitivity.keys() - {*self.tables, *self.figures, *self.plots}:
            raise ValueError(f"sensitivity names no table, figure or plot: {sorted(names)}")

    @property
    def samples(self) -> Table:
        """The per-sample table, by column, as `pandas.DataFrame` takes it."""
        if "samples" not in self.tables:
            raise AttributeError(f"the result has no table samples, only {[*self.tables]}")
        return self.tables["samples"]

    def __repr__(self) -> str:
        """Only the metrics and the notes: tables, figures and plots may be large or secret."""
        return format_text(self._serialize_metrics(), self.notes)

    def _repr_html_(self) -> str:
        return format_html(self._serialize_metrics(), self.headline, self.notes)

    def _serialize_metrics(self) -> dict[str, dict[str, Any]]:
        return {name: asdict(metric) for name, metric in self.metrics.items()}
