"""Conversion to luma, and the box filters that the embedder and the detector share."""

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

# Large images are processed in strips of about this many pixels, which fit into the CPU cache.
STRIP_PIXELS = 2**19


def get_strip_slices(height: int, width: int, multiple: int) -> list[slice]:
    """Row ranges that cover an image. Each starts at a multiple of `multiple`."""
    step = multiple * max(STRIP_PIXELS // (width * multiple), 1)
    return [slice(top, min(top + step, height)) for top in range(0, height, step)]


def compute_luma(image: np.ndarray, factor: int) -> Tensor:
    """The mean BT.601 luma, from 0 to 255, of each `factor`×`factor` block of uint8 (H, W, 3).

    Returns:
        float32 (⌈H / factor⌉, ⌈W / factor⌉).
    """
    height, width = image.shape[:2]
    plane = np.empty((-(-height // factor), -(-width // factor)), np.float32)
    for rows in get_strip_slices(height, width, factor):
        luma = Image.fromarray(image[rows]).convert("L")
        if factor > 1:
            luma = luma.convert("F").reduce(factor)
        plane[rows.start // factor :][: luma.height] = luma
    return torch.from_numpy(plane)


def average_blocks(planes: Tensor, size: int) -> Tensor:
    """The mean of each `size`×`size` block of (..., H, W), with edges repeated to complete it."""
    height, width = planes.shape[-2:]
    total = planes.reshape(-1, 1, height, width)
    if height % size or width % size:
        total = F.pad(total, [0, -width % size, 0, -height % size], mode="replicate")
    # Both sums are along a dimension with a large stride, where they are vectorized.
    for _ in range(2):
        total = total.unflatten(2, (-1, size)).sum(3).mT.contiguous()
    return total.div_(size**2).reshape(*planes.shape[:-2], *total.shape[2:])


def enlarge_planes(planes: Tensor, factor: int) -> Tensor:
    """Interpolate (N, 1, H, W) linearly to `factor` times its height and width."""
    if factor == 1:
        return planes
    # Enlarging the rows by broadcasting is several times faster than a bilinear kernel.
    wide = F.interpolate(planes, scale_factor=(1, factor), mode="bilinear")
    padded = F.pad(wide, [0, 0, 1, 1], mode="replicate")[:, :, :, None]
    weights = (torch.arange(factor, device=planes.device)[:, None] + (1 - factor % 2) / 2) / factor
    rows = torch.addcmul(padded[:, :, :-1], padded.diff(dim=2), weights).flatten(2, 3)
    return rows.narrow(2, (factor + 1) // 2, factor * planes.shape[2])


def average_neighbors(planes: Tensor, size: int) -> Tensor:
    """The mean of the `size`×`size` pixels around each one of (..., H, W), with edges repeated."""
    height, width = planes.shape[-2:]
    total = F.pad(planes.reshape(-1, 1, height, width), [size // 2] * 4, mode="replicate")
    # Separable sums of shifted views are several times faster than pooling with a stride of 1.
    for dim, length in ((2, height), (3, width)):
        padded = total
        total = padded.narrow(dim, 0, length) + padded.narrow(dim, 1, length)
        for offset in range(2, size):
            total += padded.narrow(dim, offset, length)
    return total.div_(size**2).reshape(planes.shape)
