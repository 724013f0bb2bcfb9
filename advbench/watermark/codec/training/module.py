"""The Lightning module that trains a codec."""

from typing import Any

import lightning
import torch
import torch.nn.functional as F
from torch import Tensor

from advbench.images.distortions import brightness, mask, noise
from advbench.watermark.codec.models.codec import Codec

# The schedule of Zhao et al. (2023): after the bit accuracy first exceeds the threshold, γ stays
# at 0 for the delay, and then rises linearly.
GAMMA_ACCURACY_THRESHOLD = 0.9
GAMMA_DELAY_STEPS = 1000
GAMMA_RAMP_STEPS = 3000


class CodecModule(lightning.LightningModule):
    """Minimizes the binary cross-entropy of random keys, plus γ times the residual's mean square.

    Args:
        codec: Trained in place.
        learning_rate: Adam's learning rate, or its peak with `anneal`.
        anneal: Whether to use a one-cycle schedule.
        distort: Whether to augment the images, and to distort them between encoder and decoder.
        gamma: The final value of γ. A codec with a fixed PSNR needs none.
    """

    remembered = ("threshold_step",)

    def __init__(
        self, codec: Codec, *, learning_rate: float, anneal: bool, distort: bool, gamma: float
    ) -> None:
        super().__init__()
        self.codec = codec
        self.learning_rate = learning_rate
        self.anneal = anneal
        self.distort = distort
        self.gamma = gamma
        # The first step at which the bit accuracy exceeded GAMMA_ACCURACY_THRESHOLD.
        self.threshold_step: int | None = None

    def configure_optimizers(self) -> Any:
        optimizer = torch.optim.Adam(self.parameters(), self.learning_rate, fused=True)
        if not self.anneal:
            return optimizer
        step_count = max(int(self.trainer.estimated_stepping_batches), 40)
        scheduler = torch.optim.lr_scheduler.OneCycleLR(
            optimizer, self.learning_rate, step_count, pct_start=0.1
        )
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]

    def compute_gamma(self, step: int) -> float:
        """The weight of the image loss at the optimizer step `step`."""
        if self.threshold_step is None:
            return 0.0
        progress = (step - self.threshold_step - GAMMA_DELAY_STEPS) / GAMMA_RAMP_STEPS
        return self.gamma * min(max(progress, 0), 1)

    def training_step(self, batch: list[Tensor], _batch_index: int) -> Tensor:
        images = batch[0] / 255
        if self.distort:
            images = _augment_images(images)
        bits = torch.randint(2, (len(images), self.codec.bits), device=self.device).float()
        watermarked = (images + self.codec.compute_residual(images, 2 * bits - 1)).clamp(0, 1)
        logits = self.codec(_distort_images(watermarked) if self.distort else watermarked)

        bit_accuracy = ((logits > 0) == bits).float().mean()
        # The comparison makes the host wait for the device, so it is made only while it matters.
        if self.gamma and self.threshold_step is None and bit_accuracy > GAMMA_ACCURACY_THRESHOLD:
            self.threshold_step = self.global_step
        image_loss = F.mse_loss(watermarked, images)
        bit_loss = F.binary_cross_entropy_with_logits(logits, bits)
        metrics = {
            "codec_loss": bit_loss,
            "codec_bit_acc": bit_accuracy,
            "codec_rms_change": image_loss.sqrt(),
        }
        self.log_dict(metrics, on_step=False, on_epoch=True, batch_size=len(bits))
        return bit_loss + self.compute_gamma(self.global_step) * image_loss


def _augment_images(images: Tensor) -> Tensor:
    """Vary hue, orientation, saturation and sharpness, to generalize beyond the training data."""
    images = images[:, torch.randperm(3)]
    if torch.rand(()) < 0.5:
        images = images.mT
    gray = images.mean(1, keepdim=True)
    images = gray + _sample_uniform(images, 0.5, 1.8) * (images - gray)
    sharpened = images + _sample_uniform(images, 0, 1.2) * (images - _blur_images(images))
    return sharpened.clamp(0, 1)


def _distort_images(images: Tensor) -> Tensor:
    """Apply noise, a brightness change, masking and blur to a quarter of the batch each."""
    quarters = images.tensor_split(4)
    noisy = noise(quarters[0], _sample_uniform(quarters[0], 0, 0.04))
    scaled = brightness(quarters[1], _sample_uniform(quarters[1], 0.7, 1.8))
    masked = mask(quarters[2], _sample_uniform(quarters[2], 0.1, 0.7))
    # Blur with weak noise is a differentiable approximation of what JPEG does to the watermark.
    blurred = quarters[3].lerp(_blur_images(quarters[3]), _sample_uniform(quarters[3], 0, 0.7))
    return torch.cat([noisy, scaled, masked, noise(blurred, 0.005)])


def _sample_uniform(images: Tensor, low: float, high: float) -> Any:
    """One value per image, with shape (N, 1, 1, 1)."""
    return torch.empty_like(images[:, :1, :1, :1], dtype=torch.float32).uniform_(low, high)


def _blur_images(images: Tensor) -> Tensor:
    return F.avg_pool2d(images, 3, 1, 1, count_include_pad=False)
