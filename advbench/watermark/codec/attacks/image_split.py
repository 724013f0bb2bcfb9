"""Assigns each image to the attacker or to the targets, and selects their common size."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from advbench.errors import check_argument
from advbench.images import ImageSet

MAX_DEFAULT_SIZE = 512
# The default size follows this many images.
SIZE_SAMPLE_COUNT = 15


@dataclass(frozen=True)
class ImageSubset:
    """The images of `data` at `indices`."""

    data: ImageSet
    indices: Sequence[int]

    def __len__(self) -> int:
        return len(self.indices)

    def __iter__(self) -> Iterator[tuple[str, np.ndarray]]:
        """Each name with its uint8 image (H, W, 1 or 3). Only one is in memory at a time."""
        for index in self.indices:
            (image,) = self.data.read(index, index + 1)
            yield self.data.files[index], image


def split_images(
    data: ImageSet, attacker_data: ImageSet | None, max_attacker_count: int
) -> tuple[ImageSubset, ImageSubset]:
    """The attacker's images, and the targets. Without `attacker_data`, they alternate in `data`."""
    if attacker_data is not None:
        attacker_count = min(len(attacker_data), max_attacker_count)
        attacker_images = ImageSubset(attacker_data, range(attacker_count))
        return attacker_images, ImageSubset(data, range(len(data)))
    check_argument(
        len(data) > 1,
        "data.path",
        "averaging and copying need 2 or more images, as the attacker's differ from the targets; "
        "add images, or set attacker_data.path",
    )
    attacker_indices = range(1, len(data), 2)[:max_attacker_count]
    target_indices = [index for index in range(len(data)) if index not in attacker_indices]
    return ImageSubset(data, attacker_indices), ImageSubset(data, target_indices)


def select_size(data: ImageSet) -> int:
    """The median shorter side of the first images, but at most `MAX_DEFAULT_SIZE`."""
    images = ImageSubset(data, range(min(len(data), SIZE_SAMPLE_COUNT)))
    sides = sorted(min(image.shape[:2]) for _, image in images)
    return min(sides[len(sides) // 2], MAX_DEFAULT_SIZE)
