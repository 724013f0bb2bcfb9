"""The Lightning module that trains the photo watermark's mask and host suppressor together."""

import math
from typing import Any

import lightning
import torch
import torch.nn.functional as F
from torch import Tensor

from advbench.images.conversion import to_images, to_pixels
from advbench.images.distortions.photometric import compress_jpeg
from advbench.watermark.codec.models.photo.carriers import MAX_FREQUENCY, MIN_FREQUENCY
from advbench.watermark.codec.models.photo.codec import PhotoCodec

MIN_SCALE = 0.4
MAX_SCALE = 1.4
# Scaled sizes are multiples of this, because each new shape costs a convolution plan.
SIZE_STEP = 8
JPEG_QUALITIES = (40, 50, 50, 75, 85, 85, 85, 95)
# The loss is 1 / (z + Z_OFFSET), which favors the images that are hard to detect.
Z_OFFSET = 3.0


class PhotoCodecModule(lightning.LightningModule):
    """Maximizes the z-score of a random pattern's correlation, after scaling and JPEG.

    No key takes part: the pattern is noise with the carriers' band.

    Args:
        codec: Trained in place.
        learning_rate: The peak of Adam's one-cycle schedule.
    """

    def __init__(self, codec: PhotoCodec, *, learning_rate: float) -> None:
        super().__init__()
        self.codec = codec
        self.learning_rate = learning_rate

    def configure_optimizers(self) -> Any:
        optimizer = torch.optim.Adam(self.parameters(), self.learning_rate, fused=True)
        step_count = max(int(self.trainer.estimated_stepping_batches), 40)
        scheduler = torch.optim.lr_scheduler.OneCycleLR(
            optimizer, self.learning_rate, step_count, pct_start=0.1
        )
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]

    def training_step(self, batch: list[Tensor], _batch_index: int) -> Tensor:
        luma = _augment_luma(batch[0].float())
        pattern = _sample_pattern(len(luma), luma.shape[-1]).to(self.device)
        # Each image gets both signs, so that its own correlation with the pattern cancels.
        luma = luma.repeat(2, 1, 1, 1)
        residual = self.codec.mask(luma, torch.cat([pattern, -pattern]), self.codec.psnr)
        watermarked = _pass_gradient(luma + residual, (luma + residual).round()).clamp(0, 255)

        scale = MIN_SCALE * (MAX_SCALE / MIN_SCALE) ** float(torch.rand(()))
        if torch.rand(()) < 0.7:
            size = SIZE_STEP * round(scale * luma.shape[-1] / SIZE_STEP)
            watermarked = F.interpolate(watermarked, size, mode="bicubic", antialias=True)
            pattern = F.interpolate(pattern, size, mode="bicubic", antialias=True)
        estimates = self.codec.suppressor(_pass_gradient(watermarked, _compress_luma(watermarked)))
        z_scores = _compute_z_scores(estimates, pattern)
        loss = (1 / (z_scores.clamp_min(0) + Z_OFFSET)).mean()
        metrics = {"codec_loss": loss, "codec_z_score": z_scores.mean()}
        self.log_dict(metrics, on_step=False, on_epoch=True, batch_size=len(pattern))
        return loss


def _sample_pattern(count: int, size: int) -> Tensor:
    """(count, 1, size, size), with random phases in the carriers' band and a mean square of 1."""
    radii = torch.fft.fftfreq(size)[:, None].hypot(torch.fft.rfftfreq(size))
    is_in_band = (radii >= MIN_FREQUENCY) & (radii <= MAX_FREQUENCY)
    phases = 2 * math.pi * torch.rand(count, 1, *radii.shape)
    pattern = torch.fft.irfft2(torch.polar(is_in_band.float(), phases), (size, size))
    return pattern / pattern.square().mean((2, 3), keepdim=True).sqrt()


def _augment_luma(luma: Tensor) -> Tensor:
    """Transpose at random, and clip the first sample, as in graphics and on white backgrounds."""
    gain = 1 + 7 * float(torch.rand(())) ** 2
    threshold = luma[0].cpu().quantile(float(torch.rand(()))).item()
    luma[0] = (255 - gain * (luma[0] - threshold)).round().clamp(0, 255)
    return luma.mT if torch.rand(()) < 0.5 else luma


def _compress_luma(luma: Tensor) -> Tensor:
    """JPEG at a random quality."""
    quality = JPEG_QUALITIES[int(torch.randint(len(JPEG_QUALITIES), ()))]
    compressed = compress_jpeg(to_pixels(luma.detach() / 255), quality)
    return 255 * to_images(compressed[..., :1]).to(luma.device)


def _pass_gradient(inputs: Tensor, outputs: Tensor) -> Tensor:
    """`outputs`, with the gradient of `inputs`: the straight-through estimator."""
    return inputs + (outputs - inputs).detach()


def _compute_z_scores(estimates: Tensor, pattern: Tensor) -> Tensor:
    """The correlation with `pattern` (N, 1, H, W), over its deviation for random phases.

    `estimates` (2N, 1, H, W) are of the images with `pattern`, and then of those with its negative.
    """
    positive, negative = estimates.chunk(2)
    correlation = ((positive - negative) * pattern).sum((1, 2, 3)) / 2
    # Circular convolution with the pattern gives its correlation at each other offset.
    spectrum = torch.fft.rfft2(estimates) * torch.fft.rfft2(pattern).repeat(2, 1, 1, 1)
    variance = torch.fft.irfft2(spectrum).square().mean((1, 2, 3)).view(2, -1).mean(0)
    return correlation / (variance + 1e-6).sqrt()
