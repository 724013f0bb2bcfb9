"""The attacks against torchattacks, foolbox and torch's resizing, step by step."""

import foolbox
import pytest
import torch
import torch.nn.functional as F
import torchattacks

from advbench.adversarial import DIFGSM, FGSM, IFGSM, MDIFGSM, MIFGSM, PGD, GradientAttack, Victim
from advbench.adversarial.attacks.momentum import Momentum
from advbench.adversarial.attacks.transforms import InputDiversity
from advbench.runtime.sample_generator import SampleGenerator
from tests import helpers

EPS = 8 / 255
ALPHA = 2 / 255
# The references neither round to 8 bits nor stop on success.
TEXTBOOK_OPTIONS = {"quantize": False, "early_exit": False}


def build_attack_and_reference(name, model, steps, targeted):
    linf = {"eps": min(EPS, steps * ALPHA), "alpha": ALPHA, "steps": steps}
    l2 = {"eps": min(0.5, steps * 0.2), "alpha": 0.2, "steps": steps, "random_start": False}
    options = {"targeted": targeted, **TEXTBOOK_OPTIONS}
    return {
        "fgsm": (FGSM(eps=EPS, **options), torchattacks.FGSM(model, EPS)),
        "ifgsm": (IFGSM(**linf, **options), torchattacks.BIM(model, **linf)),
        "mifgsm": (
            MIFGSM(**linf, **options, decay=0.9),
            torchattacks.MIFGSM(model, **linf, decay=0.9),
        ),
        "pgd": (
            PGD(**linf, **options, random_start=False),
            torchattacks.PGD(model, **linf, random_start=False),
        ),
        "pgd_l2": (PGD(norm="l2", **l2, **options), torchattacks.PGDL2(model, **l2)),
        "difgsm": (
            DIFGSM(**linf, **options, probability=0),
            torchattacks.DIFGSM(model, **linf, diversity_prob=0),
        ),
        "mdifgsm": (
            MDIFGSM(**linf, **options, probability=0),
            torchattacks.DIFGSM(model, **linf, diversity_prob=0, decay=1),
        ),
    }[name]


def assert_images_match(actual, expected):
    # A gradient within rounding error of zero may have either sign.
    assert ((actual - expected).abs() > 1e-5).float().mean() < 1e-3


@pytest.mark.parametrize("targeted", [False, True])
@pytest.mark.parametrize("name", ["fgsm", "ifgsm", "mifgsm", "pgd", "pgd_l2", "difgsm", "mdifgsm"])
def test_each_step_matches_torchattacks(name, targeted):
    model = helpers.build_cnn()
    images, labels = helpers.make_labeled_batch(model, 6)
    labels = (labels + 1) % 5 if targeted else labels
    for steps in range(1, 8):
        attack, reference = build_attack_and_reference(name, model, steps, targeted)
        if targeted:
            reference.set_mode_targeted_by_label(quiet=True)
        actual = attack(Victim(model, precision="float32"), images, labels)
        assert (actual - images).abs().max() > 1e-3
        assert_images_match(actual, reference(images, labels))


def test_l2_steps_match_foolbox():
    model = helpers.build_cnn()
    images, labels = helpers.make_labeled_batch(model, 6)
    reference = foolbox.attacks.L2PGD(abs_stepsize=0.2, steps=6, random_start=False)
    reference_model = foolbox.PyTorchModel(model, (0, 1), "cpu")
    expected = reference.run(reference_model, images, labels, epsilon=0.5)
    attack = PGD(norm="l2", eps=0.5, alpha=0.2, steps=6, random_start=False, **TEXTBOOK_OPTIONS)
    assert_images_match(attack(Victim(model, precision="float32"), images, labels), expected)


def test_gradient_through_transform_matches_torchattacks():
    model = helpers.build_cnn()
    images, labels = helpers.make_labeled_batch(model, 4)
    reference = torchattacks.DIFGSM(model, EPS, ALPHA, 5, decay=1, diversity_prob=0.7)
    attack = GradientAttack(
        eps=EPS,
        alpha=ALPHA,
        steps=5,
        update=Momentum(1),
        transform=lambda x, _: reference.input_diversity(x),
        **TEXTBOOK_OPTIONS,
    )
    torch.manual_seed(1)
    expected = reference(images, labels)
    torch.manual_seed(1)
    assert_images_match(attack(Victim(model, precision="float32"), images, labels), expected)


@pytest.mark.parametrize("diversity", ["enlarge", "shrink"])
@pytest.mark.parametrize("seed", range(8))
def test_input_diversity_matches_interpolate_and_pad(diversity, seed):
    image = torch.rand(1, 3, 23, 31)
    pad = 5
    fractions = SampleGenerator(torch.tensor([seed])).sample_uniform(4)[0].tolist()
    _, size_fraction, y_fraction, x_fraction = fractions
    total_padding = pad - int(size_fraction * pad)
    top = int(y_fraction * total_padding)
    left = int(x_fraction * total_padding)
    padding = (left, total_padding - left, top, total_padding - top)
    if diversity == "enlarge":
        size = (23 + pad - total_padding, 31 + pad - total_padding)
        resized = F.interpolate(image, size, mode="nearest")
        expected = F.interpolate(F.pad(resized, padding), (23, 31), mode="bilinear")
    else:
        size = (23 - total_padding, 31 - total_padding)
        expected = F.pad(F.interpolate(image, size, mode="bilinear", align_corners=True), padding)
    transform = InputDiversity(diversity, probability=1, pad=pad)
    actual = transform(image, SampleGenerator(torch.tensor([seed])))
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=0)


def test_input_diversity_probability_applies_per_image():
    images = torch.ones(400, 1, 10, 10)
    generator = SampleGenerator(torch.arange(400))
    transformed = InputDiversity("shrink", probability=0.3, pad=3)(images, generator)
    assert 0.22 < (transformed != images).flatten(1).any(1).float().mean() < 0.38
