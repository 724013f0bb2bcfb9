"""A synthetic dataset of four shapes, for training without a download."""

import numpy as np

from advbench.images.datasets.in_memory import InMemoryImageSet

CLASS_NAMES = ("disc", "square", "ring", "cross")
IMAGE_SIZE = 32
# Checkpoints store a hash of this string, to recognize their training data.
SOURCE = "drawn shapes"


def generate_shapes(count: int) -> InMemoryImageSet:
    """`count` noisy color images, each with one bright shape. They do not depend on any seed."""
    rng = np.random.default_rng(0)
    labels = np.arange(count) % len(CLASS_NAMES)
    centers = rng.uniform(11, 21, (2, count, 1, 1))
    # Each pixel's distance from the shape's center along each axis, with shape (N, H, W).
    y, x = abs(np.mgrid[:IMAGE_SIZE, :IMAGE_SIZE][:, None] - centers)
    radii = rng.uniform(6, 10, (count, 1, 1))
    disc = np.hypot(x, y) < radii
    square = np.maximum(x, y) < radii
    ring = disc & (np.hypot(x, y) > 0.6 * radii)
    cross = square & (np.minimum(x, y) < radii / 3)
    masks = np.stack([disc, square, ring, cross])[labels, np.arange(count), ..., None]
    background, contrast = rng.uniform(20, 110, (2, count, 1, 1, 3))
    noise = rng.normal(0, 6, (count, IMAGE_SIZE, IMAGE_SIZE, 3))
    images = (background + masks * contrast + noise).clip(0, 255).astype(np.uint8)
    return InMemoryImageSet(images, labels, [*map(str, range(count))], SOURCE, CLASS_NAMES)
