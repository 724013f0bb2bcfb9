"""CPA on a layer's outputs: which activation function the device computes, and when."""

import numpy as np

from advbench.sidechannel.attacks.weights.operand_search import MIN_TRACES, MIN_Z_SCORE
from advbench.sidechannel.distinguishers.pearson import compute_z_score, correlate
from advbench.sidechannel.models.hamming_weight import count_set_bits
from advbench.sidechannel.models.mlp import Activation, apply_activation

# Mantissa bits above a math library's rounding errors, and below those that the magnitude predicts.
MIDDLE_BITS_MASK = np.uint32(0x7FF8)
# A fraction of an output's peak correlation, which marks the onset of its leakage.
ONSET_RATIO = 0.85


def identify_activation(traces: np.ndarray, sums: np.ndarray) -> Activation:
    """The function whose outputs on the (neurons, N) `sums` leak.

    ReLU's outputs are the sums themselves, so it is the default if no other function's leak.
    """
    best: Activation = "relu"
    best_z_score = MIN_Z_SCORE
    for activation in ("sigmoid", "tanh"):
        z_score = np.median([_compute_z_score(traces, total, activation) for total in sums])
        if z_score > best_z_score:
            best = activation
            best_z_score = z_score
    return best


def find_activation_end(traces: np.ndarray, outputs: np.ndarray) -> int:
    """The sample by which each of the (neurons, N) `outputs` that leaks has first leaked."""
    curves = np.abs(correlate(count_set_bits(outputs.T), traces))
    is_leaking = compute_z_score(curves.max(1), len(traces)) > MIN_Z_SCORE
    onsets = np.argmax(curves > ONSET_RATIO * curves.max(1, keepdims=True), axis=1)
    return int(onsets[is_leaking].max(initial=0))


def _compute_z_score(traces: np.ndarray, total: np.ndarray, activation: Activation) -> float:
    # In this range the functions are neither nearly linear nor saturated.
    indices = np.flatnonzero((np.abs(total) > 0.25) & (np.abs(total) < 3))
    if len(indices) < MIN_TRACES:
        return 0.0
    outputs = apply_activation(activation, total[indices, None])
    curve = correlate(count_set_bits(outputs, MIDDLE_BITS_MASK), traces[indices])
    return float(compute_z_score(np.abs(curve).max(), len(indices)))
