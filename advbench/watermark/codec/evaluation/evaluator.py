"""Runs the detector on batches of images, with and without distortions."""

import numpy as np

from advbench.images.distortions import parse_distortions
from advbench.validation import OpenUnitInterval, validate_ranges
from advbench.watermark.codec.evaluation.records import DetectionRecords
from advbench.watermark.codec.models.hypothesis_tests import Detections
from advbench.watermark.codec.models.watermark import Watermark


@validate_ranges
class DetectionEvaluator:
    """Accumulates detections. Construct it before any slow work, as it validates its arguments.

    Args:
        false_alarm_rate: The largest p-value that counts as a detection.
        distortions: Names like "jpeg:50". Each is applied separately.
    """

    def __init__(
        self, false_alarm_rate: OpenUnitInterval, distortions: list[str] | None = None
    ) -> None:
        self._false_alarm_rate = false_alarm_rate
        self._distortions = parse_distortions(distortions or [])
        self._batches: list[Detections] = []
        self._distorted_batches: dict[str, list[Detections]] = {
            name: [] for name in self._distortions
        }

    def update(self, watermark: Watermark, pixels: np.ndarray) -> None:
        """Test a batch of uint8 `pixels` (N, H, W, C) for `watermark`."""
        self._batches.append(watermark.read(pixels))
        for name, distort in self._distortions.items():
            self._distorted_batches[name].append(watermark.read(distort(pixels)))

    def compute(self) -> DetectionRecords:
        """The records of all batches so far, in order."""
        distorted = {
            name: DetectionRecords(Detections.concatenate(batches), self._false_alarm_rate)
            for name, batches in self._distorted_batches.items()
        }
        detections = Detections.concatenate(self._batches)
        return DetectionRecords(detections, self._false_alarm_rate, distorted)
