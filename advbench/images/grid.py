"""Several images tiled into one."""

import math

import numpy as np

from advbench.results import CaptionedImage

MAX_COLUMNS = 4
# In pixels. Larger images get fewer columns.
MAX_GRID_SIZE = 512


def make_image_grid(images: np.ndarray, title: str, caption: str = "") -> CaptionedImage:
    """A square grid of the first of the uint8 (N, H, W, C) `images`."""
    count, height, width, channels = images.shape
    columns = max(1, min(MAX_COLUMNS, math.isqrt(count), MAX_GRID_SIZE // max(height, width)))
    tiles = images[: columns**2].reshape(columns, columns, height, width, channels)
    grid = tiles.swapaxes(1, 2).reshape(columns * height, columns * width, channels)
    return CaptionedImage(grid, title, caption)
