"""Resizing in the DCT domain, between an image's own size and the codec's input size.

Unlike bicubic interpolation, it preserves the amplitude of every frequency below the Nyquist
limit. A residual therefore has the same PSNR at any size, and survives the round trip unchanged.
"""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor


def resample(images: Tensor, height: int, width: int) -> Tensor:
    """Resize float `images` from (N, H, W, C) to (N, height, width, C)."""
    # Resize the width while the height is small, so that only one matrix product is large.
    if images.shape[1] > height:
        return _resample_width(_resample_height(images, height), width)
    return _resample_height(_resample_width(images, width), height)


def _resample_height(images: Tensor, height: int) -> Tensor:
    if images.shape[1] == height:
        return images
    rows = _build_matrix(images.shape[1], height, images.device) @ images.flatten(2)
    return rows.unflatten(2, images.shape[2:])


def _resample_width(images: Tensor, width: int) -> Tensor:
    if images.shape[2] == width:
        return images
    return (images.mT @ _build_matrix(images.shape[2], width, images.device).T).mT


@lru_cache(maxsize=64)
def _build_matrix(input_size: int, output_size: int, device: torch.device) -> Tensor:
    """A DCT-II followed by its inverse at another length, with shape (output_size, input_size)."""
    frequencies = np.arange(min(input_size, output_size))[:, None]
    input_basis, output_basis = (
        np.cos(np.pi * frequencies * (np.arange(size) + 0.5) / size)
        for size in (input_size, output_size)
    )
    matrix = output_basis.T @ (input_basis * np.where(frequencies == 0, 1, 2) / input_size)
    # A tensor that was cached in inference mode could not be used in training later.
    with torch.inference_mode(False):
        return torch.tensor(matrix, dtype=torch.float32, device=device)
