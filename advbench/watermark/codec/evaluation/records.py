"""The per-image detections of an experiment."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from advbench.watermark.codec.models.hypothesis_tests import Detections


@dataclass(frozen=True)
class DetectionRecords:
    """The detector's output for N images, and the threshold that turns it into predictions.

    Attributes:
        detections: For the undistorted images.
        false_alarm_rate: The largest p-value that counts as a detection.
        distorted: The records of the same images after each distortion, by a name like "jpeg:50".
    """

    detections: Detections
    false_alarm_rate: float
    distorted: Mapping[str, DetectionRecords] = field(default_factory=dict)

    @property
    def min_key_length(self) -> int:
        """The shortest key for which a perfect match is significant at `false_alarm_rate`."""
        bits = math.ceil(-math.log2(self.false_alarm_rate))
        return bits + 1 if self.detections.has_crop_search else bits

    @property
    def has_enough_bits(self) -> bool:
        """Whether the key is long enough for any prediction."""
        return self.detections.bits >= self.min_key_length

    @property
    def is_detected(self) -> np.ndarray:
        """(N,) booleans, which are meaningful only if `has_enough_bits`."""
        return self.detections.p_value <= self.false_alarm_rate


@dataclass(frozen=True)
class EmbeddingRecords:
    """The measurements of N watermarked images.

    Attributes:
        files: The name of each image.
        psnr: (N,), in dB against the original.
        detection: The detector's output for the watermarked images.
    """

    files: Sequence[str]
    psnr: np.ndarray
    detection: DetectionRecords
