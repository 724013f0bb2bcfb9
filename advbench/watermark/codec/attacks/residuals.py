"""The residuals of an attacker who has pairs of originals and watermarked copies.

Subtracting their mean removes, and adding it forges, a watermark that is alike in all images.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from advbench.images.distortions.photometric import to_pillow

FLAT_LEVEL = 128
# A further crop of an image keeps at least this fraction of its shorter side.
MIN_CROP_FRACTION = 0.7
# Single residuals are kept up to this number of pixels in total.
MAX_SINGLE_PIXELS = 2**24

# Maps uint8 (H, W, 3) to its watermarked copy.
Embed = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, repr=False)
class Residuals:
    """Differences (size, size, 3) between copies and originals. They reveal the watermark.

    Attributes:
        means: By the number of residuals in the mean.
        singles: Those of the attacker's first images.
        flat: That of a uniform gray image.
    """

    means: dict[int, np.ndarray]
    singles: list[np.ndarray]
    flat: np.ndarray


class ResidualAccumulator:
    """Sums residuals one image at a time, so memory is independent of `counts`.

    Residual i comes from image i modulo `image_count`: first from the entire image, and then from
    distinct random crops of it. The mean of n residuals is that of the first n.

    Args:
        embed: The only access to the watermark.
        counts: The numbers of residuals in the means.
        image_count: How many times `update` will be called, at most the largest of `counts`.
        size: The height and the width at which images are embedded.
        seed: For the crops.
    """

    def __init__(
        self, embed: Embed, counts: Sequence[int], image_count: int, size: int, seed: int
    ) -> None:
        self._embed = embed
        self._image_count = image_count
        self._size = size
        self._rng = np.random.default_rng(seed)
        self._sums = {count: np.zeros((size, size, 3), np.int32) for count in counts}
        self._singles: list[np.ndarray] = []
        self._image_index = 0

    def update(self, image: np.ndarray) -> int:
        """Add the residuals of uint8 `image` (H, W, 1 or 3), and return their number."""
        indices = range(self._image_index, max(self._sums), self._image_count)
        for index, crop in zip(indices, self._iter_crops(image), strict=False):
            residual = self._compute_residual(crop)
            for count, total in self._sums.items():
                if index < count:
                    total += residual
            is_first_crop = index == self._image_index
            if is_first_crop and len(self._singles) * self._size**2 < MAX_SINGLE_PIXELS:
                self._singles.append(residual)
        self._image_index += 1
        return len(indices)

    def compute(self, gain: float = 1.0) -> Residuals:
        """The residuals, each multiplied by `gain`."""
        factor = np.float32(gain)
        means = {n: factor * total.astype(np.float32) / n for n, total in self._sums.items()}
        singles = [factor * residual for residual in self._singles]
        flat_image = np.full((self._size, self._size, 3), FLAT_LEVEL, np.uint8)
        return Residuals(means, singles, factor * self._compute_residual(flat_image))

    def _compute_residual(self, image: np.ndarray) -> np.ndarray:
        return np.subtract(self._embed(image), image, dtype=np.int16)

    def _iter_crops(self, image: np.ndarray) -> Iterator[np.ndarray]:
        """The central square, and then random squares in random orientations, without end."""
        yield crop_to_square(image, self._size)
        source = to_pillow(image).reduce(max(1, min(image.shape[:2]) // (2 * self._size)))
        while True:
            side = self._rng.uniform(MIN_CROP_FRACTION, 1) * min(source.size)
            left, top = self._rng.random(2) * (np.array(source.size) - side)
            crop = _resize_square(source, left, top, side, self._size)
            if self._rng.integers(2):
                crop = crop[:, ::-1]
            yield np.ascontiguousarray(np.rot90(crop, self._rng.integers(4)))


def crop_to_square(image: np.ndarray, size: int) -> np.ndarray:
    """The largest central square of uint8 `image` (H, W, 1 or 3), as (size, size, 3)."""
    height, width = image.shape[:2]
    side = min(height, width)
    return _resize_square(to_pillow(image), (width - side) // 2, (height - side) // 2, side, size)


def add_residual(image: np.ndarray, residual: np.ndarray) -> np.ndarray:
    """The sum of uint8 `image` and `residual`, rounded and clipped to uint8."""
    return np.add(image, residual, dtype=np.float32).round().clip(0, 255).astype(np.uint8)


def _resize_square(
    image: Image.Image, left: float, top: float, side: float, size: int
) -> np.ndarray:
    box = (left, top, left + side, top + side)
    return np.array(image.resize((size, size), Image.Resampling.BICUBIC, box))
