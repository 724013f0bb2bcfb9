"""The components that the results of `antispoof_train` and `antispoof_zero_shot` share."""

from collections.abc import Iterable, Mapping

import numpy as np

from advbench.antispoof.data.dataset import LIVE, LabeledSamples, LoadedFaceDataset
from advbench.antispoof.data.splits import DataSplits
from advbench.antispoof.evaluation.calibration import Calibration
from advbench.antispoof.evaluation.records import ClassifiedFiles, SplitEvaluation
from advbench.antispoof.evaluation.training_data import SYNTHETIC_FACES
from advbench.results import Metric, SampleOutcomes, Table
from advbench.results.statistics import compute_exact_proportion

# Scores within this range of each other indicate a collapsed model.
MIN_SCORE_RANGE = 1e-3


def combine_metrics(
    error_rates: dict[str, Metric], non_response: dict[str, Metric], dataset: LoadedFaceDataset
) -> dict[str, Metric]:
    """Add the detector's rates, or the caveat for synthetic faces, which have no detector.

    Each non-response rate follows its error rate, or comes last if its type has none.
    """
    if dataset.detections is None:
        return SYNTHETIC_FACES.add_caveats(error_rates)
    metrics = {}
    for name, metric in error_rates.items():
        metrics[name] = metric
        non_response_name = name.replace("pcer", "pnrr", 1)  # apcer/TYPE gives apnrr/TYPE.
        if non_response_name in non_response:
            metrics[non_response_name] = non_response[non_response_name]
    metrics |= non_response
    metrics["face_rate"] = compute_exact_proportion(dataset.detections.has_face)
    return metrics


def build_prediction_table(evaluation: SplitEvaluation) -> Table:
    """One row per test file."""
    scores = evaluation.scores
    return _build_label_table(scores) | {
        "prediction": np.where(scores.score > evaluation.threshold, "spoof", "live").tolist(),
        "score": scores.score.tolist(),
        "leaf": evaluation.predictions.leaf[scores.first_frame].tolist(),
    }


def build_no_face_tables(dataset: LoadedFaceDataset) -> dict[str, Table]:
    """The table `no_face`, if any file of any split has no usable face."""
    files = dataset.detections
    if files is None or files.has_face.all():
        return {}
    files = files[~files.has_face]
    return {"no_face": _build_label_table(files) | {"reason": files.reason.tolist()}}


def build_outcomes(evaluations_by_id_prefix: Mapping[str, ClassifiedFiles]) -> SampleOutcomes:
    """Whether each test file was misclassified. Stored runs have the same sample ids."""
    evaluations = evaluations_by_id_prefix.values()
    sample_ids = [
        sample_id
        for prefix, evaluation in evaluations_by_id_prefix.items()
        for sample_id in prefix + evaluation.scores.file + "\n" + evaluation.scores.category
    ]
    is_error = np.concatenate([~evaluation.is_correct for evaluation in evaluations])
    categories = np.concatenate([evaluation.scores.category for evaluation in evaluations])
    subjects = np.concatenate([evaluation.scores.subject for evaluation in evaluations])
    values = {
        "bpcer" if category == LIVE else f"apcer/{category}": np.ma.masked_where(
            categories != category, is_error
        ).tolist()
        for category in np.unique(categories)
    }
    # Each evaluation has the same weight, as in the means of `antispoof_zero_shot`.
    weights = np.hstack([_compute_rate_weights(e) for e in evaluations]) / len(evaluations)
    apcer_terms, bpcer_terms = weights * is_error
    names, subject_indices = np.unique(subjects, return_inverse=True)
    subject_terms = {
        name: dict(zip(names.tolist(), np.bincount(subject_indices, terms).tolist(), strict=True))
        for name, terms in (("acer", (apcer_terms + bpcer_terms) / 2), ("apcer", apcer_terms))
    }
    return SampleOutcomes(sample_ids, values, subjects.tolist(), subject_terms)


def _compute_rate_weights(evaluation: ClassifiedFiles) -> np.ndarray:
    """Shape (2, files): each file's weight in the worst type's APCER, and in the BPCER."""
    scores = evaluation.scores
    type_masks = [scores.category == spoof_type for spoof_type in scores.spoof_types]
    worst_mask = min(type_masks, key=lambda mask: evaluation.is_correct[mask].mean())
    masks = np.array([worst_mask, scores.category == LIVE])
    return masks / masks.sum(1, keepdims=True)


def build_notes(
    evaluations: Iterable[SplitEvaluation],
    dataset: LoadedFaceDataset,
    splits: DataSplits,
    calibration: Calibration,
) -> list[str]:
    """The notes on the data, the splits and the threshold."""
    origin = "real" if dataset.faces.is_spoof.any() else "simulated"
    return [
        *build_data_notes(evaluations, dataset),
        f"Tested on {origin} spoofs, from {dataset.source}. {describe_splits(splits)} Rates are "
        "over files, and intervals apply to new subjects. The APCER of a test is that of its worst "
        "type.",
        *calibration.build_notes(splits.dev),
    ]


def build_data_notes(
    evaluations: Iterable[SplitEvaluation], dataset: LoadedFaceDataset
) -> list[str]:
    """The limitations of the data, and a warning about a collapsed model."""
    notes = list(SYNTHETIC_FACES.notes) if dataset.is_synthetic else []
    if any(np.ptp(e.scores.score) < MIN_SCORE_RANGE for e in evaluations):
        notes.append("Every face gets nearly the same score: the model has learned nothing.")
    notes += dataset.notes
    if build_no_face_tables(dataset):
        notes.append(
            "Files without a face are in no error rate. bpnrr and apnrr are their fractions of the "
            "test subjects' live and spoof files; no_face.csv lists those of all subjects."
        )
    return notes


def describe_splits(splits: DataSplits) -> str:
    train_count, dev_count, test_count = (len(set(faces.subject)) for faces in splits)
    return (
        f"Subjects: {train_count} for training, {dev_count} for the threshold, {test_count} for "
        f"the test. Spoof types in the training split: {', '.join(splits.train.spoof_types)}."
    )


def list_subjects(splits: DataSplits) -> dict[str, list[str]]:
    return {name: np.unique(faces.subject).tolist() for name, faces in splits._asdict().items()}


def describe_data(dataset: LoadedFaceDataset, subjects: Mapping[str, object]) -> dict[str, object]:
    """The entry `data` of the provenance, with the `subjects` of each split."""
    return {
        "source": dataset.source,
        "sha256": dataset.faces.compute_sha256(),
        "simulated": not dataset.faces.is_spoof.any(),
        "subjects": subjects,
    }


def _build_label_table(files: LabeledSamples) -> Table:
    return {
        "file": files.file.tolist(),
        "subject": files.subject.tolist(),
        "kind": files.category.tolist(),
    }
