"""The result of `paper/side_channel`."""

import numpy as np

from advbench.results import Metric, Result, Table
from advbench.results.statistics import compute_exact_proportion
from advbench.sidechannel.attacks.weights.staged_cpa import RecoveredWeight
from advbench.sidechannel.data.dataset import TraceSet
from advbench.sidechannel.evaluation.metrics import compute_relative_error, count_equal_bits
from advbench.sidechannel.evaluation.results.cpa_weights import MODEL_MISFIT_NOTE, describe_traces


def build_result(
    weight: RecoveredWeight, data: TraceSet, trace_count: int, true_weights: np.ndarray | None
) -> Result:
    """`true_weights` are those of all first-layer neurons on the attacked input, if available."""
    stages = weight.stages
    correlations = [float(stage.best_curve[stage.sample]) for stage in stages]
    peak = abs(correlations[-1]) if weight.is_leaking else None
    metrics = {
        "cpa_correlation": Metric(peak, trace_count, better="lower"),
        "recovered": compute_exact_proportion([True] if weight.is_known else [], better="lower"),
    }
    notes = describe_traces(data, trace_count)
    if not weight.is_leaking:
        notes.append(MODEL_MISFIT_NOTE)
    elif not weight.is_known:
        notes.append(
            "The weight is unknown: the best guess fits no better than nearby floats. That is no "
            "evidence that it is safe. A stage selected wrong bits, or the leakage model does not "
            "fit these traces."
        )
    elif data.simulated:
        notes.append(f"The simulated weight was recovered as {weight.estimate!s}.")
    if true_weights is not None and weight.is_leaking:
        neuron = int(np.abs(true_weights - weight.estimate).argmin()) if weight.is_known else 0
        pair = weight.estimate, true_weights[neuron]
        metrics["exact_bits"] = Metric(float(count_equal_bits(*pair)), 1, better="lower")
        metrics["relative_error"] = Metric(compute_relative_error(*pair), 1)
        notes.append(f"The best guess is scored against the weight of neuron {neuron}.")
    elif true_weights is not None:
        metrics["exact_bits"] = Metric(None, 0, better="lower")
        metrics["relative_error"] = Metric(None, 0)
    table: Table = {
        "stage": [stage.name for stage in stages],
        "correlation": np.round(correlations, 4).tolist(),
        "margin": [round(stage.margin, 4) for stage in stages],
        "sample": [stage.sample + data.first_sample for stage in stages],
    }
    plots = {}
    for number, stage in enumerate(stages, start=1):
        curves = {
            "best rejected guess": stage.rejected_curve,
            "best guess": np.abs(stage.best_curve),
        }
        plots[f"CPA {number}: {stage.name}"] = data.plot_over_time("|correlation|", curves)
    return Result(
        metrics,
        headline="cpa_correlation",
        tables={"samples": table},
        plots=plots,
        notes=notes,
        provenance={"data": data.describe()},
    )
