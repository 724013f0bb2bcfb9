"""The `model` config of the tasks that train: fine-tune a pretrained generator, or train an EDM."""

import copy
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import torch

from advbench.errors import ConfigError, check_argument
from advbench.images import ImageSet
from advbench.runs import Run
from advbench.runtime.allocator import retain_freed_memory
from advbench.runtime.context import RuntimeContext
from advbench.runtime.seeding import seed_everything
from advbench.training.trainer import Training
from advbench.validation import NonNegativeInt, validate_ranges
from advbench.watermark.codec.models.watermark import Watermark
from advbench.watermark.common.unused_settings import reject_unused
from advbench.watermark.generator.data.dataset import ImageDataset, count_classes
from advbench.watermark.generator.models.base import DiffusionModel
from advbench.watermark.generator.models.edm import EdmConfig, EdmModel
from advbench.watermark.generator.models.loading import load_generator
from advbench.watermark.generator.models.sampling import Sampler
from advbench.watermark.generator.training.config import GeneratorTrainingConfig
from advbench.watermark.generator.training.low_rank_initialization import apply_low_rank_updates
from advbench.watermark.generator.training.module import (
    WATERMARK_SIGMA_RANGE,
    DenoisingModule,
    DistillationModule,
    ValidationHook,
    augment_images,
    build_validation_hook,
    sample_log_uniform,
)

DEFAULT_OWN_SAMPLES = 128
# The low-rank initialization fits the mean watermark residual of this many images.
PATTERN_IMAGE_COUNT = 64
INITIALIZATION_PIXELS_PER_BATCH = 2**14


class GeneratorRecipe(ABC):
    """A procedure that trains a generator with a watermark, or its control without one.

    Attributes:
        model_class: The class of the generator that `train_generator` returns.
        pretrained: The generator that training starts from. None if it starts from scratch.
    """

    model_class: type[DiffusionModel]
    pretrained: DiffusionModel | None = None

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]:
        """The height and width of the generated images."""

    @abstractmethod
    def resize(self, size: int) -> GeneratorRecipe:
        """The same recipe for images of `size` × `size` pixels."""

    @abstractmethod
    def reject_unused_settings(
        self, marking: GeneratorTrainingConfig, data: ImageSet | None, own_samples: int
    ) -> None:
        """Raise `ConfigError` for a setting that has no effect on this recipe with this `data`."""

    @abstractmethod
    def load_dataset(
        self, context: RuntimeContext, data: ImageSet | None, sampler: Sampler, own_samples: int
    ) -> ImageDataset:
        """The unwatermarked training images: `data`, or a substitute if it is None."""

    @abstractmethod
    def train_generator(
        self,
        run: Run,
        trainer: Training,
        marking: GeneratorTrainingConfig,
        dataset: ImageDataset,
        watermark: Watermark | None,
    ) -> DiffusionModel:
        """A new generator with `watermark`, or with None the control, from the same seed."""

    def check_codec_size(self, codec_size: int) -> None:
        """Raise `ConfigError` now for a size that would otherwise fail only after training."""
        image_size = min(self.shape)
        problem = f"its images have {image_size} pixels per side; the codec needs {codec_size}"
        check_argument(image_size >= codec_size, "model", problem)


class FineTuningRecipe(GeneratorRecipe):
    """Distill the watermark into a copy of the pretrained pipeline `name`."""

    pretrained: DiffusionModel

    def __init__(self, name: str) -> None:
        self.pretrained = load_generator(name)
        self.model_class = type(self.pretrained)

    @property
    def shape(self) -> tuple[int, int]:
        return self.pretrained.shape

    def resize(self, size: int) -> GeneratorRecipe:
        problem = "a pretrained generator has a fixed size; use an EDM, as in model=edm_tiny"
        raise ConfigError("sizes", problem)

    def reject_unused_settings(
        self, marking: GeneratorTrainingConfig, data: ImageSet | None, own_samples: int
    ) -> None:
        if data is not None:
            reject_unused("own_samples", own_samples, DEFAULT_OWN_SAMPLES, "with data.path")

    def load_dataset(
        self, context: RuntimeContext, data: ImageSet | None, sampler: Sampler, own_samples: int
    ) -> ImageDataset:
        if data is not None:
            return ImageDataset.load(data, self.shape, self.pretrained.class_count)
        samples = sampler.generate_samples(
            context, self.pretrained, own_samples, purpose="training", balance_classes=True
        )
        samples.check_not_blank(self.pretrained.source, "check the model, or set precision=float32")
        source = "the original generator's own samples"
        return ImageDataset(samples.images_uint8, samples.labels, source)

    def train_generator(
        self,
        run: Run,
        trainer: Training,
        marking: GeneratorTrainingConfig,
        dataset: ImageDataset,
        watermark: Watermark | None,
    ) -> DiffusionModel:
        seed_everything(run.seed)
        name = "control" if watermark is None else "marked"
        teacher = copy.deepcopy(self.pretrained).to(run.device).eval().requires_grad_(False)
        torch.nn.Module.to(teacher.unet, getattr(torch, run.precision))
        generator = copy.deepcopy(self.pretrained).to(run.device).eval()
        if watermark is not None and marking.plant:
            _initialize_watermark_features(run.context, generator, dataset, watermark)
        module = DistillationModule(
            generator,
            name,
            build_validation_hook(run.context, name, watermark),
            teacher=teacher,
            watermark=watermark,
            learning_rate=marking.learning_rate,
            blocks=marking.blocks,
        )
        loader = trainer.build_train_loader(*dataset.to_tensors())
        trainer.fit(run, module, loader, stage=f"{name} generator")
        return generator.eval()


@validate_ranges
@dataclass(frozen=True, kw_only=True)
class FromScratchRecipe(EdmConfig, GeneratorRecipe):
    """Embed the watermark in the training data, and train a new EDM on it (Zhao et al., 2023).

    Attributes:
        conditional: Whether the model is conditioned on the data's class labels.
        ema_images: The half-life of the weights' moving average, in images.
        warmup_images: The length of the learning rate's warmup, in images.
    """

    model_class = EdmModel

    conditional: bool = False
    ema_images: NonNegativeInt = 500_000
    warmup_images: NonNegativeInt = 10_000_000

    def resize(self, size: int) -> GeneratorRecipe:
        return replace(self, size=size)

    def reject_unused_settings(
        self, marking: GeneratorTrainingConfig, data: ImageSet | None, own_samples: int
    ) -> None:
        reason = "on a model that is trained from scratch"
        reject_unused("own_samples", own_samples, DEFAULT_OWN_SAMPLES, reason)
        reject_unused("marking.blocks", marking.blocks, GeneratorTrainingConfig.blocks, reason)
        reject_unused("marking.plant", marking.plant, GeneratorTrainingConfig.plant, reason)

    def load_dataset(
        self, context: RuntimeContext, data: ImageSet | None, sampler: Sampler, own_samples: int
    ) -> ImageDataset:
        class_count = count_classes(data) if self.conditional else None
        if data is None:
            return ImageDataset.from_example_images(self.size)
        return ImageDataset.load(data, self.shape, class_count)

    def train_generator(
        self,
        run: Run,
        trainer: Training,
        marking: GeneratorTrainingConfig,
        dataset: ImageDataset,
        watermark: Watermark | None,
    ) -> DiffusionModel:
        seed_everything(run.seed)
        name = "control" if watermark is None else "marked"
        if watermark is not None:
            dataset = dataset.embed_watermark(watermark)
        validate = build_validation_hook(run.context, name, watermark)
        return self.train_edm(run, trainer, dataset, marking.learning_rate, name, validate)

    def train_edm(
        self,
        run: Run,
        trainer: Training,
        dataset: ImageDataset,
        learning_rate: float,
        name: str,
        validate: ValidationHook,
    ) -> DiffusionModel:
        """Train a new EDM on `dataset` as it is. `name` labels the curves and the progress bar."""
        class_count = None if dataset.labels is None else int(dataset.labels.max()) + 1
        module = DenoisingModule(
            self.build_model(class_count),
            name,
            validate,
            learning_rate=learning_rate,
            images_per_step=trainer.batch_size * trainer.accumulate,
            warmup_images=self.warmup_images,
            ema_images=self.ema_images,
        )
        loader = trainer.build_train_loader(*dataset.to_tensors())
        trainer.fit(run, module, loader, stage=f"{name} generator")
        return module.trained_generator.eval()


def _initialize_watermark_features(
    context: RuntimeContext, generator: DiffusionModel, dataset: ImageDataset, watermark: Watermark
) -> None:
    """Fit the low-rank updates on the inputs that distillation will see at low noise levels."""
    device = context.device
    images_uint8 = dataset.to_tensors()[0]
    residuals = watermark.compute_residual(images_uint8[:PATTERN_IMAGE_COUNT].to(device) / 255)
    pattern = residuals.mean(0)
    batch_size = max(2, INITIALIZATION_PIXELS_PER_BATCH // pattern[0].numel())

    def denoise_random_batch() -> None:
        indices = torch.randint(len(dataset), (batch_size,))
        images = augment_images(images_uint8[indices].to(device) / 127.5 - 1)
        labels = None if dataset.labels is None else dataset.labels[indices].to(device)
        sigma = sample_log_uniform(batch_size, *WATERMARK_SIGMA_RANGE).to(device)
        sigma = generator.snap_sigma(sigma)
        with torch.autocast(device.type, torch.bfloat16, enabled=context.precision == "bfloat16"):
            generator.denoise(images + sigma * torch.randn_like(images), sigma, labels)

    with retain_freed_memory():
        apply_low_rank_updates(generator.unet, pattern, denoise_random_batch)
