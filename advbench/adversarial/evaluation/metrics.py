"""From per-sample records to metrics. docs/adversarial.md defines each one."""

import math
from collections.abc import Iterable

import numpy as np

from advbench.adversarial.evaluation.estimates import (
    add_caveat,
    add_data_caveats,
    estimate_clustered_mean,
    estimate_rate,
)
from advbench.adversarial.evaluation.records import AttackRecords, Evaluation, Predictions
from advbench.results import Metric
from advbench.results.statistics import estimate_bounded_mean

# The float32 error of a distance between two images.
RELATIVE_TOLERANCE = 1e-5
ABSOLUTE_TOLERANCE = 2e-7


def get_predictions_by_suffix(records: AttackRecords) -> dict[str, Predictions]:
    """By the suffix of metric and column names: none for the source, "/NAME" for a target."""
    return {"": records.source} | {f"/{name}": model for name, model in records.targets.items()}


def compute_metrics(evaluation: Evaluation) -> dict[str, Metric]:
    """Each model's rates, and then the size of the perturbations."""
    metrics = {}
    for suffix, predictions in get_predictions_by_suffix(evaluation.records).items():
        for name, metric in compute_rates(evaluation.records, predictions).items():
            metrics[name + suffix] = add_data_caveats(metric, evaluation.data)
    metrics |= _compute_perturbation_metrics(evaluation)
    return {
        name: metric if name.startswith("clean_") else add_attack_caveats(metric, evaluation)
        for name, metric in metrics.items()
    }


def is_score_based_only(evaluation: Evaluation) -> bool:
    """Whether a score-based attack ran on a model that allows no gradient attack."""
    return evaluation.attack.is_score_based and not evaluation.source.is_differentiable


def add_attack_caveats(metric: Metric, evaluation: Evaluation) -> Metric:
    """For a metric that depends on the strength of the attack."""
    return add_caveat(metric, "score_based_only") if is_score_based_only(evaluation) else metric


def compute_rates(records: AttackRecords, model: Predictions) -> dict[str, Metric]:
    """One model's accuracies, and the attack's success among the images that it got right."""
    subjects = records.subjects
    was_correct = records.is_clean_correct(model)
    is_correct = model.prediction == records.labels
    is_untested = records.is_untested(model)
    rates = {
        "clean_accuracy": estimate_rate(was_correct, subjects, better="higher"),
        "robust_accuracy": estimate_rate(
            is_correct, subjects, untested=is_untested, better="higher"
        ),
        "success_rate": estimate_rate(
            ~is_correct, subjects, mask=was_correct, untested=is_untested, better="lower"
        ),
    }
    if records.target_labels is not None:
        is_target_class = model.prediction == records.target_labels
        rates["targeted_success_rate"] = estimate_rate(
            is_target_class,
            subjects,
            mask=was_correct & (records.target_labels != records.labels),
            untested=records.no_gradient & ~is_target_class,
            better="lower",
        )
    return rates


def compute_accuracy_by_step(records: AttackRecords, step_count: int) -> list[float]:
    """The source's robust accuracy after 0 to `step_count` steps of an attack with early exit."""
    exit_steps = np.where(records.is_robust(records.source), step_count + 1, records.steps)
    return [float((exit_steps > step).mean()) for step in range(step_count + 1)]


def compute_perturbation_norms(
    clean_uint8: np.ndarray, adversarial: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The L∞ and L2 norms for pixel values in [0, 1], each of shape (N,).

    Both arguments have shape (N, H, W, C). `adversarial` is uint8, or float32 in [0, 1].
    """
    if adversarial.dtype != np.uint8:
        adversarial = adversarial * 255
    differences = np.subtract(adversarial, clean_uint8, dtype=np.float32)
    differences = differences.reshape(len(differences), -1)
    linf = np.abs(differences).max(1).astype(np.float64)
    l2 = np.sqrt(np.square(differences).sum(1, dtype=np.float64))
    return linf / 255, l2 / 255


def snap_to_radii(distances: np.ndarray, radii: Iterable[float]) -> np.ndarray:
    """Replace each distance that equals one of `radii` up to float32 error by that radius."""
    for radius in radii:
        is_equal = np.isclose(distances, radius, RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE)
        distances = np.where(is_equal, radius, distances)
    return distances


def _compute_perturbation_metrics(evaluation: Evaluation) -> dict[str, Metric]:
    records = evaluation.records
    ball = evaluation.attack.ball
    sample_count = len(records.labels)
    max_l2 = ball.eps * math.sqrt(evaluation.dimension_count) if ball.norm == "linf" else ball.eps
    distances = np.minimum(records.l2, max_l2)
    if records.subjects is None:
        mean_l2 = estimate_bounded_mean(distances, lower=0, upper=max_l2)
    else:
        mean_l2 = estimate_clustered_mean(distances, records.subjects, max_l2)
    metrics = {
        "effective_eps": Metric(ball.eps, sample_count),
        "linf": Metric(float(records.linf.max()), sample_count),
        "l2": mean_l2,
        "l2_max": Metric(float(records.l2.max()), sample_count),
    }
    if records.no_gradient.any():
        metrics["no_gradient_rate"] = estimate_rate(records.no_gradient, records.subjects)
    return metrics
