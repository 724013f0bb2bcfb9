"""Adding a residual at the embedder's resolution to an image of any size."""

import numpy as np
from torch import Tensor

from advbench.watermark.codec.models.photo.filters import enlarge_planes, get_strip_slices


def add_residual(image: np.ndarray, residual: Tensor, block_size: int) -> np.ndarray:
    """Add `residual` (h, w), enlarged `block_size` times, to each channel of uint8 (H, W, 3)."""
    height, width = image.shape[:2]
    watermarked = np.empty((height, width, 3), np.uint8)
    for rows in get_strip_slices(height, width, block_size):
        # Interpolation needs one further row of `residual` on each side.
        first_row = max(rows.start // block_size - 1, 0)
        strip = residual[None, None, first_row : rows.stop // block_size + 2]
        top = rows.start - first_row * block_size
        enlarged = enlarge_planes(strip, block_size)[0, 0, top : top + rows.stop - rows.start]
        total = np.stack([enlarged[:, :width].round().short().numpy()] * 3, -1)
        total += image[rows]
        watermarked[rows] = total.clip(np.int16(0), np.int16(255), out=total)
    return watermarked
