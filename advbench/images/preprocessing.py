"""Resize and center-crop an image to a model's input size, in a single resampling."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from PIL import Image

Interpolation = Literal["bilinear", "bicubic"]


@dataclass(frozen=True)
class InputPreprocessing:
    """The input that a model expects. The field names are also provenance keys.

    Attributes:
        size: (H, W), or None to leave each image at its own size.
        channels: 1 for grayscale, or 3 for RGB.
        crop: The fraction of the shorter side that the center crop keeps. None resizes the whole
            image to `size`, ignoring its aspect ratio.
        interpolation: The resampling filter.
        squeeze: The crop keeps that fraction of each side, as in timm's crop mode "squash".
    """

    size: tuple[int, int] | None = None
    channels: int = 3
    crop: float | None = 1.0
    interpolation: Interpolation = "bilinear"
    squeeze: bool = False

    def resize_and_crop(self, pixels: np.ndarray) -> np.ndarray:
        """uint8 (h, w, 1 or 3) to (H, W, channels). An image of that shape is returned as it is."""
        size = self.size or pixels.shape[:2]
        if pixels.shape == (*size, self.channels):
            return pixels
        image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        image = image.convert("L" if self.channels == 1 else "RGB")
        if pixels.shape[:2] != size:
            resampling = Image.Resampling[self.interpolation.upper()]
            box = self._compute_crop_box(pixels.shape[:2], size)
            image = image.resize(size[::-1], resampling, box=box)
        return np.asarray(image).reshape(*size, self.channels)

    def _compute_crop_box(
        self, source_size: tuple[int, ...], output_size: tuple[int, ...]
    ) -> tuple[float, float, float, float] | None:
        """The region of the source that timm's resize, followed by its center crop, would keep."""
        if self.crop is None:
            return None
        min_size = [int(length / self.crop) for length in output_size]
        scale = max(minimum / source for minimum, source in zip(min_size, source_size, strict=True))
        spans = []
        for source, output, minimum in zip(source_size, output_size, min_size, strict=True):
            resized = minimum if self.squeeze else max(minimum, int(source * scale + 1e-9))
            start = round((resized - output) / 2)
            spans.append((start * source / resized, (start + output) * source / resized))
        (top, bottom), (left, right) = spans
        return left, top, right, bottom
