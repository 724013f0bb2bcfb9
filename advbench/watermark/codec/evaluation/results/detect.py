"""The result of `watermark_detect` with a tiled or article codec."""

from pathlib import Path

import numpy as np

from advbench.images import ImageSet
from advbench.results import EvaluatedModel, Result
from advbench.watermark.codec.evaluation.figures import plot_distortions
from advbench.watermark.codec.evaluation.metrics import (
    compute_detection_metrics,
    compute_set_metrics,
)
from advbench.watermark.codec.evaluation.records import DetectionRecords
from advbench.watermark.codec.evaluation.results import common
from advbench.watermark.codec.models.codec import Codec


def build_result(
    records: DetectionRecords, codec: Codec, data: ImageSet, data_sha256: str, run_directory: Path
) -> Result:
    """Publish each image's prediction in `samples`, and keep its scores in a secret table.

    The bit accuracy of a known, unwatermarked image is a linear equation in the key's bits, so as
    many such images as the key has bits reveal the watermark.
    """
    notes = []
    if records.has_enough_bits and len(data) > 1:
        detected_indices = np.flatnonzero(records.is_detected)
        example = f", such as {data.files[detected_indices[0]]}" if len(detected_indices) else ""
        notes.append(
            f"Detected in {len(detected_indices):,} of {len(data):,} images{example}; "
            f"see {run_directory / 'predictions.csv'}."
        )
    subject = "The set as a whole" if len(data) > 1 else data.files[0]
    notes += common.describe_set_detection(records, subject)
    notes.append("Keep predictions.csv private: the p-values of many images reveal the watermark.")
    notes.append(common.describe_source(data))

    predictions = common.build_detection_table(records, data.files)
    samples = {column: predictions[column] for column in ("file", "prediction")}
    return Result(
        metrics=compute_detection_metrics(records) | compute_set_metrics(records),
        headline="detection_rate" if records.has_enough_bits else "bit_acc",
        tables={"predictions": predictions, "samples": samples},
        plots=plot_distortions(records),
        notes=notes,
        provenance=common.build_provenance(codec, data, data_sha256),
        sensitivity={"predictions": "secret"},
        outcomes=common.build_detection_outcomes(records, data.files),
        models=[EvaluatedModel(codec.sha256)],
    )
