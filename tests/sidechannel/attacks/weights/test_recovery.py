import numpy as np
import pytest

from advbench.errors import ConfigError
from advbench.sidechannel import MlpSimulator, recover_network
from advbench.sidechannel.data.synthetic import simulators
from advbench.sidechannel.evaluation.metrics import compute_recovery_metrics


def run_attack(*, transform=lambda traces, inputs: (traces, inputs), **options):
    data = MlpSimulator(**{"layers": [3, 4, 2], "traces": 3000, **options}).capture()
    recovery = recover_network(*transform(data.load(), data.field("inputs")), data.secret.sizes)
    metrics = compute_recovery_metrics(recovery, data.secret)
    assert not metrics["wrong"].value
    return recovery, metrics["bit_exact"].value


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.slow
def test_recovery_identifies_fused_and_separate_arithmetic(seed, fused):
    recovery, exact_fraction = run_attack(seed=seed, fused=fused)
    assert exact_fraction > 0.85
    assert (recovery.fused, recovery.alignment, recovery.activation) == (fused, None, "relu")
    assert all(layer.is_ordered for layer in recovery.layers)


@pytest.mark.parametrize("activation", ["sigmoid", "tanh"])
def test_activation_is_identified(activation):
    recovery, exact_fraction = run_attack(activation=activation)
    assert recovery.activation == activation
    assert exact_fraction > 0.75


def test_drifting_traces_are_aligned():
    recovery, exact_fraction = run_attack(layers=[3, 4], jitter=0.05)
    assert recovery.alignment == "piecewise"
    assert exact_fraction > 0.7


def test_recovery_is_invariant_to_gain_offset_and_polarity():
    assert run_attack(transform=lambda traces, inputs: (3.3 - traces / 500.0, inputs))[1] > 0.85


@pytest.mark.parametrize("weight", [0.5, 300.7, -1e-3])
@pytest.mark.slow
def test_power_of_two_large_and_small_first_weights(weight):
    recovery, _ = run_attack(layers=[3, 4], first_weight=weight)
    assert recovery.layers[0].estimates[0, 0] == pytest.approx(weight, rel=1e-4)


@pytest.mark.parametrize(
    "transform",
    [
        lambda traces, inputs: (np.random.default_rng(0).normal(size=traces.shape), inputs),
        lambda traces, inputs: (np.zeros_like(traces), inputs),
        lambda traces, inputs: (traces, inputs[::-1]),
        lambda traces, inputs: (traces, inputs[:1].repeat(len(inputs), 0)),
        lambda traces, inputs: (traces[:10], inputs[:10]),
    ],
    ids=["noise", "constant", "unrelated inputs", "one input", "ten traces"],
)
def test_no_estimate_without_leakage(transform):
    assert run_attack(transform=transform)[0].leaking_count == 0


def test_rounded_inputs_give_estimates_but_no_known_parameter():
    recovery, exact_fraction = run_attack(
        layers=[3, 4], transform=lambda t, inputs: (t, inputs.round(4))
    )
    assert recovery.leaking_count >= 12
    assert exact_fraction == 0


@pytest.mark.slow
@pytest.mark.parametrize("countermeasure", [{"shuffle": True}, {"dummies": 8}, {"noise": 15}])
def test_countermeasure_lowers_recovery_without_false_claims(countermeasure):
    assert run_attack(layers=[3, 4], **countermeasure)[1] < run_attack(layers=[3, 4])[1]


@pytest.mark.slow
def test_weights_on_a_dead_neuron_have_no_estimate(monkeypatch):
    # On inputs this small a neuron with a negative bias is never active.
    monkeypatch.setattr(simulators, "INPUT_STD", 0.05)
    data = MlpSimulator(layers=[3, 6, 2], seed=1).capture()
    inputs = data.field("inputs")
    secret = data.secret
    is_dead = (inputs @ secret.weights[0].T + secret.biases[0]).max(0) <= 0
    recovery = recover_network(data.load(), inputs, secret.sizes)
    assert is_dead.any()
    assert np.isnan(recovery.layers[1].estimates[:, :-1][:, is_dead]).all()
    assert not compute_recovery_metrics(recovery, secret)["wrong"].value


def test_too_small_layer_width_is_rejected():
    data = MlpSimulator(layers=[3, 6], traces=1000).capture()
    with pytest.raises(ConfigError) as raised:
        recover_network(data.load(), data.field("inputs"), [3, 4])
    assert raised.value.key == "layers"
