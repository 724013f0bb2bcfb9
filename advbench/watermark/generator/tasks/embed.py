"""`diffusion_watermark`: embed a watermark in a generator's weights, and verify it."""

from pathlib import Path

from advbench.errors import check_argument
from advbench.images import ImageSet
from advbench.results import Result
from advbench.runs import Run
from advbench.training.trainer import Training
from advbench.validation import OpenUnitInterval, validate_ranges
from advbench.watermark.codec.evaluation.evaluator import DetectionEvaluator
from advbench.watermark.codec.models.codec import Codec
from advbench.watermark.codec.models.loading import load_or_create_watermark
from advbench.watermark.codec.training.config import CodecTrainingConfig
from advbench.watermark.generator.data.dataset import load_reference_images
from advbench.watermark.generator.evaluation.evaluator import evaluate_baseline, verify_watermark
from advbench.watermark.generator.evaluation.feature_extractor import FeatureExtractor
from advbench.watermark.generator.evaluation.figures import PrivatePreview
from advbench.watermark.generator.evaluation.metrics import ImageCount, ReferenceFeatures
from advbench.watermark.generator.evaluation.results.embed import build_result
from advbench.watermark.generator.models.sampling import Sampler
from advbench.watermark.generator.training.config import GeneratorTrainingConfig
from advbench.watermark.generator.training.recipes import DEFAULT_OWN_SAMPLES, GeneratorRecipe
from advbench.watermark.generator.training.unused_settings import (
    check_codec_kind,
    reject_codec_training,
)

CODEC_FILE = "model.ckpt"
KEY_FILE = "key.json"
GENERATOR_DIRECTORY = "generator"
CODEC_TEST_IMAGE_COUNT = 128


@validate_ranges
def watermark_generator(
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
    checkpoint: Path | None = None,
    key_file: Path | None = None,
    own_samples: ImageCount = DEFAULT_OWN_SAMPLES,
    samples: ImageCount = 128,
    control: bool | None = None,
    distortions: list[str] | None = None,
    false_alarm_rate: OpenUnitInterval = 1e-6,
) -> Result:
    """Train a watermarked generator, and compare its samples with those of unwatermarked ones.

    Args:
        data: The training images. None is `own_samples` samples of a pretrained generator, or the
            example images for one that is trained from scratch.
        reference: The images that quality is measured against. None is the training images.
        checkpoint: A trained codec. None trains one with `codec` and `codec_trainer`.
        key_file: A key for that codec. None creates one.
        samples: The number of images that each generator is evaluated on.
        control: Whether to repeat the training without the watermark. None does so only if there
            is no pretrained generator to compare with.
    """
    check_codec_kind(codec)
    detection_evaluator = DetectionEvaluator(false_alarm_rate, distortions)
    problem = "a key is bound to its codec; add checkpoint=..."
    check_argument(checkpoint or not key_file, "key_file", problem)
    model.reject_unused_settings(marking, data, own_samples)

    # A sweep job that runs again keeps its key, which is bound to the codec that it committed.
    watermark = None
    if codec_path := checkpoint or run.find_previous_artifact(CODEC_FILE):
        loaded_codec = Codec.load(codec_path).to(run.device)
        if checkpoint:
            reject_codec_training(codec, codec_trainer, loaded_codec)
        watermark = load_or_create_watermark(run, loaded_codec, key_file, marking.psnr)

    # Fail now on anything that would otherwise fail after the training.
    model.check_codec_size(watermark.codec.size if watermark else codec.size)
    sampler.resolve_defaults(model.model_class)
    artifact_paths = _get_artifact_paths(run, checkpoint, key_file)
    preview = PrivatePreview(run, samples)

    dataset = model.load_dataset(run.context, data, sampler, own_samples)
    reference_images = load_reference_images(reference, dataset, samples, run.seed)
    reference_features = ReferenceFeatures(run.context, quality, reference_images)

    if watermark is None:
        new_codec = codec.train(run, codec_trainer, dataset.images_uint8, len(dataset))
        new_codec = new_codec.copy_with_random_signs(run.progress.secret_source())
        watermark = load_or_create_watermark(run, new_codec, None, marking.psnr)
    if not checkpoint:
        watermark.codec.save(artifact_paths[CODEC_FILE])
    codec_test_images = watermark.embed(dataset.images_uint8[:CODEC_TEST_IMAGE_COUNT])
    codec_bit_acc = watermark.read(codec_test_images).bit_acc

    generator = model.train_generator(run, trainer, marking, dataset, watermark)
    generator.save(artifact_paths[GENERATOR_DIRECTORY])
    run.commit_artifacts(*artifact_paths)

    verification = verify_watermark(
        run.context, generator, sampler, samples, watermark, detection_evaluator
    )
    distances = reference_features.compute_distances(verification.samples.images_uint8)

    baseline_generators = {}
    if model.pretrained is not None:
        baseline_generators["original"] = model.pretrained
    if control or (control is None and model.pretrained is None):
        baseline_generators["control"] = model.train_generator(run, trainer, marking, dataset, None)
    baselines = {}
    for name, baseline in baseline_generators.items():
        baseline_samples = sampler.generate_samples(run.context, baseline, samples)
        baselines[name] = evaluate_baseline(
            baseline_samples, verification, watermark, reference_features
        )
        preview.add_row(name, baseline, sampler)
    preview.add_row("marked", generator, sampler)
    preview.save()

    return build_result(
        verification,
        distances,
        baselines,
        codec_bit_acc,
        generators={"marked": generator, **baseline_generators},
        codec=watermark.codec,
        dataset=dataset,
        reference=reference_features,
        generator_directory=run.output_directory / GENERATOR_DIRECTORY,
        is_new_key=not key_file,
    )


def _get_artifact_paths(
    run: Run, checkpoint: Path | None, key_file: Path | None
) -> dict[str, Path]:
    """The staging path of each output, in commit order.

    The secrets come first, because a generator cannot be verified without them.
    """
    names = []
    if not checkpoint:
        names.append(CODEC_FILE)
    if not key_file:
        names.append(KEY_FILE)
    return {name: run.artefact(name) for name in (*names, GENERATOR_DIRECTORY)}
