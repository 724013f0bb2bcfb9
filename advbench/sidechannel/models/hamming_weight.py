"""The Hamming-weight leakage model of float32 results, for complete and partial guesses.

A partial guess is a *prefix*: the leading bits of a float32, stored as uint32 with `free_bits`
trailing zeros. It stands for an interval of floats, and so predicts only the leading bits of
`total + operand × guess`. Each other bit has an expected Hamming weight of ½.
"""

from typing import Any

import numpy as np
from numba import njit, prange
from numba.extending import intrinsic

from advbench.sidechannel.distinguishers.numba_threads import parallel_kernel

MANTISSA_BITS = 23
MANTISSA_MASK = np.uint32(2**MANTISSA_BITS - 1)
WORD_MASK = np.uint32(2**32 - 1)
BITS_OF_ONE = np.float32(1).view(np.uint32)


def count_set_bits(values: np.ndarray, mask: np.uint32 = WORD_MASK) -> np.ndarray:
    """The int8 Hamming weight of the bits of float32 `values` that `mask` selects."""
    return np.bitwise_count(values.view(np.uint32) & mask).view(np.int8)


def multiply_add(total: np.ndarray, operand: np.ndarray, factor: Any, *, fused: bool) -> np.ndarray:
    """`total + operand × factor` in float32, rounded once if `fused`, else twice."""
    if fused:  # float64 holds the product of two float32 exactly, as an FMA unit does.
        operand = operand.astype(np.float64)
    return (total + operand * factor).astype(np.float32, copy=False)


def compute_intervals(prefixes: np.ndarray, free_bits: int) -> tuple[np.ndarray, np.ndarray]:
    """The float32 center and width of the interval that each of `prefixes` stands for."""
    centers = (prefixes + np.uint32((1 << free_bits) >> 1)).view(np.float32)
    return centers, 2 * np.abs(centers - prefixes.view(np.float32))


@intrinsic
def _popcount(_context: Any, word: Any) -> Any:
    return word(word), lambda _context, builder, _signature, arguments: builder.ctpop(arguments[0])


@njit(inline="always")
def _predict_one(total: Any, operand: Any, center: Any, width: Any, mask: Any) -> Any:
    """Twice the expected Hamming weight of one result. The casts keep the loops 32 bits wide."""
    result = np.float32(total + operand * center).view(np.uint32)
    error = np.float32(operand * width).view(np.uint32)
    # The exponents of the result and of its error give the number of unpredictable bits.
    unknown_bits = np.int32(np.int32((error >> 23) & 255) - np.int32((result >> 23) & 255) + 24)
    unknown_bits = min(max(unknown_bits, np.int32(0)), np.int32(MANTISSA_BITS))
    leading_bits = np.uint32(np.uint32(result & mask) >> np.uint32(unknown_bits & 31))
    return np.int32(2 * np.int32(_popcount(leading_bits)) + unknown_bits)  # type: ignore[call-arg]


@parallel_kernel()
def predict_leakage(
    totals: np.ndarray,
    operands: np.ndarray,
    centers: np.ndarray,
    widths: np.ndarray,
    mask: np.uint32,
) -> np.ndarray:
    """(N, prefixes) expected Hamming weights, doubled so that they are integers.

    Args:
        totals: (N,) running sums.
        operands: (N,) known operands.
        centers: From `compute_intervals`.
        widths: From `compute_intervals`.
        mask: The bits of the result that count.
    """
    hypotheses = np.empty((len(operands), len(centers)), np.int8)
    for trace in prange(len(operands)):
        total = totals[trace]
        operand = operands[trace]
        row = hypotheses[trace]
        for prefix in range(len(centers)):
            row[prefix] = _predict_one(total, operand, centers[prefix], widths[prefix], mask)
    return hypotheses


@parallel_kernel(fastmath={"reassoc"})
def score_prefixes(
    totals: np.ndarray,
    operands: np.ndarray,
    centers: np.ndarray,
    widths: np.ndarray,
    mask: np.uint32,
    samples: np.ndarray,
) -> np.ndarray:
    """Scores proportional to |r| between `predict_leakage` and `samples`, for several beams.

    `centers`, `widths` and the result have shape (beams, prefixes), and the zero-mean `samples`
    have shape (beams, N). The hypotheses are not stored.
    """
    scores = np.empty(centers.shape)
    for index in prange(centers.size):
        beam, prefix = divmod(np.int64(index), centers.shape[1])
        center = centers[beam, prefix]
        width = widths[beam, prefix]
        beam_samples = samples[beam]
        sums = squares = products = np.float32(0)
        for i in range(len(operands)):
            hypothesis = _predict_one(totals[i], operands[i], center, width, mask)
            # Subtracting a typical value keeps the float32 sums accurate.
            offset = np.float32(hypothesis) - np.float32(28)
            sums += offset
            squares += offset * offset
            products += offset * beam_samples[i]
        scatter = float(squares - sums * (sums / len(operands)))
        scores[beam, prefix] = abs(products) / max(scatter, 1.0) ** 0.5
    return scores
