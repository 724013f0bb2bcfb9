"""The result of `antispoof_predict`."""

from pathlib import Path

from advbench.antispoof.evaluation.records import FacePrediction, MediaPredictions
from advbench.antispoof.evaluation.training_data import get_limitation
from advbench.antispoof.models.deep_tree import DeepTree
from advbench.results import CaptionedImage, EvaluatedModel, Result, Table
from advbench.results.statistics import compute_exact_proportion
from advbench.runs.provenance import hash_weights


def build_result(
    predictions: MediaPredictions, tree: DeepTree, root: Path, frame_count: int
) -> Result:
    """Report the `predictions` of `tree` for the files under `root`."""
    faces = predictions.faces
    limitation = get_limitation(tree.settings["training_data"])
    is_spoof = [face.prediction == "spoof" for face in faces if face.score is not None]
    scored_files = {face.file for face in faces if face.score is not None}
    # One row per file: that of its first face, or its "no face" row.
    has_face = [face.file in scored_files for face in faces if not face.face]
    metrics = limitation.add_caveats({"spoof_rate": compute_exact_proportion(is_spoof)})
    metrics["face_rate"] = compute_exact_proportion(has_face)

    table: Table = dict(zip(FacePrediction._fields, zip(*faces, strict=True), strict=True))
    table["caveat"] = [limitation.label] * len(faces)
    tables = {"predictions": table}
    notes = [
        *limitation.notes,
        f"A score above {tree.threshold:.3g} is a spoof. The threshold applies to cameras and "
        "lighting like those of the training data. A file without a face has no score, and neither "
        "has a face that is too small or too blurred.",
    ]
    if short_videos := predictions.short_videos:
        tables["short_videos"] = {"file": [*short_videos], "frames": [*short_videos.values()]}
        notes.append(
            f"{len(short_videos):,} of the videos gave fewer than {frame_count} frames, so they "
            "are very short or truncated. short_videos.csv lists them."
        )

    caption_suffix = f"; {limitation.label}" if limitation.label else ""
    gallery = {
        f"{face.file}, face {face.face}": [
            CaptionedImage(image, face.prediction, f"score {face.score:.3f}{caption_suffix}"),
            CaptionedImage(overlay, "spoof mask", f"leaf {face.leaf}"),
        ]
        for face, image, overlay in predictions.examples
    }
    galleries = {"Faces": gallery} if gallery else {}
    weights_hash = hash_weights(tree)
    return Result(
        metrics=metrics,
        headline="spoof_rate",
        tables=tables,
        figures=galleries,
        notes=notes,
        provenance={
            "model": {**tree.settings, "sha256": weights_hash},
            "data": {"source": root},
            "precision": "float32",
        },
        sensitivity=dict.fromkeys([*tables, *galleries], "personal"),
        models=[EvaluatedModel(weights_hash)],
    )
