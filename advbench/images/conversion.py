"""Conversion between the uint8 arrays that files hold and the float tensors that models take."""

import hashlib

import numpy as np
import torch
from torch import Tensor


def dequantize(values: Tensor) -> Tensor:
    """Divide by 255, with the same result on every device.

    Given a Python scalar as the divisor, CUDA would multiply by its rounded reciprocal.
    """
    return values / values.new_full((), 255, dtype=torch.float32)


def to_images(images_uint8: np.ndarray) -> Tensor:
    """uint8 (N, H, W, C) to float32 (N, C, H, W) in [0, 1]."""
    return torch.tensor(images_uint8).permute(0, 3, 1, 2).contiguous() / 255


def to_pixels(images: Tensor) -> np.ndarray:
    """Floats (N, C, H, W) in [0, 1], on any device, to uint8 (N, H, W, C)."""
    quantized = (images * 255).round_().clamp_(0, 255).byte()
    return quantized.permute(0, 2, 3, 1).contiguous().cpu().numpy()


def hash_pixels(pixels: np.ndarray) -> bytes:
    """The SHA-256 of the values in C order. It does not cover the shape."""
    return hashlib.sha256(np.ascontiguousarray(pixels).data).digest()
