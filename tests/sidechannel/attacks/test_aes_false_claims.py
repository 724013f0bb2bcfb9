import numpy as np
import pytest

from advbench.sidechannel import AesSimulator
from advbench.sidechannel.attacks import aes
from advbench.sidechannel.models.aes import SBOX

BYTE_INDICES = np.arange(16)


def compute_hamming_weight(values):
    return np.bitwise_count(values).astype(float)


def compute_weighted_bits(plaintexts, rng):
    bits = np.unpackbits(plaintexts[..., None], axis=2)
    return (bits * rng.uniform(0, 2, (16, 8))).sum(2)


# Each maps (N, 16) plaintexts to (N, 16) samples without an S-box output.
PUBLIC_LEAKAGE = {
    "none": lambda p, rng: np.zeros(p.shape),
    "hamming_weight": lambda p, rng: compute_hamming_weight(p),
    "weighted_bits": compute_weighted_bits,
    "hamming_distance": lambda p, rng: compute_hamming_weight(p ^ np.roll(p, 1, axis=1)),
    "key_addition": lambda p, rng: compute_hamming_weight(p ^ rng.integers(256, size=16)),
    "saturated": lambda p, rng: np.minimum(compute_hamming_weight(p), 4) * 2,
    "lookup_table": lambda p, rng: rng.normal(0, 1.4, (16, 256))[BYTE_INDICES, p],
}


def generate_plaintexts(rng, trace_count):
    return rng.integers(256, size=(trace_count, 16), dtype=np.uint8)


def recover_key(plaintexts, signal, noise, rng):
    traces = rng.normal(signal, noise)
    return aes.recover_key(lambda: [(plaintexts, traces)], traces.shape[1])


@pytest.mark.parametrize("name", PUBLIC_LEAKAGE)
def test_public_leakage_gives_no_key_byte(name):
    rng = np.random.default_rng(0)
    cases = [(count, noise) for count in (50, 300, 1500, 3000) for noise in (0.05, 1.5)]
    for trace_count, noise in [*cases, (100_000, 1.5)]:
        plaintexts = generate_plaintexts(rng, trace_count)
        recovery = recover_key(plaintexts, PUBLIC_LEAKAGE[name](plaintexts, rng), noise, rng)
        assert recovery.to_hex() == "?" * 32, (trace_count, noise)


@pytest.mark.parametrize("value_count", [1, 2, 16, 95])
def test_plaintexts_with_few_values_give_no_key_byte(value_count):
    rng = np.random.default_rng(0)
    plaintexts = rng.integers(32, 32 + value_count, size=(3000, 16), dtype=np.uint8)
    for name in ("hamming_weight", "lookup_table"):
        signal = PUBLIC_LEAKAGE[name](plaintexts, rng)
        assert not recover_key(plaintexts, signal, 0.1, rng).known.any()


@pytest.mark.parametrize(("trace_count", "gain"), [(300, 1), (3000, 1), (3000, 10)])
def test_sbox_leakage_is_recovered_under_plaintext_leakage_at_the_same_sample(trace_count, gain):
    rng = np.random.default_rng(0)
    plaintexts = generate_plaintexts(rng, trace_count)
    key = rng.integers(256, size=16, dtype=np.uint8)
    signal = compute_hamming_weight(SBOX[plaintexts ^ key])
    signal += gain * compute_weighted_bits(plaintexts, rng)
    assert recover_key(plaintexts, signal, 1.5, rng).to_hex() == bytes(key).hex()


def test_leaking_bytes_do_not_make_the_others_known():
    rng = np.random.default_rng(0)
    false_claim_count = 0
    for trace_count in [200, 1500, 3000] * 4:
        plaintexts = generate_plaintexts(rng, trace_count)
        key = rng.integers(256, size=16, dtype=np.uint8)
        signal = compute_hamming_weight(plaintexts)
        signal[:, :8] = compute_hamming_weight(SBOX[plaintexts ^ key])[:, :8]
        recovery = recover_key(plaintexts, signal, 1.5, rng)
        assert recovery.to_hex()[:16] == bytes(key[:8]).hex()
        false_claim_count += recovery.known[8:].sum()
    assert false_claim_count == 0


def test_copied_plaintext_byte_does_not_get_the_key_byte_of_its_source():
    rng = np.random.default_rng(0)
    plaintexts = generate_plaintexts(rng, 500)
    plaintexts[:, 1] = plaintexts[:, 0] ^ 0x55
    signal = compute_hamming_weight(SBOX[plaintexts[:, [0, 2]] ^ 0x3C])
    assert recover_key(plaintexts, signal, 1, rng).to_hex() == "????3c" + "??" * 13


def test_reported_correlations_match_numpy():
    data = AesSimulator(traces=200).capture()
    plaintexts = data.field("inputs")
    traces = data.load() + 30_000.0
    batches = [(plaintexts[:70], traces[:70]), (plaintexts[70:], traces[70:])]
    recovery = aes.recover_key(lambda: batches, data.sample_count)
    hypotheses = compute_hamming_weight(SBOX[plaintexts ^ data.field("keys")])
    expected = np.corrcoef(hypotheses.T, traces.T)[:16, 16:]
    assert np.allclose(recovery.curves, expected, atol=1e-5)
