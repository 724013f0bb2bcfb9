"""Evaluate a model in one call, without a run directory."""

import copy
import os
import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from advbench.adversarial.attacks.base import Attack
from advbench.adversarial.attacks.worst_case import WorstCase
from advbench.adversarial.evaluation.evaluator import evaluate_attack
from advbench.adversarial.evaluation.results import attack as attack_results
from advbench.adversarial.evaluation.results import robustness as robustness_results
from advbench.errors import ConfigError, check_argument
from advbench.images import ImageSet, open_images
from advbench.images.datasets.tensor_decoding import CHANNEL_COUNTS, to_array
from advbench.images.datasets.tensors import TensorImageSet
from advbench.models.adapters import MODEL_DESCRIPTION, is_model
from advbench.models.classifier import Classifier, as_classifier
from advbench.results import Result
from advbench.runtime.context import RuntimeContext
from advbench.runtime.devices import Precision, select_device, select_precision
from advbench.runtime.seeding import Seed, seed_everything
from advbench.validation import PositiveInt, validate_ranges


@validate_ranges
def evaluate(
    model: Callable[..., Any],
    data: Any,
    labels: Any = None,
    *,
    attack: Attack | None = None,
    target_class: int | str | None = None,
    mean: ArrayLike | None = None,
    std: ArrayLike | None = None,
    limit: PositiveInt | None = None,
    device: str | torch.device = "auto",
    precision: Precision = "auto",
    seed: Seed | None = None,
) -> Result:
    """Measure the clean and robust accuracy of `model`, with intervals.

    It writes no file, and restores the model's mode and device and the global random state.

    Args:
        model: Maps (N, C, H, W) images in [0, 1], or normalized with `mean` and `std`, to scores.
        data: A `DataLoader`, a `Dataset`, an iterable of batches or samples, an `ImageSet`, a path,
            a pair of images and labels, or images. Images are uint8, or floats in [0, 1].
        labels: One class index, class name or one-hot vector per image, if `data` is only images.
        attack: None is `WorstCase` at L∞ ε = 8/255.
        target_class: The class index or name that a targeted attack aims for.
        mean: With `std`, the normalization that `model` expects: one value, or one per channel.
            If `data` is already normalized with them, that is undone before the attack.
        std: Like `mean`.
        limit: The maximum number of images: the first, or a random subset of a shuffled loader.
        device: "auto" is CUDA, else MPS, else the CPU.
        precision: For gradients: "auto", "float32" or "bfloat16".
        seed: For the attack, the data and a stochastic model. None is the seed of `attack`.

    Raises:
        InputError: If the model, the data or the attack cannot give a valid measurement.
    """
    _validate_model(model)
    attack = _prepare_attack(attack, seed)
    selected_device = select_device(str(device))
    selected_precision = select_precision(precision, selected_device)
    context = RuntimeContext(selected_device, selected_precision, attack.seed, precision == "auto")
    check_argument((mean is None) == (std is None), "std", "pass both mean and std, or neither")
    means = _parse_channel_values(mean, "mean")
    stds = _parse_channel_values(std, "std")
    check_argument(not stds or min(stds) > 0, "std", f"{stds} is out of range; use more than 0")

    with _fork_random_state(context.seed), torch.inference_mode(False):
        classifier = as_classifier(model)
        if means and stds:
            classifier = _add_normalization(classifier, means, stds)
        if isinstance(data, ImageSet | str | os.PathLike):
            check_argument(labels is None, "labels", "an ImageSet or a path has its own; remove it")
            images = _open_image_set(data, limit)
        else:
            images = TensorImageSet(
                data,
                labels,
                limit=limit,
                preprocessing=classifier.preprocessing,
                mean=means,
                std=stds,
            )
        evaluation = evaluate_attack(context, attack, images, classifier, target_class=target_class)
        if not attack.searches_epsilon:
            return attack_results.build_result(evaluation)
        radii = [ball.eps for ball in attack.epsilon_balls]
        return robustness_results.build_result(evaluation, radii, None)


def _validate_model(model: object) -> None:
    """Raise a `ConfigError` that names the call which turns `model` into a model."""
    if is_model(model):
        return
    if isinstance(model, str | os.PathLike):
        problem = f"got a name or path; pass load_classifier({os.fspath(model)!r})"
    elif isinstance(model, type):
        problem = (
            f"got the class {model.__name__}; pass an instance, or "
            f"load_classifier(module={model.__name__}, checkpoint=PATH)"
        )
    elif isinstance(model, Mapping):
        problem = (
            "got a state dict, which has no architecture; pass the module that it belongs to, or "
            "load_classifier(module=CLASS, checkpoint=PATH)"
        )
    else:
        problem = f"got {type(model).__name__}; load_classifier loads a model by name or path"
    raise ConfigError("model", f"expected {MODEL_DESCRIPTION}, {problem}")


def _prepare_attack(attack: Attack | None, seed: int | None) -> Attack:
    """A copy of `attack` with `seed`, or the default attack."""
    check_argument(
        attack is None or isinstance(attack, Attack),
        "attack",
        f"expected an Attack instance, such as PGD(eps=8 / 255), got {attack!r:.80}",
    )
    attack = WorstCase() if attack is None else copy.copy(attack)
    if seed is not None:
        attack.seed = seed
    return attack


def _parse_channel_values(values: ArrayLike | None, key: str) -> list[float] | None:
    if values is None:
        return None
    array = to_array(values).astype(float).ravel()
    is_valid = len(array) in CHANNEL_COUNTS and np.isfinite(array).all()
    check_argument(is_valid, key, f"expected 1 or 3 finite values, got {array.tolist()}")
    return array.tolist()


def _add_normalization(classifier: Classifier, mean: list[float], std: list[float]) -> Classifier:
    """A copy that shares the network. An existing normalization must equal `mean` and `std`."""
    current_mean = to_array(classifier.mean).ravel()
    current_std = to_array(classifier.std).ravel()
    if np.allclose(current_mean, mean) and np.allclose(current_std, std):
        return classifier
    check_argument(
        np.allclose(current_mean, 0) and np.allclose(current_std, 1),
        "mean",
        f"{classifier.name} normalizes with mean={current_mean} and std={current_std}; pass those "
        "values, or data that is not normalized and neither argument",
    )
    normalized = copy.copy(classifier)
    normalized._buffers = dict(classifier._buffers)
    normalized.mean = classifier.mean.new_tensor(mean).view(-1, 1, 1)
    normalized.std = classifier.std.new_tensor(std).view(-1, 1, 1)
    return normalized


def _open_image_set(data: ImageSet | str | os.PathLike[str], limit: int | None) -> ImageSet:
    if not isinstance(data, ImageSet):
        return open_images(Path(data), limit=limit)
    return copy.copy(data).select(limit=limit, labels=True, batch_size=data.batch_size)


@contextmanager
def _fork_random_state(seed: int) -> Iterator[None]:
    """Seed the global generators of Python, NumPy and torch, and then restore their states."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    device_indices = range(torch.accelerator.device_count() if accelerator else 0)
    try:
        with torch.random.fork_rng(
            device_indices, device_type=getattr(accelerator, "type", "cuda")
        ):
            seed_everything(seed)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
