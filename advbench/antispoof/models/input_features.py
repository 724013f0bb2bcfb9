"""The network's input channels, computed from (N, 3, H, W) RGB images in [0, 1]."""

import torch
import torch.nn.functional as F
from torch import Tensor

# Added before the logarithm, so that noise in the darkest pixels does not dominate.
BLACK_OFFSET = 0.04
CONTRAST_GAIN = 20


def compute_local_contrast(rgb: Tensor) -> Tensor:
    """Log intensity minus its 3×3 mean, in [−1, 1]. Illumination and skin color cancel out."""
    log_rgb = (rgb + BLACK_OFFSET).log()
    padded = F.pad(log_rgb, (1, 1, 1, 1), "replicate")
    vertical_sum = padded[..., :-2, :] + padded[..., 1:-1, :] + padded[..., 2:, :]
    box_sum = vertical_sum[..., :-2] + vertical_sum[..., 1:-1] + vertical_sum[..., 2:]
    contrast = log_rgb.sub(box_sum, alpha=1 / 9).mul_(CONTRAST_GAIN).tanh_()
    return contrast.contiguous(memory_format=torch.channels_last)


def append_hsv(rgb: Tensor) -> Tensor:
    """The RGB and HSV channels in [−1, 1], with shape (N, 6, H, W)."""
    red, green, blue = rgb.unbind(1)
    value = red.maximum(green).maximum(blue)
    chroma = value - red.minimum(green).minimum(blue)
    sector = torch.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    sector = torch.where(value == red, green - blue, sector) / chroma.clamp_min(1e-6)
    hue = torch.where(sector < 0, sector + 6, sector) / 6
    saturation = chroma / value.clamp_min(1e-6)
    channels = torch.stack([red, green, blue, hue, saturation, value], 1)
    return (2 * channels - 1).contiguous(memory_format=torch.channels_last)
