"""The minimum size and sharpness of a face that gets a prediction."""

import statistics
from collections.abc import Iterable

import cv2
import numpy as np

from advbench.antispoof.data.dataset import NO_FACE
from advbench.antispoof.data.face_detection import BoundingBox, crop

# With `NO_FACE`, the reasons for a non-response in `predictions.csv` and `no_face.csv`.
TOO_SMALL = "too small"
TOO_BLURRED = "too blurred"

# In pixels. The eyes are then about 20 pixels apart, and a 96-pixel crop is upscaled by 2.
MIN_FACE_SIDE = 48
# The standard deviations of two differences of Gaussians, in pixels at `MIN_FACE_SIDE`.
FINE_BAND = (0.5, 1.0)
COARSE_BAND = (2.0, 4.0)
# The sharpness of an image with a 1/f amplitude spectrum, as natural images have, after a Gaussian
# blur with σ = 3% of its side. Without the blur it is about 1.
MIN_SHARPNESS = 0.3


def find_quality_defect(image: np.ndarray, box: BoundingBox) -> str | None:
    """`TOO_SMALL`, `TOO_BLURRED` or None, for the face in `box` of a uint8 (H, W, 3) image."""
    if min(box.side, *image.shape[:2]) < MIN_FACE_SIDE:
        return TOO_SMALL
    if measure_sharpness(image, box) < MIN_SHARPNESS:
        return TOO_BLURRED
    return None


def select_non_response_reason(defects: Iterable[str | None]) -> str | None:
    """None if any frame's face has no defect, else the most frequent one, or `NO_FACE`."""
    defects = list(defects)
    return None if None in defects else statistics.mode(defects or [NO_FACE])


def measure_sharpness(image: np.ndarray, box: BoundingBox) -> float:
    """The face's RMS amplitude in `FINE_BAND` over that in `COARSE_BAND`.

    The ratio is independent of brightness, contrast and resolution. Resizing to `MIN_FACE_SIDE`
    first averages out sensor noise and JPEG blocks, which would otherwise count as detail.
    """
    face = cv2.cvtColor(crop(image, box, MIN_FACE_SIDE).astype(np.float32), cv2.COLOR_RGB2GRAY)
    coarse_amplitude = _measure_band_amplitude(face, COARSE_BAND)
    # Below one gray level, the face is uniform and the ratio would measure rounding errors.
    return _measure_band_amplitude(face, FINE_BAND) / max(coarse_amplitude, 1.0)


def _measure_band_amplitude(face: np.ndarray, sigmas: tuple[float, float]) -> float:
    narrow, wide = (cv2.GaussianBlur(face, (0, 0), sigma) for sigma in sigmas)
    return float(np.std(narrow - wide))
