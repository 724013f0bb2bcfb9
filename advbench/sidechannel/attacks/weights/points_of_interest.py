"""The POIs of a neuron's intermediate values, and the Hamming weights that are observed there."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from advbench.sidechannel.attacks.weights.neuron_search import (
    IntermediateValue,
    NeuronHypothesis,
    Operation,
)
from advbench.sidechannel.attacks.weights.operand_search import (
    MIN_TRACES,
    PEAK_HALF_WIDTH,
    get_peak_window,
)
from advbench.sidechannel.attacks.weights.regression import fit_least_squares
from advbench.sidechannel.distinguishers.pearson import compute_z_score, correlate
from advbench.sidechannel.models.hamming_weight import MANTISSA_MASK, WORD_MASK, count_set_bits

# The z-score of a POI.
MIN_POI_Z_SCORE = 5.0
# Peaks per intermediate value, and their height as a fraction of the highest.
MAX_POI_PEAKS = 4
MIN_PEAK_RATIO = 0.7
# Traces. With fewer, a filter or a separate regression would overfit the noise.
MIN_FIT_TRACES = 200
LOW_BITS_MASK = np.uint32(3)
SIGN_EXPONENT_MASK = WORD_MASK ^ MANTISSA_MASK


class RelativeSlope(NamedTuple):
    """The leakage per bit of some bits, divided by that of the middle mantissa bits.

    `value` is 1 if the hypothesis predicts these bits, and 0 if it does not. `precision` is the
    inverse of its variance.
    """

    value: float
    precision: float


def compute_slope_interval(slopes: Sequence[RelativeSlope]) -> tuple[float, float]:
    """Their weighted mean ± 2 standard errors. Bits that never vary show no misfit, and give 1."""
    precision = sum(slope.precision for slope in slopes)
    if not precision:
        return 1.0, 1.0
    mean = sum(slope.value * slope.precision for slope in slopes) / precision
    half_width = 2 / precision**0.5
    return mean - half_width, mean + half_width


@dataclass(frozen=True)
class PointOfInterest:
    """The leakage of one intermediate value. The scalars describe its least noisy peak.

    Attributes:
        correlation: Signed, between the Hamming weight and the trace at `sample`.
        observed_leakage: (N, peaks) estimates of the centered Hamming weight, from the traces.
        noise_variance: Of these estimates, in bits².
        branches: (N,) the code path that a software floating-point addition would take.
        low_bits: For the last two mantissa bits, which fit only if the value is bit-exact.
        sign_exponent: For the first nine bits, which fit only if the scale is right.
    """

    sample: int
    correlation: float
    observed_leakage: np.ndarray
    noise_variance: float
    branches: np.ndarray
    low_bits: RelativeSlope
    sign_exponent: RelativeSlope

    def compute_log_likelihoods(self, values: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """(guesses,) log-likelihoods of (guesses, len(indices)) `values` in the traces `indices`.

        Each branch gets its own offset, gain and noise. If a branch is misaligned, its observation
        is of another instruction, and would favor whichever guess is closest to that one's level.
        """
        hypotheses = count_set_bits(values).T
        branches = self.branches[indices]
        counts = np.bincount(branches)
        # Rare branches are merged into the most frequent one.
        branches = np.where(counts[branches] < MIN_FIT_TRACES // 4, counts.argmax(), branches)
        log_likelihoods = np.zeros(len(values))
        for branch in np.unique(branches):
            members = np.flatnonzero(branches == branch)
            if len(members) > 3:
                correlations = correlate(
                    hypotheses[members], self.observed_leakage[indices[members]]
                )
                z_scores = compute_z_score(np.maximum(correlations, 0), len(members) - 2)
                log_likelihoods += (z_scores**2).sum(1) / 2
        return log_likelihoods


# By term and operation.
PointsOfInterest = dict[tuple[int, Operation], PointOfInterest]


def correlate_mantissa(traces: np.ndarray, intermediate: IntermediateValue) -> np.ndarray:
    """The (samples,) correlation with the Hamming weight of the mantissa, in the active traces."""
    is_active = intermediate.is_active
    if is_active.sum() < 3:
        return np.zeros(traces.shape[1])
    hypothesis = count_set_bits(intermediate.values[is_active, None], MANTISSA_MASK)
    return correlate(hypothesis, traces[is_active])[0]


def get_neuron_window(neuron: NeuronHypothesis) -> slice:
    """The samples that can hold the POIs of `neuron`."""
    padding = (neuron.last_sample - neuron.first_sample) // 2 + 2 * PEAK_HALF_WIDTH
    return slice(max(neuron.first_sample - padding, 0), neuron.last_sample + padding)


def find_points_of_interest(traces: np.ndarray, neuron: NeuronHypothesis) -> PointsOfInterest:
    """The POI of each intermediate value of `neuron` that leaks significantly."""
    window = get_neuron_window(neuron)
    points = {}
    for term, operation, values, _ in neuron.compute_intermediates():
        indices = np.flatnonzero((neuron.operands[term] != 0) & (values != 0))
        if len(indices) < MIN_TRACES:
            continue
        branches = _classify_branches(values, neuron.operands[term] * neuron.parameters[term])
        hypothesis = count_set_bits(values[indices, None])
        hypotheses = np.column_stack([hypothesis, _center_by_group(hypothesis, branches[indices])])
        curve, within_branch_curve = correlate(hypotheses, traces[indices, window])
        peaks = [
            _fit_point(traces, values, window.start + offset, float(curve[offset]), branches)
            for offset in _find_peaks(within_branch_curve)
            if compute_z_score(within_branch_curve[offset], len(indices)) > MIN_POI_Z_SCORE
        ]
        if peaks:
            # Software floating point also leaks the sum before rounding, a close but inexact fit.
            best = min(peaks, key=lambda peak: peak.noise_variance)
            max_variance = 2 * best.noise_variance
            observed = [p.observed_leakage for p in peaks if p.noise_variance < max_variance]
            points[term, operation] = replace(best, observed_leakage=np.hstack(observed))
    return points


def _find_peaks(curve: np.ndarray) -> list[int]:
    """The indices of the highest local extrema that have the sign of the global one."""
    heights = curve * np.sign(curve[np.abs(curve).argmax()])
    padded = np.pad(heights, 1)
    is_local_maximum = (heights >= padded[:-2]) & (heights > padded[2:])
    peaks = np.flatnonzero(is_local_maximum & (heights > MIN_PEAK_RATIO * heights.max()))
    return peaks[np.argsort(-heights[peaks])[:MAX_POI_PEAKS]].tolist()


def _classify_branches(sums: np.ndarray, addends: np.ndarray) -> np.ndarray:
    """0 to 15 by normalization shift, larger operand and signs; 16 and 17 for a zero operand."""
    totals = sums - addends
    shifts = np.frexp(sums)[1] - np.frexp(np.maximum(np.abs(totals), np.abs(addends)))[1]
    is_total_larger = np.abs(totals) > np.abs(addends)
    is_subtraction = totals * addends < 0
    branches = 4 * (shifts.clip(-2, 1) + 2) + 2 * is_total_larger + is_subtraction
    return np.select([addends == 0, totals == 0], [16, 17], branches)


def _fit_point(
    traces: np.ndarray, values: np.ndarray, sample: int, correlation: float, branches: np.ndarray
) -> PointOfInterest:
    """Fit the linear filter around `sample` that best estimates the Hamming weight of `values`."""
    is_active = values != 0
    # A wider filter could include the previous instruction, which may hold the unrounded sum.
    half_width = int(is_active.sum() >= MIN_FIT_TRACES)
    power = traces[:, get_peak_window(sample, half_width)].astype(np.float64)
    masks = (LOW_BITS_MASK, SIGN_EXPONENT_MASK, WORD_MASK)
    hypotheses = np.column_stack([count_set_bits(values[is_active], mask) for mask in masks])

    # Without centering by branch, the filter would separate branches instead of Hamming weights.
    low_bits, sign_exponent, word = _center_by_group(hypotheses, branches[is_active]).T
    centered_power = _center_by_group(power[is_active], branches[is_active])
    taps = fit_least_squares(centered_power, word)
    filtered = np.einsum("ij,j->i", centered_power, taps)
    # Least squares shrinks the estimate; this gain restores its unit of one bit.
    gain = np.var(word) / max(np.mean(filtered * word), 1e-12)
    filtered *= gain
    noise_variance = max(float(np.var(filtered - word)), 1e-3)
    observed = np.einsum("ij,j->i", power - power[is_active].mean(0), gain * taps)
    observed = observed[:, None].astype(np.float32)

    design = np.column_stack([low_bits, sign_exponent, word - low_bits - sign_exponent])
    *slopes, middle_slope = fit_least_squares(design, filtered)
    middle_slope = max(middle_slope, 1e-3)
    relative_slopes = [
        RelativeSlope(
            slope / middle_slope, middle_slope**2 * np.square(bits).sum() / noise_variance
        )
        for slope, bits in zip(slopes, (low_bits, sign_exponent), strict=True)
    ]
    return PointOfInterest(
        sample, correlation, observed, noise_variance, branches, *relative_slopes
    )


def _center_by_group(columns: np.ndarray, groups: np.ndarray) -> np.ndarray:
    sums = np.column_stack([np.bincount(groups, column) for column in columns.T])
    means = sums / np.maximum(np.bincount(groups), 1)[:, None]
    return columns - means[groups]
