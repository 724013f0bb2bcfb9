"""`diffusion_attack`: bit accuracy and image quality against the strength of a removal attack."""

from itertools import chain
from pathlib import Path

from advbench.images import ImageSet
from advbench.results import Result
from advbench.runs import Run
from advbench.validation import OpenUnitInterval, validate_ranges
from advbench.watermark.codec.models.watermark import Watermark
from advbench.watermark.common.removal import RemovalAttack
from advbench.watermark.generator.data.dataset import ImageDataset
from advbench.watermark.generator.evaluation.evaluator import StudyEvaluator
from advbench.watermark.generator.evaluation.feature_extractor import FeatureExtractor
from advbench.watermark.generator.evaluation.figures import PrivatePreview
from advbench.watermark.generator.evaluation.metrics import ImageCount, ReferenceFeatures
from advbench.watermark.generator.evaluation.results.studies import build_attack_result
from advbench.watermark.generator.models.base import DiffusionModel
from advbench.watermark.generator.models.sampling import Sampler


@validate_ranges
def evaluate_removal_attack(
    *,
    run: Run,
    checkpoint: Path,
    key_file: Path,
    sampler: Sampler,
    removal: RemovalAttack,
    data: ImageSet | None,
    reference: ImageSet | None,
    model: DiffusionModel,
    quality: FeatureExtractor,
    samples: ImageCount = 64,
    false_alarm_rate: OpenUnitInterval = 1e-6,
) -> Result:
    """Evaluate the watermarked `model` as it is, and after each strength of `removal`.

    Args:
        data: Unwatermarked images, for an attack that fine-tunes.
        reference: The images that quality is measured against. None is other samples of `model`.
        samples: The number of images that each generator is evaluated on.
    """
    removal.check_inputs(model, data)
    watermark = Watermark.load(checkpoint, key_file, run.device)
    if reference is None:
        generated = sampler.generate_samples(run.context, model, samples, purpose="reference")
        source = "other samples of the generator before the attack"
        reference_images = ImageDataset(generated.images_uint8, None, source)
    else:
        reference_images = ImageDataset.load(reference, model.shape)
    reference_features = ReferenceFeatures(run.context, quality, reference_images)

    preview = PrivatePreview(run, samples)
    evaluator = StudyEvaluator(run.context, reference_features, samples, false_alarm_rate, preview)
    points = []
    for strength, generator in chain([(0, model)], removal.iter_attacked_models(run, model, data)):
        # A student of another model class does not support the configured sampling method.
        generator_sampler = sampler if type(generator) is type(model) else Sampler()
        points.append(evaluator.evaluate_point(strength, generator, generator_sampler, watermark))
    preview.save()
    return build_attack_result(
        points, removal.strength_label, reference_features, model, watermark.codec
    )
