"""Decide among scales that correlate equally, by comparison with neurons of certain scale."""

from typing import NamedTuple

import numpy as np

from advbench.sidechannel.attacks.weights.points_of_interest import (
    MIN_FIT_TRACES,
    correlate_mantissa,
)
from advbench.sidechannel.attacks.weights.refinement import SCALE_TOLERANCE, RefinedNeuron
from advbench.sidechannel.attacks.weights.scale_search import SCALES, predict_scaled_leakage
from advbench.sidechannel.models.hamming_weight import count_set_bits

# Additions of reference neurons that the regression of the mean power needs.
MIN_REFERENCE_ADDITIONS = 6
# Bits. A mean power this close to the predicted one never excludes a scale.
POWER_TOLERANCE = 0.4
# A neuron's plausible magnitude, as a multiple of the largest reference neuron's.
MIN_MAGNITUDE_RATIO = 2.0**-14
MAX_MAGNITUDE_RATIO = 2.0**4
# Samples before a POI that are searched for the previous instruction.
LOOKBACK_SAMPLES = 64


class _AdditionStatistics(NamedTuple):
    """Means over the traces, for one addition.

    Attributes:
        power: At its POI, in trace units.
        previous_power: At the previous instruction, in trace units.
        hamming_weights: Of the sum, under each of the neuron's tied scales.
        slope: In trace units per bit.
    """

    power: float
    previous_power: float
    hamming_weights: np.ndarray
    slope: float
    is_bias: bool


def disambiguate_scales(neurons: list[RefinedNeuron], references: list[RefinedNeuron]) -> None:
    """Restrict the tied scales of `neurons` in place. `references` have a certain scale."""
    if not neurons or not references:
        return
    _restrict_by_mean_power(neurons, references)
    # An exponent's Hamming weight can repeat exactly, 8, 16 or 32 octaves away.
    max_magnitude = max(reference.hypothesis.magnitude for reference in references)
    for neuron in neurons:
        ratios = np.abs(neuron.scales) * (neuron.hypothesis.magnitude / max_magnitude)
        is_plausible = (ratios > MIN_MAGNITUDE_RATIO) & (ratios < MAX_MAGNITUDE_RATIO)
        if is_plausible.any():
            neuron.restrict_scales(is_plausible)


def _restrict_by_mean_power(neurons: list[RefinedNeuron], references: list[RefinedNeuron]) -> None:
    """A sum of constant sign correlates equally when negated, but its power differs by one bit."""
    additions = [addition for neuron in references for addition in _measure_additions(neuron)]
    if len(additions) < MIN_REFERENCE_ADDITIONS:
        return
    slope = float(np.median([addition.slope for addition in additions]))

    def build_regression(additions: list[_AdditionStatistics]) -> tuple[np.ndarray, np.ndarray]:
        """The covariates, and the (additions, scales) power that the sum leaves over, in bits."""
        design = [[1, each.is_bias, each.previous_power / slope] for each in additions]
        baselines = [each.power / slope - each.hamming_weights for each in additions]
        return np.array(design), np.array(baselines)

    design, baselines = build_regression(additions)
    coefficients = np.linalg.lstsq(design, baselines)[0]
    degrees_of_freedom = len(design) - design.shape[1]
    noise_variance = np.square(baselines - design @ coefficients).sum() / degrees_of_freedom
    inverse_gram = np.linalg.pinv(design.T @ design)
    for neuron in neurons:
        if additions := _measure_additions(neuron):
            design, baselines = build_regression(additions)
            errors = np.abs((baselines - design @ coefficients).mean(0))
            leverage = design.mean(0) @ inverse_gram @ design.mean(0)
            variance = noise_variance * (1 / len(additions) + leverage) + 1e-3
            # If no scale is within three standard errors, the regression does not apply.
            if errors.min() < max(POWER_TOLERANCE, 3 * np.sqrt(variance)):
                negative_log_likelihoods = errors**2 / (2 * variance)
                limit = negative_log_likelihoods.min() + SCALE_TOLERANCE
                neuron.restrict_scales(
                    (negative_log_likelihoods < limit) | (errors < POWER_TOLERANCE)
                )


def _measure_additions(neuron: RefinedNeuron) -> list[_AdditionStatistics]:
    additions = []
    for intermediate in neuron.hypothesis.compute_intermediates()[1:]:
        term, operation, values, is_active = intermediate
        point = neuron.points.get((term, "sum"))
        if point is None or operation != "sum" or is_active.sum() < MIN_FIT_TRACES:
            continue
        # Time runs backward from the POI. The previous instruction is where the correlation halves.
        window = slice(max(point.sample - LOOKBACK_SAMPLES, 0), point.sample + 1)
        reversed_traces = neuron.traces[:, window][:, ::-1]
        curve = np.abs(correlate_mantissa(reversed_traces, intermediate))
        lag = np.argmax(curve < curve[0] / 2)
        power, previous_power = reversed_traces[is_active][:, [0, lag]].astype(np.float64).T
        slope = np.polyfit(count_set_bits(values[is_active]).astype(np.float64), power, 1)[0]
        by_scale = predict_scaled_leakage(values[is_active]).mean(0)[np.isin(SCALES, neuron.scales)]
        is_bias = term == neuron.hypothesis.bias_term
        additions.append(
            _AdditionStatistics(power.mean(), previous_power.mean(), by_scale, slope, is_bias)
        )
    return additions
