"""Maximum-likelihood refinement of a neuron on all its POIs, and each parameter's confidence."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from advbench.sidechannel.attacks.weights.neuron_search import NeuronHypothesis
from advbench.sidechannel.attacks.weights.points_of_interest import (
    PointOfInterest,
    PointsOfInterest,
    compute_slope_interval,
    find_points_of_interest,
    get_neuron_window,
)
from advbench.sidechannel.attacks.weights.scale_search import SCALES, score_scales, select_scale
from advbench.sidechannel.models.hamming_weight import multiply_add

# Nats. A value is certain at odds of 1,000 to 1 against all its neighbors together.
MIN_LOG_ODDS = float(np.log(1000))
# ULPs from a value to its neighbors. Index 0 is the value itself.
_DISTANCES = np.array([1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 32, 64, 256, 1024])
NEIGHBOR_OFFSETS = np.concatenate([[0], _DISTANCES, -_DISTANCES]).astype(np.int32)
# Running sums, starting with a term's own, on which its neighbors are compared.
SCORED_SUM_COUNT = 4
# Hill climbing: steps per parameter, and passes over the neuron.
MAX_STEPS = 8
MAX_PASSES = 3
# Nats below the best scale's score within which another ties, plus a fraction of that score. The
# larger fraction is for a scale that leaves the neuron over 8 octaves closer to 1 than the best.
SCALE_TOLERANCE = 10.0
RELATIVE_SCALE_TOLERANCE = 0.01
DISTANT_SCALE_TOLERANCE = 0.6
# A fraction of the traces. A term whose operand is non-zero in fewer does not count as missing.
MIN_ACTIVE_FRACTION = 0.02
# A multiple of the first product's noise variance, above which a sum may lack a term.
MAX_NOISE_RATIO = 1.35
# Bits²: the variance of the Hamming weight of 32 random bits.
SIGNAL_VARIANCE = 8.0
# Relative slopes of the low bits. Below the first, the sums are not those that the device
# computes, however well their products fit. Above the second, they can be bit-exact.
MIN_LOW_BITS_SLOPE = 0.4
EXACT_LOW_BITS_SLOPE = 0.9
# The largest deviation from 1 of the relative slope of the sign and exponent.
SIGN_EXPONENT_TOLERANCE = 0.25


@dataclass(frozen=True)
class ParameterConfidence:
    """The evidence for one parameter's value.

    Attributes:
        sample: The POI of the first intermediate value that depends on it.
        correlation: Signed, at `sample`.
        margin: The difference in correlation there to the likeliest neighbor.
        log_odds: Against all neighbors together, in nats.
    """

    sample: int
    correlation: float
    margin: float
    log_odds: float


class _Fit(NamedTuple):
    log_likelihood: float
    hypothesis: NeuronHypothesis
    points: PointsOfInterest


class RefinedNeuron:
    """The best fit of a hypothesis over scale, last bits, order of addition and arithmetic.

    Args:
        traces: (N, samples).
        hypothesis: From `extend_seed`. It is rescaled in place.
        fused: Whether the device uses FMA. None tries both.

    Attributes:
        hypothesis: The refined hypothesis.
        points: Its POIs.
        scales: The factors on the whole neuron that still fit: [1] once the scale is certain.
        arithmetic_log_ratio: The log-likelihood of `hypothesis.fused` minus that of the opposite,
            or ∞ if `fused` was given.
    """

    def __init__(
        self, traces: np.ndarray, hypothesis: NeuronHypothesis, fused: bool | None
    ) -> None:
        self.traces = traces
        self.hypothesis = hypothesis
        self._rescale(self._find_tied_scales())
        orders = [sorted(hypothesis.order)]
        if hypothesis.order not in orders:
            orders.append(hypothesis.order)
        fused_options = (False, True) if fused is None else (fused,)
        fits = [self._fit(order, option) for option in fused_options for order in orders]
        log_likelihood, self.hypothesis, self.points = max(fits, key=lambda fit: fit.log_likelihood)
        others = [f.log_likelihood for f in fits if f.hypothesis.fused != self.hypothesis.fused]
        self.arithmetic_log_ratio = log_likelihood - max(others, default=-np.inf)

    def compute_confidences(self) -> dict[int, ParameterConfidence]:
        """By term, for those that affect a POI."""
        confidences = {}
        for term in self.hypothesis.order:
            if scores := _score_neighbors(self.hypothesis, self.points, term):
                log_ratios = scores.log_likelihoods[1:] - scores.log_likelihoods[0]
                log_odds = -logsumexp(self._estimate_reliability(term) * log_ratios)
                confidences[term] = ParameterConfidence(
                    scores.point.sample, scores.point.correlation, scores.margin, float(log_odds)
                )
        return confidences

    def restrict_scales(self, mask: np.ndarray) -> None:
        """Keep those of `scales` that `mask` selects."""
        self._rescale(self.scales[mask])
        self.points = find_points_of_interest(self.traces, self.hypothesis)

    def is_confident(self) -> bool:
        """Whether most terms were found, and their median log-odds exceed `MIN_LOG_ODDS`."""
        log_odds = [confidence.log_odds for confidence in self.compute_confidences().values()]
        has_term_majority = len(log_odds) > len(self.find_missing_terms())
        return has_term_majority and bool(np.median(log_odds) > MIN_LOG_ODDS)

    def is_ghost_compared_to(self, other: RefinedNeuron) -> bool:
        """Whether the low bits of the sums clearly leak for `other`, but not for this neuron."""
        own_slope, other_slope = (
            compute_slope_interval([point.low_bits for point in _select_sums(neuron.points)])[0]
            for neuron in (self, other)
        )
        return not self.points or own_slope < MIN_LOW_BITS_SLOPE < other_slope / 2

    def has_certain_scale(self) -> bool:
        """Whether one scale is left, whose signs and exponents leak as the mantissas do."""
        points = list(self.points.values())
        return len(self.scales) == 1 and _fits_sign_and_exponent(points, SIGN_EXPONENT_TOLERANCE)

    def find_missing_terms(self) -> np.ndarray:
        """The terms that were not found, although their operand is often non-zero."""
        is_missing = np.mean(self.hypothesis.operands != 0, axis=1) > MIN_ACTIVE_FRACTION
        is_missing[self.hypothesis.order] = False
        return np.flatnonzero(is_missing)

    def has_exact_sums(self) -> bool:
        """Whether every sum fits about as well as the first product, so that no term is omitted."""
        variances = [point.noise_variance for point in _select_sums(self.points)]
        has_all_sums = len(variances) == len(self.hypothesis.order) > 2
        return has_all_sums and max(variances) < MAX_NOISE_RATIO * variances[0]

    def _estimate_reliability(self, term: int) -> float:
        """A weight from 0 to 1 for the evidence from the low bits of the sums that include `term`.

        With rounded inputs or other arithmetic these bits are noise, and a guess wins by chance.
        """
        hypothesis = self.hypothesis
        index = max(hypothesis.order.index(term), 1)  # The first term involves no addition.
        terms = hypothesis.order[index : index + SCORED_SUM_COUNT]
        sums = [self.points[t, "sum"] for t in terms if (t, "sum") in self.points]
        if not sums or not _fits_sign_and_exponent(sums, 2 * SIGN_EXPONENT_TOLERANCE):
            return 0.0
        low, high = compute_slope_interval([point.low_bits for point in sums])
        # Errors of one ULP in a sum can be biased, and so shift the estimate of a far smaller term.
        if high < EXACT_LOW_BITS_SLOPE and (term, "product") not in self.points:
            is_active = hypothesis.operands[term] != 0
            products = hypothesis.operands[term, is_active] * hypothesis.parameters[term]
            totals = hypothesis.compute_sum(index)[is_active]
            if np.median(np.abs(products)) < np.median(np.abs(totals)) / 4:
                return 0.0
        return min(low, 1.0) if low > MIN_LOW_BITS_SLOPE else 0.0

    def _find_tied_scales(self) -> np.ndarray:
        traces = self.traces[:, get_neuron_window(self.hypothesis)]
        scores = np.zeros(len(SCALES))
        for _, operation, values, is_active in self.hypothesis.compute_intermediates():
            if operation == "sum":
                scores += score_scales(values, traces, is_active)
        # Distant scales differ only in the size of one step in the exponent's Hamming weight, which
        # residual power from earlier instructions can imitate. So an extreme one must win clearly.
        octaves = np.abs(np.log2(np.abs(SCALES)) + np.log2(self.hypothesis.magnitude))
        is_less_extreme = octaves < octaves[scores.argmax()] - 8
        tolerance = np.where(is_less_extreme, DISTANT_SCALE_TOLERANCE, RELATIVE_SCALE_TOLERANCE)
        return SCALES[scores >= scores.max() - SCALE_TOLERANCE - tolerance * abs(scores.max())]

    def _rescale(self, tied_scales: np.ndarray) -> None:
        """Apply one of `tied_scales`, and store all of them relative to it."""
        scale = select_scale(tied_scales, self.hypothesis.magnitude)
        self.hypothesis.parameters *= scale
        self.scales = SCALES[np.isin(SCALES, tied_scales.astype(np.float64) / scale)]

    def _fit(self, order: list[int], fused: bool) -> _Fit:
        """Coordinate ascent on a copy of the hypothesis."""
        parameters = self.hypothesis.parameters.copy()
        hypothesis = replace(self.hypothesis, parameters=parameters, order=order, fused=fused)
        points = find_points_of_interest(self.traces, hypothesis)
        for _ in range(MAX_PASSES):
            previous_parameters = parameters.copy()
            for term in order:
                _climb_likelihood(hypothesis, points, term)
            if np.array_equal(parameters, previous_parameters):
                break
            points = find_points_of_interest(self.traces, hypothesis)
        # Only the sums are compared, because FMA has no separate products.
        log_likelihood = sum(
            len(self.traces) / 2 * np.log1p(SIGNAL_VARIANCE / point.noise_variance)
            for point in _select_sums(points)
        )
        return _Fit(log_likelihood, hypothesis, points)


def _select_sums(points: PointsOfInterest) -> list[PointOfInterest]:
    return [point for (_, operation), point in points.items() if operation == "sum"]


def _fits_sign_and_exponent(points: list[PointOfInterest], tolerance: float) -> bool:
    low, high = compute_slope_interval([point.sign_exponent for point in points])
    has_one_polarity = len({point.correlation > 0 for point in points}) < 2
    return has_one_polarity and low < 1 + tolerance and high > 1 - tolerance


def _climb_likelihood(hypothesis: NeuronHypothesis, points: PointsOfInterest, term: int) -> None:
    """Move the parameter `term` to its likeliest neighbor until it is a local maximum."""
    for _ in range(MAX_STEPS):
        scores = _score_neighbors(hypothesis, points, term)
        if scores is None or scores.log_likelihoods.argmax() == 0:
            return
        hypothesis.parameters[term] = scores.guesses[scores.log_likelihoods.argmax()]


class _NeighborScores(NamedTuple):
    """`guesses` follow `NEIGHBOR_OFFSETS`. `margin` is measured at `point`, the first POI used."""

    guesses: np.ndarray
    log_likelihoods: np.ndarray
    point: PointOfInterest
    margin: float


def _score_neighbors(
    hypothesis: NeuronHypothesis, points: PointsOfInterest, term: int
) -> _NeighborScores | None:
    """Compare the parameter `term` with its neighbors. None if it affects no POI."""
    guesses = (hypothesis.parameters[term].view(np.int32) + NEIGHBOR_OFFSETS).view(np.float32)
    indices = np.flatnonzero(hypothesis.operands[term])
    position = hypothesis.order.index(term)
    predictions = []
    if point := points.get((term, "product")):
        predictions.append((point, hypothesis.operands[term, indices] * guesses[:, None]))
    total = hypothesis.compute_sum(position)[indices]
    for added_term in hypothesis.order[position : position + SCORED_SUM_COUNT]:
        factor = guesses[:, None] if added_term == term else hypothesis.parameters[added_term]
        operand = hypothesis.operands[added_term, indices]
        total = multiply_add(total, operand, factor, fused=hypothesis.fused)
        if point := points.get((added_term, "sum")):
            predictions.append((point, total))
    if not predictions:
        return None

    by_point = [point.compute_log_likelihoods(values, indices) for point, values in predictions]
    log_likelihoods = np.sum(by_point, axis=0)
    best_neighbor = 1 + log_likelihoods[1:].argmax()
    point = predictions[0][0]
    # Convert to correlations: the log-likelihood per observation is −ln(1 − r²) / 2.
    per_observation = by_point[0] / len(indices) / point.observed_leakage.shape[1]
    correlations = np.sqrt(-np.expm1(-2 * per_observation[[0, best_neighbor]]))
    return _NeighborScores(
        guesses, log_likelihoods, point, float(correlations[0] - correlations[1])
    )
