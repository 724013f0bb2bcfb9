"""Synthetic images that cover a model's input range."""

import numpy as np
import torch
from torch import Tensor

GRID_SIZES = (1, 2, 4, 8, 32, 1024)
OCTAVE_SIZES = (2, 4, 8, 16, 32, 64, 128)


def generate_probe_images(image: Tensor, count: int) -> Tensor:
    """`count` images like the (C, H, W) `image`: black, white, its negative, and random grids.

    They lie on 8-bit quantization steps, and do not use the global random generator.
    """
    channel_count, height, width = image.shape
    rng = np.random.default_rng(0)
    probes = [torch.zeros_like(image), torch.ones_like(image), 1 - image.detach()]
    for index in range(count - len(probes)):
        size = GRID_SIZES[index % len(GRID_SIZES)]
        cells = rng.beta(0.5, 0.5, (1, channel_count, min(size, height), min(size, width)))
        grid = torch.nn.functional.interpolate(torch.from_numpy(cells).float(), (height, width))
        probes.append(grid[0].to(image))
    return (torch.stack(probes[:count]) * 255).round() / 255


def generate_pink_noise_images(image: Tensor, count: int) -> Tensor:
    """`count` fixed images of the shape of the (C, H, W) `image`, with a photo's 1/f spectrum."""
    channel_count, height, width = image.shape
    rng = np.random.default_rng(0)
    noise = torch.zeros(count, channel_count, height, width)
    for size in OCTAVE_SIZES:
        luminance = rng.normal(0, 0.4, (count, 1, size, size))
        color = rng.normal(0, 0.2, (count, channel_count, size, size))
        octave = torch.from_numpy(luminance + color).float()
        noise += torch.nn.functional.interpolate(octave, (height, width), mode="bilinear")
    return noise.sigmoid().to(image)
