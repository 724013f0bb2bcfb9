"""Square training patches from images of any size."""

import math
from collections.abc import Iterable

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from advbench.watermark.codec.data.resampling import resample

# A smaller dataset is extended to about this size with random crops.
MIN_PATCH_COUNT = 4096
# Before cropping, an image is downscaled to about this multiple of the patch size.
MAX_SCALE = 8


def extract_training_patches(images: Iterable[np.ndarray], image_count: int, size: int) -> Tensor:
    """Resize each image to `size`, and add random crops of those that are larger.

    Args:
        images: Each is uint8 (H, W, 1) or (H, W, 3), at its own size.
        image_count: The length of `images`.
        size: The height and width of a patch.

    Returns:
        uint8 (N, 3, size, size).
    """
    crops_per_image = math.ceil(MIN_PATCH_COUNT / image_count) - 1
    patches = []
    for pixels in images:
        image = torch.tensor(_downscale(pixels, MAX_SCALE * size), dtype=torch.float32)[None]
        crops = [image]
        if min(image.shape[1:3]) > size:
            crops += [_crop_randomly(image, size) for _ in range(crops_per_image)]
        patches += [resample(crop, size, size).round().clamp(0, 255).byte() for crop in crops]
    return torch.cat([patch.expand(-1, -1, -1, 3) for patch in patches]).permute(0, 3, 1, 2)


def _crop_randomly(image: Tensor, min_size: int) -> Tensor:
    """A square crop of `image` (1, H, W, C), with a log-uniform size."""
    height, width = image.shape[1:3]
    size = round(min_size * (min(height, width) / min_size) ** float(torch.rand(())))
    top = int(torch.randint(height - size + 1, ()))
    left = int(torch.randint(width - size + 1, ()))
    return image[:, top : top + size, left : left + size]


def _downscale(pixels: np.ndarray, min_size: int) -> np.ndarray:
    """Reduce by the largest integer factor that keeps `min_size` pixels along both axes."""
    factor = min(pixels.shape[:2]) // min_size
    if factor < 2:
        return pixels
    return np.atleast_3d(np.asarray(Image.fromarray(pixels.squeeze()).reduce(factor)))
