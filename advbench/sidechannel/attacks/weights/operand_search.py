"""CPA with extend-and-prune, for the unknown factor of one operation and its POI."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import batched

import numpy as np

from advbench.sidechannel.attacks.weights.regression import (
    compute_partial_correlations,
    compute_residual_scatter,
)
from advbench.sidechannel.distinguishers.pearson import compute_z_score, correlate
from advbench.sidechannel.models.hamming_weight import (
    BITS_OF_ONE,
    MANTISSA_BITS,
    MANTISSA_MASK,
    WORD_MASK,
    compute_intervals,
    count_set_bits,
    predict_leakage,
    score_prefixes,
)

# Traces with non-zero operands that an operation needs to be attacked.
MIN_TRACES = 24
# Bits², summed over traces. A hypothesis with less left after regression cannot be tested.
MIN_RESIDUAL_SCATTER = MIN_TRACES / 4
# Z-scores: for a prefix to be extended, and for a complete guess to count. The maximum over all
# guesses on pure noise is about 5.
MIN_PREFIX_Z_SCORE = 4.0
MIN_Z_SCORE = 6.5
# Mantissa bits in the prefixes of the coarse scan.
PRODUCT_PREFIX_BITS = 7
SUM_PREFIX_BITS = 5
# Octaves: the largest difference in magnitude between a term and the sum that it is added to.
MAX_TERM_OCTAVES = 14
# Correlation peaks that are extended: per sample for products, per window for sums.
MAX_PEAKS = 10
MAX_BIAS_PEAKS = 64
# Octaves below a bias candidate whose powers of two are tried as moduli.
ALIAS_OCTAVES = 8
# A fraction of the expected slope. A candidate with less is a ghost peak of another value.
MIN_SLOPE_RATIO = 0.35
# A fraction of the best correlation. A candidate with more is as credible as the best one.
COMPARABLE_RATIO = 0.65
# Samples on each side of a peak that belong to the same instruction.
PEAK_HALF_WIDTH = 3
# Beams that are extended together: at most this many, and at most this many times their traces.
MAX_BEAM_BATCH_SIZE = 32
MAX_BEAM_BATCH_TRACES = 2**18

# The (prefixes,) coarse guesses that a beam search starts from, and the sample that it scores.
type Beam = tuple[np.ndarray, int]


@dataclass(frozen=True)
class Candidate:
    """A complete guess. Its statistics are for the bits that only the exact `value` predicts.

    Attributes:
        sample: The POI.
        correlation: The absolute partial correlation at `sample`.
        z_score: The significance of `correlation`.
        slope: The signed leakage, in trace units per bit.
    """

    value: np.float32
    sample: int
    correlation: float
    z_score: float
    slope: float

    def is_comparable(self, other: Candidate) -> bool:
        """Whether the correlation is not much below that of `other`."""
        return self.correlation > COMPARABLE_RATIO * other.correlation

    def is_duplicate(self, other: Candidate) -> bool:
        """Whether this has nearly the value of `other`, and a comparable correlation."""
        is_close = np.isclose(self.value, other.value, rtol=1e-3, atol=0)
        return bool(is_close and self.is_comparable(other))


class OperandSearch:
    """The search for `factor` in `total + operand × factor`.

    Traces in which `operand` or `total` is zero are excluded: they correlate with any guess.

    Args:
        traces: (N, samples).
        operand: (N,) float32.
        total: The (N,) float32 running sum. None attacks the product alone.
        mask: The bits of the result that are modeled. The sign and exponent can be included only
            if the scale of `total` is known.
        stride: Only every `stride`-th of the remaining traces is used.
    """

    def __init__(
        self,
        traces: np.ndarray,
        operand: np.ndarray,
        total: np.ndarray | None = None,
        mask: np.uint32 = MANTISSA_MASK,
        stride: int = 1,
    ) -> None:
        self._traces = traces
        self._mask = mask
        self._is_sum = total is not None
        is_active = operand != 0 if total is None else (operand != 0) & (total != 0)
        active_indices = np.flatnonzero(is_active)
        self._indices = active_indices[::stride]
        self.trace_count = len(self._indices)
        self._operand = operand[self._indices]
        self._total = np.zeros_like(self._operand) if total is None else total[self._indices]
        self._free_bits = MANTISSA_BITS - (SUM_PREFIX_BITS if self._is_sum else PRODUCT_PREFIX_BITS)
        # Few traces rank prefixes unreliably but cheaply, so fewer prefixes are pruned.
        self._beam_width = int(np.clip(100_000 // max(len(active_indices), 1), 24, 256))
        # The operands leak when they are loaded, which a guess of 0 or ±2ᵏ would imitate.
        self._load_leakage = [
            count_set_bits(values, bits)
            for values in (self._operand, self._total)
            for bits in (WORD_MASK, MANTISSA_MASK)
        ]

    def find_products(self, start: int) -> Iterator[Candidate]:
        """Candidates with a POI from sample `start` on, by descending z-score of their prefix."""
        if self.trace_count < MIN_TRACES:
            return
        yield from self._extend_beams(self._find_product_beams(start))

    def find_sum(self, window: slice, expected_slope: float) -> Candidate | None:
        """The most significant candidate with a POI in `window`, or None if all are ghost peaks."""
        if self.trace_count < MIN_TRACES or window.start >= self._traces.shape[1]:
            return None
        # Software floating point leaks the aligned mantissas before the sum. For a constant term
        # they imitate a sum with another constant, and may correlate better than the true sum.
        # So a bias gets more and weaker peaks, of which the latest strong one is selected.
        is_bias = bool((self._operand == self._operand[0]).all())
        max_peaks = MAX_BIAS_PEAKS if is_bias else MAX_PEAKS
        min_peak_ratio = 1 / 6 if is_bias else 1 / 3

        prefixes, correlations = self._scan_prefixes(window)
        peaks = self._compute_scan_z_scores(correlations.max(0))
        threshold = max(MIN_PREFIX_Z_SCORE, min_peak_ratio * peaks.max())
        beams: list[Beam] = []
        while len(beams) < max_peaks and peaks.max() > threshold:
            sample = int(peaks.argmax())
            best_indices = np.argsort(-correlations[:, sample])[: self._beam_width]
            beams.append((prefixes[best_indices], window.start + sample))
            peaks[get_peak_window(sample, 1)] = 0
        candidates = list(self._extend_beams(beams))
        if candidates and is_bias:
            candidates += self._find_aliases(_get_strongest(candidates), window.stop)

        candidates = [
            candidate
            for candidate in candidates
            if candidate.z_score > MIN_Z_SCORE
            and candidate.slope / expected_slope > MIN_SLOPE_RATIO
        ]
        if not candidates:
            return None
        if is_bias:
            candidates = _select_latest(candidates)
        # A sum leaks again where the next operands are zero, so its own POI is the earliest.
        best = _get_most_significant(candidates)
        return replace(best, sample=min(c.sample for c in candidates if c.is_duplicate(best)))

    def _find_aliases(self, bias: Candidate, stop: int) -> list[Candidate]:
        """Candidates congruent to `bias` modulo a power of two, whose sums share its low bits."""
        moduli = np.ldexp(1.0, np.frexp(bias.value)[1] - np.arange(ALIAS_OCTAVES))
        remainders = bias.value % moduli
        aliases = np.unique(np.array([remainders, remainders - moduli], np.float32))
        traces = self._traces[self._indices, bias.sample : stop]
        aliases = aliases[aliases != 0, None]
        hypotheses = count_set_bits(self._total + self._operand * aliases, MANTISSA_MASK)
        curves = np.abs(correlate(hypotheses.T, traces))
        beams = [
            (self._truncate(alias), bias.sample + offset)
            for alias, curve in zip(aliases, curves, strict=True)
            for offset in np.argsort(-curve)[:2].tolist()
        ]
        return list(self._extend_beams(beams))

    def _find_product_beams(self, start: int) -> Iterator[Beam]:
        prefixes, correlations = self._scan_prefixes(slice(start, None))
        z_scores = self._compute_scan_z_scores(correlations)
        # Slightly below the expected maximum of as many standard normal variables.
        threshold = np.sqrt(2 * np.log(z_scores.size)) - 0.5
        peaks = np.flatnonzero(z_scores > threshold)
        peaks = peaks[np.argsort(-z_scores.ravel()[peaks])]
        peak_counts = np.zeros(z_scores.shape[1], int)
        for prefix, sample in zip(*np.unravel_index(peaks, z_scores.shape), strict=True):
            if z_scores[prefix, sample] and peak_counts[sample] < MAX_PEAKS:
                peak_counts[sample] += 1
                # Non-maximum suppression, over prefixes and over time.
                neighbors = (prefix + np.arange(-2, 3)) % len(prefixes)
                z_scores[neighbors, get_peak_window(sample)] = 0
                yield prefixes[neighbors], start + int(sample)

    def _truncate(self, values: np.ndarray) -> np.ndarray:
        """The coarse prefixes of float32 `values`."""
        return values.view(np.uint32) >> self._free_bits << self._free_bits

    def _predict_leakage(self, prefixes: np.ndarray) -> np.ndarray:
        intervals = compute_intervals(prefixes, self._free_bits)
        return predict_leakage(self._total, self._operand, *intervals, self._mask)

    def _enumerate_prefixes(self) -> np.ndarray:
        """The mantissas in [1, 2) for a product. For a sum, also signs and plausible exponents."""
        step = 2**self._free_bits
        if not self._is_sum:
            return BITS_OF_ONE + np.arange(0, 2**MANTISSA_BITS, step, dtype=np.uint32)
        octaves = np.median(np.log2(np.abs(self._total)) - np.log2(np.abs(self._operand)))
        biased_exponents = round(octaves) + 127 + np.array([-MAX_TERM_OCTAVES, MAX_TERM_OCTAVES])
        low, high = np.clip(biased_exponents, 1, 254) << MANTISSA_BITS
        positive = np.arange(low, high, step, dtype=np.uint32)
        return np.concatenate([positive, positive | np.uint32(2**31)])

    def _scan_prefixes(self, window: slice) -> tuple[np.ndarray, np.ndarray]:
        """The coarse prefixes, and their (prefixes, samples) |r| given the operand loads."""
        prefixes = self._enumerate_prefixes()
        loads = np.stack(self._load_leakage, axis=1)
        columns = np.concatenate([loads, self._traces[self._indices, window]], axis=1)
        correlations = compute_partial_correlations(
            correlate(self._predict_leakage(prefixes), columns), correlate(loads, columns)
        )
        return prefixes, np.abs(correlations, out=correlations)

    def _compute_scan_z_scores(self, correlations: np.ndarray) -> np.ndarray:
        # The four loads, the mean and the slope each take a degree of freedom.
        return compute_z_score(correlations, self.trace_count - 6)

    def _extend_beams(self, beams: Iterable[Beam]) -> Iterator[Candidate]:
        """The best complete guess of each of `beams`, which have equally many prefixes."""
        batch_size = min(MAX_BEAM_BATCH_SIZE, 1 + MAX_BEAM_BATCH_TRACES // self.trace_count)
        for batch in batched(beams, batch_size, strict=False):
            prefixes, samples = zip(*batch, strict=True)
            power = self._traces[self._indices, np.array(samples)[:, None]].astype(np.float64)
            power -= power.mean(1, keepdims=True)
            values = self._extend_and_prune(np.stack(prefixes), power)
            yield from self._evaluate_guesses(values, samples, power)

    def _extend_and_prune(self, prefixes: np.ndarray, power: np.ndarray) -> np.ndarray:
        """Complete (beams, prefixes) guesses on centered (beams, N) `power`, two bits at a time."""
        std = power.std(1, keepdims=True)
        standardized = np.ascontiguousarray(power / np.where(std > 0, std, 1), np.float32)
        free_bits = self._free_bits
        while free_bits:
            added_bits = min(free_bits, 2)
            free_bits -= added_bits
            suffixes = np.arange(2**added_bits, dtype=np.uint32) << free_bits
            prefixes = (prefixes[:, :, None] + suffixes).reshape(len(prefixes), -1)
            intervals = compute_intervals(prefixes, free_bits)
            scores = score_prefixes(
                self._total, self._operand, *intervals, self._mask, standardized
            )
            best_indices = np.argsort(-scores)[:, : self._beam_width]
            prefixes = np.take_along_axis(prefixes, best_indices, axis=1)
        return prefixes[:, 0].copy().view(np.float32)

    def _evaluate_guesses(
        self, values: np.ndarray, samples: Sequence[int], power: np.ndarray
    ) -> Iterator[Candidate]:
        """Correlate each exact result with its row of `power`, given what a ghost peak explains."""
        products = self._operand * values[:, None]
        coarse_leakage = self._predict_leakage(self._truncate(values)).T
        covariates = [np.ones(1), coarse_leakage, *self._load_leakage]
        if self._is_sum:
            # The low bits come from another trace: zeros would reveal the total's magnitude.
            total_bits = self._total.view(np.uint32)
            low_mask = np.uint32(2**self._free_bits - 1)
            coarse_total = total_bits & ~low_mask | np.roll(total_bits, 1) & low_mask
            covariates.append(count_set_bits(products, MANTISSA_MASK))
            covariates.append(count_set_bits(coarse_total.view(np.float32) + products))
        leakage = count_set_bits(self._total + products, self._mask)
        variables = np.empty((len(values), len(covariates) + 2, self.trace_count), np.float32)
        for index, variable in enumerate([*covariates, leakage, power]):
            variables[:, index] = variable
        scatter_matrices = compute_residual_scatter(variables, len(covariates))
        for value, sample, matrix in zip(values, samples, scatter_matrices.tolist(), strict=True):
            (scatter, cross_product), (_, power_scatter) = matrix
            if scatter < MIN_RESIDUAL_SCATTER or power_scatter <= 0 or not cross_product:
                yield Candidate(value, sample, 0.0, 0.0, 0.0)
                continue
            correlation = abs(cross_product) / (scatter * power_scatter) ** 0.5
            z_score = float(compute_z_score(correlation, self.trace_count - len(covariates)))
            yield Candidate(value, sample, correlation, z_score, cross_product / scatter)


def get_peak_window(sample: int, half_width: int = PEAK_HALF_WIDTH) -> slice:
    """The samples within `half_width` of `sample`."""
    return slice(max(sample - half_width, 0), sample + half_width + 1)


def _get_strongest(candidates: list[Candidate]) -> Candidate:
    return max(candidates, key=lambda candidate: candidate.correlation)


def _get_most_significant(candidates: list[Candidate]) -> Candidate:
    return max(candidates, key=lambda candidate: candidate.z_score)


def _select_latest(candidates: list[Candidate]) -> list[Candidate]:
    """The strong candidates that have the value of the best one in the last strong peak."""
    strongest = _get_strongest(candidates)
    strong = [candidate for candidate in candidates if candidate.is_comparable(strongest)]
    start = max(candidate.sample for candidate in strong) - PEAK_HALF_WIDTH
    latest = _get_most_significant([candidate for candidate in strong if candidate.sample >= start])
    return [candidate for candidate in strong if candidate.is_duplicate(latest)]
