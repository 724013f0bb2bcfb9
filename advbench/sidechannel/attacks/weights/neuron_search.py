"""Extend a neuron's first product to its whole running sum, one term at a time."""

from collections import deque
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from advbench.sidechannel.attacks.weights.operand_search import MIN_TRACES, Candidate, OperandSearch
from advbench.sidechannel.attacks.weights.scale_search import SCALES, score_scales, select_scale
from advbench.sidechannel.models.hamming_weight import MANTISSA_MASK, WORD_MASK, multiply_add

Operation = Literal["product", "sum"]

# Samples in the first window that is searched for the next term.
INITIAL_WINDOW_SIZE = 64
# Nats below the best scale's log-likelihood, within which scales tie during the extension.
PROVISIONAL_SCALE_TOLERANCE = 3
# A sum is first searched on a subset of the traces, sized for the seed to have this z-score on it.
# Without a decisive candidate there, all traces are searched. Refinement always uses all of them.
SUBSET_Z_SCORE = 25
MIN_SUBSET_TRACES = 1000
DECISIVE_Z_SCORE = 15


class IntermediateValue(NamedTuple):
    """A result that is written to a register: a term's product, or the running sum after it.

    The first term has only a "sum", which equals its product.

    Attributes:
        values: (N,) float32.
        is_active: The (N,) mask of the traces in which no operand is zero. A zero draws so little
            power that it also lowers the next instruction's samples, which imitates a sign bit.
    """

    term: int
    operation: Operation
    values: np.ndarray
    is_active: np.ndarray


@dataclass
class NeuronHypothesis:
    """A neuron's parameters, as far as they are found.

    Attributes:
        operands: (terms, N) float32: the layer's inputs, then ones for the bias.
        parameters: (terms,) float32: the weights, then the bias. Zero for a term not in `order`.
        order: The terms that were found, in the order of their addition.
        first_sample: The POI of the first of these terms.
        last_sample: The POI of the last one.
        fused: Whether the device uses fused multiply-add (FMA).
    """

    operands: np.ndarray
    parameters: np.ndarray
    order: list[int]
    first_sample: int
    last_sample: int
    fused: bool = False

    @property
    def bias_term(self) -> int:
        return len(self.parameters) - 1

    @property
    def magnitude(self) -> np.float32:
        """The largest absolute parameter."""
        return np.abs(self.parameters).max()

    def compute_intermediates(self) -> list[IntermediateValue]:
        """The products and running sums, in the order of execution."""
        total = np.zeros_like(self.operands[0])
        intermediates = []
        for index, term in enumerate(self.order):
            operand = self.operands[term]
            is_active = operand != 0
            if index > 0:
                if not self.fused and term != self.bias_term:
                    product = operand * self.parameters[term]
                    intermediates.append(IntermediateValue(term, "product", product, is_active))
                is_active = is_active & (total != 0)
            total = multiply_add(total, operand, self.parameters[term], fused=self.fused)
            intermediates.append(IntermediateValue(term, "sum", total, is_active & (total != 0)))
        return intermediates

    def compute_sum(self, term_count: int | None = None) -> np.ndarray:
        """The (N,) running sum after the first `term_count` terms of `order`, or after all."""
        total = np.zeros_like(self.operands[0])
        for term in self.order[:term_count]:
            total = multiply_add(
                total, self.operands[term], self.parameters[term], fused=self.fused
            )
        return total

    def is_multiple_of(self, other: NeuronHypothesis) -> bool:
        """Whether this is `other` times a constant, whose related bits cause a ghost peak."""
        terms = [term for term in self.order if term in other.order]
        if len(terms) < 2:
            return False
        ratios = self.parameters[terms].astype(np.float64) / other.parameters[terms]
        equal_count = np.isclose(ratios[:, None], ratios, rtol=1e-4, atol=0).sum(1).max()
        return bool(equal_count >= max(2, 0.75 * len(terms)))


def extend_seed(
    traces: np.ndarray, operands: np.ndarray, first_term: int, seed: Candidate, max_gap: int
) -> NeuronHypothesis:
    """The neuron whose running sum starts with the product `seed`.

    Args:
        traces: (N, samples).
        operands: As in `NeuronHypothesis`.
        first_term: The term that `seed` is the weight of.
        seed: From `OperandSearch.find_products`.
        max_gap: The largest distance between the POIs of consecutive terms, in samples.
    """
    parameters = np.zeros(len(operands), np.float32)
    parameters[first_term] = seed.value
    neuron = NeuronHypothesis(operands, parameters, [first_term], seed.sample, seed.sample)
    _fit_scale(neuron, traces[:, max(seed.sample - max_gap, 0) : seed.sample + max_gap])

    other_terms = [*range(first_term + 1, len(operands)), *range(first_term)]
    queue = deque(term for term in other_terms if np.count_nonzero(operands[term]) >= MIN_TRACES)
    miss_count = 0
    window_size = INITIAL_WINDOW_SIZE
    while miss_count < len(queue):
        term = queue.popleft()
        # For a first weight of ±2ᵏ the scale was fitted to the input's load, and is unreliable.
        has_scale = len(neuron.order) > 1 or seed.value != 1
        mask = WORD_MASK if has_scale else MANTISSA_MASK
        build_search = partial(OperandSearch, traces, operands[term], neuron.compute_sum(), mask)
        find_sum = partial(
            _find_next_sum,
            start=neuron.last_sample,
            window_size=window_size,
            max_gap=max_gap,
            seed=seed,
        )
        search = build_search()
        candidate = None
        if stride := _select_stride(search.trace_count, seed):
            candidate = find_sum(build_search(stride))
        if not (candidate and _is_decisive(candidate, seed)):
            candidate = find_sum(search)
        if candidate is None:
            # The term may be added later, or be non-zero only where the sum is still zero.
            queue.append(term)
            miss_count += 1
            continue
        miss_count = 0
        gap = candidate.sample - neuron.last_sample
        window_size = max(window_size, 3 * gap // 2)
        parameters[term] = candidate.value
        neuron.last_sample = candidate.sample
        neuron.order.append(term)
        if len(neuron.order) == 2:
            _fit_scale(neuron, traces[:, seed.sample : candidate.sample + gap + 1])
    return neuron


def _select_stride(trace_count: int, seed: Candidate) -> int | None:
    """The stride of a subset on which a sum as strong as `seed` is decisive, if it saves time."""
    subset_size = max(MIN_SUBSET_TRACES, (SUBSET_Z_SCORE / seed.correlation) ** 2)
    stride = int(trace_count / subset_size)
    return stride if stride > 1 else None


def _is_decisive(candidate: Candidate, seed: Candidate) -> bool:
    """Whether more traces would only repeat the choice of `candidate`."""
    return candidate.z_score > DECISIVE_Z_SCORE and candidate.is_comparable(seed)


def _fit_scale(neuron: NeuronHypothesis, traces: np.ndarray) -> None:
    """Rescale `neuron` in place. A wrong scale would mislead the coarse scan for the next term."""
    total = neuron.compute_intermediates()[-1]
    scores = score_scales(total.values, traces, total.is_active)
    tied_scales = SCALES[scores > scores.max() - PROVISIONAL_SCALE_TOLERANCE]
    neuron.parameters *= select_scale(tied_scales, neuron.magnitude)


def _find_next_sum(
    search: OperandSearch, start: int, window_size: int, max_gap: int, seed: Candidate
) -> Candidate | None:
    """Search consecutive, growing windows until a candidate is comparable to `seed`.

    A much weaker candidate may be a ghost peak of a later one.
    """
    best = None
    stop = start + max_gap
    while start < stop and not (best and best.is_comparable(seed)):
        candidate = search.find_sum(slice(start, min(start + window_size, stop)), seed.slope)
        if candidate and (best is None or candidate.z_score >= best.z_score):
            best = candidate
        start += window_size
        window_size *= 3
    return best
