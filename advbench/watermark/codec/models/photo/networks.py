"""The learned parts of the photo watermark. Luma is (N, 1, H, W), from 0 to 255."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from advbench.watermark.codec.models.photo.filters import (
    average_blocks,
    average_neighbors,
    enlarge_planes,
)

# The mask has one value per block of this many pixels along each axis.
MASK_BLOCK_SIZE = 4
# The visibility limit of the residual's RMS, in 8-bit steps at REFERENCE_PSNR: its value in a
# uniform area, its increase per step of local contrast, and its maximum.
REFERENCE_PSNR = 43
UNIFORM_AMPLITUDE = 0.75
AMPLITUDE_PER_CONTRAST = 0.45
MAX_AMPLITUDE = 5.0
# White and black move inward by this many steps, so that clipping does not remove half the pattern.
HEADROOM = 1.0
# The mean squared error of rounding to 8 bits, in squared steps.
QUANTIZATION_POWER = 1 / 12
# Covers the variation of that error around its mean.
POWER_MARGIN = 0.98
# Added to the local variance, so that uniform areas have a finite weight.
VARIANCE_FLOOR = 0.5


class PerceptualMask(nn.Module):
    """Distributes the power that a PSNR allows over the image, below a fixed visibility limit.

    The limit is not learned, so no training data can make the watermark more visible than it.
    """

    def __init__(self, channels: int = 8) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(3, channels, 3, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(channels, 1, 1),
        )

    def forward(self, luma: Tensor, pattern: Tensor, psnr: float) -> Tensor:
        """The residual for `pattern`, with at least `psnr` after rounding to 8 bits."""
        power = POWER_MARGIN * 255**2 * 10 ** (-psnr / 10) - QUANTIZATION_POWER
        strength = 10 ** ((REFERENCE_PSNR - psnr) / 20)
        amplitude = enlarge_planes(self._compute_amplitude(luma, power, strength), MASK_BLOCK_SIZE)
        residual = luma.clamp(strength * HEADROOM, 255 - strength * HEADROOM) - luma
        residual = residual.addcmul_(amplitude[..., : luma.shape[2], : luma.shape[3]], pattern)
        excess = residual.square().mean((1, 2, 3), keepdim=True) / power
        return residual * excess.clamp_min(1).rsqrt()

    def _compute_amplitude(self, luma: Tensor, power: float, strength: float) -> Tensor:
        """The residual's RMS in 8-bit steps, for each block of MASK_BLOCK_SIZE pixels."""
        detail = luma - average_neighbors(luma, 5)
        contrast = average_blocks(detail.square_(), MASK_BLOCK_SIZE).sqrt_()
        # An edge hides little in the uniform area beside it, so the neighbors' minimum counts too.
        padded = F.pad(contrast, [1] * 4, mode="replicate")
        row_minimum = padded[..., :-2].minimum(padded[..., 1:-1]).minimum(padded[..., 2:])
        minimum = row_minimum[:, :, :-2].minimum(row_minimum[:, :, 1:-1])
        minimum = minimum.minimum(row_minimum[:, :, 2:])
        limit = UNIFORM_AMPLITUDE + AMPLITUDE_PER_CONTRAST * (contrast * minimum).sqrt()
        limit = strength * limit.clamp_max(MAX_AMPLITUDE)

        brightness = average_blocks(luma, MASK_BLOCK_SIZE) / 128 - 1
        features = torch.cat([contrast.log1p() - 1, minimum.log1p() - 1, brightness], 1)
        amplitude = self.layers(features).float().tanh().exp()
        # Water-filling: blocks at their limit leave their share of the power to the others.
        for _ in range(6):
            used_power = amplitude.minimum(limit).square().mean((1, 2, 3), keepdim=True)
            amplitude = amplitude * (power / used_power).pow(0.7)
        return amplitude.minimum(limit)


def normalize_contrast(luma: Tensor) -> tuple[Tensor, Tensor]:
    """The high-pass luma divided by its local standard deviation, and that deviation."""
    detail = luma - average_neighbors(luma, 5)
    std = average_neighbors(detail.square(), 5).add_(VARIANCE_FLOOR).sqrt()
    return detail / std, std


def estimate_pattern(luma: Tensor) -> Tensor:
    """`HostSuppressor`'s starting point, which takes a tenth of its time and has no weights."""
    detail, std = normalize_contrast(luma)
    return detail / std.sqrt()


class HostSuppressor(nn.Module):
    """Removes the image's content, and weights what remains by its reliability.

    It is independent of the key and of the rotation, and is trained for scales from 0.4 to 1.4.
    """

    # The radius of the receptive field in pixels, rounded up to an even number.
    RADIUS = 18

    def __init__(self, channels: int = 32, depth: int = 3) -> None:
        super().__init__()
        self.input_layer = nn.Conv2d(2, channels, 6, stride=2, padding=2)
        self.hidden_layers = nn.ModuleList(
            nn.Conv2d(channels, channels, 3, padding=1) for _ in range(depth)
        )
        # For each of 2×2 pixels, a correction and a weight.
        self.output_layer = nn.Conv2d(channels, 8, 3, padding=1)
        for parameter in self.output_layer.parameters():
            nn.init.zeros_(parameter)

    def forward(self, luma: Tensor) -> Tensor:
        """An estimate of the watermark's pattern, with the shape of `luma`."""
        height, width = luma.shape[2:]
        luma = F.pad(luma, [0, width % 2, 0, height % 2], mode="replicate")
        detail, std = normalize_contrast(luma)
        inputs = torch.cat([detail, std.log() - 1], 1)
        features = self.input_layer(inputs.contiguous(memory_format=torch.channels_last))
        for layer in self.hidden_layers:
            features = layer(features.relu()).add_(features)
        outputs = F.pixel_shuffle(self.output_layer(features.relu()).float().contiguous(), 2)
        correction, weight = outputs.split(1, 1)
        pattern = (detail + correction) * weight.sigmoid() / std.sqrt()
        return pattern[..., :height, :width]
