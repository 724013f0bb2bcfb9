"""Validation of what a user's `ImageWatermark` returns."""

from dataclasses import replace
from numbers import Real
from typing import Any, get_args

import numpy as np

from advbench.errors import InputError, check_argument
from advbench.watermark.codec.models.interface import (
    Detection,
    ImageWatermark,
    Prediction,
    Region,
)
from advbench.watermark.codec.models.payloads import is_payload
from advbench.watermark.common.unused_settings import reject_unused

DEFAULT_FALSE_ALARM_RATE = 1e-6


class CheckedWatermark(ImageWatermark):
    """Wraps a user's watermark, which gets its own copy of each image and so may modify it.

    Attributes:
        name: The qualified name of the wrapped class.
    """

    def __init__(self, watermark: ImageWatermark) -> None:
        self.name = f"{type(watermark).__module__}.{type(watermark).__qualname__}"
        for method in ("embed", "detect"):
            problem = f"{self.name} has no method {method}; subclass ImageWatermark"
            check_argument(callable(getattr(watermark, method, None)), "watermark", problem)
        self._watermark = watermark

    def embed(self, image: np.ndarray, payload: int) -> np.ndarray:
        output = self._watermark.embed(image.copy(), payload)
        is_array = isinstance(output, np.ndarray)
        if not (is_array and output.dtype == np.uint8 and output.shape == image.shape):
            actual = f"{output.dtype} {output.shape}" if is_array else type(output).__name__
            raise InputError(
                f"{self.name}.embed must return a uint8 array {image.shape}, got {actual}"
            )
        # The class may reuse its output buffer.
        return output.copy()

    def detect(self, image: np.ndarray) -> Detection:
        return validate_detection(self._watermark.detect(image.copy()), self.name)


def validate_detection(detection: Any, class_name: str) -> Detection:
    """`detection` with Python integers as payloads. An `InputError` names any invalid field."""
    if not isinstance(detection, Detection):
        actual = type(detection).__name__
        raise InputError(f"{class_name}.detect must return a Detection, got {actual}")

    def check_field(name: str, is_valid: bool, expected: str) -> None:
        if not is_valid:
            raise InputError(
                f"{class_name}.detect returned {name}={getattr(detection, name)!r}; "
                f"it must be {expected}"
            )

    prediction = detection.prediction
    choices = get_args(Prediction)
    is_choice = isinstance(prediction, str) and prediction in choices
    check_field("prediction", is_choice, f"one of {', '.join(map(repr, choices))}")
    payload = detection.payload
    check_field("payload", payload is None or is_payload(payload), "None or from 0 to 2**32 - 1")
    others = detection.other_payloads
    is_sequence = isinstance(others, tuple | list)
    check_field(
        "other_payloads", is_sequence and all(map(is_payload, others)), "a tuple of payloads"
    )
    for name in ("p_value", "bit_acc"):
        value = getattr(detection, name)
        is_fraction = isinstance(value, Real) and 0 <= float(value) <= 1
        check_field(name, value is None or is_fraction, "None or from 0 to 1")
    region = detection.region
    is_region = isinstance(region, Region) and np.shape(region.box) == (4,)
    check_field("region", region is None or is_region, "None or a Region with 4 box coordinates")
    check_field("source", isinstance(detection.source, str | None), "None or a string")
    # Many decoders output bits for any image. Those are no payload without a detection.
    payload = int(payload) if payload is not None and prediction == "detected" else None
    return replace(detection, payload=payload, other_payloads=tuple(map(int, others)))


def reject_builtin_settings(false_alarm_rate: float, **optional_settings: object) -> None:
    """Raise a `ConfigError` for a setting that a user's watermark does not receive."""
    reason = "with watermark._target_, whose class takes its own settings as +watermark.NAME"
    reject_unused("false_alarm_rate", false_alarm_rate, DEFAULT_FALSE_ALARM_RATE, reason)
    for key, value in optional_settings.items():
        reject_unused(key, value, None, reason)
