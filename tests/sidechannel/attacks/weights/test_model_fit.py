import numpy as np
import pytest

from advbench.sidechannel import MlpSimulator, recover_network
from advbench.sidechannel.data.synthetic import simulators
from advbench.sidechannel.evaluation.metrics import compute_recovery_metrics
from tests.sidechannel.unsupported_devices import (
    UNSUPPORTED_DEVICES,
    capture_hamming_distance,
    capture_words,
)


@pytest.mark.parametrize("capture", UNSUPPORTED_DEVICES)
@pytest.mark.parametrize("trace_count", [100, 500, 2000])
@pytest.mark.slow
def test_device_outside_the_leakage_model_gives_no_estimate(capture, trace_count):
    traces, inputs = capture(trace_count, seed=trace_count)
    recovery = recover_network(traces, inputs, [3, 3], align=False)
    assert np.isnan(recovery.layers[0].estimates).all()
    assert recovery.fused is None


def test_unsigned_integer_sums_do_not_confirm_the_model():
    rng = np.random.default_rng(11)
    inputs = rng.integers(256, size=(2000, 3))
    words = []
    for _ in range(3):
        sums = np.cumsum(inputs * rng.integers(1, 128, 3), axis=1).astype(np.uint32)
        words += [*sums.T, sums[:, -1] + np.uint32(rng.integers(999))]
    assert (
        recover_network(capture_words(words, rng), inputs, [3, 3], align=False).leaking_count == 0
    )


def test_input_load_is_not_reported_as_a_weight_of_one():
    traces, inputs = capture_hamming_distance(2000, seed=11, layers=(1, 3), fused=True)
    assert 1 not in recover_network(traces, inputs, [1, 3], align=False).layers[0].estimates


def test_float_network_on_integer_inputs_gives_only_true_values(monkeypatch):
    def sample_with_integer_inputs(rng, std, shape):
        values = rng.normal(0, std, shape).astype(np.float32)
        return np.rint(20 * values).clip(-128, 127) if shape == (2000, 3) else values

    monkeypatch.setattr(simulators, "_sample_normal", sample_with_integer_inputs)
    data = MlpSimulator(layers=[3, 3], traces=2000, seed=11).capture()
    recovery = recover_network(data.load(), data.field("inputs"), [3, 3], align=False)
    metrics = compute_recovery_metrics(recovery, data.secret)
    assert metrics["bit_exact"].value >= 0.5
    assert metrics["wrong"].value == 0
