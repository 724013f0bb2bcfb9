"""The guarantees that all attacks share: budget, validation, determinism and side effects."""

import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from advbench.adversarial import (
    DIFGSM,
    FGSM,
    IFGSM,
    MDIFGSM,
    MIFGSM,
    PGD,
    Attack,
    Square,
    StrongTransfer,
    Victim,
    WorstCase,
)
from advbench.errors import ConfigError, InputError
from tests import helpers

ATTACK_CLASSES = [FGSM, IFGSM, MIFGSM, DIFGSM, MDIFGSM, PGD]
MODEL = helpers.build_cnn()


def quantize_images(images):
    return (images * 255).round().long()


@given(st.sampled_from(ATTACK_CLASSES), st.floats(1 / 255, 0.3), st.booleans(), st.integers(0, 99))
def test_linf_results_are_8_bit_images_within_eps(attack_class, eps, targeted, seed):
    images, labels = helpers.make_labeled_batch(MODEL, 3, seed=seed)
    adversarial = attack_class(eps=eps, targeted=targeted, seed=seed)(MODEL, images, labels)
    assert torch.equal(adversarial, quantize_images(adversarial) / 255)
    assert 0 <= adversarial.min() <= adversarial.max() <= 1
    assert (quantize_images(adversarial) - quantize_images(images)).abs().max() <= eps * 255 + 1e-3


@given(st.floats(1 / 255, 20), st.integers(0, 99))
def test_l2_results_are_8_bit_images_within_eps(eps, seed):
    images, labels = helpers.make_labeled_batch(MODEL, 3, seed=seed)
    attack = PGD(norm="l2", eps=eps, steps=5, early_exit=False, seed=seed)
    adversarial = attack(MODEL, images, labels)
    assert torch.equal(adversarial, quantize_images(adversarial) / 255)
    assert 0 <= adversarial.min() <= adversarial.max() <= 1
    energies = (quantize_images(adversarial) - quantize_images(images)).square().sum((1, 2, 3))
    assert energies.max() <= (eps * 255) ** 2 + 1e-6


def test_quantization_preserves_l2_perturbation_below_half_a_step_per_pixel():
    model = helpers.build_linear_model(side=32)
    model[1].weight.data.sign_()  # Every pixel then changes by a third of a quantization step.
    images, labels = helpers.make_labeled_batch(model, 2, side=32, low=9, high=240)
    attack = PGD(norm="l2", eps=0.07, random_start=False, early_exit=False)
    assert (attack(model, images, labels) - images).flatten(1).norm(dim=1).min() > 0.069


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize(("norm", "eps", "dual_order"), [("linf", 3 / 255, 1), ("l2", 0.15, 2)])
def test_success_on_linear_model_matches_closed_form(norm, eps, dual_order, precision):
    model = helpers.build_linear_model()
    model[1].bias.data = -model[1].weight.data.sum(1) / 2  # The boundary contains mid-gray.
    images, labels = helpers.make_labeled_batch(model, 200, side=8, low=30, high=220)
    margins = model(images).diff().abs()[:, 0]
    max_margin_change = eps * model[1].weight.diff(dim=0).norm(dual_order)
    attack = PGD(norm=norm, eps=eps, steps=40, quantize=norm == "linf")
    success = attack.run(Victim(model, precision=precision), images, labels).fooled
    is_unambiguous = (margins / max_margin_change - 1).abs() > 1e-3
    assert 20 < success.sum() < 180
    assert torch.equal(success[is_unambiguous], (margins < max_margin_change)[is_unambiguous])


def test_submitted_candidates_are_projected_and_scored_by_the_model():
    class OutOfBudgetAttack(Attack):
        def search(self, trial):
            invalid_values = torch.tensor([9, -9, torch.nan, torch.inf]).repeat(4)
            trial.submit(trial.rows, invalid_values.expand_as(trial.clean))

    images, labels = helpers.make_labeled_batch(MODEL, 8)
    outcome = OutOfBudgetAttack(eps=2 / 255).run(MODEL, images, labels)
    assert (quantize_images(outcome.images) - quantize_images(images)).abs().max() == 2
    assert torch.equal(outcome.fooled, MODEL(outcome.images).argmax(1) != labels)


@pytest.mark.parametrize("attack_class", ATTACK_CLASSES)
def test_zero_eps_returns_clean_images(attack_class):
    images, labels = helpers.make_labeled_batch(MODEL, 3)
    assert torch.equal(attack_class(eps=0)(MODEL, images, labels), images)


def test_fgsm_ignores_steps_and_alpha():
    images, labels = helpers.make_labeled_batch(MODEL, 3)
    attack = FGSM(steps=10, alpha=1 / 255)
    assert torch.equal(attack(MODEL, images, labels), FGSM()(MODEL, images, labels))


def test_effective_eps_is_a_multiple_of_the_quantization_step():
    assert FGSM(eps=0.03).ball.eps == 7 / 255
    assert FGSM(eps=0.03, quantize=False).ball.eps == 0.03
    assert all(FGSM(eps=n / 255).ball.eps == n / 255 for n in range(255))


@pytest.mark.parametrize(
    ("attack_class", "options", "key"),
    [
        (PGD, {"eps": -0.1}, "eps"),
        (PGD, {"eps": float("nan")}, "eps"),
        (PGD, {"eps": 0.003}, "eps"),
        (PGD, {"eps": 0.003, "norm": "l2"}, "eps"),
        (PGD, {"alpha": 1e-5}, "alpha"),
        (PGD, {"alpha": 0}, "alpha"),
        (PGD, {"alpha": float("nan")}, "alpha"),
        (PGD, {"steps": 0}, "steps"),
        (PGD, {"draws": 0}, "draws"),
        (PGD, {"norm": "l1"}, "norm"),
        (MDIFGSM, {"decay": -1}, "decay"),
        (MDIFGSM, {"diversity": "crop"}, "diversity"),
        (MDIFGSM, {"probability": 1.5}, "probability"),
        (MDIFGSM, {"pad": 0}, "pad"),
        (StrongTransfer, {"blur": 17}, "blur"),
        (Square, {"steps": 0}, "steps"),
        (WorstCase, {"rivals": 0}, "rivals"),
        (WorstCase, {"queries": 0}, "queries"),
        (WorstCase, {"points": 256}, "points"),
        (WorstCase, {"targeted": True}, "targeted"),
        (WorstCase, {"early_exit": False}, "early_exit"),
    ],
)
def test_invalid_option_is_rejected(attack_class, options, key):
    with pytest.raises(ConfigError) as error:
        attack_class(**options)
    assert error.value.key == key


@pytest.mark.parametrize("key", ["eps", "alpha"])
def test_distance_in_8_bit_units_is_rejected_with_the_scaled_value(key):
    with pytest.raises(ConfigError, match="2/255") as error:
        PGD(**{key: 2})
    assert error.value.key == key


@pytest.mark.parametrize(
    ("corrupt_batch", "pattern"),
    [
        (lambda images, labels: (images * 2 - 1, labels), r"^images .*\[0, 1\]"),
        (lambda images, labels: (images * 0.9, labels), "^images .*1/255"),
        (lambda images, labels: (images[0], labels), r"^images .*\(3, 16, 16\)"),
        (lambda images, labels: (images, labels[:1]), r"^labels .*\b2\b"),
        (lambda images, labels: (images, labels + 5), r"^label [5-9] .*\b5\b"),
    ],
)
def test_invalid_batch_is_rejected(corrupt_batch, pattern):
    with pytest.raises(InputError, match=pattern):
        FGSM()(MODEL, *corrupt_batch(*helpers.make_labeled_batch(MODEL, 2)))


@pytest.mark.parametrize("attack_class", [PGD, MDIFGSM])
def test_randomness_depends_on_seed_but_not_on_batching(attack_class):
    images, labels = helpers.make_labeled_batch(MODEL, 9)

    def run_attack(indices, seed=3):
        victim = Victim(MODEL, precision="float32")
        return attack_class(seed=seed)(victim, images[indices], labels[indices])

    batched = run_attack(slice(None))
    unbatched = torch.cat([run_attack([index]) for index in reversed(range(9))]).flip(0)
    assert torch.equal(batched, run_attack(slice(None)))
    assert (batched != unbatched).float().mean() < 1e-3
    assert (batched != run_attack(slice(None), seed=4)).float().mean() > 0.02


def test_early_exit_saves_steps_and_loses_no_success():
    images, labels = helpers.make_labeled_batch(MODEL, 64)
    victim = Victim(MODEL, precision="float32")
    early = PGD(eps=2 / 255, early_exit=True).run(victim, images, labels)
    full = PGD(eps=2 / 255, early_exit=False).run(victim, images, labels)
    assert 0 < full.fooled.sum() < 64
    assert early.fooled[full.fooled].all()
    assert early.steps[early.fooled].float().mean() < 10
    assert (early.steps[~early.fooled] == 20).all()
    assert (full.steps == 20).all()
    assert torch.equal(early.fooled, MODEL(early.images).argmax(1) != labels)


@pytest.mark.parametrize("early_exit", [True, False])
def test_bfloat16_failure_is_retried_in_float32(early_exit):
    class ReversedBfloat16Victim(Victim):
        def compute_differentiable_logits(self, images, *, low_precision):
            logits = super().compute_differentiable_logits(images, low_precision=low_precision)
            return 2 * logits.detach() - logits if low_precision else logits

    images, labels = helpers.make_labeled_batch(MODEL, 32)
    attack = PGD(eps=2 / 255, early_exit=early_exit)
    victim = ReversedBfloat16Victim(MODEL, precision="bfloat16")
    expected = attack.run(Victim(MODEL, precision="float32"), images, labels).fooled
    assert expected.any()
    assert attack.run(victim, images, labels).fooled[expected].all()
    assert "bfloat16" in victim.describe_optimizations()


def test_loss_without_one_value_per_image_is_rejected():
    with pytest.raises(ConfigError) as error:
        PGD(loss=torch.nn.functional.cross_entropy)(MODEL, *helpers.make_labeled_batch(MODEL, 2))
    assert error.value.key == "loss"


def test_scaled_logits_do_not_mask_the_gradient():
    images, labels = helpers.make_labeled_batch(MODEL, 16)
    model = helpers.ModelWrapper(MODEL, after=lambda logits: logits * 1e6)
    assert PGD(eps=16 / 255).run(model, images, labels).fooled.all()


@pytest.mark.parametrize("targeted", [False, True])
def test_final_softmax_does_not_change_the_outcome(targeted):
    images, labels = helpers.make_labeled_batch(MODEL, 16)
    labels = (labels + 1) % 5 if targeted else labels
    logit_model = helpers.ModelWrapper(MODEL, after=lambda logits: logits * 20)
    softmax_model = helpers.ModelWrapper(logit_model, after=lambda logits: logits.softmax(1))
    attack = PGD(eps=6 / 255, targeted=targeted)
    expected = attack.run(Victim(logit_model, precision="float32"), images, labels)
    actual = attack.run(Victim(softmax_model, precision="float32"), images, labels)
    assert expected.fooled.any()
    assert torch.equal(actual.fooled, expected.fooled)
    torch.testing.assert_close(
        actual.logits.softmax(1), expected.logits.softmax(1), atol=1e-2, rtol=0
    )


@pytest.mark.parametrize("targeted", [False, True])
def test_untraceable_saturated_softmax_sets_no_gradient(targeted):
    images, labels = helpers.make_labeled_batch(MODEL, 8)
    labels = (labels + 1) % 5 if targeted else labels
    model = helpers.ModelWrapper(
        MODEL, after=lambda logits: (logits * 1e6).softmax(1) @ torch.eye(5)
    )
    assert IFGSM(targeted=targeted).run(model, images, labels).no_gradient.all()


def test_attack_restores_batch_norm_statistics():
    model = helpers.build_cnn().train()
    model[1].train = lambda mode: None
    expected = model[1].running_mean.clone()
    FGSM()(model, *helpers.make_labeled_batch(MODEL, 4))
    assert torch.equal(model[1].running_mean, expected)


@pytest.mark.parametrize(
    "mask_gradient",
    [lambda x: (x * 255).round() / 255, torch.Tensor.detach, lambda x: x + (x - x).sqrt()],
    ids=["zero", "detached", "nan"],
)
def test_missing_gradient_is_flagged_or_raises(mask_gradient):
    model = helpers.ModelWrapper(MODEL, before=mask_gradient)
    images, labels = helpers.make_labeled_batch(model, 8)
    outcome = IFGSM().run(model, images, labels)
    assert outcome.no_gradient.all()
    assert torch.equal(outcome.images, images)
    with pytest.raises(InputError, match="8 of 8"):
        IFGSM()(model, images, labels)


def test_attack_does_not_modify_model_or_images():
    model = helpers.build_cnn().train()
    model[1].eval()
    model[0].weight.requires_grad_(False)
    original = copy.deepcopy(model)
    images, labels = helpers.make_labeled_batch(MODEL, 8)
    original_images = images.clone()
    adversarial = MDIFGSM()(model, images, labels)

    assert torch.equal(adversarial, MDIFGSM()(MODEL, images, labels))
    assert torch.equal(images, original_images)
    assert [m.training for m in model.modules()] == [m.training for m in original.modules()]
    assert [set(vars(m)) for m in model.modules()] == [set(vars(m)) for m in original.modules()]
    torch.testing.assert_close(model.state_dict(), original.state_dict(), atol=0, rtol=0)
    for actual, expected in zip(model.parameters(), original.parameters(), strict=True):
        assert actual.grad is None
        assert actual.requires_grad == expected.requires_grad
        assert actual.stride() == expected.stride()


@pytest.mark.parametrize("create_context", [torch.inference_mode, lambda: torch.autocast("cpu")])
def test_inference_mode_and_autocast_do_not_change_the_result(create_context):
    images, labels = helpers.make_labeled_batch(MODEL, 4)
    with create_context():
        adversarial = PGD()(MODEL, images.clone(), labels.clone())
    assert torch.equal(adversarial, PGD()(MODEL, images, labels))


def test_uint8_input_gives_uint8_output():
    images, labels = helpers.make_labeled_batch(MODEL, 4)
    adversarial = IFGSM()(MODEL, quantize_images(images).byte(), labels)
    assert torch.equal(adversarial, quantize_images(IFGSM()(MODEL, images, labels)).byte())
