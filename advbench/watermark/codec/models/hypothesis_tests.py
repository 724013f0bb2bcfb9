"""Binomial tests on the number of decoded bits that match the key.

Under the null hypothesis the image is independent of the key, so each bit of a random key matches
with probability 1/2. The tests are valid over the choice of the key, for any image and decoder.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import bdtrc


def compute_binomial_p_value(match_count: ArrayLike, bits: int) -> np.ndarray:
    """The probability that at least `match_count` of `bits` random bits match."""
    return bdtrc(np.asarray(match_count, dtype=np.int64) - 1, bits, 0.5)


@dataclass(frozen=True)
class Detections:
    """The detector's output for N images.

    Attributes:
        signed_logits: (N, bits), the logits times the key's signs, without the crop search.
        match_count: (N,), the number of bits that match the key.
        p_value: (N,), corrected for the crop search.
        cropped: (N,), whether `match_count` and `p_value` come from the crop search.
        has_crop_search: Whether crops were searched. That takes half of the false-alarm rate.
    """

    signed_logits: np.ndarray
    match_count: np.ndarray
    p_value: np.ndarray
    cropped: np.ndarray
    has_crop_search: bool

    @classmethod
    def concatenate(cls, batches: list[Self]) -> Self:
        arrays = {
            name: np.concatenate([getattr(batch, name) for batch in batches])
            for name in ("signed_logits", "match_count", "p_value", "cropped")
        }
        return cls(**arrays, has_crop_search=batches[0].has_crop_search)

    @property
    def bits(self) -> int:
        """The key length."""
        return self.signed_logits.shape[1]

    @property
    def bit_acc(self) -> np.ndarray:
        """(N,), the fraction of the bits that match the key."""
        return self.match_count / self.bits

    @property
    def set_matches(self) -> np.ndarray:
        """(bits,), whether a confidence-weighted majority vote of the images matches the key."""
        return np.tanh(self.signed_logits / 2).sum(0) > 0

    @property
    def set_p_value(self) -> float:
        """The p-value for the null hypothesis that none of the images is watermarked.

        It tests the pooled bits and, with the crop search, also the median p-value. Images from
        one source have correlated errors, so the product of their p-values would be invalid.
        """
        image_count = len(self.p_value)
        if image_count == 1:
            return float(self.p_value[0])
        pooled_p_value = float(compute_binomial_p_value(self.set_matches.sum(), self.bits))
        if not self.has_crop_search:
            return pooled_p_value
        # The bits of cropped images cannot be pooled. Rüger's bound on the median p-value holds
        # under any dependence, and each of the two tests gets half of the false-alarm rate.
        rank = image_count // 2 + 1
        median_p_value = float(np.sort(self.p_value)[rank - 1])
        return min(1.0, 2 * pooled_p_value, 2 * image_count / rank * median_p_value)
