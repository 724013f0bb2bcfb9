"""The results of `diffusion_attack` and `diffusion_capacity`: curves over several generators."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from advbench.results import EvaluatedModel, Metric, Result
from advbench.watermark.codec.evaluation.figures import plot_metrics
from advbench.watermark.codec.evaluation.metrics import (
    compute_detection_metrics,
    compute_set_metrics,
)
from advbench.watermark.codec.models.codec import Codec
from advbench.watermark.generator.evaluation.feature_extractor import FeatureExtractor
from advbench.watermark.generator.evaluation.figures import PREVIEW_NOTE
from advbench.watermark.generator.evaluation.metrics import (
    ReferenceFeatures,
    add_prefix,
    build_distance_metrics,
)
from advbench.watermark.generator.evaluation.records import StudyPoint
from advbench.watermark.generator.models.base import DiffusionModel


def build_attack_result(
    points: list[StudyPoint],
    strength_label: str,
    reference: ReferenceFeatures,
    generator: DiffusionModel,
    codec: Codec,
) -> Result:
    """`generator` is the one before the attack."""
    generator_provenance = generator.describe()
    return _build_study_result(
        points,
        strength_label,
        reference.extractor,
        notes=[
            "0 is the generator before the attack; bit_acc is after the strongest attack.",
            reference.describe(),
        ],
        provenance={"codec": codec.describe(), "generator": generator_provenance},
        models=[EvaluatedModel(generator_provenance["sha256"])],
    )


def build_capacity_result(
    points: list[StudyPoint], references: dict[str, ReferenceFeatures], extractor: FeatureExtractor
) -> Result:
    """`references` has an entry for each series."""
    notes = ["0 bits is the unwatermarked generator; bit_acc is that of the last point."]
    notes += [f"{series}: {reference.describe()}" for series, reference in references.items()]
    return _build_study_result(points, "bits", extractor, notes=notes, provenance={})


def _build_study_result(
    points: list[StudyPoint],
    x_label: str,
    extractor: FeatureExtractor,
    *,
    notes: list[str],
    provenance: dict[str, Any],
    models: Sequence[EvaluatedModel] = (),
) -> Result:
    """The headline is the bit accuracy at the largest x of the last series."""
    metrics: dict[str, Metric] = {}
    # By metric name, then x, then curve name.
    curves: dict[str, dict[float, dict[str, Metric]]] = defaultdict(lambda: defaultdict(dict))
    for point in points:
        point_metrics = _compute_point_metrics(point, extractor)
        metrics |= add_prefix(point.label.replace(" ", "/"), point_metrics)
        for name, metric in point_metrics.items():
            curves[name][point.x][point.series or name] = metric
    bit_acc_curves = curves["bit_acc"]
    headline_metric = bit_acc_curves[max(bit_acc_curves)][points[-1].series or "bit_acc"]

    plotted_metrics = {
        "Bit-Acc": "bit_acc",
        "Fréchet distance": extractor.frechet_name,
        "Kernel distance": extractor.kernel_name,
    }
    blank_notes = [
        f"At {point.label}, {point.blank_count} samples are blank or NaN."
        for point in points
        if point.blank_count
    ]
    extractor_provenance = extractor.describe()
    return Result(
        {"bit_acc": headline_metric, **metrics},
        headline="bit_acc",
        plots={
            title: plot_metrics(x_label, name, curves[name])
            for title, name in plotted_metrics.items()
        },
        notes=[*blank_notes, PREVIEW_NOTE, *notes],
        provenance={"extractor": extractor_provenance, **provenance},
        models=models,
        auxiliary_hashes={"FID extractors": extractor_provenance["sha256"]},
    )


def _compute_point_metrics(point: StudyPoint, extractor: FeatureExtractor) -> dict[str, Metric]:
    distance_metrics = build_distance_metrics(point.distances, extractor)
    if point.detections is None:
        return distance_metrics
    detection_metrics = compute_detection_metrics(point.detections)
    return detection_metrics | compute_set_metrics(point.detections) | distance_metrics
