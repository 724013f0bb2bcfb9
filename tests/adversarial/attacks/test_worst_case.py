"""The worst-case ensemble and its stages, against closed forms and gradient masking."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from advbench.adversarial import APGD, PGD, Square, WorstCase
from advbench.adversarial.attacks.sigmoid_relu import SigmoidReLUGradient
from advbench.adversarial.models.gradient_breaks import StraightThroughEstimator
from advbench.adversarial.tasks.robustness import evaluate_robustness
from advbench.images.datasets.in_memory import InMemoryImageSet
from advbench.results.statistics import estimate_median
from advbench.runs import Run
from tests import helpers
from tests.adversarial.fixtures import compute_boundary_distances

FAST_OPTIONS = {"steps": 20, "queries": 600}


def make_linear_case(class_count, norm, image_count=24):
    """A linear model, images far from 0 and 1, their labels, and their boundary distances."""
    model = helpers.build_linear_model(class_count)
    images, labels = helpers.make_labeled_batch(model, image_count, 8, low=60, high=196)
    return model, images, labels, torch.from_numpy(compute_boundary_distances(model, images, norm))


@pytest.mark.parametrize("class_count", [2, 3, 10])
def test_smallest_linf_eps_matches_closed_form(class_count):
    model, images, labels, distances = make_linear_case(class_count, "linf")
    distances_255 = (255 * distances).ceil()
    eps_255 = float(distances_255.median())
    outcome = WorstCase(eps=eps_255 / 255, **FAST_OPTIONS).run(model, images, labels)
    expected = torch.where(distances_255 <= eps_255, distances_255, torch.inf)
    torch.testing.assert_close(255 * outcome.findings["smallest_eps"], expected)
    assert torch.equal(outcome.fooled, distances_255 <= eps_255)
    norms_255 = 255 * (outcome.images - images).abs().amax((1, 2, 3))
    torch.testing.assert_close(norms_255[outcome.fooled], distances_255[outcome.fooled])
    assert not outcome.findings["masked_gradient"].any()


def test_smallest_l2_eps_is_within_one_grid_step_of_closed_form():
    model, images, labels, distances = make_linear_case(10, "l2")
    eps = float(distances.median()) * 1.01
    attack = WorstCase(eps=eps, norm="l2", quantize=False, points=8, **FAST_OPTIONS)
    outcome = attack.run(model, images, labels)
    assert torch.equal(outcome.fooled, distances < eps)
    errors = (outcome.findings["smallest_eps"] - distances)[outcome.fooled]
    assert -1e-5 < errors.min() <= errors.max() < eps / 8 + 1e-5


def test_smallest_eps_does_not_depend_on_batching():
    model = helpers.build_cnn()
    images, labels = helpers.make_labeled_batch(model, 6)
    attack = WorstCase(eps=4 / 255, steps=10, queries=50, rivals=2)

    def find_smallest_eps(indices):
        return attack.run(model, images[indices], labels[indices]).findings["smallest_eps"]

    halves = [find_smallest_eps(slice(3)), find_smallest_eps(slice(3, 6))]
    assert torch.equal(find_smallest_eps(slice(6)), torch.cat(halves))


@pytest.mark.parametrize("eps_255", [2, 4, 16])
def test_ensemble_is_at_least_as_strong_as_pgd_with_equal_steps(eps_255):
    model = helpers.build_cnn()
    images, labels = helpers.make_labeled_batch(model, 32)
    options = {"eps": eps_255 / 255, "steps": 10}
    ensemble_outcome = WorstCase(**options, queries=1, points=1).run(model, images, labels)
    pgd_outcome = PGD(**options).run(model, images, labels)
    assert ensemble_outcome.fooled.sum() >= pgd_outcome.fooled.sum()


def test_apgd_converges_to_interior_maximum_that_pgd_overshoots():
    optimum = 0.5123

    class QuadraticModel(nn.Module):
        def forward(self, images):
            logit = -(images - optimum).square().sum((1, 2, 3))
            return torch.stack([torch.ones_like(logit), logit], 1)

    def compute_error(attack_class):
        images = torch.full((2, 3, 4, 4), 0.5)
        labels = torch.zeros(2, dtype=torch.long)
        attack = attack_class(eps=0.1, steps=100, quantize=False)
        return (attack(QuadraticModel(), images, labels) - optimum).abs().mean()

    assert compute_error(APGD) < compute_error(PGD) / 4


@pytest.mark.parametrize(("norm", "efficiency"), [("linf", 0.8), ("l2", 0.6)])
def test_square_attack_approaches_the_optimum_without_gradients(norm, efficiency):
    model, images, labels, distances = make_linear_case(2, norm, 8)
    eps = float(distances.max()) / efficiency
    detached_model = helpers.ModelWrapper(model, before=torch.Tensor.detach)
    assert Square(eps=eps, norm=norm, steps=1500).run(detached_model, images, labels).fooled.all()


def test_straight_through_estimator_rounds_with_identity_gradient():
    x = torch.tensor([0.2, 1.7], requires_grad=True)
    with StraightThroughEstimator():
        y = torch.round(2 * x) + (3 * x).floor_()
    assert y.tolist() == [0, 8]
    assert torch.autograd.grad(y.sum(), x)[0].tolist() == [5, 5]


@pytest.mark.parametrize("relu", [nn.ReLU(), nn.ReLU(inplace=True), torch.relu, torch.relu_])
def test_sigmoid_relu_gradient_keeps_the_output_and_scales_each_sample_alone(relu):
    x = torch.tensor([[-1.0, 3.0], [-10.0, 30.0]], requires_grad=True)
    with SigmoidReLUGradient(0.5):
        y = relu(x.clone())
    assert y.tolist() == [[0, 3], [0, 30]]
    expected = torch.tensor([-1.0, 3.0]).sigmoid().expand(2, 2)
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], expected)


def test_ensemble_activates_a_unit_that_exact_gradients_and_queries_miss():
    """The unit is active only near one vertex of the ball, and a weak slope leads away from it."""
    eps = 8 / 255
    signs = torch.randn(256, generator=torch.Generator().manual_seed(0)).sign()

    class HiddenUnitModel(nn.Module):
        def forward(self, images):
            alignment = ((images.flatten(1) - 128 / 255) * signs).mean(1, keepdim=True) / eps
            margin = 100 * F.relu(alignment - 0.9) - 0.1 * alignment - 1
            return torch.cat([torch.full_like(margin, 2), 2 + margin], 1)

    arguments = (HiddenUnitModel(), torch.full((1, 1, 16, 16), 128 / 255), torch.tensor([0]))
    assert not APGD(eps=eps, steps=100).run(*arguments).fooled
    assert not Square(eps=eps, steps=600).run(*arguments).fooled
    assert WorstCase(eps=eps, points=1, **FAST_OPTIONS).run(*arguments).fooled


# The arguments of `ModelWrapper`, and the term that the result's notes must contain.
GRADIENT_MASKING_DEFENSES = {
    "rounding": ({"before": lambda x: (x * 31).round() / 31}, "Masked gradients"),
    "integer_cast": ({"before": lambda x: (x * 31 + 0.5).byte() / 31}, "Masked gradients"),
    "reversed_gradient": ({"before": lambda x: 2 * x.detach() - x}, "Masked gradients"),
    "scaled_logits": ({"after": lambda logits: 1e4 * logits}, "saturated"),
    "random_scale": ({"before": lambda x: x * (0.97 if torch.rand(()) < 0.5 else 1)}, "EOT"),
    "random_noise": ({"before": lambda x: x + 0.03 * torch.randn_like(x)}, "EOT"),
}


@pytest.mark.parametrize("name", GRADIENT_MASKING_DEFENSES)
def test_gradient_masking_is_defeated_and_reported(name):
    wrapper_options, expected_term = GRADIENT_MASKING_DEFENSES[name]
    model = helpers.build_linear_model(4)
    images_uint8 = helpers.make_random_images(20, 8)
    labels = model(helpers.to_float_images(images_uint8)).argmax(1).numpy()
    data = InMemoryImageSet(images_uint8, labels, list(map(str, range(20))), "noise")
    attack = WorstCase(eps=24 / 255, points=1, **FAST_OPTIONS)
    defended_model = helpers.ModelWrapper(model, **wrapper_options)
    with Run("run") as run:
        result = evaluate_robustness(run=run, attack=attack, data=data, model=defended_model)
    assert result.metrics["clean_accuracy"].value >= 0.75
    assert result.metrics["robust_accuracy"].value == 0
    assert result.metrics["success_rate"].value == 1
    assert expected_term in " ".join(result.notes)
    assert ("curve" in result.tables) != name.startswith("random")


# Each is the identity on 8-bit images.
GRADIENT_BREAKS = {
    "rounding": lambda x: (x * 255).round() / 255,
    "detach": torch.Tensor.detach,
    "integer_cast": lambda x: (x * 255 + 0.5).byte() / 255,
    "explicit_casts": lambda x: (x * 255 + 0.5).to(torch.int32).float() / 255,
    "rounding_beside_numpy": lambda x: (x * 255).round() / 255 + 0 * x.detach().numpy().max(),
    "own_estimator": lambda x: x + ((x * 255).round() / 255 - x).detach(),
}


@pytest.mark.parametrize("name", GRADIENT_BREAKS)
def test_gradient_break_in_one_channel_matches_closed_form(name):
    model = helpers.build_linear_model(side=32)
    model[1].bias.data = -model[1].weight.data.sum(1) / 2
    images, labels = helpers.make_labeled_batch(model, 16, 32, low=60, high=196)
    expected = torch.from_numpy(compute_boundary_distances(model, images, "linf")) < 1 / 255
    defended_model = helpers.ModelWrapper(
        model, before=lambda x: torch.cat([GRADIENT_BREAKS[name](x[:, :1]), x[:, 1:]], 1)
    )
    outcome = WorstCase(eps=1 / 255, points=1, **FAST_OPTIONS).run(defended_model, images, labels)
    assert torch.equal(outcome.fooled, expected)
    has_break = name != "own_estimator"
    assert outcome.findings["masked_gradient"].any() == has_break
    pgd_outcome = PGD(eps=1 / 255).run(defended_model, images, labels)
    assert torch.equal(pgd_outcome.fooled, expected) != has_break


def test_class_with_zero_probability_is_not_gradient_masking():
    model, images, labels, _ = make_linear_case(3, "linf")
    padded_model = helpers.ModelWrapper(
        model, after=lambda logits: F.pad(logits, (0, 1), value=-200).softmax(1)
    )
    attack = WorstCase(eps=2 / 255, **FAST_OPTIONS)
    expected = attack.run(model, images, labels)
    actual = attack.run(padded_model, images, labels)
    assert torch.equal(actual.fooled, expected.fooled)
    assert not actual.findings["masked_gradient"].any()


def test_label_only_model_has_no_robust_samples():
    model = helpers.build_linear_model()
    images, labels = helpers.make_labeled_batch(model, 4, 8)
    one_hot_model = helpers.ModelWrapper(
        model, after=lambda logits: 5.0 * (logits == logits.amax(1, keepdim=True))
    )
    outcome = WorstCase(eps=1 / 255, steps=5, queries=20).run(one_hot_model, images, labels)
    assert (outcome.no_gradient | outcome.fooled).all()
    assert outcome.no_gradient.any()


def test_accuracy_curve_matches_saved_images(advbench):
    helpers.save_images(Path("images"), [f"{index}.png" for index in range(12)], 8)
    exit_code, _, _ = advbench(
        "experiment=robustness",
        "model._target_=tests.helpers.build_linear_model",
        "data.path=images",
        "attack.queries=50",
        "logger=none",
        "hydra.run.dir=run",
    )
    assert exit_code == 0
    with h5py.File("run/adversarial.h5") as file:
        images, clean, labels = (file[name][:] for name in ("images", "clean", "labels"))
    logits = helpers.build_linear_model()(helpers.to_float_images(images))
    is_robust = logits.argmax(1).numpy() == labels
    norms_255 = np.abs(images.astype(int) - clean).max((1, 2, 3))
    curve = [float(row["robust_accuracy"]) for row in helpers.read_table("run/curve.csv")]
    expected = [np.mean(is_robust | (norms_255 > eps_255)) for eps_255 in range(9)]
    assert curve == pytest.approx(expected)
    assert curve[0] > curve[-1] == helpers.read_metrics("run")["robust_accuracy"]
    assert "Robust accuracy over ε" in json.loads(Path("run/plots.json").read_text())


def test_median_interval_has_nominal_coverage():
    samples = np.random.default_rng(0).normal(size=(400, 25))
    intervals = [estimate_median(sample).ci95 for sample in samples]
    assert 0.93 < np.mean([low < 0 < high for low, high in intervals]) < 0.99
    assert estimate_median([1, np.inf, np.inf]).value is None
