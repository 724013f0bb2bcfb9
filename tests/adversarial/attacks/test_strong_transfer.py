"""The transform, surrogate gradients and reduced resolution of `StrongTransfer`."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from advbench.adversarial import Classifier, StrongTransfer, Victim
from advbench.adversarial.attacks.random_crop import RandomResizedCrop
from advbench.adversarial.attacks.smooth_backward import SmoothBackward
from advbench.images.preprocessing import InputPreprocessing
from advbench.models.ensemble import build_ensemble
from advbench.runtime.sample_generator import SampleGenerator
from tests import helpers
from tests.simulated_device import DEVICE_TYPE, count_transfers, run_in_simulator

FULL_SIZE = (224, 224)
REDUCED_SIZE = (160, 160)


class BrightnessModel(nn.Module):
    """Predicts class 1 above the mean brightness `threshold`, and records its input sizes."""

    def __init__(self, threshold=0.52, before=None):
        super().__init__()
        self.threshold = threshold
        self.before = before or nn.Identity()
        self.gradient_sizes = []

    def __deepcopy__(self, memo):
        """An optimized copy records in the same list."""
        return self

    def forward(self, images):
        if images.requires_grad:
            self.gradient_sizes.append(tuple(images.shape[2:]))
        features = self.before(images).repeat(1, 8, 1, 1)
        scores = features.mean((1, 2, 3)) - self.threshold
        return torch.stack([-scores, scores, scores - 5], 1)


def attack_gray_image(model, size=FULL_SIZE, label=0, **options):
    images = torch.full((1, 3, *size), 128 / 255)
    attack = StrongTransfer(eps=16 / 255, steps=3, **options)
    return attack.run(Victim(model, precision="float32"), images, torch.tensor([label]))


@pytest.mark.parametrize(("resolution", "output_size"), [(1, (28, 42)), (0.5, (14, 21))])
def test_crop_equals_grid_sample(resolution, output_size):
    images = torch.rand(16, 1, 28, 42, generator=torch.Generator().manual_seed(0))
    y, x = torch.meshgrid(torch.arange(28.0), torch.arange(42.0), indexing="ij")
    coordinates = torch.stack([(x + 0.5) / 21 - 1, (y + 0.5) / 14 - 1]).expand(16, -1, -1, -1)
    generator = SampleGenerator.from_samples(images, 0, "test")
    output = RandomResizedCrop(resolution)(torch.cat([coordinates, images], 1), generator)
    assert output.shape[2:] == output_size

    # Two pixels at the center of the cropped coordinates determine the affine map.
    row, column = output_size[0] // 2, output_size[1] // 2
    origins = output[:, :2, row, column]
    strides = output[:, :2, row + 1, column + 1] - origins
    offsets = torch.stack([x - column, y - row], -1)[: output_size[0], : output_size[1]]
    grid = origins[:, None, None] + strides[:, None, None] * offsets
    expected = F.grid_sample(images, grid, align_corners=False)
    torch.testing.assert_close(output[:, 2:], expected, atol=1e-3, rtol=0)
    assert set(strides[:, 0].sign().tolist()) == {-1, 1}
    assert (strides[:, 1] > 0).all()


def test_smooth_backward_changes_only_the_gradients_of_late_layers():
    early = torch.randn(1, 2, 32, 32, requires_grad=True)
    branch = torch.randn(1, 2, 4, 4, requires_grad=True)
    residual = torch.randn(1, 2, 4, 4, requires_grad=True)
    inputs = [early, branch, residual]
    with SmoothBackward():
        outputs = [nn.ReLU(True)(x) for x in (early.clone(), branch.clone(), residual + 0)]
    assert all(torch.equal(y, x.relu()) for x, y in zip(inputs, outputs, strict=True))
    gradients = torch.autograd.grad([y.sum() for y in outputs], inputs)
    assert torch.equal(gradients[0], (early > 0).float())
    for x, gradient, scale in ((branch, gradients[1], 0.8), (residual, gradients[2], 1)):
        (expected,) = torch.autograd.grad((x * (1.5 * x).sigmoid()).sum(), x)
        torch.testing.assert_close(gradient, scale * expected)


@pytest.mark.parametrize("size", [16, 224])
def test_result_does_not_depend_on_the_batch(size):
    model = helpers.build_cnn()
    images, labels = helpers.make_labeled_batch(model, 3, size)
    attack = StrongTransfer(steps=3)
    full_batch = attack(Victim(model, precision="float32"), images, labels)
    last_image = attack(Victim(model, precision="float32"), images[2:], labels[2:])
    assert (full_batch[2:] == last_image).float().mean() > 0.99


@pytest.mark.parametrize("options", [{}, {"targeted": True, "label": 1}])
@pytest.mark.parametrize(
    ("size", "expected"), [(FULL_SIZE, REDUCED_SIZE), ((210, 280), (150, 200))]
)
def test_gradients_use_the_reduced_resolution(size, expected, options):
    model = BrightnessModel()
    outcome = attack_gray_image(model, size, **options)
    assert outcome.fooled.all()
    assert model.gradient_sizes == [expected] * 3


def test_each_ensemble_member_gets_its_own_reduced_size():
    networks = [BrightnessModel(), BrightnessModel()]
    members = [
        Classifier(network, preprocessing=InputPreprocessing((size, size)))
        for network, size in zip(networks, (224, 280), strict=True)
    ]
    attack_gray_image(build_ensemble(members))
    assert [set(network.gradient_sizes) for network in networks] == [{REDUCED_SIZE}, {(200, 200)}]


@pytest.mark.parametrize(
    ("before", "size", "options"),
    [
        (None, (32, 32), {}),
        (None, FULL_SIZE, {"reduce_resolution": False}),
        (None, FULL_SIZE, {"transform": lambda images, generators: images}),
        (lambda x: x.reshape(len(x), 3, 224, 224), FULL_SIZE, {}),
        (lambda x: F.interpolate(x, FULL_SIZE), FULL_SIZE, {}),
        (lambda x: x + 100 * (224 - x.shape[2]), FULL_SIZE, {}),
    ],
    ids=["small", "disabled", "custom transform", "fixed size", "internal resize", "other logits"],
)
def test_gradients_keep_the_full_resolution(before, size, options):
    model = BrightnessModel(before=before)
    assert attack_gray_image(model, size, **options).fooled.all()
    assert model.gradient_sizes == [size] * 3


def test_failure_at_reduced_resolution_is_repeated_at_full_resolution():
    model = BrightnessModel(before=lambda x: x if x.shape[2] == 224 else 1 - x)
    assert attack_gray_image(model).fooled.all()
    assert model.gradient_sizes == [REDUCED_SIZE] * 3 + [FULL_SIZE] * 3


def count_attack_transfers(steps):
    images = torch.full((1, 3, *FULL_SIZE), 128 / 255, device=DEVICE_TYPE)
    labels = torch.zeros(1, dtype=torch.int64, device=DEVICE_TYPE)
    model = Classifier(BrightnessModel()).to(DEVICE_TYPE)
    with count_transfers() as counts:
        StrongTransfer(eps=16 / 255, steps=steps)(
            Victim(model, precision="float32"), images, labels
        )
    return counts.reads + counts.uploads


@pytest.mark.slow
def test_steps_make_no_host_transfer():
    assert run_in_simulator(count_attack_transfers, 3) == run_in_simulator(
        count_attack_transfers, 6
    )
