"""Whether the traces confirm the leakage model: the Hamming weight of float32 results.

The search returns its best hypotheses on any device whose power depends on its inputs. Integer
arithmetic, Hamming-distance leakage and plain copies all produce significant ghost peaks, so no
estimate is reported until one neuron fits the model in a way that these cannot imitate.
"""

import numpy as np

from advbench.sidechannel.attacks.weights.neuron_search import NeuronHypothesis
from advbench.sidechannel.attacks.weights.operand_search import MIN_RESIDUAL_SCATTER
from advbench.sidechannel.attacks.weights.refinement import MIN_LOG_ODDS, RefinedNeuron
from advbench.sidechannel.attacks.weights.regression import compute_residuals
from advbench.sidechannel.distinguishers.pearson import compute_z_score, correlate
from advbench.sidechannel.models.hamming_weight import (
    MANTISSA_MASK,
    WORD_MASK,
    count_set_bits,
    multiply_add,
)

# The z-score of the partial correlation of a specific leak.
MIN_PARTIAL_Z_SCORE = 5.0
# The partial correlation, as a fraction of the ordinary one. It is about 0.9 for an exact value.
MIN_CORRELATION_RATIO = 0.3
# Terms, from the start of a neuron, whose sums must leak specifically.
TESTED_TERM_COUNT = 3
# Factors that keep a value's leading 4 to 10 bits and scramble the others.
DECOY_FACTORS = 1 + np.outer([1, -1], np.pi / 4 * 2.0 ** -np.arange(4, 11)).ravel()
# Distinct values of an input that counts as quantized.
MAX_QUANTIZED_LEVELS = 256
# These bits are zero in an integer of up to 12 bits, at any power-of-two scale.
LOW_MANTISSA_MASK = np.uint32(0xFFF)


def confirms_model(neuron: RefinedNeuron) -> bool:
    """Whether the neuron's last bits are certain, or its first sums leak specifically.

    Quantized inputs need both.
    """
    hypothesis = neuron.hypothesis
    confidences = neuron.compute_confidences()
    certain_terms = {term for term in confidences if confidences[term].log_odds > MIN_LOG_ODDS}
    if _starts_with_power_of_two(hypothesis):
        certain_terms.discard(hypothesis.order[0])
    is_certain = len(certain_terms) >= 2 and neuron.is_confident()
    terms = hypothesis.order[:TESTED_TERM_COUNT]
    if _has_quantized_input(hypothesis):
        # With a weight of few bits nothing is rounded, and integer arithmetic fits equally well.
        is_rounded = count_set_bits(hypothesis.parameters[terms[0]], LOW_MANTISSA_MASK) > 0
        are_weights_certain = certain_terms | {hypothesis.bias_term} >= set(terms)
        is_eligible = bool(is_rounded and is_certain and are_weights_certain)
    elif is_certain:
        return True
    else:
        is_eligible = len(terms) == TESTED_TERM_COUNT and hypothesis.bias_term not in terms[:-1]
    return is_eligible and all(_is_sum_specific(neuron, index) for index in range(len(terms)))


def is_suspected_ghost(neuron: RefinedNeuron) -> bool:
    """Whether the neuron's first product is weak evidence, and its other terms add too little."""
    hypothesis = neuron.hypothesis
    is_weak = _has_quantized_input(hypothesis) or _starts_with_power_of_two(hypothesis)
    return is_weak and not confirms_model(neuron)


def is_specific_leak(
    power: np.ndarray,
    total: np.ndarray,
    operand: np.ndarray,
    factor: np.float32,
    *,
    fused: bool = False,
    mask: np.uint32 = MANTISSA_MASK,
) -> bool:
    """Whether (N,) `power` leaks the `mask` bits of `total + operand × factor` specifically.

    The leak must remain after regressing out each bit of `total` and `operand`, the result's other
    bits, and the results of nearby factors. Equal results count as one observation.
    """
    results = multiply_add(total, operand, factor, fused=fused)
    decoy_factors = (factor * DECOY_FACTORS).astype(np.float32)[:, None]
    decoys = count_set_bits(multiply_add(total, operand, decoy_factors, fused=fused), MANTISSA_MASK)
    operand_bits = np.unpackbits(np.column_stack([total, operand]).view(np.uint8), axis=1)
    covariates = np.column_stack(
        [operand_bits, decoys.T, count_set_bits(results, WORD_MASK ^ mask)]
    )
    is_varying = np.ptp(covariates, axis=0) > 0
    design = np.column_stack([np.ones(len(results)), covariates[:, is_varying]])
    degrees_of_freedom = len(np.unique(results)) - design.shape[1] - 1
    if degrees_of_freedom < 1:
        return False

    targets = np.column_stack([count_set_bits(results, mask), power]).astype(np.float64)
    targets -= targets.mean(0)
    residuals = compute_residuals(design, targets)
    if np.square(residuals[:, 0]).sum() < MIN_RESIDUAL_SCATTER:
        return False
    correlation = correlate(targets[:, :1], targets[:, 1:]).item()
    partial = correlate(residuals[:, :1], residuals[:, 1:]).item()
    is_retained = partial * correlation > MIN_CORRELATION_RATIO * correlation**2
    return bool(is_retained and compute_z_score(partial, degrees_of_freedom) > MIN_PARTIAL_Z_SCORE)


def _is_sum_specific(neuron: RefinedNeuron, index: int) -> bool:
    """Whether the running sum leaks specifically after the term at `index` of the order."""
    hypothesis = neuron.hypothesis
    term = hypothesis.order[index]
    point = neuron.points.get((term, "sum"))
    if point is None:
        return False
    operand = hypothesis.operands[term]
    total = hypothesis.compute_sum(index)
    is_active = operand != 0
    if index > 0:
        is_active &= total != 0
    return is_specific_leak(
        neuron.traces[is_active, point.sample],
        total[is_active],
        operand[is_active],
        hypothesis.parameters[term],
        fused=hypothesis.fused,
    )


def _starts_with_power_of_two(hypothesis: NeuronHypothesis) -> bool:
    """A product with ±2ᵏ has the mantissa of its input, which leaks when it is loaded."""
    return not count_set_bits(hypothesis.parameters[hypothesis.order[0]], MANTISSA_MASK)


def _has_quantized_input(hypothesis: NeuronHypothesis) -> bool:
    """On few input levels, many weights fit by chance, and sums imitate integer accumulators."""
    operand = hypothesis.operands[hypothesis.order[0]]
    values = operand[operand != 0]
    level_counts = np.unique(values, return_counts=True)[1]
    has_few_levels = len(level_counts) <= MAX_QUANTIZED_LEVELS and np.median(level_counts) > 1
    return bool(has_few_levels or not count_set_bits(values, LOW_MANTISSA_MASK).any())
