"""The plots of the weight recovery and of the activation classifier."""

import numpy as np

from advbench.results import Heatmap, Lines
from advbench.results.metric_plots import plot_metric_curves
from advbench.results.statistics import estimate_proportion
from advbench.sidechannel.attacks.weights.points_of_interest import correlate_mantissa
from advbench.sidechannel.attacks.weights.recovery import RecoveredLayer, RecoveredNetwork
from advbench.sidechannel.data.dataset import TraceSet
from advbench.sidechannel.evaluation.metrics import compute_recovery_metrics
from advbench.sidechannel.evaluation.records import ActivationTrainingRecords
from advbench.sidechannel.models.mlp import MlpParameters

MAX_PLOTTED_NEURONS = 16
MAX_PLOTTED_CLASSES = 32


def plot_recovery_curve(recoveries: list[RecoveredNetwork], secret: MlpParameters | None) -> Lines:
    """The recovery rates against the trace count, from `recoveries` in ascending order of it."""
    points = [compute_recovery_metrics(recovery, secret) for recovery in recoveries]
    names = [name for name in ("leaking", "recovered", "bit_exact") if name in points[0]]
    curves: dict[str, list[float]] = {
        name: [point[name].value or 0.0 for point in points] for name in names
    }
    counts = [len(recovery.traces) for recovery in recoveries]
    return Lines("traces", "fraction of parameters", counts, curves, log_x=True)


def plot_layer_correlations(layer: RecoveredLayer, data: TraceSet) -> Lines:
    """For each neuron, the largest correlation of any of its intermediate values over time."""
    curves = {}
    for row, neuron in list(layer.neurons.items())[:MAX_PLOTTED_NEURONS]:
        intermediates = neuron.hypothesis.compute_intermediates()
        correlations = [correlate_mantissa(neuron.traces, value) for value in intermediates]
        curves[f"neuron {row}"] = np.abs(correlations).max(0)
    return data.plot_over_time("|correlation|", curves)


def plot_confusion_matrix(
    predictions: np.ndarray, labels: np.ndarray, columns: list[str]
) -> Heatmap:
    """From (N,) predicted and true class names. `columns` are the possible predictions."""
    rows = np.unique(labels)[:MAX_PLOTTED_CLASSES].tolist()
    counts = [[np.sum(predictions[labels == row] == column) for column in columns] for row in rows]
    return Heatmap("prediction", "true activation", columns, rows, counts)


def plot_noise_curve(records: ActivationTrainingRecords) -> Lines:
    """The test accuracy and the rejection rate against the added noise."""
    is_correct = np.array(
        [p.labels.numpy() == records.test_labels for p in records.by_noise.values()]
    )
    is_unknown = np.array([p.is_unknown.numpy() for p in records.by_noise.values()])
    outcomes = {
        "correct": is_correct & ~is_unknown,
        "correct under forced choice": is_correct,
        "unknown": is_unknown,
    }
    metrics = {name: [*map(estimate_proportion, rows)] for name, rows in outcomes.items()}
    x_label = "added noise, in multiples of the traces' noise"
    return plot_metric_curves(x_label, "fraction of traces", list(records.by_noise), metrics)
