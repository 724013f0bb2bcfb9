"""`diffusion_capacity`: bit accuracy and image quality against the key length and image size."""

from dataclasses import replace

from advbench.errors import check_argument
from advbench.images import ImageSet
from advbench.results import Result
from advbench.runs import Run
from advbench.training.trainer import Training
from advbench.validation import OpenUnitInterval, validate_ranges
from advbench.watermark.codec.models.codec import KeyLength
from advbench.watermark.codec.models.key import Key
from advbench.watermark.codec.models.watermark import Watermark
from advbench.watermark.codec.training.config import CodecTrainingConfig
from advbench.watermark.generator.data.dataset import load_reference_images
from advbench.watermark.generator.evaluation.evaluator import StudyEvaluator
from advbench.watermark.generator.evaluation.feature_extractor import FeatureExtractor
from advbench.watermark.generator.evaluation.figures import PrivatePreview
from advbench.watermark.generator.evaluation.metrics import ImageCount, ReferenceFeatures
from advbench.watermark.generator.evaluation.results.studies import build_capacity_result
from advbench.watermark.generator.models.sampling import Sampler
from advbench.watermark.generator.training.config import GeneratorTrainingConfig
from advbench.watermark.generator.training.recipes import DEFAULT_OWN_SAMPLES, GeneratorRecipe
from advbench.watermark.generator.training.unused_settings import (
    check_codec_kind,
    reject_codec_setting,
)


@validate_ranges
def evaluate_capacity(
    *,
    run: Run,
    trainer: Training,
    codec_trainer: Training,
    marking: GeneratorTrainingConfig,
    sampler: Sampler,
    codec: CodecTrainingConfig,
    data: ImageSet | None,
    reference: ImageSet | None,
    model: GeneratorRecipe,
    quality: FeatureExtractor,
    lengths: list[KeyLength],
    sizes: list[int] | None = None,
    own_samples: ImageCount = DEFAULT_OWN_SAMPLES,
    samples: ImageCount = 64,
    false_alarm_rate: OpenUnitInterval = 1e-6,
) -> Result:
    """Train and evaluate a codec and a generator for each key length and size. None is saved.

    The other arguments are those of `watermark_generator`.

    Args:
        lengths: The key lengths, in bits.
        sizes: The image sizes, in pixels, each with its own curve. None is the size of `model`.
    """
    check_argument(lengths, "lengths", "give one or more, as in [4,64]")
    check_codec_kind(codec)
    reject_codec_setting(codec, "bits", "here, where lengths sets it")
    if sizes:
        reject_codec_setting(codec, "size", "with sizes")
    model.reject_unused_settings(marking, data, own_samples)
    sampler.resolve_defaults(model.model_class)

    # Build all configs first, so that an invalid one fails before any training.
    series_configs = []
    recipes = [model.resize(size) for size in sizes] if sizes else [model]
    for recipe in recipes:
        codec_size = recipe.shape[0] if sizes else codec.size
        recipe.check_codec_size(codec_size)
        codec_configs = [
            replace(codec, bits=bits, size=codec_size) for bits in sorted(set(lengths))
        ]
        series_configs.append((recipe, codec_configs))

    preview = PrivatePreview(run, samples)
    points = []
    references = {}
    for recipe, codec_configs in series_configs:
        series = f"{recipe.shape[0]}px"
        dataset = recipe.load_dataset(run.context, data, sampler, own_samples)
        reference_images = load_reference_images(reference, dataset, samples, run.seed)
        references[series] = ReferenceFeatures(run.context, quality, reference_images)
        evaluator = StudyEvaluator(
            run.context, references[series], samples, false_alarm_rate, preview, series
        )

        baseline = recipe.pretrained or recipe.train_generator(run, trainer, marking, dataset, None)
        points.append(evaluator.evaluate_point(0, baseline, sampler, None))
        for config in codec_configs:
            trained_codec = config.train(run, codec_trainer, dataset.images_uint8, len(dataset))
            key = Key.random(trained_codec, run.progress.secret_source())
            watermark = Watermark(trained_codec, key, psnr=marking.psnr)
            generator = recipe.train_generator(run, trainer, marking, dataset, watermark)
            points.append(evaluator.evaluate_point(config.bits, generator, sampler, watermark))
    preview.save()
    return build_capacity_result(points, references, quality)
