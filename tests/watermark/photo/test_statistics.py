"""The p-value against exact tail probabilities."""

import math
from itertools import product
from random import Random

import numpy as np
import pytest
from scipy.stats import binom

from advbench.watermark import PhotoKey
from advbench.watermark.codec.models.photo import decoding
from advbench.watermark.codec.models.photo.carriers import Carriers, unpack_signs
from advbench.watermark.codec.models.photo.decoding import Decoder, compute_log_tail_bound
from advbench.watermark.codec.models.photo.synchronization import Alignment


@pytest.mark.parametrize("match_count", [170, 200, 240, 256])
def test_bound_is_valid_and_near_the_binomial_tail(match_count):
    products = np.where(np.arange(256) < match_count, 3.0, -3.0)
    exact = binom.logsf(match_count - 1, 256, 0.5)
    assert exact - 1e-9 <= compute_log_tail_bound(products) <= exact + 3


@pytest.mark.parametrize("seed", range(5))
def test_bound_holds_for_heavy_tailed_soft_bits(seed, monkeypatch):
    monkeypatch.setattr(decoding, "MIN_Z_SCORE", 0)
    products = np.random.default_rng(seed).standard_t(2, 14) + 1.5
    sums = np.array([*product((-1, 1), repeat=14)]) @ products
    exact = np.mean(sums >= products.sum() - 1e-9)
    assert exact <= math.exp(compute_log_tail_bound(products)) + 1e-12 < 1


def test_p_value_counts_every_id_and_alignment_for_any_registry_size(monkeypatch):
    monkeypatch.setattr(decoding, "CODEWORD_BATCH_SIZE", 64)
    carriers = Carriers(PhotoKey.random(Random(0)))
    (soft_bits,) = unpack_signs(carriers.derive_codewords([150]))
    alignment = Alignment(np.eye(2), np.zeros(2), np.zeros(2), 0, soft_bits)
    decoder = Decoder(carriers, max_alignments=8)
    assert decoder.find_matches([alignment], np.arange(0)) == []
    assert decoder.find_matches([alignment], np.arange(150))[0].log_p_value > 0
    for record_count in (151, 1000):
        (match,) = decoder.find_matches([alignment], np.arange(record_count))
        assert (match.record_id, match.bit_acc) == (150, 1)
        assert match.log_p_value == pytest.approx((3 + 32 - 256) * math.log(2))
