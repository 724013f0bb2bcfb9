"""Runs the detector of any `ImageWatermark`, with and without distortions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from advbench.images.distortions import parse_distortions
from advbench.watermark.codec.models.checked import validate_detection
from advbench.watermark.codec.models.interface import Detection, ImageWatermark, Prediction


@dataclass(frozen=True)
class PayloadRecords:
    """The detector's output for N images.

    Attributes:
        detections: One per undistorted image.
        expected_payloads: What was embedded in each image. None if that is unknown.
        distorted: The records of the same images after each distortion, by a name like "jpeg:50".
    """

    detections: Sequence[Detection]
    expected_payloads: Sequence[int] | None = None
    distorted: Mapping[str, PayloadRecords] = field(default_factory=dict)

    def match_prediction(self, prediction: Prediction) -> np.ndarray:
        """(N,) booleans."""
        return np.array([entry.prediction == prediction for entry in self.detections], bool)

    @property
    def has_payload(self) -> np.ndarray:
        """(N,) booleans: whether the watermark was detected, with any payload."""
        return np.array([entry.payload is not None for entry in self.detections], bool)

    @property
    def has_expected_payload(self) -> np.ndarray:
        """(N,) booleans: whether the watermark was detected, with exactly the embedded payload."""
        pairs = zip(self.detections, self.expected_payloads or (), strict=True)
        return np.array([entry.payload == expected for entry, expected in pairs], bool)


class PayloadEvaluator:
    """Accumulates detections. Construct it before any slow work, as it validates its arguments.

    Args:
        distortions: Names like "jpeg:50". Each is applied separately.
    """

    def __init__(self, distortions: list[str] | None = None) -> None:
        self._distortions = parse_distortions(distortions or [])
        self._detections: list[Detection] = []
        self._distorted: dict[str, list[Detection]] = {name: [] for name in self._distortions}
        self._expected_payloads: list[int] = []

    def update(
        self, watermark: ImageWatermark, image: np.ndarray, expected_payload: int | None = None
    ) -> Detection:
        """Test uint8 `image` (H, W, 3), and return the detection without distortions.

        Give `expected_payload` in every call, or in none.
        """
        class_name = type(watermark).__name__
        self._detections.append(validate_detection(watermark.detect(image), class_name))
        for name, distort in self._distortions.items():
            detection = watermark.detect(distort(image[None])[0])
            self._distorted[name].append(validate_detection(detection, class_name))
        if expected_payload is not None:
            self._expected_payloads.append(expected_payload)
        return self._detections[-1]

    def compute(self) -> PayloadRecords:
        """The records of all images so far, in order."""
        expected = tuple(self._expected_payloads) or None
        distorted = {
            name: PayloadRecords(tuple(detections), expected)
            for name, detections in self._distorted.items()
        }
        return PayloadRecords(tuple(self._detections), expected, distorted)
