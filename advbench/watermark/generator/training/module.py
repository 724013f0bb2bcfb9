"""The Lightning modules that train a generator."""

import copy
import math
from collections.abc import Callable
from typing import Any

import lightning
import torch
from torch import Tensor

from advbench.runtime import ranks
from advbench.runtime.context import RuntimeContext
from advbench.watermark.codec.models.watermark import Watermark
from advbench.watermark.generator.models.base import MAX_SIGMA, DiffusionModel
from advbench.watermark.generator.models.sampling import Sampler

# Receives the generator and the count of images seen after each epoch. Returns values to log.
ValidationHook = Callable[[DiffusionModel, int], dict[str, float]]

VALIDATION_SAMPLE_COUNT = 4
# The EMA's half-life is at most this fraction of the steps so far.
EMA_RAMPUP_RATIO = 0.05

# Distillation embeds the watermark at these noise levels. A fraction of each batch is above them.
WATERMARK_SIGMA_RANGE = (0.01, 0.4)
HIGH_SIGMA_FRACTION = 0.25
# High noise levels determine the content of an image, so small errors there change it visibly.
HIGH_SIGMA_LOSS_WEIGHT = 15.0
# The loss weight stops growing below this noise level.
SIGMA_FLOOR = 0.05
# The extra weight of the error along the watermark, whose amplitude plain MSE would shrink.
AMPLITUDE_LOSS_WEIGHT = 2.0
DISTILLATION_WARMUP_STEPS = 20
STRONG_AUGMENTATION_PROBABILITY = 0.25


class _GeneratorModule(lightning.LightningModule):
    """A batch is uint8 (N, 3, H, W) images, and labels for a class-conditional generator.

    `name` is the prefix of the logged values.
    """

    remembered = ("_images_seen",)

    def __init__(self, generator: DiffusionModel, name: str, validate: ValidationHook) -> None:
        super().__init__()
        self.generator = generator
        self._name = name
        self._validate = validate
        self._images_seen = 0

    @property
    def trained_generator(self) -> DiffusionModel:
        return self.generator

    def compute_loss(self, images: Tensor, labels: Tensor | None = None) -> Tensor:
        raise NotImplementedError

    def training_step(self, batch: list[Tensor], _index: int) -> Tensor:
        images_uint8, *labels = batch
        loss = self.compute_loss(images_uint8 / 127.5 - 1, *labels)
        batch_size = len(images_uint8)
        self.log(f"{self._name}_loss", loss, on_step=False, on_epoch=True, batch_size=batch_size)
        self._images_seen += batch_size * self.trainer.world_size
        return loss

    def on_train_batch_end(self, _outputs: Any, _batch: Any, _index: int) -> None:
        # `on_train_epoch_end` would be too late: it runs after the epoch's values are logged.
        if not (self.trainer.is_last_batch or self.trainer.should_stop):
            return
        for key, value in self._validate(self.trained_generator, self._images_seen).items():
            self.log(f"{self._name}_{key}", value, on_step=False, on_epoch=True, batch_size=1)

    def _configure_adam(
        self, learning_rate: float, compute_factor: Callable[[int], float], **options: Any
    ) -> Any:
        parameters = [p for p in self.generator.parameters() if p.requires_grad]
        optimizer = torch.optim.Adam(parameters, learning_rate, fused=True, **options)
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, compute_factor)
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]


class DenoisingModule(_GeneratorModule):
    """Train all weights with the generator's standard denoising loss.

    Args:
        images_per_step: Images per optimizer step on one rank.
        warmup_images: The learning rate rises linearly over this many images.
        ema_images: The half-life of the weights' exponential moving average, in images. The average
            is the `trained_generator`. 0 disables it.
    """

    def __init__(
        self,
        generator: DiffusionModel,
        name: str,
        validate: ValidationHook,
        *,
        learning_rate: float,
        images_per_step: int,
        warmup_images: int = 0,
        ema_images: int = 0,
    ) -> None:
        super().__init__(generator.requires_grad_(), name, validate)
        self.ema = copy.deepcopy(generator).requires_grad_(False) if ema_images else generator
        self._learning_rate = learning_rate
        global_images_per_step = images_per_step * ranks.get_world_size()
        self._warmup_steps = max(warmup_images / global_images_per_step, 1)
        self._ema_steps = ema_images / global_images_per_step

    @property
    def trained_generator(self) -> DiffusionModel:
        return self.ema

    def configure_optimizers(self) -> Any:
        return self._configure_adam(
            self._learning_rate, lambda step: min((step + 1) / self._warmup_steps, 1)
        )

    def compute_loss(self, images: Tensor, labels: Tensor | None = None) -> Tensor:
        sigma = self.generator.sample_training_sigmas(len(images))
        denoised = self.generator.denoise(images + sigma * torch.randn_like(images), sigma, labels)
        return (self.generator.compute_loss_weight(sigma) * (denoised - images) ** 2).mean()

    def optimizer_step(self, *arguments: Any, **options: Any) -> None:
        super().optimizer_step(*arguments, **options)
        if self._ema_steps:
            half_life = min(self._ema_steps, EMA_RAMPUP_RATIO * (self.global_step + 1))
            update_ema = torch.optim.swa_utils.get_ema_multi_avg_fn(0.5 ** (1 / half_life))
            update_ema(list(self.ema.parameters()), list(self.generator.parameters()), None)


class DistillationModule(_GeneratorModule):
    """Train the last `blocks` up blocks to output what `teacher` does, plus the watermark residual.

    The images are only the inputs at which the two models are compared, not targets. So a few
    low-quality samples serve as well as real data, and the generator cannot overfit them. Without a
    `watermark`, this trains the control.
    """

    def __init__(
        self,
        generator: DiffusionModel,
        name: str,
        validate: ValidationHook,
        *,
        teacher: DiffusionModel,
        watermark: Watermark | None,
        learning_rate: float,
        blocks: int,
    ) -> None:
        unet = generator.requires_grad_(False).unet
        for layer in (unet.up_blocks[-blocks:], unet.conv_norm_out, unet.conv_out):
            layer.requires_grad_()
        super().__init__(generator, name, validate)
        self.teacher = teacher
        self._watermark = watermark
        self._learning_rate = learning_rate

    def configure_optimizers(self) -> Any:
        total_steps = max(self.trainer.estimated_stepping_batches, 1)

        def compute_factor(step: int) -> float:
            return min((step + 1) / DISTILLATION_WARMUP_STEPS, 1 - step / total_steps)

        return self._configure_adam(self._learning_rate, compute_factor, betas=(0.9, 0.95))

    def on_train_start(self) -> None:
        self.eval()  # Dropout would add noise to a comparison that is otherwise deterministic.

    def compute_loss(self, images: Tensor, labels: Tensor | None = None) -> Tensor:
        images = augment_images(images)
        sigma = self.generator.snap_sigma(_sample_distillation_sigmas(len(images)).to(self.device))
        noisy_images = images + sigma * torch.randn_like(images)
        with torch.no_grad():
            residual = torch.zeros_like(images)
            if self._watermark is not None:
                # The codec works in [0, 1], and the generator in [−1, 1].
                residual = 2 * self._watermark.compute_residual(images / 2 + 0.5)
            target = self.teacher.denoise(noisy_images, sigma, labels) + residual
        # During sampling, earlier steps have added part of the watermark. Whatever fraction the
        # input has, the output must have exactly the full amplitude.
        input_fraction = torch.rand_like(sigma)
        denoised = self.generator.denoise(noisy_images + input_fraction * residual, sigma, labels)

        weight = self.generator.compute_loss_weight(sigma.hypot(torch.tensor(SIGMA_FLOOR)))
        is_high_sigma = sigma > WATERMARK_SIGMA_RANGE[1]
        weight = torch.where(is_high_sigma, HIGH_SIGMA_LOSS_WEIGHT * weight, weight)
        error = denoised - target
        direction = residual / _average_per_image(residual**2).sqrt().clamp_min(1e-8)
        squared_error = _average_per_image(error**2)
        amplitude_error = _average_per_image(error * direction)
        return (weight * (squared_error + AMPLITUDE_LOSS_WEIGHT * amplitude_error**2)).mean()


def build_validation_hook(
    context: RuntimeContext, name: str, watermark: Watermark | None = None
) -> ValidationHook:
    """A hook that stops a collapsed training early, and logs the bit accuracy of a few samples."""

    def validate(generator: DiffusionModel, _images_seen: int) -> dict[str, float]:
        samples = Sampler().generate_samples(
            context, generator, VALIDATION_SAMPLE_COUNT, purpose="inspection", balance_classes=True
        )
        advice = "lower the learning rate, and check that the data is not blank"
        samples.check_not_blank(f"training stopped: the {name} generator", advice)
        if watermark is None:
            return {}
        return {"bit_acc": float(watermark.read(samples.images_uint8).bit_acc.mean())}

    return validate


def augment_images(images: Tensor) -> Tensor:
    """Randomly flip [−1, 1] images, scale their saturation, and clip some toward black or white.

    A small dataset has too few gray and flat images, on which the watermark is hardest to generate.
    """
    uniform = torch.rand(6, len(images), 1, 1, 1, device=images.device)
    horizontal_flip, vertical_flip, saturation, exposure, contrast, brightness = uniform
    images = torch.where(horizontal_flip < 0.5, images.flip(3), images)
    images = torch.where(vertical_flip < STRONG_AUGMENTATION_PROBABILITY, images.flip(2), images)
    images = images.mean(1, keepdim=True).lerp(images, 0.3 + 1.2 * saturation)
    exposed = (1 + contrast) * images + 2.4 * (brightness - 0.5)
    return torch.where(exposure < STRONG_AUGMENTATION_PROBABILITY, exposed, images).clamp(-1, 1)


def sample_log_uniform(count: int, low: float, high: float) -> Tensor:
    """A stratified log-uniform sample from [low, high], with shape (count, 1, 1, 1)."""
    quantiles = (torch.arange(count) + torch.rand(count)) / count
    return (low * (high / low) ** quantiles).view(-1, 1, 1, 1)


def _sample_distillation_sigmas(count: int) -> Tensor:
    high_count = math.ceil(HIGH_SIGMA_FRACTION * count)
    low_sigmas = sample_log_uniform(count - high_count, *WATERMARK_SIGMA_RANGE)
    high_sigmas = sample_log_uniform(high_count, WATERMARK_SIGMA_RANGE[1], MAX_SIGMA)
    return torch.cat([low_sigmas, high_sigmas])


def _average_per_image(values: Tensor) -> Tensor:
    return values.mean((1, 2, 3), keepdim=True)
