"""CPA for the scale ±2ᵏ of a neuron, which changes its signs and exponents but no mantissa."""

import numpy as np

from advbench.sidechannel.distinguishers.pearson import compute_z_score, correlate
from advbench.sidechannel.models.hamming_weight import MANTISSA_BITS, MANTISSA_MASK, count_set_bits

# Samples, those that correlate best with the mantissa, at which the scales are compared.
MAX_SCALE_SAMPLES = 16

_SCALE_OCTAVES = np.tile(np.arange(-126, 127), 2)
_SCALE_SIGNS = np.repeat([0, 1], len(_SCALE_OCTAVES) // 2)
SCALES = np.ldexp(1 - 2 * _SCALE_SIGNS.astype(np.float32), _SCALE_OCTAVES)

_SIGNS, _EXPONENTS = np.divmod(np.arange(512)[:, None], 256)
# The Hamming weight of the sign and exponent after scaling, indexed by [those nine bits, scale].
_SIGN_EXPONENT_LEAKAGE = (
    np.bitwise_count(_EXPONENTS + _SCALE_OCTAVES) + (_SIGNS ^ _SCALE_SIGNS)
).astype(np.int8)


def predict_scaled_leakage(values: np.ndarray) -> np.ndarray:
    """(N, scales) Hamming weights of (N,) non-zero `values` under each of `SCALES`."""
    leakage = _SIGN_EXPONENT_LEAKAGE[values.view(np.uint32) >> MANTISSA_BITS]
    return leakage + count_set_bits(values, MANTISSA_MASK)[:, None]


def score_scales(values: np.ndarray, traces: np.ndarray, is_active: np.ndarray) -> np.ndarray:
    """For each of `SCALES`, its log-likelihood ratio against the mantissa alone at its best sample.

    It is a ratio because software floating point also leaks bare mantissas, which fit any scale.
    A scale under which `values` would overflow or underflow gets −∞.

    Args:
        values: (N,) float32 intermediate values.
        traces: (N, samples) around their POI.
        is_active: The (N,) mask of the traces to use.
    """
    if is_active.sum() < 3:
        return np.zeros(len(SCALES))
    values = values[is_active]
    traces = traces[is_active]
    mantissa_leakage = count_set_bits(values[:, None], MANTISSA_MASK)
    curve = np.abs(correlate(mantissa_leakage, traces)[0])
    peaks = np.argsort(-curve)[:MAX_SCALE_SAMPLES]
    peaks = peaks[curve[peaks] >= curve.max() / 2]
    hypotheses = np.hstack([mantissa_leakage, predict_scaled_leakage(values)])
    log_likelihoods = compute_z_score(correlate(hypotheses, traces[:, peaks]), len(values)) ** 2 / 2
    scores = (log_likelihoods[1:] - log_likelihoods[0]).max(1)
    low, high = np.quantile(np.log2(np.abs(values)), [0.01, 1])
    is_representable = (low + _SCALE_OCTAVES > -126) & (high + _SCALE_OCTAVES < 127)
    return np.where(is_representable, scores, -np.inf)


def select_scale(scales: np.ndarray, magnitude: np.float32) -> np.float32:
    """Of tied `scales`, the one that brings `magnitude` closest to 1."""
    octaves = np.log2(np.abs(scales)) + np.log2(float(magnitude))
    return np.float32(scales[np.abs(octaves).argmin()])
