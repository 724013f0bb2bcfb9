"""The interface through which any image watermark is embedded, detected and attacked."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from annotated_types import Interval

Prediction = Literal["detected", "copied", "not detected"]
# In dB. Above 50, rounding to 8 bits changes the image more than the watermark does.
Psnr = Annotated[float, Interval(ge=20, le=50)]
MAX_PAYLOAD = 2**32 - 1


@dataclass(frozen=True)
class Region:
    """Where a watermarked image lies in a suspect image, and how it was transformed.

    Attributes:
        box: The left, top, right and bottom of its bounding box, in the suspect's pixels.
        scale: Its size relative to the original.
        rotation: In degrees counterclockwise, from −180 to 180, applied after any mirroring.
        is_mirrored: Whether left and right are swapped.
    """

    box: tuple[int, int, int, int]
    scale: float
    rotation: float
    is_mirrored: bool


@dataclass(frozen=True)
class Detection:
    """A detector's output for one image. What a detector does not compute is None.

    Attributes:
        prediction: "copied" means that the watermark is present on other content than its own.
        payload: The embedded integer, if `prediction` is "detected".
        p_value: The probability of as good a match in an image that is independent of the key.
        bit_acc: The fraction of the watermark's bits that were decoded correctly.
        region: Where the watermarked image was found.
        source: The name of the original that was watermarked.
        other_payloads: Those of further watermarks that were detected in the image.
    """

    prediction: Prediction
    payload: int | None = None
    p_value: float | None = None
    bit_acc: float | None = None
    region: Region | None = None
    source: str | None = None
    other_payloads: tuple[int, ...] = ()


class ImageWatermark(ABC):
    """An embedder with its detector. Images are uint8 RGB with shape (H, W, 3)."""

    @abstractmethod
    def embed(self, image: np.ndarray, payload: int) -> np.ndarray:
        """A copy of `image` that carries `payload`, which is from 0 to 2³² − 1."""

    @abstractmethod
    def detect(self, image: np.ndarray) -> Detection:
        """Test `image`, which may have any size, for the watermark."""
