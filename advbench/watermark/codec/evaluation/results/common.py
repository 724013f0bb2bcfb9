"""The tables, outcomes, notes and provenance that the results with detections share."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from advbench.images import ImageSet
from advbench.images.datasets.directory import ImageFileSet
from advbench.images.datasets.loading import ExampleImageSet
from advbench.results import Result, SampleOutcomes, Table
from advbench.watermark.codec.evaluation.records import DetectionRecords
from advbench.watermark.codec.models.codec import Codec
from advbench.watermark.codec.models.photo.codec import PhotoCodec

NEW_KEY_NOTE = "Keep key.json secret, and store it with the codec: detection needs both."


def build_detection_table(records: DetectionRecords, files: Sequence[str]) -> Table:
    """One row per image. `files` names the images, and may have further entries."""
    detections = records.detections
    return {
        "file": files[: len(detections.p_value)],
        "prediction": [_format_prediction(records, p_value) for p_value in detections.p_value],
        "score": np.abs(np.log10(detections.p_value)).round(3).tolist(),
        "p_value": [float(f"{p_value:.4g}") for p_value in detections.p_value],
        "bit_acc": detections.bit_acc.tolist(),
        "cropped": detections.cropped.tolist(),
    }


def build_detection_outcomes(
    records: DetectionRecords, files: Sequence[str]
) -> SampleOutcomes | None:
    """Whether each image was detected. None if the key is too short or `files` has duplicates."""
    is_detected = records.is_detected.tolist()
    sample_ids = files[: len(is_detected)]
    if not records.has_enough_bits or len(set(sample_ids)) < len(sample_ids):
        return None
    return SampleOutcomes(sample_ids, {"detection_rate": is_detected})


def describe_short_key(records: DetectionRecords) -> list[str]:
    """A note if the key is too short for the false-alarm rate, else none."""
    if records.has_enough_bits:
        return []
    return [
        f"No verdict: a false-alarm rate of {records.false_alarm_rate:g} needs a key of "
        f"{records.min_key_length} bits or more, and this one has {records.detections.bits}."
    ]


def describe_set_detection(records: DetectionRecords, subject: str) -> list[str]:
    """A note with the prediction for all images together, or with the reason that there is none."""
    p_value = records.detections.set_p_value
    return describe_short_key(records) or [
        f"{subject}: {_format_prediction(records, p_value)} (p = {p_value:.2g}, at a false-alarm "
        f"rate of {records.false_alarm_rate:g})."
    ]


def describe_source(data: ImageSet) -> str:
    """A sentence on which images were read."""
    if isinstance(data, ExampleImageSet):
        return "No data.path was given, so these are the example images."
    if isinstance(data, ImageFileSet) and data.table:
        return f"Only the files that {data.table} lists were read."
    return f"The images are from {data.source}."


def describe_commitment(commitment: str | None) -> list[str]:
    """A note with a key's `commitment`, or with the reason that it has none."""
    if commitment is None:
        return ["This key has format_version 1, and therefore no commitment; a new key has one."]
    return [
        f"Commitment: {commitment}",
        "Publish the commitment now, to prove later that the key was not chosen to fit an image.",
    ]


def add_commitment_check(result: Result, commitment: str | None, *, is_checked: bool) -> Result:
    """A copy of `result` that states whether the key, which has `commitment`, was checked."""
    note = "No commitment was checked, so this does not show that the key predates the images."
    if is_checked:
        note = f"The key matches the commitment {commitment}."
    provenance = {**result.provenance, "commitment": commitment, "commitment_checked": is_checked}
    return replace(result, notes=[*result.notes, note], provenance=provenance)


def build_provenance(codec: Codec | PhotoCodec, data: ImageSet, data_sha256: str) -> dict[str, Any]:
    return {"codec": codec.describe(), "data": describe_data(data, data_sha256)}


def describe_data(data: ImageSet, data_sha256: str) -> dict[str, Any]:
    """The entry `data` of a provenance. `data_sha256` is the hash of the decoded pixels."""
    return {"source": data.source, "images": len(data), "sha256": data_sha256}


def _format_prediction(records: DetectionRecords, p_value: float) -> str:
    if not records.has_enough_bits:
        return "no verdict"
    return "detected" if p_value <= records.false_alarm_rate else "not detected"
