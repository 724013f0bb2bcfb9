"""Distortions that move no pixel.

Those on tensors map (N, C, H, W) floats in [0, 1] to the same format, and are differentiable. The
others map uint8 (N, H, W, 1 or 3) to uint8 (N, H, W, 3).
"""

from collections.abc import Callable
from io import BytesIO

import numpy as np
import torch
from PIL import Image, ImageFilter
from torch import Tensor

from advbench.errors import check_argument

# By format, the largest height or width in pixels.
MAX_ENCODED_SIZES = {"JPEG": 65500, "WEBP": 16383}


def noise(images: Tensor, sigma: float) -> Tensor:
    """Add Gaussian noise with the standard deviation `sigma`."""
    return (images + sigma * torch.randn_like(images)).clamp(0, 1)


def brightness(images: Tensor, factor: float) -> Tensor:
    return (images * factor).clamp(0, 1)


def mask(images: Tensor, probability: float) -> Tensor:
    """Set each pixel to black with `probability`."""
    return images * (torch.rand_like(images[:, :1]) >= probability)


def adjust_saturation(images: Tensor, factor: float) -> Tensor:
    from torchvision.transforms.v2 import functional

    return functional.adjust_saturation(images, factor)


def compress_jpeg(pixels: np.ndarray, quality: float) -> np.ndarray:
    """Encode and decode with libjpeg, with its default 4:2:0 chroma subsampling."""
    return _compress(pixels, "JPEG", int(quality))


def compress_webp(pixels: np.ndarray, quality: float) -> np.ndarray:
    """Encode and decode as lossy WebP."""
    return _compress(pixels, "WEBP", int(quality))


def convert_to_grayscale(pixels: np.ndarray) -> np.ndarray:
    """Set all three channels to the BT.601 luma."""
    return map_images(pixels, lambda image: image.convert("L").convert("RGB"))


def blur_images(pixels: np.ndarray, sigma: float) -> np.ndarray:
    """Pillow's Gaussian blur, with the standard deviation `sigma` in pixels."""
    return map_images(pixels, lambda image: image.filter(ImageFilter.GaussianBlur(sigma)))


def map_images(pixels: np.ndarray, transform: Callable[[Image.Image], Image.Image]) -> np.ndarray:
    """Apply `transform`, whose output size must depend only on the input size, to each image."""
    return np.stack([np.asarray(transform(to_pillow(image))) for image in pixels])


def to_pillow(image: np.ndarray) -> Image.Image:
    """uint8 (H, W, 1 or 3) to an RGB image."""
    return Image.fromarray(np.broadcast_to(image, (*image.shape[:2], 3)))


def _compress(pixels: np.ndarray, image_format: str, quality: int) -> np.ndarray:
    size = max(pixels.shape[1:3])
    max_size = MAX_ENCODED_SIZES[image_format]
    problem = f"{image_format} holds at most {max_size} pixels per side, but an image has {size}"
    check_argument(size <= max_size, "distortions", problem)

    def encode_and_decode(image: Image.Image) -> Image.Image:
        file = BytesIO()
        image.save(file, image_format, quality=quality)
        return Image.open(file)

    return map_images(pixels, encode_and_decode)
