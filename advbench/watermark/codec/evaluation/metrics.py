"""Metrics with confidence intervals, from detection records."""

from collections.abc import Mapping

from numpy.typing import ArrayLike

from advbench.images.metrics import MAX_PSNR
from advbench.results import Metric
from advbench.results.statistics import (
    estimate_bounded_mean,
    estimate_mean_fraction,
    estimate_proportion,
)
from advbench.watermark.codec.evaluation.payload_evaluator import PayloadRecords
from advbench.watermark.codec.evaluation.records import DetectionRecords


def compute_detection_metrics(records: DetectionRecords) -> dict[str, Metric]:
    """`bit_acc` and `detection_rate`, and both after each distortion, as in `bit_acc/jpeg_50`.

    `detection_rate` has no value if the key is too short for the false-alarm rate.
    """
    is_detected: ArrayLike = records.is_detected if records.has_enough_bits else []
    metrics = {
        "bit_acc": estimate_mean_fraction(records.detections.bit_acc, better="higher"),
        "detection_rate": estimate_proportion(is_detected, better="higher"),
    }
    for distortion, distorted_records in records.distorted.items():
        metrics |= add_distortion_suffix(compute_detection_metrics(distorted_records), distortion)
    return metrics


def compute_payload_metrics(records: PayloadRecords) -> dict[str, Metric]:
    """The metrics of any `ImageWatermark`, and those after each distortion.

    Every rate is a fraction of all images. `payload_accuracy` and `wrong_payload_rate` need the
    expected payloads, and have no value for a detector that outputs none. `bit_acc` needs a value
    for every image, since a mean over the detected ones alone would be biased.
    """
    is_detected = records.match_prediction("detected")
    metrics = {"detection_rate": estimate_proportion(is_detected, better="higher")}
    if records.expected_payloads is not None:
        is_zero_bit = is_detected.any() and not records.has_payload.any()
        is_exact = records.has_expected_payload
        is_wrong = records.has_payload & ~is_exact
        metrics["payload_accuracy"] = estimate_proportion(
            [] if is_zero_bit else is_exact, better="higher"
        )
        metrics["wrong_payload_rate"] = estimate_proportion(
            [] if is_zero_bit else is_wrong, better="lower"
        )
    metrics["copied_rate"] = estimate_proportion(records.match_prediction("copied"))
    bit_accuracies = [entry.bit_acc for entry in records.detections if entry.bit_acc is not None]
    if len(bit_accuracies) == len(records.detections):
        metrics["bit_acc"] = estimate_mean_fraction(bit_accuracies, better="higher")
    for distortion, distorted_records in records.distorted.items():
        metrics |= add_distortion_suffix(compute_payload_metrics(distorted_records), distortion)
    return metrics


def add_distortion_suffix(metrics: Mapping[str, Metric], distortion: str) -> dict[str, Metric]:
    """For "resize:0.5+jpeg:85", `bit_acc` becomes `bit_acc/resize_0.5+jpeg_85`."""
    suffix = format_distortion_suffix(distortion)
    return {f"{name}/{suffix}": metric for name, metric in metrics.items()}


def format_distortion_suffix(distortion: str) -> str:
    return "".join(distortion.lower().split()).replace(":", "_")


def compute_set_metrics(records: DetectionRecords) -> dict[str, Metric]:
    """`set_p_value` and `set_detected` (1 or 0), from one test on all undistorted images."""
    image_count = len(records.detections.p_value)
    p_value = records.detections.set_p_value
    detected = float(p_value <= records.false_alarm_rate) if records.has_enough_bits else None
    return {
        "set_p_value": Metric(p_value, image_count),
        "set_detected": Metric(detected, image_count),
    }


def compute_payload_set_metrics(
    records: PayloadRecords, false_alarm_rate: float
) -> dict[str, Metric]:
    """`set_p_value` and `set_detected`: the smallest p-value, with a Bonferroni correction.

    That holds under any dependence between the images. A copied watermark is no evidence.
    """
    p_values = [
        1.0 if entry.p_value is None or entry.prediction == "copied" else entry.p_value
        for entry in records.detections
    ]
    p_value = min(1.0, len(p_values) * min(p_values))
    return {
        "set_p_value": Metric(p_value, len(p_values)),
        "set_detected": Metric(float(p_value <= false_alarm_rate), len(p_values)),
    }


def summarize_psnr(psnr_values: ArrayLike) -> Metric:
    """The mean PSNR in dB, with a distribution-free interval.

    Transparent and saturated images are rare outliers, which a t-interval would miss.
    """
    return estimate_bounded_mean(psnr_values, lower=0, upper=MAX_PSNR)
