"""A transform of the logits gives the logits' own result, or an error."""

import re

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from advbench.adversarial import (
    APGD,
    FGSM,
    MDIFGSM,
    PGD,
    Square,
    StrongTransfer,
    Victim,
    WorstCase,
)
from advbench.adversarial.attacks.base import NO_GRADIENT_MESSAGE
from advbench.adversarial.tasks.attack import evaluate_transfer, white_box
from advbench.adversarial.tasks.robustness import evaluate_robustness
from advbench.errors import InputError
from tests import helpers
from tests.adversarial.fixtures import (
    build_dataset,
    build_linear_model,
    compute_boundary_distances,
    run_task,
)

EPS = 4 / 255
NO_SIGNAL_PATTERN = ".*".join(map(re.escape, NO_GRADIENT_MESSAGE.split("{}")))


def compute_softmax_manually(logits):
    exponentials = (logits - logits.amax(1, keepdim=True)).exp()
    return exponentials / exponentials.sum(1, keepdim=True)


def keep_top_scores(scores, k):
    values, indices = scores.topk(k)
    return torch.zeros_like(scores).scatter(1, indices, values)


def hide_from_tracer(transform):
    """As TorchScript does. The product is exact."""
    return lambda logits: transform(logits) @ torch.eye(logits.shape[1])


INVERTIBLE_TRANSFORMS = {
    "sigmoid_average": lambda z: 0.25 * z.sigmoid() + 0.75 * z.sigmoid(),
    "tanh_average": lambda z: (z.tanh() + z.tanh()) / 2,
    "normalized_sigmoid": lambda z: torch.nn.functional.normalize(z.sigmoid(), p=1, dim=1),
    "sigmoid_module": nn.Sigmoid(),
    "sigmoid_in_place": torch.Tensor.sigmoid_,
    "sigmoid_manual": lambda z: 1 / (1 + torch.exp(-z)),
    "sigmoid_percent": lambda z: 100 * torch.sigmoid(z),
    "sigmoid_4d": lambda z: z[..., None, None].sigmoid().flatten(1),
    "sigmoid_normalized": lambda z: z.sigmoid() / z.sigmoid().sum(1, keepdim=True),
    "log_sigmoid": nn.LogSigmoid(),
    "log_sigmoid_manual": lambda z: -F.softplus(-z),
    "softmax": nn.Softmax(1),
    "softmax_manual": compute_softmax_manually,
    "softmax_twice": lambda z: z.softmax(1).softmax(1),
    "softmax_log": lambda z: (z.softmax(1) + 1e-8).log(),
    "log_softmax": nn.LogSoftmax(1),
    "tanh": nn.Tanh(),
    "temperature": lambda z: z / 64,
    "temperature_softmax": lambda z: F.softmax(z / 64, dim=1),
}
CLIPPING_TRANSFORMS = {
    "relu": nn.ReLU(inplace=True),
    "rounded": lambda z: z.softmax(1).round(decimals=2),
    "top_1": lambda z: keep_top_scores(z.softmax(1), 1),
    "top_3": lambda z: keep_top_scores(z.softmax(1), 3),
}
CENSORING_TRANSFORMS = {
    "one_hot": lambda z: F.one_hot(z.argmax(1), z.shape[1]).float(),
    "one_hot_integers": lambda z: F.one_hot(z.argmax(1), z.shape[1]),
    "one_hot_scaled": lambda z: 5.0 * (z == z.amax(1, keepdim=True)),
    "integer_cast": lambda z: (5 * z.softmax(1) + 0.5).long() / 5,
}
ATTACKS = {
    "fgsm": FGSM(eps=EPS),
    "pgd": PGD(eps=EPS),
    "pgd_l2": PGD(eps=0.2, norm="l2"),
    "apgd": APGD(eps=EPS, steps=10),
    "mdifgsm": MDIFGSM(eps=EPS, steps=3),
    "strong_transfer": StrongTransfer(eps=EPS, steps=3),
    "square": Square(eps=EPS, steps=60),
    "worst_case": WorstCase(eps=EPS, steps=5, queries=10, rivals=3, points=1),
}


def run_attack(attack, model, image_count=32):
    images, labels = helpers.make_labeled_batch(model, image_count, 8, low=30, high=226)
    return attack.run(Victim(model, precision="float32"), images, labels)


@pytest.mark.parametrize("scale", [30, 3000], ids=["unsaturated", "saturated"])
@pytest.mark.parametrize("name", INVERTIBLE_TRANSFORMS)
def test_final_activation_gives_the_result_of_the_logits(name, scale):
    reference = build_linear_model(scale=scale)
    model = helpers.ModelWrapper(reference, after=INVERTIBLE_TRANSFORMS[name])
    images, labels = helpers.make_labeled_batch(reference, 64, 8)
    expected, actual = (
        ATTACKS["pgd"].run(Victim(m, precision="float32"), images, labels).fooled
        for m in (reference, model)
    )
    assert 0 < expected.sum() < 64
    assert torch.equal(actual, expected)


@pytest.mark.parametrize("name", ATTACKS)
def test_every_attack_ignores_a_sigmoid_in_a_sequential(name):
    reference = build_linear_model()
    expected = run_attack(ATTACKS[name], reference)
    actual = run_attack(ATTACKS[name], nn.Sequential(*reference, nn.Sigmoid()))
    assert expected.fooled.any()
    assert torch.equal(actual.images, expected.images)


@pytest.mark.parametrize("transform", [torch.sigmoid, lambda z: 100 * z.softmax(1)])
def test_untraceable_probabilities_are_inverted(transform):
    reference = build_linear_model()
    model = helpers.ModelWrapper(reference, after=hide_from_tracer(transform))
    expected, actual = (run_attack(ATTACKS["pgd"], m, 64).fooled for m in (reference, model))
    assert torch.equal(actual, expected)


def test_untraceable_saturated_sigmoid_is_an_error():
    model = helpers.ModelWrapper(
        build_linear_model(scale=300), after=hide_from_tracer(torch.sigmoid)
    )
    with pytest.raises(InputError, match=NO_SIGNAL_PATTERN):
        run_task(white_box, attack=PGD(eps=1 / 255), data=build_dataset(model, 32), model=model)


def test_logits_that_lie_in_the_unit_interval_are_not_inverted():
    model = build_linear_model(2, scale=0.1, offset=0.5)
    images = helpers.to_float_images(helpers.make_random_images(4, 8))
    torch.testing.assert_close(Victim(model).compute_logits(images), model(images).detach())


@pytest.mark.parametrize(
    "transform",
    [
        lambda z: z.sigmoid().mul_(torch.arange(10)),
        lambda z: -z.sigmoid(),
        lambda z: (z.softmax(1) + z.flip(1).softmax(1) * 3) / 4,
    ],
    ids=["class_weights", "negated", "mixture"],
)
def test_prediction_is_that_of_the_output_where_a_transform_reorders_classes(transform):
    model = helpers.ModelWrapper(build_linear_model(scale=5, offset=0), after=transform)
    images, labels = helpers.make_labeled_batch(model, 64, 8)
    assert torch.equal(Victim(model).compute_logits(images).argmax(1), labels)


@pytest.mark.parametrize("name", CLIPPING_TRANSFORMS)
def test_clipped_scores_give_the_closed_form(name):
    reference = build_linear_model(offset=6)
    model = helpers.ModelWrapper(reference, after=CLIPPING_TRANSFORMS[name])
    images, labels = helpers.make_labeled_batch(reference, 32, 8, low=30, high=226)
    distances = compute_boundary_distances(reference, images)
    outcome = WorstCase(eps=EPS, steps=5, queries=10, points=1).run(model, images, labels)
    is_unambiguous = np.abs(distances / EPS - 1) > 0.02
    assert 0 < outcome.fooled.sum() < 32
    assert np.array_equal(outcome.fooled[is_unambiguous], (distances < EPS)[is_unambiguous])
    assert not outcome.no_gradient.any()


@pytest.mark.parametrize("class_count", [2, 10])
@pytest.mark.parametrize("attack_name", ["pgd", "square", "worst_case"])
@pytest.mark.parametrize("name", CENSORING_TRANSFORMS)
def test_label_only_output_is_an_error(name, attack_name, class_count):
    model = helpers.ModelWrapper(build_linear_model(class_count), after=CENSORING_TRANSFORMS[name])
    task = evaluate_robustness if attack_name == "worst_case" else white_box
    with pytest.raises(InputError, match=NO_SIGNAL_PATTERN):
        run_task(task, attack=ATTACKS[attack_name], data=build_dataset(model, 16), model=model)


@pytest.mark.parametrize("name", ["fgsm", "square"])
def test_untraceable_top_score_raises_in_a_plain_call(name):
    model = helpers.ModelWrapper(
        build_linear_model(), after=lambda z: z * (z == z.amax(1, keepdim=True))
    )
    with pytest.raises(InputError, match=NO_SIGNAL_PATTERN):
        ATTACKS[name](model, *helpers.make_labeled_batch(model, 8, 8))


def test_label_only_model_is_a_valid_transfer_target():
    source = build_linear_model()
    target = helpers.ModelWrapper(source, after=CENSORING_TRANSFORMS["one_hot"])
    data = build_dataset(source, 32)
    result, _ = run_task(
        evaluate_transfer, attack=FGSM(eps=EPS), data=data, model=source, targets=[target]
    )
    assert result.metrics["robust_accuracy/ModelWrapper"] == result.metrics["robust_accuracy"]


def test_square_accepts_continuous_scores_after_it_has_converged():
    model = helpers.build_linear_model(2, side=2)
    nn.init.constant_(model[1].bias[:1], 3)
    outcome = Square(eps=EPS, steps=1500).run(model, *helpers.make_labeled_batch(model, 8, 2))
    assert not outcome.fooled.any()
    assert not outcome.no_gradient.any()
