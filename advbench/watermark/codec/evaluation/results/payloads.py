"""The results of `watermark_embed`, `watermark_detect` and `watermark_train` with a payload.

They serve the photo watermark, and a user's own `ImageWatermark`.
"""

import math
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from advbench.images import ImageSet
from advbench.results import EvaluatedModel, Metric, Result, SampleOutcomes, Table
from advbench.watermark.codec.evaluation.figures import plot_payload_distortions, render_photo_decoy
from advbench.watermark.codec.evaluation.metrics import (
    compute_payload_metrics,
    compute_payload_set_metrics,
)
from advbench.watermark.codec.evaluation.payload_evaluator import PayloadRecords
from advbench.watermark.codec.evaluation.quality import (
    ImageQuality,
    build_quality_table,
    compute_quality_metrics,
)
from advbench.watermark.codec.evaluation.results import common
from advbench.watermark.codec.models.checked import CheckedWatermark
from advbench.watermark.codec.models.interface import Detection
from advbench.watermark.codec.models.photo.watermark import MIN_SUSPECT_SIZE, PhotoWatermark

MAX_LISTED_PAYLOADS = 10
BOX_COLUMNS = ("left", "top", "right", "bottom")
COLUMNS = (
    *("prediction", "payload", "p_value", "score", *BOX_COLUMNS),
    *("scale", "rotation", "mirrored", "source", "other_payloads", "bit_acc"),
)

type PayloadWatermark = PhotoWatermark | CheckedWatermark


def build_embed_result(
    records: PayloadRecords,
    qualities: Sequence[ImageQuality],
    watermark: PayloadWatermark,
    data: ImageSet,
    data_sha256: str,
    *,
    copy_directory: Path,
) -> Result:
    """`records` and `qualities` are of the copies of `data` as saved in `copy_directory`."""
    files = data.files[: len(data)]
    is_missed = ~records.match_prediction("detected")
    is_wrong = records.has_payload & ~records.has_expected_payload
    notes = [
        *_count_files(is_missed, files, "The watermark is not detected in"),
        *_count_files(is_wrong, files, "Another payload is detected in"),
    ]
    result = _build_result(records, files, watermark, data, data_sha256, qualities)
    if isinstance(watermark, PhotoWatermark):
        notes += _count_files(
            np.array([quality.psnr < watermark.psnr for quality in qualities]),
            files,
            f"The file format's own loss keeps the PSNR below {watermark.psnr:g} dB in",
        )
        notes.append(
            f"Keep the key secret, and back it up together with {watermark.registry.path} after "
            "each embedding: detection needs both."
        )
        notes += common.describe_commitment(watermark.key.commitment)
        provenance = {**result.provenance, "commitment": watermark.key.commitment}
        result = replace(result, provenance=provenance)
    notes.append(f"{common.describe_source(data)} The copies are in {copy_directory}.")
    return replace(result, notes=notes)


def build_train_result(
    records: PayloadRecords,
    qualities: Sequence[ImageQuality],
    unwatermarked: PayloadRecords,
    watermark: PhotoWatermark,
    data: ImageSet,
    data_sha256: str,
    *,
    test_files: Sequence[str],
    notes: Sequence[str],
) -> Result:
    """`records`, `qualities` and `unwatermarked` are of the held-out `test_files` of `data`."""
    result = _build_result(records, test_files, watermark, data, data_sha256, qualities)
    false_alarms = replace(compute_payload_metrics(unwatermarked)["detection_rate"], better="lower")
    return replace(
        result,
        metrics={**result.metrics, "unmarked_detection_rate": false_alarms},
        # The test key is public, so its scores are too.
        tables={"samples": result.tables["predictions"]},
        sensitivity={},
        notes=notes,
    )


def build_detect_result(
    records: PayloadRecords,
    watermark: PayloadWatermark,
    data: ImageSet,
    data_sha256: str,
    *,
    shorter_sides: np.ndarray,
    run_directory: Path,
) -> Result:
    """`shorter_sides` (N,) is in pixels."""
    files = data.files[: len(data)]
    result = _build_result(records, files, watermark, data, data_sha256)
    is_detected = records.match_prediction("detected")
    notes = _count_files(is_detected, files, "Detected in") or ["Detected in no image."]
    notes += _describe_payloads(records.detections)
    notes += _count_files(
        records.match_prediction("copied"),
        files,
        "The watermark is present, but the content does not match its original, in",
    )
    set_metrics: Mapping[str, Metric] = {}
    if isinstance(watermark, PhotoWatermark):
        set_metrics = compute_payload_set_metrics(records, watermark.false_alarm_rate)
        problem = f"Too small to test, with a side below {MIN_SUSPECT_SIZE} pixels:"
        notes += _count_files(shorter_sides < MIN_SUSPECT_SIZE, files, problem)
    notes.append(f"See {run_directory / 'predictions.csv'}, and keep it private.")
    notes.append(common.describe_source(data))
    return replace(result, metrics={**result.metrics, **set_metrics}, notes=notes)


def _build_result(
    records: PayloadRecords,
    files: Sequence[str],
    watermark: PayloadWatermark,
    data: ImageSet,
    data_sha256: str,
    qualities: Sequence[ImageQuality] = (),
) -> Result:
    """Without notes. `predictions` is secret: it has scores, and fields of the registry."""
    metrics = compute_payload_metrics(records)
    predictions = _build_detection_table(records.detections, files)
    samples = {column: predictions[column] for column in ("file", "prediction")}
    if qualities:
        metrics = compute_quality_metrics(qualities) | metrics
        predictions |= build_quality_table(qualities)
        samples |= build_quality_table(qualities)
    outcomes = {"detection_rate": records.match_prediction("detected").tolist()}
    headline = "detection_rate"
    if "payload_accuracy" in metrics and metrics["payload_accuracy"].value is not None:
        headline = "payload_accuracy"
        outcomes[headline] = records.has_expected_payload.tolist()
    result = Result(
        metrics=metrics,
        headline=headline,
        tables={"predictions": predictions, "samples": samples},
        plots=plot_payload_distortions(records),
        sensitivity={"predictions": "secret"},
        outcomes=SampleOutcomes(files, outcomes) if len(set(files)) == len(files) else None,
    )
    if isinstance(watermark, CheckedWatermark):
        provenance = {"watermark": watermark.name, "data": common.describe_data(data, data_sha256)}
        return replace(result, provenance=provenance)
    return replace(
        result,
        figures=render_photo_decoy(watermark.codec, watermark.psnr) if qualities else {},
        provenance=common.build_provenance(watermark.codec, data, data_sha256),
        models=[EvaluatedModel(watermark.codec.sha256)],
    )


def _build_detection_table(detections: Sequence[Detection], files: Sequence[str]) -> Table:
    rows = [_build_row(detection) for detection in detections]
    return {"file": files} | {column: [row.get(column) for row in rows] for column in COLUMNS}


def _build_row(detection: Detection) -> dict[str, Any]:
    row: dict[str, Any] = {
        "prediction": detection.prediction,
        "payload": detection.payload,
        "source": detection.source,
        "other_payloads": " ".join(map(str, detection.other_payloads)),
    }
    if detection.p_value is not None:
        # A p-value may underflow to 0, whose score would be infinite.
        p_value = max(float(detection.p_value), sys.float_info.min)
        row["p_value"] = float(f"{p_value:.4g}")
        row["score"] = round(abs(math.log10(p_value)), 3)
    if detection.bit_acc is not None:
        row["bit_acc"] = round(float(detection.bit_acc), 4)
    if region := detection.region:
        row |= zip(BOX_COLUMNS, map(int, region.box), strict=True)
        row["scale"] = round(float(region.scale), 3)
        row["rotation"] = round(float(region.rotation), 1) or 0.0  # Never −0.0.
        row["mirrored"] = bool(region.is_mirrored)
    return row


def _count_files(is_selected: np.ndarray, files: Sequence[str], statement: str) -> list[str]:
    """A note that completes `statement` with the count and an example, or none for no files."""
    indices = np.flatnonzero(is_selected)
    if not len(indices):
        return []
    if len(files) == 1:
        return [f"{statement} {files[0]}."]
    return [f"{statement} {len(indices):,} of {len(files):,} images, such as {files[indices[0]]}."]


def _describe_payloads(detections: Sequence[Detection]) -> list[str]:
    """A note with the most frequent payloads, if there are any."""
    counts = Counter(
        payload
        for detection in detections
        for payload in (detection.payload, *detection.other_payloads)
        if payload is not None
    )
    if not counts:
        return []
    entries = [
        f"{payload} (in {count:,})" if len(detections) > 1 else str(payload)
        for payload, count in counts.most_common(MAX_LISTED_PAYLOADS)
    ]
    if len(counts) > MAX_LISTED_PAYLOADS:
        entries.append(f"and {len(counts) - MAX_LISTED_PAYLOADS:,} more")
    return [f"{'Payload' if len(counts) == 1 else 'Payloads'}: {', '.join(entries)}."]
