"""`diffusion_verify`: test a suspect generator for the watermark."""

from pathlib import Path

from advbench.results import Result
from advbench.runs import Run
from advbench.validation import OpenUnitInterval, PositiveInt, validate_ranges
from advbench.watermark.codec.evaluation.evaluator import DetectionEvaluator
from advbench.watermark.codec.models.watermark import Watermark
from advbench.watermark.generator.evaluation.evaluator import verify_watermark
from advbench.watermark.generator.evaluation.figures import PrivatePreview
from advbench.watermark.generator.evaluation.results.verify import build_result
from advbench.watermark.generator.models.base import DiffusionModel
from advbench.watermark.generator.models.sampling import Sampler


@validate_ranges
def verify_generator(
    *,
    run: Run,
    checkpoint: Path,
    key_file: Path,
    sampler: Sampler,
    model: DiffusionModel,
    samples: PositiveInt = 32,
    distortions: list[str] | None = None,
    false_alarm_rate: OpenUnitInterval = 1e-6,
) -> Result:
    """Generate `samples` images with `model`, and test each image and the set for the watermark.

    Args:
        checkpoint: The codec that decodes the watermark.
        key_file: The key that the decoded bits are compared with.
        distortions: Such as "noise:0.015". Detection is repeated after each one.
        false_alarm_rate: The significance level of each test.
    """
    detection_evaluator = DetectionEvaluator(false_alarm_rate, distortions)
    watermark = Watermark.load(checkpoint, key_file, run.device)
    preview = PrivatePreview(run, samples)
    records = verify_watermark(run.context, model, sampler, samples, watermark, detection_evaluator)
    records.samples.check_not_blank(model.source, "no watermark can be verified on them")
    preview.add_row("suspect", model, sampler)
    preview.save()
    return build_result(records, model, watermark.codec)
