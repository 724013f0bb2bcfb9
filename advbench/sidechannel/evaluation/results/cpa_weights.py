"""The result of `cpa_weights`, and the content of its `recovered.json`."""

from dataclasses import replace
from typing import Any

import numpy as np

from advbench.results import Result, Table
from advbench.sidechannel.attacks.weights.recovery import RecoveredLayer, RecoveredNetwork
from advbench.sidechannel.data.dataset import TraceSet
from advbench.sidechannel.evaluation.figures import plot_layer_correlations, plot_recovery_curve
from advbench.sidechannel.evaluation.metrics import (
    compare_outputs,
    compute_recovery_metrics,
    compute_relative_error,
    count_equal_bits,
    match_true_parameters,
)
from advbench.sidechannel.models.mlp import MlpParameters

MODEL_MISFIT_NOTE = (
    "The leakage model does not fit these traces: no result of a float32 multiplication with the "
    "inputs was confirmed to leak its Hamming weight. Nothing was measured, so this is no evidence "
    "that the weights are safe. Possible causes: integer arithmetic, Hamming-distance leakage, "
    "inputs that do not belong to the traces, too few traces, noise, or a countermeasure."
)
ARITHMETIC_NAMES = {True: "fused multiply-add", False: "multiply, then add", None: "unknown"}


def build_result(
    recovery: RecoveredNetwork,
    subset_recoveries: list[RecoveredNetwork],
    data: TraceSet,
    inputs: np.ndarray,
    secret: MlpParameters | None,
    *,
    is_activation_inferred: bool,
) -> Result:
    """How well each parameter leaks, without its value.

    Args:
        recovery: From all usable traces.
        subset_recoveries: From `recover_from_subsets`, or empty.
        data: The trace set.
        inputs: The (N, inputs) inputs of the usable traces.
        secret: The true network, if it is available.
        is_activation_inferred: Whether the attack had to identify the activation.
    """
    metrics = compute_recovery_metrics(recovery, secret)
    if secret is not None:
        metrics |= compare_outputs(recovery, secret, inputs)
    device = {
        "arithmetic": ARITHMETIC_NAMES[recovery.fused if recovery.known_count else None],
        "alignment": recovery.alignment or "none",
        "activation": recovery.activation or "unknown",
    }
    notes = describe_traces(data, len(inputs))
    if recovery.leaking_count:
        notes += _describe_recovery(recovery, device["arithmetic"], is_activation_inferred)
    else:
        # Without a confirmed leakage model nothing was measured, and 0% would suggest safety.
        metrics = {name: replace(m, value=None, n=0, ci95=None) for name, m in metrics.items()}
        notes.append(MODEL_MISFIT_NOTE)

    plots = {}
    curve_recoveries = []
    if subset_recoveries:
        curve_recoveries = [*reversed(subset_recoveries), recovery]
        plots["Recovery against the number of traces"] = plot_recovery_curve(
            curve_recoveries, secret
        )
    for index, layer in enumerate(recovery.layers):
        if layer.neurons:
            title = f"Layer {index}: correlation with the mantissas of each neuron's results"
            plots[title] = plot_layer_correlations(layer, data)
    return Result(
        metrics,
        headline="leaking" if recovery.leaking_count and not recovery.known_count else "recovered",
        tables={"samples": _build_table(recovery, curve_recoveries, secret, data.first_sample)},
        plots=plots,
        notes=notes,
        provenance={"data": data.describe(), "device_under_test": device},
    )


def serialize_recovery(recovery: RecoveredNetwork) -> dict[str, Any]:
    """The known values, and None for the others. Unordered neurons are listed under `unplaced`."""
    weights = []
    biases = []
    unordered_neurons = []
    for index, layer in enumerate(recovery.layers):
        values = layer.estimates.astype(object)
        values[~layer.known] = None
        if not layer.is_ordered:
            unordered_neurons += [
                {"layer": index, "weights": values[row, :-1].tolist(), "bias": values[row, -1]}
                for row in layer.neurons
            ]
            values[:] = None
        weights.append(values[:, :-1].tolist())
        biases.append(values[:, -1].tolist())
    return {
        "sizes": recovery.network().sizes,
        "weights": weights,
        "biases": biases,
        "activation": recovery.activation,
        "unplaced": unordered_neurons,
    }


def describe_traces(data: TraceSet, used_count: int) -> list[str]:
    """Notes on the trace set, of which the attack used `used_count` traces."""
    notes = [data.summarize()]
    if used_count < len(data):
        notes.append(f"Traces excluded for a fixed input: {len(data) - used_count:,}.")
    return notes


def _build_table(
    recovery: RecoveredNetwork,
    curve_recoveries: list[RecoveredNetwork],
    secret: MlpParameters | None,
    first_sample: int,
) -> Table:
    """One row per parameter."""
    true_matrices = match_true_parameters(recovery, secret) if secret else None
    rows = []
    for index, layer in enumerate(recovery.layers):
        for (neuron, term), estimate in np.ndenumerate(layer.estimates):
            confidence = layer.confidences.get((neuron, term))
            row: dict[str, Any] = {
                "layer": index,
                "neuron": neuron if layer.is_ordered else None,
                "parameter": "bias" if term == layer.known.shape[1] - 1 else f"weight {term}",
                "status": "partial" if confidence else "unknown",
                "correlation": confidence and round(confidence.correlation, 4),
                "margin": confidence and round(confidence.margin, 5),
                "log_odds": confidence and round(confidence.log_odds, 1),
                "sample": confidence and confidence.sample + first_sample,
                "traces_needed": None,
            }
            if layer.known[neuron, term]:
                row["status"] = "known"
                counts = [
                    len(subset.traces)
                    for subset in curve_recoveries
                    if _has_known_value(subset.layers[index], term, estimate)
                ]
                row["traces_needed"] = min(counts, default=None)
            if true_matrices:
                true_value = true_matrices[index][neuron, term]
                row["exact_bits"] = confidence and int(count_equal_bits(estimate, true_value))
                row["relative_error"] = confidence and compute_relative_error(estimate, true_value)
            rows.append(row)
    return {column: [row[column] for row in rows] for column in rows[0]}


def _has_known_value(layer: RecoveredLayer, term: int, value: np.float32) -> bool:
    """Match by value, because with fewer traces the neurons and their inputs may be unordered."""
    matches = layer.known & (layer.estimates == value)
    return bool(matches[:, term].any() if layer.is_ordered else matches.any())


def _describe_recovery(
    recovery: RecoveredNetwork, arithmetic: str, is_activation_inferred: bool
) -> list[str]:
    total_count = sum(layer.known.size for layer in recovery.layers)
    known_count = recovery.known_count
    notes = [
        f"{known_count} of {total_count} parameters are known to the last bit, "
        f"{recovery.leaking_count - known_count} are partial, and "
        f"{total_count - recovery.leaking_count} are unknown."
    ]
    if not known_count:
        notes.append(
            "The parameters leak, but the traces confirm no value to the last bit: the leakage "
            "model fits only in part, or there are too few traces. Partial values may be wrong."
        )
    notes.append(f"Arithmetic: {arithmetic}. Alignment: {recovery.alignment or 'none'}.")
    if is_activation_inferred and recovery.activation == "relu":
        notes.append("No output of a sigmoid or a tanh leaks, so ReLU is assumed.")
    elif is_activation_inferred and recovery.activation:
        notes.append(f"The activation is {recovery.activation}.")
    unordered = [str(index) for index, layer in enumerate(recovery.layers) if not layer.is_ordered]
    if unordered and known_count:
        notes.append(
            f"The traces do not give the order of the neurons in layer {', '.join(unordered)}. "
            "They count as recovered, and recovered.json lists them under unplaced."
        )
    notes.append(
        "recovered.json has the known values. network.pt also has the partial ones, and zeros for "
        "the rest."
    )
    if known_count < total_count:
        notes.append(
            "The outputs of network.pt may therefore differ widely from the device's. A parameter "
            "that was not recovered may still leak to a stronger attack."
        )
    return notes
