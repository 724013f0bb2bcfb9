"""Sample a generator, and record the watermark detections and the quality of its samples."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from advbench.images.metrics import compute_psnr
from advbench.runtime.context import RuntimeContext
from advbench.watermark.codec.evaluation.evaluator import DetectionEvaluator
from advbench.watermark.codec.evaluation.records import DetectionRecords
from advbench.watermark.codec.models.watermark import Watermark
from advbench.watermark.generator.evaluation.figures import PrivatePreview
from advbench.watermark.generator.evaluation.metrics import ReferenceFeatures
from advbench.watermark.generator.evaluation.records import (
    BaselineRecords,
    StudyPoint,
    VerificationRecords,
)
from advbench.watermark.generator.models.base import DiffusionModel
from advbench.watermark.generator.models.sampling import Sampler, Samples

# Decoding after every step costs as much as a small generator, so only the first samples get it.
STEP_CURVE_SAMPLE_COUNT = 64
DETECTION_BATCH_SIZE = 256


def verify_watermark(
    context: RuntimeContext,
    generator: DiffusionModel,
    sampler: Sampler,
    sample_count: int,
    watermark: Watermark,
    detection_evaluator: DetectionEvaluator,
) -> VerificationRecords:
    """Generate `sample_count` images, and test each one for `watermark`."""
    bit_acc_by_step: dict[int, list[float]] = defaultdict(list)

    def record_step(step: int, images_uint8: np.ndarray) -> None:
        if len(bit_acc_by_step[step]) < STEP_CURVE_SAMPLE_COUNT:
            bit_acc_by_step[step].extend(watermark.read(images_uint8).bit_acc)

    samples = sampler.generate_samples(context, generator, sample_count, on_step=record_step)
    for start in range(0, sample_count, DETECTION_BATCH_SIZE):
        batch = samples.images_uint8[start : start + DETECTION_BATCH_SIZE]
        detection_evaluator.update(watermark, batch)
    return VerificationRecords(
        samples,
        detection_evaluator.compute(),
        step_bit_acc=np.array(list(bit_acc_by_step.values())),
        sampler_description=sampler.describe(context, type(generator)),
    )


def evaluate_baseline(
    samples: Samples,
    verification: VerificationRecords,
    watermark: Watermark,
    reference: ReferenceFeatures,
) -> BaselineRecords:
    """Evaluate an unwatermarked generator's `samples`, which share the noise of `verification`."""
    images_uint8 = samples.images_uint8
    return BaselineRecords(
        DetectionRecords(watermark.read(images_uint8), verification.detections.false_alarm_rate),
        reference.compute_distances(images_uint8),
        compute_psnr(images_uint8, verification.samples.images_uint8),
    )


@dataclass(frozen=True)
class StudyEvaluator:
    """Evaluates the generators of one curve, each on `sample_count` samples from the same noise.

    Each generator also gets a row in `preview`.
    """

    context: RuntimeContext
    reference: ReferenceFeatures
    sample_count: int
    false_alarm_rate: float
    preview: PrivatePreview
    series: str = ""

    def evaluate_point(
        self, x: float, generator: DiffusionModel, sampler: Sampler, watermark: Watermark | None
    ) -> StudyPoint:
        samples = sampler.generate_samples(self.context, generator, self.sample_count)
        distances = self.reference.compute_distances(samples.images_uint8)
        detections = None
        if watermark is not None:
            detections = DetectionRecords(
                watermark.read(samples.images_uint8), self.false_alarm_rate
            )
        point = StudyPoint(self.series, x, detections, distances, samples.count_blank())
        self.preview.add_row(point.label, generator, sampler)
        return point
