"""Face detection with dlib's HOG detector, and cropping.

Detection has two stages. A scan of every second pyramid level at half resolution proposes
candidates, and the detector at full resolution verifies each in a patch around it.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple, Self

import cv2
import dlib
import numpy as np
from PIL import Image

from advbench.antispoof.data.hog_detectors import (
    CELL_SIZE,
    DEFAULT_MAX_PYRAMID_LEVELS,
    WINDOW_CELL_COUNT,
    get_detector,
)
from advbench.errors import check_argument

# At pyramid level k, the image's longer edge has BASE_SIZE × LEVEL_RATIO ** k pixels.
BASE_SIZE = 320
LEVEL_RATIO = 1.2
# The finest level is the first to reach this longer edge, or this multiple of the image's.
MAX_SIZE = 1280
MAX_UPSCALE_FACTOR = 2
# The coarsest level is the last whose shorter edge reaches this length.
MIN_SIZE = 64
# Below dlib's threshold of 0, because half resolution and skipped levels lower the confidence.
MIN_CANDIDATE_CONFIDENCE = -0.8
# A borderline confidence depends on the cell grid, so it is recomputed between the levels.
BORDERLINE_CONFIDENCES = (-0.3, 0.4)
FRACTIONAL_LEVEL_OFFSETS = (-0.5, 0.5, -0.25, 0.25)
# The context on each side of a candidate's window in which it is verified, in cells.
PATCH_PADDING_CELL_COUNT = 2
# Without a confident detection, dlib's own pyramid is searched from each of these longer edges.
FALLBACK_SIZES = (320, 640)
# The detector needs context around the face, so a tightly cropped portrait is padded as a fallback.
PORTRAIT_SIZE = 128
PORTRAIT_PADDING = 40
# Detections below this are often false positives, and are used only if there is no better one.
MIN_CONFIDENCE = 0.2


class BoundingBox(NamedTuple):
    """A square in pixel coordinates, as in `predictions.csv`. It may extend beyond the image."""

    left: int
    top: int
    side: int

    def contains_center_of(self, other: BoundingBox) -> bool:
        x = other.left + other.side / 2 - self.left
        y = other.top + other.side / 2 - self.top
        return 0 <= x <= self.side and 0 <= y <= self.side

    def matches(self, other: BoundingBox) -> bool:
        return self.contains_center_of(other) or other.contains_center_of(self)


class CropSize(int):
    """The side of a face crop in pixels, with the context that the crop includes.

    Attributes:
        margin: The side of the cropped region over the side of the bounding box.
        resampling: "bicubic", or "opencv" for `cv2.resize`, which is bilinear without antialiasing.
    """

    margin: float
    resampling: str

    def __new__(cls, size: int, margin: float = 1.0, resampling: str = "bicubic") -> Self:
        check_argument(0 < margin < math.inf, "margin", f"must be positive, got {margin}")
        instance = super().__new__(cls, size)
        instance.margin = margin
        instance.resampling = resampling
        return instance


def get_margin(size: int) -> float:
    """The `margin` of a `CropSize`, or 1 for a plain int."""
    return getattr(size, "margin", 1.0)


def find_faces(image: np.ndarray, *, largest_only: bool = False) -> list[BoundingBox]:
    """Detect the faces in a uint8 (H, W, 3) image, and return them largest first.

    `largest_only` returns at most one, and stops at the first scale with a confident detection.
    """
    pyramid = _ImagePyramid(image)
    detections: list[_Detection] = []
    # Every second level, so that each level is adjacent to one that is scanned.
    for level in reversed(pyramid.levels[-2::-2]):
        for candidate in pyramid.find_candidates(level):
            if not any(known.box.matches(candidate) for known in _select_confident(detections)):
                detections += pyramid.verify_candidate(candidate, level)
        if largest_only and _select_confident(detections):
            break
    gray = pyramid.images[0]
    if not _select_confident(detections):
        for size in {min(size, MAX_UPSCALE_FACTOR * max(gray.size)) for size in FALLBACK_SIZES}:
            detections += _scan_exhaustively(gray, size)
    detections = detections or _scan_exhaustively(gray, PORTRAIT_SIZE, PORTRAIT_PADDING)
    detections = _suppress_duplicates(detections)
    boxes = [detection.box for detection in _select_confident(detections) or detections[:1]]
    boxes.sort(key=lambda box: -box.side)
    return boxes[:1] if largest_only else boxes


def crop(image: np.ndarray, box: BoundingBox, size: int) -> np.ndarray:
    """Crop `box` from a uint8 (H, W, ...) image, and resize it to (size, size, ...).

    The box is scaled about its center by the `margin` of a `CropSize`. If it then extends beyond
    the image, it is shifted inside it, and stays square.
    """
    height, width = image.shape[:2]
    side = min(max(1, round(box.side * get_margin(size))), height, width)
    offset = (box.side - side) // 2
    left = np.clip(box.left + offset, 0, width - side)
    top = np.clip(box.top + offset, 0, height - side)
    region = image[top : top + side, left : left + side]
    if getattr(size, "resampling", None) == "opencv":
        return cv2.resize(region, (size, size))
    face = Image.fromarray(region)
    return np.asarray(face.resize((size, size), Image.Resampling.BICUBIC))


class _Detection(NamedTuple):
    confidence: float
    box: BoundingBox


class _ImagePyramid:
    """A grayscale image that is resampled on demand.

    Attributes:
        images: The image, and its successive halvings.
        levels: The pyramid levels, from coarse to fine.
    """

    def __init__(self, image: np.ndarray) -> None:
        self.images = [Image.fromarray(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY))]
        while min(self.images[-1].size) >= MIN_SIZE:
            self.images.append(self.images[-1].reduce(2))
        self._size = self.images[0].size
        max_size = min(MAX_SIZE, MAX_UPSCALE_FACTOR * max(self._size))
        min_size = MIN_SIZE * max(self._size) / min(self._size)
        first, last = (math.log(size / BASE_SIZE, LEVEL_RATIO) for size in (min_size, max_size))
        self.levels = range(math.ceil(first), math.ceil(last) + 1)

    def find_candidates(self, level: int) -> list[BoundingBox]:
        detections = self._detect(level, None, CELL_SIZE // 2, MIN_CANDIDATE_CONFIDENCE)
        return [detection.box for detection in detections]

    def verify_candidate(self, candidate: BoundingBox, level: int) -> list[_Detection]:
        """The best detection, if any, by hill climbing over the levels from `level`."""
        best = self._detect_near(candidate, level)
        if best is None:
            return []
        best_level = level
        for step in (1, -1):
            while best_level + step in self.levels:
                detection = self._detect_near(best.box, best_level + step)
                if detection is None or detection <= best:
                    break
                best = detection
                best_level += step
            if best_level != level:
                break
        if BORDERLINE_CONFIDENCES[0] <= best.confidence < BORDERLINE_CONFIDENCES[1]:
            best = self._refine_detection(best, best_level)
        return [best] if best.confidence >= 0 else []

    def _refine_detection(self, detection: _Detection, level: int) -> _Detection:
        """The best box around `level`, with the mean of the two highest confidences.

        The highest confidence alone would be biased upward, also for a false positive.
        """
        neighbors = (self._detect_near(detection.box, level + x) for x in FRACTIONAL_LEVEL_OFFSETS)
        first, *others = sorted([detection, *filter(None, neighbors)], reverse=True)
        second_confidence = others[0].confidence if others else MIN_CANDIDATE_CONFIDENCE
        return _Detection((first.confidence + second_confidence) / 2, first.box)

    def _detect_near(self, box: BoundingBox, level: float) -> _Detection | None:
        detections = self._detect(level, box, CELL_SIZE, MIN_CANDIDATE_CONFIDENCE)
        return max((found for found in detections if found.box.matches(box)), default=None)

    def _detect(
        self, level: float, around: BoundingBox | None, cell_size: int, min_confidence: float
    ) -> list[_Detection]:
        """Run the detector on the patch `around` a box, or on the whole image if that is None."""
        scale = BASE_SIZE * LEVEL_RATIO**level / max(self._size) * cell_size / CELL_SIZE
        start = np.zeros(2, int)
        stop = np.maximum(1, np.multiply(self._size, scale).astype(int))
        if around is not None:
            # The patch starts on the level's cell grid, so that a box does not depend on it.
            center = (np.add(around[:2], around.side / 2) * scale / cell_size).round().astype(int)
            radius = WINDOW_CELL_COUNT // 2 + PATCH_PADDING_CELL_COUNT
            start = np.clip((center - radius) * cell_size, 0, stop - 1)
            stop = np.clip((center + radius) * cell_size, start + 1, stop)
        pixels = self._resample(scale, start, stop)
        return _run_detector(get_detector(cell_size), pixels, min_confidence, scale, start.tolist())

    def _resample(self, scale: float, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
        """The pixels from the (x, y) `start` to `stop` of the image resized by `scale`."""
        index = min(max(0, math.floor(-math.log2(scale))), len(self.images) - 1)
        source = self.images[index]
        source_scale = scale * 2**index
        left, top = start / source_scale
        right, bottom = np.minimum(stop / source_scale, source.size)
        width, height = (stop - start).tolist()
        region = (left, top, right, bottom)
        return np.asarray(source.resize((width, height), Image.Resampling.BILINEAR, region))


def _scan_exhaustively(gray: Image.Image, size: int, padding: int = 0) -> list[_Detection]:
    """Run the detector on dlib's own pyramid, from `gray` with a longer edge of `size` pixels."""
    scale = size / max(gray.size)
    width, height = (max(1, round(scale * length)) for length in gray.size)
    resized = np.asarray(gray.resize((width, height), Image.Resampling.BILINEAR))
    pixels = np.pad(resized, padding, "edge")
    detector = get_detector(CELL_SIZE, DEFAULT_MAX_PYRAMID_LEVELS)
    return _run_detector(detector, pixels, 0, scale, [-padding, -padding])


def _run_detector(
    detector: dlib.fhog_object_detector,
    pixels: np.ndarray,
    min_confidence: float,
    scale: float,
    origin: list[int],
) -> list[_Detection]:
    """Detect in `pixels`, which start at the (x, y) `origin` of the image resized by `scale`."""
    rectangles, confidences, _ = detector.run(pixels, 0, min_confidence)
    detections = []
    for rectangle, confidence in zip(rectangles, confidences, strict=True):
        square = (rectangle.left() + origin[0], rectangle.top() + origin[1], rectangle.width())
        box = BoundingBox(*(round(value / scale) for value in square))
        detections.append(_Detection(confidence, box))
    return detections


def _select_confident(detections: list[_Detection]) -> list[_Detection]:
    return [detection for detection in detections if detection.confidence >= MIN_CONFIDENCE]


def _suppress_duplicates(detections: Iterable[_Detection]) -> list[_Detection]:
    """Non-maximum suppression. The result is sorted by descending confidence."""
    distinct: list[_Detection] = []
    for detection in sorted(detections, reverse=True):
        if not any(other.box.matches(detection.box) for other in distinct):
            distinct.append(detection)
    return distinct
