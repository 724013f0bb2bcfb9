"""The results of `watermark_embed` and `watermark_train`, with a tiled or article codec."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from advbench.images import ImageSet
from advbench.results import EvaluatedModel, Metric, Result
from advbench.watermark.codec.evaluation.figures import plot_distortions, render_decoy_figures
from advbench.watermark.codec.evaluation.metrics import compute_detection_metrics, summarize_psnr
from advbench.watermark.codec.evaluation.records import DetectionRecords, EmbeddingRecords
from advbench.watermark.codec.evaluation.results import common
from advbench.watermark.codec.models.codec import Codec
from advbench.watermark.codec.models.watermark import Watermark

NO_DECOY_NOTE = (
    "No watermarked image is shown, since under any key it would reveal this codec's patterns. To "
    "assess visibility, open the copies that watermark_embed writes."
)


def build_embed_result(
    records: EmbeddingRecords,
    watermark: Watermark,
    data: ImageSet,
    data_sha256: str,
    *,
    copy_directory: Path,
    is_new_key: bool,
) -> Result:
    """`records` are of the copies of `data` as they were saved in `copy_directory`."""
    notes = []
    missed_indices = np.flatnonzero(~records.detection.is_detected)
    if records.detection.has_enough_bits and len(missed_indices):
        notes.append(
            f"The watermark is not detected in {len(missed_indices):,} of the copies, such as "
            f"{records.files[missed_indices[0]]}; a lower psnr makes it stronger."
        )
    notes.append(f"{common.describe_source(data)} The copies are in {copy_directory}.")
    if is_new_key:
        notes.append(common.NEW_KEY_NOTE)
    notes += common.describe_commitment(watermark.key.commitment)
    provenance = common.build_provenance(watermark.codec, data, data_sha256)
    return _build_result(
        records,
        watermark.codec,
        watermark.psnr,
        table_name="predictions",
        extra_metrics={},
        extra_notes=notes,
        provenance=provenance | {"commitment": watermark.key.commitment},
    )


def build_train_result(
    records: EmbeddingRecords,
    unwatermarked: DetectionRecords,
    codec: Codec,
    data: ImageSet,
    data_sha256: str,
    notes: list[str],
) -> Result:
    """`records` and `unwatermarked` are of the held-out images of `data`."""
    return _build_result(
        records,
        codec,
        codec.psnr,
        table_name="samples",
        extra_metrics={"unmarked_bit_acc": compute_detection_metrics(unwatermarked)["bit_acc"]},
        extra_notes=notes,
        provenance=common.build_provenance(codec, data, data_sha256),
    )


def _build_result(
    records: EmbeddingRecords,
    codec: Codec,
    psnr: float | None,
    *,
    table_name: str,
    extra_metrics: Mapping[str, Metric],
    extra_notes: list[str],
    provenance: Mapping[str, Any],
) -> Result:
    detection = records.detection
    table = common.build_detection_table(detection, records.files)
    table["psnr"] = records.psnr.round(2).tolist()
    figures = render_decoy_figures(codec, psnr)
    notes = common.describe_short_key(detection)
    if not figures:
        notes.append(NO_DECOY_NOTE)
    return Result(
        metrics={
            "psnr": summarize_psnr(records.psnr),
            **compute_detection_metrics(detection),
            **extra_metrics,
        },
        headline="bit_acc",
        tables={table_name: table},
        figures=figures,
        plots=plot_distortions(detection),
        notes=notes + extra_notes,
        provenance=provenance,
        outcomes=common.build_detection_outcomes(detection, records.files),
        models=[EvaluatedModel(codec.sha256)],
    )
