import numpy as np
import pytest

from advbench.sidechannel import MlpSimulator
from advbench.sidechannel.attacks.weights.staged_cpa import run_staged_cpa
from tests.sidechannel.unsupported_devices import (
    UNSUPPORTED_DEVICES,
)


@pytest.mark.parametrize("weight", [4.84, -0.7312, 11.9])
def test_staged_cpa_recovers_one_weight(weight):
    data = MlpSimulator(layers=[3, 2], first_weight=weight, traces=2000).capture()
    traces = data.load()
    operand = data.field("inputs")[:, 0]
    result = run_staged_cpa(traces, operand)
    assert len(result.stages) == 10
    # A stage can select wrong bits if the mantissa is at the edge of a prefix, as for -0.7312.
    assert result.estimate == pytest.approx(weight, rel=1e-5)
    assert result.is_known == (result.estimate == np.float32(weight)) == (weight > 0)
    assert not run_staged_cpa(traces, operand[::-1]).is_known


@pytest.mark.parametrize("capture", UNSUPPORTED_DEVICES[1:])
def test_no_weight_is_known_without_a_float_product(capture):
    for seed, trace_count in enumerate([100, 500, 2000, 2000, 10_000]):
        traces, inputs = capture(trace_count, seed)
        assert not run_staged_cpa(traces, inputs[:, 0]).is_known
