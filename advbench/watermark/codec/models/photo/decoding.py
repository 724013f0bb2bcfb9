"""Matching demodulated bits against the codewords of a key's records, with a p-value."""

import math
from dataclasses import dataclass

import numpy as np

from advbench.watermark.codec.models.photo.carriers import (
    CODEWORD_BYTES,
    ID_COUNT,
    Carriers,
    unpack_signs,
)
from advbench.watermark.codec.models.photo.synchronization import Alignment

CODEWORD_BATCH_SIZE = 2**14
# The values at which the Chernoff bound is evaluated, for soft bits with a mean square of 1. It
# holds at each of them, so the grid affects only how tight it is.
CHERNOFF_PARAMETERS = np.geomspace(0.05, 50, 60)
# Below this z-score, the bound is reported as 1, which the correction for the search would exceed.
MIN_Z_SCORE = 4.0


@dataclass(frozen=True)
class Match:
    """The record whose codeword fits one alignment best.

    Attributes:
        log_p_value: The natural logarithm of the p-value, corrected for the whole search.
        bit_acc: The fraction of the codeword's bits that the soft bits' signs give.
    """

    record_id: int
    alignment: Alignment
    log_p_value: float
    bit_acc: float


def compute_log_tail_bound(products: np.ndarray) -> float:
    """Bound ln P(Σ sᵢ productsᵢ ≥ Σ productsᵢ) for independent, uniform signs sᵢ (Chernoff).

    It assumes nothing about `products`, so it holds for every image.
    """
    rms = math.sqrt(np.square(products, dtype=np.float64).mean())
    if products.sum() <= MIN_Z_SCORE * rms * math.sqrt(len(products)):
        return 0.0
    exponents = np.outer(CHERNOFF_PARAMETERS / rms, products)
    # Per term, ln cosh(x) − x = ln((1 + exp(−2x)) / 2).
    log_bounds = (np.logaddexp(0, -2 * exponents) - math.log(2)).sum(1)
    return min(float(log_bounds.min()), 0.0)


class Decoder:
    """Maximum-likelihood decoding over the IDs that are in use.

    Args:
        carriers: Derive the codewords.
        max_alignments: The most alignments that are ever tested for one image.
    """

    def __init__(self, carriers: Carriers, max_alignments: int) -> None:
        self._carriers = carriers
        # Bonferroni over every possible ID. The p-value then stays valid if the key's owner adds a
        # record after seeing the image, and does not change as the registry grows.
        self._log_test_count = math.log(max_alignments * ID_COUNT)
        self._codewords = np.empty((0, CODEWORD_BYTES), np.uint8)

    def find_matches(self, alignments: list[Alignment], record_ids: np.ndarray) -> list[Match]:
        """The best match of each alignment, most significant first.

        `record_ids` (N,) must start with those of the previous call.
        """
        codewords = self._codewords
        if len(record_ids) > len(codewords):
            new_codewords = self._carriers.derive_codewords(record_ids[len(codewords) :].tolist())
            codewords = self._codewords = np.concatenate([codewords, new_codewords])
        codewords = codewords[: len(record_ids)]
        if not len(codewords):
            return []
        soft_bits = np.stack([alignment.soft_bits for alignment in alignments])
        best_scores = np.full(len(alignments), -np.inf)
        best_indices = np.zeros(len(alignments), int)
        for start in range(0, len(codewords), CODEWORD_BATCH_SIZE):
            scores = soft_bits @ unpack_signs(codewords[start : start + CODEWORD_BATCH_SIZE]).T
            is_better = scores.max(1) > best_scores
            best_indices[is_better] = start + scores.argmax(1)[is_better]
            best_scores = np.maximum(best_scores, scores.max(1))

        matches = []
        all_products = soft_bits * unpack_signs(codewords[best_indices])
        for alignment, index, products in zip(alignments, best_indices, all_products, strict=True):
            log_p_value = compute_log_tail_bound(products) + self._log_test_count
            bit_acc = float(np.sign(products).mean() + 1) / 2
            matches.append(Match(int(record_ids[index]), alignment, log_p_value, bit_acc))
        return sorted(matches, key=lambda match: match.log_p_value)
