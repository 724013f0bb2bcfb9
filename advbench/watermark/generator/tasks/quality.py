"""`diffusion_quality`: test whether the watermark lowered a generator's image quality."""

from advbench.errors import ConfigError, check_argument
from advbench.images import ImageSet
from advbench.results import Result
from advbench.runs import Run
from advbench.training.trainer import Training
from advbench.validation import PositiveFloat, validate_ranges
from advbench.watermark.common.removal import add_weight_noise
from advbench.watermark.generator.data.dataset import ImageDataset
from advbench.watermark.generator.evaluation.feature_extractor import FeatureExtractor
from advbench.watermark.generator.evaluation.figures import PrivatePreview
from advbench.watermark.generator.evaluation.metrics import ImageCount, ReferenceFeatures
from advbench.watermark.generator.evaluation.results.quality import build_result
from advbench.watermark.generator.models.base import DiffusionModel
from advbench.watermark.generator.models.sampling import Sampler
from advbench.watermark.generator.training.config import GeneratorTrainingConfig
from advbench.watermark.generator.training.recipes import DEFAULT_OWN_SAMPLES, GeneratorRecipe


@validate_ranges
def evaluate_quality(
    *,
    run: Run,
    trainer: Training,
    marking: GeneratorTrainingConfig,
    sampler: Sampler,
    data: ImageSet | None,
    reference: ImageSet | None,
    marked: DiffusionModel,
    model: GeneratorRecipe,
    quality: FeatureExtractor,
    own_samples: ImageCount = DEFAULT_OWN_SAMPLES,
    samples: ImageCount = 500,
    degrade: PositiveFloat = 0.005,
    margin: PositiveFloat = 0.1,
) -> Result:
    """Train a control without the watermark, and test that `marked` is not inferior to it.

    `trainer`, `marking`, `data`, `model` and `own_samples` must be those that `marked` came from.

    Args:
        reference: Real images, to which each generator's kernel distance is measured.
        degrade: The standard deviation of weight noise. The control with that noise takes the same
            test, which shows whether the test detects a loss of quality.
        margin: The relative increase in kernel distance that the test must rule out.
    """
    model.reject_unused_settings(marking, data, own_samples)
    if reference is None:
        raise ConfigError("reference.path", "give real test images")
    problem = "its image size differs from that of model"
    check_argument(marked.shape == model.shape, "marked.name", problem)
    problem = "only one of model and marked is an EDM; give the model that was watermarked"
    check_argument(type(marked) is model.model_class, "model", problem)
    sampler_description = sampler.describe(run.context, model.model_class)
    preview = PrivatePreview(run, samples)

    reference_images = ImageDataset.load(reference, model.shape)
    reference_features = ReferenceFeatures(run.context, quality, reference_images)
    dataset = model.load_dataset(run.context, data, sampler, own_samples)
    control = model.train_generator(run, trainer, marking, dataset, None)
    degraded = add_weight_noise(control, degrade)

    generators = {"control": control, "marked": marked, "degraded": degraded}
    distances = {}
    for name, generator in generators.items():
        images_uint8 = sampler.generate_samples(run.context, generator, samples).images_uint8
        distances[name] = reference_features.compute_distances(images_uint8)
        preview.add_row(name, generator, sampler)
    preview.save()

    return build_result(
        distances,
        margin,
        generators=generators,
        dataset=dataset,
        reference_images=reference_images,
        reference=reference_features,
        sampler_description=sampler_description,
    )
