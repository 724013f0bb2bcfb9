"""Derive advbench's preprocessing from a transformers image processor, by probing it.

Processors differ in which attributes they apply and in what order, so their outputs are measured.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from advbench.images.preprocessing import InputPreprocessing, Interpolation

# (H, W). Odd and not square, so that each way to crop gives another result.
PROBE_SIZE = (301, 437)
# The largest mean absolute difference from the processor's pixels, in units of 1/255.
MAX_RESIZING_ERROR = 1.0
# LeViT's processor has this crop built in.
IMAGENET_CROP = 224 / 256
INTERPOLATIONS: tuple[Interpolation, ...] = ("bilinear", "bicubic")


@dataclass(frozen=True)
class ProcessorPreprocessing(InputPreprocessing):
    """Rounds the crop's offset down, as transformers does; timm rounds it to the nearest pixel."""

    def _compute_crop_box(
        self, source_size: tuple[int, ...], output_size: tuple[int, ...]
    ) -> tuple[float, float, float, float] | None:
        if self.crop is None:
            return None
        min_size = (np.array(output_size) / self.crop + 1e-9).astype(int)
        source = np.array(source_size)
        scale = min_size / source if self.squeeze else (min_size / source).max()
        resized = (source * scale + 1e-9).astype(int)
        start = (resized - output_size) // 2
        top, left = (start * source / resized).tolist()
        bottom, right = ((start + output_size) * source / resized).tolist()
        return left, top, right, bottom


@dataclass(frozen=True)
class ProcessorSettings:
    """The equivalent of an image processor.

    Attributes:
        mean: Per RGB channel, for pixel values in [0, 1].
        std: Like `mean`.
        is_bgr: Whether the processor reverses the order of the channels.
        resizing_error: The mean absolute difference from the processor's pixels, in 1/255.
    """

    preprocessing: InputPreprocessing
    mean: list[float]
    std: list[float]
    is_bgr: bool
    resizing_error: float


def measure_processor(processor: Any, channel_count: int) -> ProcessorSettings:
    """The settings that best reproduce `processor` for images with `channel_count` channels."""

    def process(pixels: np.ndarray) -> np.ndarray:
        image = Image.fromarray(pixels[..., 0] if channel_count == 1 else pixels)
        values = processor(image, return_tensors="pt")["pixel_values"][0]
        return values.permute(1, 2, 0).double().numpy()

    def process_color(color: tuple[int, int, int]) -> np.ndarray:
        values = process(np.full((*PROBE_SIZE, 3), color, np.uint8)[..., :channel_count])
        return values[values.shape[0] // 2, values.shape[1] // 2]

    black = process_color((0, 0, 0))
    std = 1 / (process_color((255, 255, 255)) - black)
    mean = -black * std
    is_bgr = bool((process_color((255, 0, 0)) * std + mean).argmax() == 2)
    channel_order = slice(None, None, -1 if is_bgr else 1)

    noise = np.random.default_rng(0).integers(32, 224, (60, 87, 3), dtype=np.uint8)
    probe = np.array(Image.fromarray(noise).resize(PROBE_SIZE[::-1], Image.Resampling.NEAREST))
    probe = probe[..., :channel_count]
    expected = 255 * (process(probe) * std + mean)[..., channel_order]
    errors = {
        candidate: float(np.abs(candidate.resize_and_crop(probe) - expected).mean())
        for candidate in _list_candidates(processor, expected.shape[:2], channel_count)
    }
    best = min(errors, key=errors.__getitem__)
    return ProcessorSettings(
        best,
        _round_values(mean[channel_order]),
        _round_values(std[channel_order]),
        is_bgr,
        errors[best],
    )


def _list_candidates(
    processor: Any, size: tuple[int, int], channel_count: int
) -> list[InputPreprocessing]:
    """Each way to resize and crop to `size` that the attributes of `processor` suggest."""
    if size == PROBE_SIZE:
        return [InputPreprocessing(channels=channel_count)]
    resized = dict(getattr(processor, "size", None) or {})
    resized_length = resized.get("shortest_edge") or resized.get("height") or size[0]
    fractions = [size[0] / resized_length, getattr(processor, "crop_pct", None), IMAGENET_CROP]
    crops = [None, *(fraction for fraction in fractions if fraction and fraction <= 1)]
    return [
        ProcessorPreprocessing(size, channel_count, crop, interpolation, squeeze)
        for crop in crops
        for interpolation in INTERPOLATIONS
        for squeeze in (False, True)
    ]


def _round_values(values: np.ndarray) -> list[float]:
    """Remove the float32 error of the measurement."""
    return [float(f"{value:.6g}") or 0.0 for value in values]
