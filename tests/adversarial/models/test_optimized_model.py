"""An optimized model computes the logits and gradients of the original."""

import pytest
import timm
import torch
import torch.nn.functional as F
from hypothesis import assume, given
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils import prune
from torch.overrides import TorchFunctionMode

from advbench.adversarial import MDIFGSM, Classifier, Victim
from advbench.adversarial.models import victim as victim_module
from advbench.adversarial.models.optimized.int8 import (
    build_int8_conv_kernel,
    build_int8_linear_kernel,
    supports_int8,
)
from advbench.adversarial.models.optimized.onednn import build_conv_kernel
from advbench.images import InputPreprocessing
from advbench.runs import Run
from tests import helpers


def run_forward_and_backward(forward, images):
    """The output, and the input gradient of a fixed random projection of it."""
    images = images.clone().requires_grad_()
    output = forward(images)
    weights = torch.randn(output.shape, generator=torch.Generator().manual_seed(0))
    return output.detach(), torch.autograd.grad((output * weights).sum(), images)[0]


def compare_optimized_model(model, images, *, low_precision=False):
    """The larger relative error of the logits and the gradient, and the optimizations."""
    victim = Victim(model, precision="bfloat16")
    victim.set_expected_gradient_count(1000)
    with victim.use_eval_mode():
        actual = run_forward_and_backward(
            lambda x: victim.compute_differentiable_logits(x, low_precision=low_precision), images
        )
    expected = run_forward_and_backward(lambda x: model(x.clone()), images)
    errors = [float((a - b).norm() / b.norm()) for a, b in zip(actual, expected, strict=True)]
    return max(errors), victim.describe_optimizations()["bfloat16" if low_precision else "float32"]


INTEGER_PAIRS = st.tuples(st.integers(1, 4), st.integers(1, 4))


@given(
    kernel_size=INTEGER_PAIRS,
    stride=st.one_of(INTEGER_PAIRS, st.integers(1, 4)),
    padding=st.tuples(st.integers(0, 3), st.integers(0, 3)),
    dilation=st.integers(1, 2),
    channels_and_groups=st.sampled_from([(3, 8, 1), (1, 4, 1), (6, 4, 2), (8, 8, 8), (16, 5, 1)]),
    input_shape=st.tuples(st.integers(1, 3), st.integers(8, 15), st.integers(8, 15)),
)
def test_packed_convolutions_match_torch(
    kernel_size, stride, padding, dilation, channels_and_groups, input_shape
):
    assume(all(p < k for p, k in zip(padding, kernel_size, strict=True)))
    torch.manual_seed(0)
    in_channels, out_channels, groups = channels_and_groups
    batch_size, height, width = input_shape
    conv = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, dilation, groups)
    conv.requires_grad_(False)
    images = torch.randn(batch_size, in_channels, height, width)
    kernel = build_conv_kernel(conv, conv.weight, conv.bias, torch.float32)
    torch.testing.assert_close(
        run_forward_and_backward(kernel, images), run_forward_and_backward(conv, images)
    )


@pytest.mark.parametrize("use_onednn", [True, False], ids=["cpu kernels", "portable kernels"])
@pytest.mark.parametrize(
    ("name", "size", "folded_count"),
    [("resnet18", 64, 20), ("efficientnet_b0", 64, 49), ("test_vit", 160, 0)],
)
@pytest.mark.slow
def test_timm_architectures_keep_their_logits_and_gradients(
    name, size, folded_count, use_onednn, monkeypatch
):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", use_onednn)
    torch.manual_seed(0)
    network = helpers.fit_batch_norm_statistics(timm.create_model(name, num_classes=10), size)
    model = Classifier(
        network, preprocessing=InputPreprocessing((size, size)), mean=[0.1], std=[0.9]
    )
    error, optimizations = compare_optimized_model(model, torch.rand(2, 3, size, size))
    assert error < 0.02  # The effect of one ReLU input whose sign flips by rounding.
    assert f"{folded_count} norms folded" in optimizations


@pytest.mark.parametrize("use_onednn", [True, False])
def test_bfloat16_error_is_small_but_nonzero(use_onednn, monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", use_onednn)
    error, optimizations = compare_optimized_model(
        helpers.build_cnn(), torch.rand(4, 3, 16, 16), low_precision=True
    )
    assert 1e-4 < error < 0.05
    assert "2 norms folded" in optimizations


class FlipGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient.flip(-1)


class IrregularModel(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.conv = nn.Conv2d(3, 3, 3, padding=1)
        self.pointwise_conv = nn.Conv2d(3, 3, 1)
        self.norm = nn.BatchNorm2d(3)
        self.head = nn.Linear(3 * 16 * 16, 4)
        self.body = body

    def forward(self, x):
        return self.head(self.body(self, x).tanh().flatten(1))


def run_conv_and_norm(m, x):
    return m.norm(m.conv(x))


FORWARD_VARIANTS = {
    "output used twice": lambda m, x: m.norm(y := m.conv(x)) + y,
    "shared convolution": lambda m, x: run_conv_and_norm(m, x) + m.conv(x * 2),
    "shared norm": lambda m, x: run_conv_and_norm(m, x) + m.norm(m.pointwise_conv(x)),
    "branch not taken by the probe": lambda m, x: (
        run_conv_and_norm(m, x) if len(x) == 1 else m.conv(x)
    ),
    "weight read directly": lambda m, x: (
        run_conv_and_norm(m, x) + F.conv2d(x, m.conv.weight, padding=1)
    ),
    "custom gradient": lambda m, x: FlipGradient.apply(run_conv_and_norm(m, x)),
    "view": lambda m, x: run_conv_and_norm(m, x).view(x.size(0), -1),
    "normalizes in place": lambda m, x: run_conv_and_norm(m, x.sub_(0.5)),
    "forward called directly": lambda m, x: run_conv_and_norm(m, x) + m.conv.forward(x),
}
MODEL_PATCHES = {
    "hook": lambda m: m.conv.register_forward_hook(lambda _, __, output: output.relu()),
    "gradient hook": lambda m: m.norm.register_full_backward_hook(lambda _, g, __: (-g[0],)),
    "pruned": lambda m: prune.l1_unstructured(m.conv, "weight", 0.5),
    "parametrized": lambda m: nn.utils.parametrizations.weight_norm(m.conv),
    "reflect padding": lambda m: setattr(
        m, "conv", nn.Conv2d(3, 3, 3, padding=1, padding_mode="reflect")
    ),
    "batch statistics": lambda m: setattr(m, "norm", nn.BatchNorm2d(3, track_running_stats=False)),
}


@pytest.mark.parametrize("name", [*FORWARD_VARIANTS, *MODEL_PATCHES])
def test_optimization_preserves_irregular_model(name):
    torch.manual_seed(0)
    model = IrregularModel(FORWARD_VARIANTS.get(name, run_conv_and_norm)).eval()
    model.norm.running_mean.normal_()
    model.norm.running_var.uniform_(0.3, 0.6)
    if name in MODEL_PATCHES:
        MODEL_PATCHES[name](model)
    assert compare_optimized_model(model, torch.rand(3, 3, 16, 16))[0] < 1e-4


def test_model_that_calls_view_is_optimized():
    assert (
        "1 norms folded"
        in compare_optimized_model(
            IrregularModel(FORWARD_VARIANTS["view"]).eval(), torch.rand(2, 3, 16, 16)
        )[1]
    )


def test_stochastic_model_is_not_optimized():
    noisy_model = helpers.ModelWrapper(
        helpers.build_cnn(), before=lambda x: x + torch.randn_like(x)
    )
    assert compare_optimized_model(noisy_model, torch.rand(2, 3, 16, 16))[1] == "did not fit"


requires_int8 = pytest.mark.skipif(
    not supports_int8(torch.device("cpu")), reason="the CPU has no AVX2"
)


def compute_relative_errors(actual, expected):
    """The relative L2 error of each sample."""
    return (actual - expected).flatten(1).norm(dim=1) / expected.flatten(1).norm(dim=1)


@requires_int8
@given(
    kernel_size=st.one_of(st.just((1, 1)), INTEGER_PAIRS),
    stride=st.one_of(st.just(1), INTEGER_PAIRS),
    padding=st.one_of(st.just(0), st.tuples(st.integers(0, 3), st.integers(0, 3))),
    dilation=st.integers(1, 2),
    input_size=st.tuples(st.integers(8, 15), st.integers(8, 15)),
)
def test_int8_convolutions_approximate_torch(kernel_size, stride, padding, dilation, input_size):
    torch.manual_seed(0)
    conv = nn.Conv2d(12, 20, kernel_size, stride, padding, dilation).requires_grad_(False)
    # One scale for the batch would round the first sample to zero.
    images = torch.randn(2, 12, *input_size) * torch.tensor([1.0, 1e4]).view(2, 1, 1, 1)
    kernel = build_int8_conv_kernel(conv, conv.weight, conv.bias, quantize_forward=True)
    actual = run_forward_and_backward(kernel, images)
    for tensor, expected in zip(actual, run_forward_and_backward(conv, images), strict=True):
        assert tensor.shape == expected.shape
        assert compute_relative_errors(tensor, expected).max() < 0.02


@requires_int8
@pytest.mark.parametrize("shape", [(2, 24), (2, 5, 24), (2, 3, 4, 24)])
@pytest.mark.parametrize("quantize_forward", [True, False])
def test_int8_linear_layer_approximates_torch(shape, quantize_forward):
    torch.manual_seed(0)
    layer = nn.Linear(24, 40).requires_grad_(False)
    inputs = torch.randn(shape)
    kernel = build_int8_linear_kernel(layer.weight, layer.bias, quantize_forward=quantize_forward)
    output, gradient = run_forward_and_backward(lambda x: kernel(x).add_(1), inputs)
    expected_output, expected_gradient = run_forward_and_backward(lambda x: layer(x) + 1, inputs)
    tolerance = 0.02 if quantize_forward else 1e-5
    assert compute_relative_errors(output, expected_output).max() < tolerance
    assert 1e-4 < compute_relative_errors(gradient, expected_gradient).max() < 0.02


@requires_int8
def test_int8_sums_do_not_saturate_and_keep_zero_and_nan():
    kernel = build_int8_linear_kernel(torch.ones(16, 64), None, quantize_forward=True)
    inputs = torch.tensor([1.0, -1.0, 0.0, 1e-30, 1.0])[:, None].repeat(1, 64)
    inputs[4, 7] = torch.nan
    expected = inputs.sum(1, keepdim=True).expand(-1, 16)
    torch.testing.assert_close(kernel(inputs), expected, rtol=1e-5, atol=0, equal_nan=True)


def build_wide_cnn():
    """Its second and third convolutions are wide enough for int8."""
    torch.manual_seed(0)
    return nn.Sequential(
        *(nn.Conv2d(3, 64, 3, 2, 1), nn.ReLU(inplace=True)),
        *(nn.Conv2d(64, 64, 3, 1, 1), nn.ReLU(inplace=True)),
        *(nn.Conv2d(64, 64, 1, 2), nn.ReLU(inplace=True)),
        *(nn.Flatten(), nn.Linear(64 * 16, 5)),
    ).eval()


@pytest.fixture
def create_int8_victim(monkeypatch):
    """Simulates a CPU without bfloat16, on which `build_wide_cnn` is a large model."""
    monkeypatch.setattr(victim_module, "select_precision", lambda *_: "float32")
    monkeypatch.setattr(victim_module, "MIN_WEIGHTS_TO_QUANTIZE", 40_000)

    def create_victim(model, precision="auto", gradient_count=100_000):
        victim = Victim(model, precision=precision)
        victim.set_expected_gradient_count(gradient_count)
        return victim

    return create_victim


def compute_int8_gradient(victim, images):
    images = images.clone().requires_grad_()
    with victim.use_eval_mode():
        assert victim.has_low_precision(images)
        logits = victim.compute_differentiable_logits(images, low_precision=True)
    return torch.autograd.grad(logits[:, 0].sum(), images)[0]


@requires_int8
def test_int8_gradient_is_accurate_and_independent_of_other_samples(create_int8_victim):
    model = build_wide_cnn()
    images = torch.rand(3, 3, 16, 16, requires_grad=True)
    victim = create_int8_victim(model)
    gradient = compute_int8_gradient(victim, images)
    assert "2 layers quantized" in victim.describe_optimizations()["int8"]
    (expected,) = torch.autograd.grad(model(images)[:, 0].sum(), images)
    errors = compute_relative_errors(gradient, expected)
    assert 1e-3 < errors.min() <= errors.max() < 0.3
    single_gradient = compute_int8_gradient(create_int8_victim(model), images[2:])
    assert compute_relative_errors(single_gradient, gradient[2:]) < 1e-5


@requires_int8
def test_activation_outlier_keeps_forward_pass_in_float32(create_int8_victim):
    model = build_wide_cnn().requires_grad_(False)
    # This channel sets the scale, which rounds all others to zero.
    model[0].bias[0] = 1e4
    model[2].weight[:, 0] = 0
    images = torch.rand(2, 3, 16, 16, requires_grad=True)
    victim = create_int8_victim(model)
    gradient = compute_int8_gradient(victim, images)
    assert victim.describe_optimizations()["int8"] == "did not fit"
    (expected,) = torch.autograd.grad(model(images)[:, 0].sum(), images)
    assert 1e-3 < compute_relative_errors(gradient, expected).max() < 0.05


@requires_int8
def test_gradient_outlier_disables_int8(create_int8_victim):
    model = build_wide_cnn().requires_grad_(False)
    # This channel is a small constant with a large gradient, so the logits stay accurate.
    model[4].weight[0] = 0
    model[4].bias[0] = 1e-6
    model[7].weight[:, :16] = 1e3
    victim = create_int8_victim(model)
    assert not victim.has_low_precision(torch.rand(2, 3, 16, 16))
    assert victim.describe_optimizations() == dict.fromkeys(
        ["int8", "int8 backward"], "did not fit"
    )


@pytest.mark.parametrize(
    ("build_model", "options"),
    [
        (build_wide_cnn, {"precision": "float32"}),
        (build_wide_cnn, {"gradient_count": 1000}),
        (helpers.build_cnn, {}),
    ],
    ids=["float32 requested", "few pixels", "small model"],
)
def test_int8_copy_is_not_built(create_int8_victim, build_model, options):
    victim = create_int8_victim(build_model(), **options)
    assert not victim.has_low_precision(torch.rand(2, 3, 16, 16))
    assert victim.describe_optimizations() == {}


@requires_int8
def test_function_mode_sees_activations_but_not_kernel_operations(create_int8_victim):
    functions = []

    class RecordingMode(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            functions.append(func)
            return func(*args, **(kwargs or {}))

    images = torch.rand(2, 3, 16, 16)
    victim = create_int8_victim(build_wide_cnn())
    assert victim.has_low_precision(images)
    with RecordingMode():
        victim.compute_differentiable_logits(images, low_precision=True)
    assert functions.count(F.relu) == 3
    assert torch.addcmul not in functions


@requires_int8
def test_attack_with_int8_gradients_reports_float32_logits(create_int8_victim):
    model = build_wide_cnn()
    images = torch.randint(0, 256, (4, 3, 16, 16)) / 255
    victim = create_int8_victim(model)
    outcome = MDIFGSM(eps=16 / 255).run(victim, images, model(images).argmax(1))
    assert outcome.fooled.all()
    assert list(victim.describe_optimizations()) == ["int8"]
    torch.testing.assert_close(outcome.logits, model(outcome.images))


@pytest.mark.parametrize("precision", ["auto", "float32"])
def test_run_context_keeps_requested_precision(tmp_path, precision):
    run = Run(tmp_path / "run", device="cpu", precision=precision)
    assert run.context.requested_precision == precision
