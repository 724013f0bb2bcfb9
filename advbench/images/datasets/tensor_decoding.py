"""Convert the images and labels of tensors, arrays and PIL images to those of an `ImageSet`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image

from advbench.errors import ConfigError, check_argument
from advbench.images.datasets.base import Label
from advbench.images.decoding import to_rgb

CHANNEL_COUNTS = (1, 3)
# In 8-bit levels: a larger rounding error is not explained by float32 arithmetic.
LEVEL_TOLERANCE = 0.01


def to_array(value: Any) -> np.ndarray:
    """A tensor on any device, or an array-like. NumPy has no bfloat16, so that becomes float32."""
    if isinstance(value, torch.Tensor):
        return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
    return np.asarray(value)


def to_channels_last(image: Any) -> np.ndarray:
    """A PIL image, or a (C, H, W), (H, W, C) or (H, W) array or tensor, as (H, W, 1 or 3)."""
    if isinstance(image, Image.Image):
        check_argument(
            not image.mode.startswith(("I", "F")),
            "data",
            f"PIL images of mode {image.mode} have no defined range; convert them to 8 bits",
        )
        return np.asarray(image)[..., None] if image.mode == "L" else to_rgb(image)
    array = to_array(image)
    if array.ndim == 2:
        return array[..., None]
    if array.ndim == 3 and array.shape[0] in CHANNEL_COUNTS:
        return array.transpose(1, 2, 0)
    check_argument(
        array.ndim == 3 and array.shape[2] in CHANNEL_COUNTS,
        "data",
        "each image must be a PIL image, or have shape (C, H, W), (H, W, C) or (H, W) with 1 or 3 "
        f"channels; got {type(image).__name__} with shape {array.shape}",
    )
    return array


def decode_label(label: Any) -> Label:
    """A class name, or the class index of an integer, a one-element vector or a one-hot vector."""
    if isinstance(label, str):
        return str(label)
    values = to_array(label).squeeze()
    if values.dtype.kind in "iubf":
        if values.ndim == 0 and values % 1 == 0:
            return int(values)
        if values.ndim == 1 and np.count_nonzero(values) == 1 and values.max() == 1:
            return int(values.argmax())
    raise ConfigError(
        "labels",
        f"each must be a class index, a class name or a one-hot vector; got {label!r:.80}",
    )


class PixelDecoder:
    """Converts (H, W, C) images to uint8, and records whether that changed them.

    Args:
        first_images: They determine whether float images are normalized with `mean` and `std`.
        mean: One value, or one per channel. None means that no image is normalized.
        std: Like `mean`.
    """

    def __init__(
        self,
        first_images: Sequence[np.ndarray],
        mean: Sequence[float] | None,
        std: Sequence[float] | None,
    ) -> None:
        self._mean = np.asarray(mean or [0], np.float32)
        self._std = np.asarray(std or [1], np.float32)
        self._is_normalized = mean is not None and any(map(self._detect_normalized, first_images))
        self._rounded_count = 0
        self._peak_level = 0.0

    def decode_image(self, image: np.ndarray) -> np.ndarray:
        """A new array, as a dataset may reuse the memory of `image`."""
        if image.dtype == np.uint8:
            return image.copy()
        check_argument(
            image.dtype.kind == "f",
            "data",
            f"images must be uint8, or floats in [0, 1]; got {image.dtype}",
        )
        levels = 255 * (self._denormalize(image) if self._is_normalized else image.astype("f4"))
        if not _is_in_range(levels):
            raise ConfigError("data", self._describe_range(levels / 255))
        self._rounded_count += not _is_quantized(levels)
        self._peak_level = max(self._peak_level, float(levels.max()))
        return np.rint(levels).astype(np.uint8, order="C")

    def build_notes(self) -> list[str]:
        """How the decoded images differ from the input.

        Raises:
            ConfigError: If rounding to 8 bits erased the images' content.
        """
        check_argument(
            not self._rounded_count or self._peak_level > 1 + LEVEL_TOLERANCE,
            "data",
            "no pixel value exceeds 1/255, so the images were probably divided by 255 twice",
        )
        notes = []
        if self._is_normalized:
            notes.append(
                "The data's normalization (mean, std) was undone, so ε is in [0, 1] units."
            )
        if self._rounded_count:
            causes = "a wrong mean or std, or " if self._is_normalized else ""
            notes.append(
                f"{self._rounded_count:,} clean images had values that are not multiples of 1/255, "
                f"as after {causes}a resize of tensors. They were rounded to 8 bits, and all "
                "metrics are for the rounded images."
            )
        return notes

    def _detect_normalized(self, image: np.ndarray) -> bool:
        if image.dtype.kind != "f":
            return False
        levels = 255 * image.astype(np.float32)
        if not _is_in_range(levels):
            return True
        return not _is_quantized(levels) and _is_quantized(255 * self._denormalize(image))

    def _denormalize(self, image: np.ndarray) -> np.ndarray:
        check_argument(
            max(len(self._mean), len(self._std)) <= image.shape[2],
            "mean",
            "the images have 1 channel, so mean and std must have one value each",
        )
        return image * self._std + self._mean

    def _describe_range(self, image: np.ndarray) -> str:
        if not np.isfinite(image).all():
            return "an image contains NaN or infinity"
        problem = f"images must be in [0, 1], but one is in [{image.min():.3g}, {image.max():.3g}]"
        if self._is_normalized:
            return f"{problem} after undoing mean and std; pass the values of the data's Normalize"
        return (
            f"{problem}. If the data is normalized, pass the mean= and std= of its Normalize, or "
            "move Normalize into the model. If it is in [0, 255], divide it by 255, or pass "
            "mean=0, std=1/255 if the model expects that range. After a bicubic resize, clamp it"
        )


def _is_in_range(levels: np.ndarray) -> bool:
    return bool(levels.min() > -0.5 and levels.max() < 255.5)


def _is_quantized(levels: np.ndarray) -> bool:
    return bool(np.abs(levels - np.rint(levels)).max() <= LEVEL_TOLERANCE)
