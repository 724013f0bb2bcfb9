"""Find the neurons of one layer, and the order in which the device computes them."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import batched, islice

import numpy as np

from advbench.sidechannel.attacks.weights.neuron_search import NeuronHypothesis, extend_seed
from advbench.sidechannel.attacks.weights.operand_search import (
    COMPARABLE_RATIO,
    MIN_SLOPE_RATIO,
    MIN_TRACES,
    MIN_Z_SCORE,
    PEAK_HALF_WIDTH,
    Candidate,
    OperandSearch,
)
from advbench.sidechannel.attacks.weights.points_of_interest import correlate_mantissa
from advbench.sidechannel.distinguishers.pearson import compute_z_score
from advbench.sidechannel.models.hamming_weight import MANTISSA_MASK

# Seeds that yield no neuron before an input is abandoned: for the first input, and for the others.
MAX_FIRST_INPUT_FAILURES = 8
MAX_OTHER_INPUT_FAILURES = 2
# Candidate products per input and neuron.
PRODUCTS_PER_NEURON = 100
# ULPs within which two mantissas count as the same weight.
MANTISSA_TOLERANCE = 256
# The longest interval between consecutive neurons, as a multiple of the median interval.
MAX_INTERVAL_RATIO = 1.8
# The distance of a neuron from a multiple of the loop's period, as a fraction of that period.
MAX_PHASE_ERROR = 0.15
# The z-score at which a neuron's sum also leaks at the POI of another neuron.
MIN_SHUFFLING_Z_SCORE = 4


def find_neurons(
    traces: np.ndarray,
    operands: np.ndarray,
    neuron_count: int,
    start: int,
    accept: Callable[[NeuronHypothesis], bool],
) -> None:
    """Pass hypotheses to `accept` until it has accepted `neuron_count`, or the seeds run out.

    One more is passed if it is complete and strong, which shows that `neuron_count` is too small.

    Args:
        traces: (N, samples).
        operands: As in `NeuronHypothesis`.
        neuron_count: The width of the layer.
        start: The first sample to search.
        accept: Returns whether a hypothesis is a neuron, and not a ghost peak.
    """
    neurons: list[NeuronHypothesis] = []
    seeds: list[Candidate] = []
    max_gap = 2 * (traces.shape[1] - start) // min(neuron_count, len(operands)) + 1
    input_terms = np.flatnonzero(np.count_nonzero(operands[:-1], axis=1) >= MIN_TRACES).tolist()
    full_term_count = len(input_terms) + 1

    def try_seed(term: int, seed: Candidate, min_terms: int = 2) -> bool:
        neuron = extend_seed(traces, operands, term, seed, max_gap)
        is_new = len(neuron.order) >= min_terms and not any(map(neuron.is_multiple_of, neurons))
        is_accepted = is_new and accept(neuron)
        if is_accepted:
            neurons.append(neuron)
            seeds.append(seed)
        return is_accepted

    for term in input_terms:
        is_first_input = term == input_terms[0]
        max_failures = MAX_FIRST_INPUT_FAILURES if is_first_input else MAX_OTHER_INPUT_FAILURES
        failed_samples: list[int] = []
        products = OperandSearch(traces, operands[term]).find_products(start)
        products = _rank_products(products, PRODUCTS_PER_NEURON * neuron_count)
        for seed in _filter_seeds(products, term, neurons, seeds):
            if len(neurons) >= neuron_count:
                typical_correlation = np.median([accepted.correlation for accepted in seeds])
                if seed.correlation > COMPARABLE_RATIO * typical_correlation:
                    try_seed(term, seed, full_term_count)
                break
            # At most two seeds may fail within ±1 sample: one POI yields many ghost peaks.
            nearby_failures = sum(abs(seed.sample - sample) <= 1 for sample in failed_samples)
            if nearby_failures < 2 and not try_seed(term, seed):
                failed_samples.append(seed.sample)
            if len(failed_samples) == max_failures:
                break
        if is_first_input:
            # The scan cannot tell a first weight of ±2ᵏ from the input's load, so a weight of 1 is
            # tried at the start of the layer and after each neuron.
            starts = sorted([start, *(neuron.last_sample for neuron in neurons)])
            while starts and 0 < len(neurons) < neuron_count:
                seed = replace(seeds[0], value=np.float32(1), sample=starts.pop(0))
                if try_seed(term, seed, full_term_count):
                    starts.insert(0, neurons[-1].last_sample)
        if len(neurons) >= neuron_count:
            return


def _rank_products(products: Iterator[Candidate], limit: int) -> Iterator[Candidate]:
    """The significant ones of the first `limit` products, by descending correlation per batch.

    The coarse scan ranks ghost peaks high, so its order is corrected after extend-and-prune.
    """
    for batch in batched(islice(products, limit), max(limit // 8, 32), strict=False):
        significant = [product for product in batch if product.z_score > MIN_Z_SCORE]
        yield from sorted(significant, key=lambda product: -product.correlation)


def _filter_seeds(
    products: Iterator[Candidate],
    term: int,
    neurons: list[NeuronHypothesis],
    seeds: list[Candidate],
) -> Iterator[Candidate]:
    """The `products` that `neurons` do not explain. The caller extends it and `seeds` meanwhile."""
    deferred = []
    for product in products:
        if seeds and product.slope / seeds[0].slope < MIN_SLOPE_RATIO:
            continue
        matches = [n for n in neurons if _have_same_mantissa(n.parameters[term], product.value)]
        if not matches:
            yield product
        elif not any(
            match.first_sample - PEAK_HALF_WIDTH
            <= product.sample
            <= match.last_sample + PEAK_HALF_WIDTH
            for match in matches
        ):
            # The same weight at another time is usually the same neuron, moved by shuffling.
            deferred.append(product)
    yield from deferred


def _have_same_mantissa(*pair: np.float32) -> bool:
    return np.ptp(np.array(pair).view(np.uint32) & MANTISSA_MASK) < MANTISSA_TOLERANCE


def infer_neuron_indices(
    traces: np.ndarray, neurons: list[NeuronHypothesis], neuron_count: int
) -> list[int] | None:
    """The index in the layer of each of `neurons`, sorted by time. None if it is ambiguous."""
    if not neurons or _are_shuffled(traces, neurons):
        return None
    times = np.array([neuron.first_sample for neuron in neurons])
    if len(neurons) == neuron_count:
        # A ghost that replaces a missing neuron would shift the others, and leaves a long interval.
        intervals = np.diff(times)
        is_regular = neuron_count < 3 or intervals.max() < MAX_INTERVAL_RATIO * np.median(intervals)
        return list(range(neuron_count)) if is_regular else None
    # With neurons missing, the first and the last must be present, and all must fit one period.
    period = np.ptp(times) / (neuron_count - 1)
    durations = [
        n.last_sample - n.first_sample for n in neurons if len(n.order) == len(n.parameters)
    ]
    if not durations or period <= max(durations):
        return None
    positions = (times - times[0]) / period
    indices = positions.round().astype(int)
    is_regular = np.abs(positions - indices).max() < MAX_PHASE_ERROR and np.diff(indices).all()
    return indices.tolist() if is_regular else None


def _are_shuffled(traces: np.ndarray, neurons: list[NeuronHypothesis]) -> bool:
    """Whether a neuron's sum leaks at another neuron's POI, over half as strongly as at its own."""
    last_samples = np.array([neuron.last_sample for neuron in neurons])
    for neuron in neurons:
        total = neuron.compute_intermediates()[-1]
        curve = np.abs(correlate_mantissa(traces, total))
        is_distant = np.abs(last_samples - neuron.last_sample) > PEAK_HALF_WIDTH
        peak = curve[last_samples[is_distant]].max(initial=0)
        z_score = compute_z_score(peak, total.is_active.sum())
        if peak > curve[neuron.last_sample] / 2 and z_score > MIN_SHUFFLING_Z_SCORE:
            return True
    return False
