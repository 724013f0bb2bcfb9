"""The parts of a result that describe any attack evaluation."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from advbench.adversarial.attacks.base import Attack
from advbench.adversarial.data.class_order import convert_to_data_order
from advbench.adversarial.evaluation.metrics import get_predictions_by_suffix, is_score_based_only
from advbench.adversarial.evaluation.records import AttackRecords, Evaluation
from advbench.images import ImageSet
from advbench.models.classifier import Classifier, fingerprint_source
from advbench.models.ensemble import has_shared_member
from advbench.results import Gallery, SampleOutcomes, Table
from advbench.runs.provenance import hash_weights


def build_sample_table(evaluation: Evaluation) -> Table:
    """The columns of `samples.csv`."""
    records = evaluation.records
    columns = {
        "subject": records.subjects,
        "label": records.labels,
        "target": records.target_labels,
    }
    for suffix, model in get_predictions_by_suffix(records).items():
        # Only confidences are rounded, as distances are compared with budgets.
        columns[f"clean_prediction{suffix}"] = model.clean_prediction
        columns[f"clean_confidence{suffix}"] = model.clean_confidence.astype(float).round(6)
        columns[f"prediction{suffix}"] = model.prediction
        columns[f"confidence{suffix}"] = model.confidence.astype(float).round(6)
    columns |= {
        "linf": records.linf,
        "l2": records.l2,
        "steps": records.steps,
        "no_gradient": records.no_gradient,
        **records.diagnostics,
    }
    table: Table = {"file": evaluation.data.files[: len(evaluation.data)]}
    return table | {name: values.tolist() for name, values in columns.items() if values is not None}


def build_figures(evaluation: Evaluation) -> dict[str, Gallery]:
    return {"examples": evaluation.examples} if evaluation.examples else {}


def build_outcomes(
    data: ImageSet, labels: np.ndarray, values: Mapping[str, np.ndarray]
) -> SampleOutcomes | None:
    """None for secret data, as outcomes reach the dashboard, and for ambiguous file names.

    `values` has boolean arrays by metric name, with the samples outside that metric masked.
    """
    sample_ids = [f"{file}\n{label}" for file, label in zip(data.files, labels, strict=False)]
    if data.sensitivity == "secret" or len(set(sample_ids)) < len(sample_ids):
        return None
    subjects = [] if data.subjects is None else [*map(str, data.subjects[: len(data)])]
    return SampleOutcomes(sample_ids, {k: v.tolist() for k, v in values.items()}, subjects)


def build_attack_outcomes(
    evaluation: Evaluation, values: Mapping[str, np.ndarray] | None = None
) -> SampleOutcomes | None:
    """The outcomes `values`, or else those behind each model's accuracies and success rates.

    The sample ids have the data's class indices, so that they do not depend on the model's order.
    """
    records = evaluation.records
    labels = convert_to_data_order(evaluation.data, evaluation.class_names, records.labels)
    return build_outcomes(evaluation.data, labels, values or compute_outcome_values(records))


def compute_outcome_values(records: AttackRecords) -> dict[str, np.ndarray]:
    """The `values` of `build_outcomes`, for each model's accuracies and success rates.

    A sample that is untested for a metric is masked, as its outcome is unknown.
    """
    values = {}
    for suffix, model in get_predictions_by_suffix(records).items():
        was_correct = records.is_clean_correct(model)
        is_successful = model.prediction != records.labels
        is_untested = records.is_untested(model)
        values[f"clean_accuracy{suffix}"] = was_correct
        values[f"robust_accuracy{suffix}"] = np.ma.masked_where(is_untested, ~is_successful)
        values[f"success_rate{suffix}"] = np.ma.masked_where(
            ~was_correct | is_untested, is_successful
        )
        if records.target_labels is not None:
            is_excluded = ~was_correct | (records.target_labels == records.labels)
            is_target_class = model.prediction == records.target_labels
            is_excluded |= records.no_gradient & ~is_target_class
            values[f"targeted_success_rate{suffix}"] = np.ma.masked_where(
                is_excluded, is_target_class
            )
    return values


def find_white_box_targets(evaluation: Evaluation) -> list[str]:
    """The names of the targets that share weights with the source."""
    targets = evaluation.targets.items()
    return [name for name, target in targets if has_shared_member(evaluation.source, target)]


def build_notes(evaluation: Evaluation) -> list[str]:
    """What was run, and what limits the interpretation of its metrics."""
    attack = evaluation.attack
    notes = [_summarize_attack(attack, evaluation.source)]
    if is_score_based_only(evaluation):
        notes.append(
            f"Only a score-based attack ran (Square Attack, up to {attack.steps} queries), because "
            "the model has no gradients. A gradient attack may find a much lower robust accuracy."
        )
    if not attack.ball.quantize:
        notes.append(
            "The images were not rounded to 8 bits (quantize=false), and may no longer be "
            "adversarial once they are saved as image files."
        )
    if no_gradient_count := int(evaluation.records.no_gradient.sum()):
        notes.append(
            f"The attack had no usable gradient or scores for {no_gradient_count} images; see "
            "no_gradient in samples.csv. Those that are still classified correctly count neither "
            "as robust nor as successfully attacked, and the intervals allow for both."
        )
    if evaluation.is_stochastic:
        handling = (
            "the attack averaged over its draws (EOT)"
            if attack.uses_eot
            else "single gradients overstate such a model's robustness; use experiment=robustness"
        )
        notes.append(f"A model's output is random. Each prediction is a new draw, and {handling}.")
    notes += [*evaluation.notes, *evaluation.data.notes]
    for model in (evaluation.source, *evaluation.targets.values()):
        if model.trained_on == fingerprint_source(evaluation.data.source):
            notes.append(
                f"{model.name} was trained on these images, so its metrics are optimistic; set "
                "data.path to the test.h5 of its run, or to other test images."
            )
    return notes


def describe_evaluation(evaluation: Evaluation) -> dict[str, Any]:
    """The provenance of an evaluation, except for its source model."""
    data = evaluation.data
    return {
        "attack": _describe_attack(evaluation.attack),
        "random_output": evaluation.is_stochastic,
        "gradients": _describe_gradients(evaluation),
        "targets": {name: describe_model(model) for name, model in evaluation.targets.items()},
        "data": {
            "source": data.source,
            "images": len(data),
            "labels": "model-labelled" if data.labels is None else "given",
            "sha256": evaluation.data_sha256,
        },
    }


def describe_model(model: Classifier) -> dict[str, Any]:
    """The provenance of a model: its name, the hash of its weights, and its preprocessing."""
    return {
        "name": model.name,
        "sha256": hash_weights(model),
        **asdict(model.preprocessing),
        "mean": [round(value, 6) for value in model.mean.flatten().tolist()],
        "std": [round(value, 6) for value in model.std.flatten().tolist()],
    }


def _summarize_attack(attack: Attack, source: Classifier) -> str:
    ball = attack.ball
    goal = "Targeted" if attack.targeted else "Untargeted"
    budget = f"L∞ ε = {255 * ball.eps:.4g}/255" if ball.norm == "linf" else f"L2 ε = {ball.eps:.4g}"
    if not np.isclose(ball.eps, ball.requested_eps, rtol=1e-3):
        budget += f" ({ball.requested_eps:g}, rounded down to a multiple of 1/255)"
    summary = f"{goal} {type(attack).__name__} on {source.name}, {budget}"
    if attack.searches_epsilon:  # An epsilon search has no single step count.
        return f"{summary}."
    if attack.steps == 1:
        return f"{summary}, one step."
    qualifier = "up to " if attack.early_exit else ""
    return f"{summary}, {qualifier}{attack.steps} steps."


def _describe_gradients(evaluation: Evaluation) -> Mapping[str, Any] | str:
    if not evaluation.source.is_differentiable:
        return "none"
    if evaluation.source.gradient_network is not None:
        return evaluation.gradient_models or "the converted model"
    return evaluation.gradient_models or "the unmodified model"


def _describe_attack(attack: Attack) -> dict[str, Any]:
    return {
        "name": type(attack).__name__,
        "norm": attack.ball.norm,
        "effective_eps": attack.ball.eps,
        **attack.describe_steps(),
        "pixels": "8-bit" if attack.ball.quantize else "float",
    }
