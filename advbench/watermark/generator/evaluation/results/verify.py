"""The result of `diffusion_verify`, and its components that `diffusion_watermark` also reports."""

from advbench.results import EvaluatedModel, Metric, Plot, Result
from advbench.results.metric_plots import plot_metric_curves
from advbench.results.statistics import estimate_mean_fraction
from advbench.watermark.codec.evaluation.figures import plot_distortions
from advbench.watermark.codec.evaluation.metrics import (
    compute_detection_metrics,
    compute_set_metrics,
)
from advbench.watermark.codec.evaluation.results.common import (
    build_detection_outcomes,
    build_detection_table,
    describe_set_detection,
)
from advbench.watermark.codec.models.codec import Codec
from advbench.watermark.generator.evaluation.figures import PREVIEW_NOTE
from advbench.watermark.generator.evaluation.records import VerificationRecords
from advbench.watermark.generator.models.base import DiffusionModel

RANDOM_BIT_ACCURACY = 0.5


def build_result(records: VerificationRecords, generator: DiffusionModel, codec: Codec) -> Result:
    generator_provenance = generator.describe()
    return Result(
        compute_verification_metrics(records),
        headline="bit_acc",
        tables={"samples": build_detection_table(records.detections, records.sample_ids)},
        plots=plot_verification(records),
        notes=[*describe_verification(records), PREVIEW_NOTE],
        provenance={"codec": codec.describe(), "generator": generator_provenance},
        outcomes=build_detection_outcomes(records.detections, records.sample_ids),
        models=[EvaluatedModel(generator_provenance["sha256"])],
    )


def compute_verification_metrics(records: VerificationRecords) -> dict[str, Metric]:
    """The per-sample metrics, then the test on all samples together."""
    return compute_detection_metrics(records.detections) | compute_set_metrics(records.detections)


def plot_verification(records: VerificationRecords) -> dict[str, Plot]:
    steps = list(range(1, len(records.step_bit_acc) + 1))
    metrics = {"bit_acc": [estimate_mean_fraction(bit_acc) for bit_acc in records.step_bit_acc]}
    step_plot = plot_metric_curves(
        "step", "fraction", steps, metrics, reference_lines=[RANDOM_BIT_ACCURACY]
    )
    return {**plot_distortions(records.detections), "Bit-Acc at each sampling step": step_plot}


def describe_verification(records: VerificationRecords) -> list[str]:
    return [
        *describe_set_detection(records.detections, "The watermark in the generator"),
        f"{len(records.sample_ids):,} new samples, from {records.sampler_description}.",
    ]
