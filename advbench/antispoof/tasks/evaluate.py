"""The experiment `antispoof_evaluate`: audit a checkpoint, a user's model or a table of scores."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from advbench.antispoof.data.dataset import LabeledSamples, LoadedFaceDataset
from advbench.antispoof.data.face_detection import CropSize
from advbench.antispoof.data.loading import FaceDataConfig
from advbench.antispoof.data.score_table import read_score_table
from advbench.antispoof.evaluation.audit import DetectorScores, HighScore, average_frames
from advbench.antispoof.evaluation.detectors import SpoofDetector
from advbench.antispoof.evaluation.results.evaluate import Audit, build_result
from advbench.antispoof.evaluation.training_data import Limitation, get_limitation, hash_subjects
from advbench.antispoof.models.base import TrainingData
from advbench.antispoof.models.deep_tree import DeepTree
from advbench.antispoof.models.user_model import UserModelConfig
from advbench.errors import check_argument
from advbench.images.distortions import parse_distortions
from advbench.results import Result
from advbench.runs import Run
from advbench.runs.provenance import hash_weights
from advbench.runtime.seeding import seed_everything

Split = Literal["train", "dev", "test"]


def select_mode(scores: object) -> str:
    """The entry of `_modes_` for the config value `scores`."""
    return "detector" if scores is None else "scores"


def evaluate_detector(
    *,
    run: Run,
    data: FaceDataConfig,
    model: UserModelConfig,
    checkpoint: Path | None = None,
    threshold: float | None = None,
    split: Split | None = None,
    distortions: list[str] | None = None,
) -> Result:
    """Measure the error rates of `checkpoint`, or else of `model`, on the labeled `data`.

    Args:
        threshold: On the scale of the scores. None is the checkpoint's; `model` has none.
        split: An official split of the dataset. None is all files.
        distortions: Each is applied separately, to whole frames before face detection.
    """
    problem = "its keys are in model.*; for a module class, set model.module"
    check_argument(isinstance(model, UserModelConfig), "model._target_", problem)
    problem = "set it, or model.checkpoint for your own model, or scores for a CSV file"
    check_argument(checkpoint or model.is_set, "checkpoint", problem)
    problem = "conflicts with the keys in model.*, which describe your own model; remove either"
    check_argument(not (checkpoint and model.is_set), "checkpoint", problem)
    check_argument(data.path is not None, "data.path", "set it to a labeled dataset")
    chains = parse_distortions(distortions or [])

    description: dict[str, Any]
    if checkpoint:
        problem = f"must be from 0 to 1, like the checkpoint's scores, got {threshold}"
        check_argument(0 <= (threshold or 0) <= 1, "threshold", problem)
        tree = DeepTree.load(checkpoint).to(run.device)
        description = {**tree.settings, "sha256": hash_weights(tree)}
        tree = tree.at_precision("float32")
        threshold = float(tree.threshold) if threshold is None else threshold
        detector = SpoofDetector(tree.size, lambda x: tree.read(x).score, "spoof", threshold)
    else:
        user_model = model.load(run.device)
        classifier = user_model.classifier
        description = {"name": classifier.name, "sha256": hash_weights(classifier)}
        size = CropSize(user_model.size, model.margin, model.resampling)
        detector = SpoofDetector(size, user_model.score_faces, user_model.high_score, threshold)

    data = replace(data, limited_split=split)
    dataset = data.load(detector.size)
    assert dataset.detections is not None
    mask, split_notes = _select_split(dataset.detections, split)
    files = dataset.detections[mask]
    clean = detector.score_files(files, dataset)
    distorted = {}
    for name, chain in chains.items():
        seed_everything(run.seed)  # A distortion's draws do not depend on those before it.
        distorted[name] = detector.score_distorted_files(files, data, chain)

    if checkpoint:
        limitation = get_limitation(tree.settings["training_data"])
        model_notes = _describe_overlap(tree.settings["training_data"], dataset)
    else:
        limitation = Limitation()
        model_notes = user_model.build_notes()
    notes = [*model_notes, *dataset.notes, *split_notes]
    direction_key = None if checkpoint else "model.live_class, the preprocessing"
    audit = Audit(clean, dataset.source, notes, direction_key, distorted, description, limitation)
    return build_result(audit)


def evaluate_score_table(
    *,
    run: Run,
    scores: Path,
    threshold: float | None = None,
    split: Split | None = None,
    high_score: HighScore = "spoof",
    live_label: str | bool | None = None,
) -> Result:
    """Measure the error rates of the scores in the CSV file `scores`.

    Args:
        threshold: On the scale of the scores. A score that equals it is classified as live.
        split: A value of the table's column `split`. None is all rows.
        high_score: The class that a high score indicates.
        live_label: The label of live files. None accepts words such as live and real.
    """
    table = read_score_table(scores, None if live_label is None else str(live_label))
    mask, split_notes = _select_split(table.files, split)
    files = table.files[mask]
    values = average_frames(files.file, table.frame_files, table.frame_scores)
    clean = DetectorScores(files, values, high_score, threshold)
    return build_result(Audit(clean, str(scores), [*table.notes, *split_notes], "high_score"))


def _select_split(files: LabeledSamples, split: Split | None) -> tuple[np.ndarray, list[str]]:
    """The boolean mask of the `files` in `split`, and the notes on that selection."""
    names = ", ".join(sorted(set(files.split.tolist()) - {""}))
    if split is None:
        note = f"All splits were evaluated ({names}); set split to select one."
        return np.ones(len(files), bool), [note] if names else []
    mask = files.split == split
    problem = f"the data has no split {split}; it has {names or 'none, so remove the key'}"
    check_argument(mask.any(), "split", problem)
    notes = [f"Only the split {split} was evaluated."]
    if count := len(np.intersect1d(files.subject[mask], files.subject[~mask])):
        notes.append(
            f"{count:,} of its subjects are in another split too, so the metrics are optimistic "
            "for a model that was trained on that."
        )
    return mask, notes


def _describe_overlap(training_data: TrainingData | None, dataset: LoadedFaceDataset) -> list[str]:
    """Whether a checkpoint with this `training_data` has seen the subjects of `dataset`."""
    if training_data is None or training_data["synthetic_faces"]:
        return []
    if training_data["subjects_sha256"] == hash_subjects(dataset.faces.subject):
        return [
            "The checkpoint was trained on this dataset's subjects. Unless split selects only its "
            "test subjects, the metrics are optimistic, and are no evidence about new people."
        ]
    return [
        "This dataset's subjects are not the same set as in training. If it shares people with "
        "the training data, or was one of several training sets, the metrics are optimistic."
    ]
