"""Checks that an attack and its records measure the model's robustness."""

import copy

import numpy as np
import torch
from torch import Tensor

from advbench.adversarial.attacks.base import DISCONNECTED_OUTPUT_NOTE, NO_GRADIENT_MESSAGE, Attack
from advbench.adversarial.attacks.pgd import PGD
from advbench.adversarial.attacks.square import Square
from advbench.adversarial.evaluation.records import AttackRecords, Predictions
from advbench.adversarial.models.probes import generate_probe_images
from advbench.adversarial.models.victim import Victim
from advbench.errors import InputError, check_argument, get_first_line, is_out_of_memory
from advbench.images.conversion import to_images
from advbench.models.classifier import Classifier

MAX_UNTESTED_FRACTION = 0.5
PROBE_COUNT = 32
PROBE_EPS = 32 / 255


def validate_transfer_attack(attack: Attack) -> None:
    """Reject attacks that stop at the source's decision boundary."""
    check_argument(
        not attack.searches_epsilon,
        "attack",
        "this attack needs experiment=robustness; try attack=strong_transfer",
    )
    check_argument(
        not attack.early_exit,
        "attack.early_exit",
        "images just past the source's boundary overstate a target's robustness; use false",
    )


def resolve_differentiability(model: Classifier, pixels: np.ndarray) -> Classifier:
    """`model`, or a view of it without `is_differentiable` if it is a function without gradients.

    Args:
        pixels: One uint8 (H, W, C) image, after `model.preprocessing`.
    """
    try:
        if not model.is_differentiable or Victim(model).has_gradients(to_images(pixels[None])):
            return model
    # `probe_model` reports a model that fails on the image.
    except RuntimeError, AssertionError:
        return model
    resolved = copy.copy(model)
    resolved.is_differentiable = False
    resolved.notes += (DISCONNECTED_OUTPUT_NOTE.format(model.name),)
    return resolved


def probe_model(name: str, victim: Victim, image: Tensor) -> tuple[int, bool]:
    """The model's class count, and whether its output for the (1, C, H, W) `image` is random.

    Raises:
        InputError: If the model fails on `image`, or its output depends on the rest of the batch.
    """
    try:
        logits = victim.compute_logits(image)
    except (RuntimeError, AssertionError) as error:
        if is_out_of_memory(error):
            raise
        shape = "×".join(map(str, image.shape[1:]))
        raise InputError(
            f"{name} fails on a {shape} image; check model.size ({get_first_line(error)})"
        ) from error
    batched_logits = victim.compute_logits(torch.cat([image, image * 0.5]))[:1]
    has_changed = not torch.allclose(batched_logits, logits, rtol=1e-4, atol=1e-3)
    if has_changed and not victim.is_stochastic(image):
        raise InputError(
            f"the output of {name} for an image depends on the rest of its batch, so it has no "
            "prediction to measure; give its batch norms running statistics and an eval mode"
        )
    return logits.shape[1], has_changed


def validate_tested_fraction(records: AttackRecords) -> None:
    """Raise if the attack had no signal for most of the images that needed one."""
    source = records.source
    if records.target_labels is None:
        was_successful = source.clean_prediction != records.labels
        is_successful = source.prediction != records.labels
    else:
        was_successful = source.clean_prediction == records.target_labels
        is_successful = source.prediction == records.target_labels
    # Target models get every image, whatever the source model predicts for it.
    has_targets = bool(records.targets)
    is_attacked = ~was_successful | has_targets
    is_untested = is_attacked & records.no_gradient & (~is_successful | has_targets)
    attacked_count = int(is_attacked.sum())
    untested_count = int(is_untested.sum())
    if untested_count > MAX_UNTESTED_FRACTION * attacked_count:
        prefix = "all" if untested_count == attacked_count else f"{untested_count} of"
        raise InputError(NO_GRADIENT_MESSAGE.format(f"{prefix} {attacked_count} attacked images"))


def validate_not_constant(
    name: str, victim: Victim, predictions: Predictions, image: Tensor
) -> None:
    """Raise if the model predicts one class for every input: it would agree with itself on all.

    The clean and adversarial `predictions` of a valid model can all be equal too, so synthetic
    images and a large perturbation of the (C, H, W) `image` decide.
    """
    classes = np.concatenate([predictions.clean_prediction, predictions.prediction])
    predicted_class = int(classes[0])
    if (classes != predicted_class).any():
        return
    probe_logits = victim.compute_logits(generate_probe_images(image, PROBE_COUNT))
    if (probe_logits.argmax(1) != predicted_class).any():
        return
    attack = PGD(eps=PROBE_EPS) if victim.has_gradients(image[None]) else Square(eps=PROBE_EPS)
    if attack.run(victim, image[None], torch.tensor([predicted_class])).fooled.any():
        return
    raise InputError(
        f"{name} is constant: it predicts class {predicted_class} for every clean and attacked "
        f"image and for {PROBE_COUNT} synthetic ones, so without labels it would score 100%; "
        "check that its weights are loaded (model.checkpoint), or use labeled data"
    )
