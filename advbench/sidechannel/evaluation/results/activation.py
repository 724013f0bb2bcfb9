"""The results of `activation_train` and `activation_predict`."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from advbench.results import EvaluatedModel, Metric, Plot, Result, SampleOutcomes, Table
from advbench.results.statistics import estimate_proportion
from advbench.runs.provenance import hash_weights
from advbench.sidechannel.data.dataset import TraceSet
from advbench.sidechannel.evaluation.figures import plot_confusion_matrix, plot_noise_curve
from advbench.sidechannel.evaluation.records import ActivationRecords, ActivationTrainingRecords
from advbench.sidechannel.models.activation_classifier import UNKNOWN, ActivationClassifier


def build_training_result(
    records: ActivationTrainingRecords, model: ActivationClassifier, data: TraceSet
) -> Result:
    """The accuracy on the test split, also under added noise and without rejection."""
    splits = records.splits
    classes = np.array(model.classes)
    predictions = records.by_noise[0]
    is_correct = predictions.labels.numpy() == records.test_labels
    metrics = {
        "forced_choice_accuracy": estimate_proportion(is_correct, better="lower"),
        "pure_noise_rejected": estimate_proportion(records.pure_noise.is_unknown, better="higher"),
    }
    notes = []
    if records.unsupported_labels:
        notes.append(
            "On validation traces the model does not recognize "
            f"{', '.join(classes[records.unsupported_labels])} significantly better than chance, "
            "so it predicts unknown instead. That is no evidence that the activation does not "
            "leak; more traces or epochs may reveal it."
        )
    notes.append(
        f"Traces: {len(splits.training):,} for training, {len(splits.validation):,} to calibrate "
        f"the threshold for unknown, and {len(splits.test):,} for these metrics. Compressed "
        f"{model.compression}:1, their noise has a standard deviation of {records.noise_std:.3g}."
    )
    return _build_result(
        ActivationRecords(
            predictions, splits.test, classes[records.test_labels], np.arange(len(splits.test))
        ),
        model,
        data,
        table_name="samples",
        extra_notes=notes,
        extra_metrics=metrics,
        extra_plots={"Accuracy against added noise": plot_noise_curve(records)},
        has_accuracy=len(records.unsupported_labels) < len(classes),
    )


def build_prediction_result(
    records: ActivationRecords, model: ActivationClassifier, data: TraceSet
) -> Result:
    """The accuracy if the traces have labels, else the fraction that each class receives."""
    notes = []
    if duplicate_count := len(data) - len(records.scored_indices):
        notes.append(f"{duplicate_count:,} traces are duplicates, which the metrics count once.")
    if data.sample_count > model.input_length:
        notes.append(f"Only the first {model.input_length:,} samples were used; see data.window.")
    if data.describe()["sha256"] == model.training_metadata.get("data_sha256"):
        notes.append("The model was trained on these traces, so they are not a test set.")
    return _build_result(records, model, data, table_name="predictions", extra_notes=notes)


def _build_result(
    records: ActivationRecords,
    model: ActivationClassifier,
    data: TraceSet,
    *,
    table_name: str,
    extra_notes: list[str],
    extra_metrics: Mapping[str, Metric] = {},
    extra_plots: Mapping[str, Plot] = {},
    has_accuracy: bool = True,
) -> Result:
    """What both tasks report. Without `has_accuracy`, `accuracy` is null rather than 0%."""
    predictions = records.predictions
    labels = records.label_names
    scored = records.scored_indices
    is_unknown = predictions.is_unknown.numpy()
    names = np.where(is_unknown, UNKNOWN, np.array(model.classes)[predictions.labels.numpy()])
    file_name = Path(data.source).name
    table: Table = {
        "file": [file_name] * len(names),
        "trace": records.trace_indices.tolist(),
        "prediction": names.tolist(),
        "score": [round(probability, 6) for probability in predictions.probabilities.tolist()],
        "distance": [round(distance, 3) for distance in predictions.distances.tolist()],
    }
    notes = [data.summarize()]
    plots = {}
    outcomes = None
    if labels is None:
        metrics = {
            f"share/{name}": estimate_proportion(names[scored] == name) for name in model.classes
        }
    else:
        if unseen_classes := sorted(set(labels.tolist()) - set(model.classes)):
            notes.append(
                f"The model has no class {', '.join(unseen_classes[:8])}, so unknown is the "
                f"correct prediction for its traces. Its classes are {', '.join(model.classes)}."
            )
        expected = np.where(np.isin(labels, model.classes), labels, UNKNOWN)
        is_correct = (names == expected)[scored].tolist() if has_accuracy else []
        metrics = {"accuracy": estimate_proportion(is_correct, better="lower")}
        if has_accuracy:
            ids = [f"{file_name}\n{records.trace_indices[i]}\n{labels[i]}" for i in scored]
            outcomes = SampleOutcomes(ids, {"accuracy": is_correct})
        table["label"] = labels.tolist()
        plots["Confusion matrix"] = plot_confusion_matrix(names, labels, [*model.classes, UNKNOWN])
    metrics["unknown_rate"] = estimate_proportion(is_unknown[scored])
    sha256 = hash_weights(model)
    return Result(
        {**metrics, **extra_metrics},
        headline="unknown_rate" if labels is None else "accuracy",
        tables={table_name: table},
        plots={**plots, **extra_plots},
        notes=notes + extra_notes,
        provenance={"data": data.describe(), "model": {"sha256": sha256}},
        outcomes=outcomes,
        models=[EvaluatedModel(sha256)],
    )
