import numpy as np
import pytest

from advbench.sidechannel import AesSimulator, Aligner
from advbench.sidechannel.attacks import aes


def recover_key(traces, plaintexts):
    return aes.recover_key(lambda: [(plaintexts, traces)], traces.shape[1])


@pytest.mark.parametrize("polarity", [1, -1])
def test_key_is_recovered_over_several_passes(monkeypatch, polarity):
    monkeypatch.setattr(aes, "SAMPLES_PER_PASS", 100)
    data = AesSimulator(seed=3).capture()
    recovery = recover_key(polarity * np.float32(data.load()), data.field("inputs"))
    assert recovery.to_hex() == bytes(data.field("keys")[0]).hex()
    assert (polarity * recovery.correlation > 0.5).all()
    assert (np.diff(recovery.sample) > 0).all()


@pytest.mark.parametrize("trace_count", [3, 30, 20_000])
def test_noise_and_plaintext_leakage_give_no_key_byte(trace_count):
    rng = np.random.default_rng(0)
    plaintexts = rng.integers(256, size=(trace_count, 16), dtype=np.uint8)
    traces = rng.normal(size=(trace_count, 64))
    traces[:, :16] += np.bitwise_count(plaintexts)
    assert recover_key(traces, plaintexts).to_hex() == "?" * 32


def test_stalls_require_piecewise_alignment():
    data = AesSimulator(jitter=0.05).capture()
    traces = data.load()
    plaintexts = data.field("inputs")
    aligner = Aligner.fit(traces)
    assert aligner.mode == "piecewise"
    assert recover_key(traces, plaintexts).known.sum() < 8
    assert recover_key(aligner(traces), plaintexts).to_hex() == bytes(data.field("keys")[0]).hex()
