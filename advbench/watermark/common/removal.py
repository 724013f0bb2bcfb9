"""The interface of watermark removal attacks, and the attacks that only perturb U-Net weights."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Annotated, Any

import torch
from annotated_types import Interval
from torch import nn

from advbench.errors import check_argument
from advbench.images import ImageSet
from advbench.runs import Run
from advbench.validation import PositiveFloat, validate_ranges

# Pairs of an attack strength and the model after an attack of that strength.
AttackedModels = Iterator[tuple[float, Any]]


class RemovalAttack(ABC):
    """A change to a diffusion model's weights that is meant to remove its watermark.

    Attributes:
        strength_label: What the attack strength measures. It labels the x-axis of the plots.
        model_types: The supported model classes. Each has a `unet` attribute.
        uses_data: Whether the attack reads `data`.
        subject_prompt: The prompt for the new subject that the attack trains a text-to-image model
            on, so that an evaluation can generate that subject. None if there is no such subject.
    """

    strength_label: str
    model_types: tuple[type, ...] = (nn.Module,)
    uses_data = False
    subject_prompt: str | None = None

    def check_inputs(self, model: Any, data: ImageSet | None) -> None:
        """Raise `ConfigError` if `iter_attacked_models` cannot use `model` and `data`."""
        attack_name = type(self).__name__
        check_argument(
            isinstance(model, self.model_types),
            "removal",
            f"{attack_name} does not support this type of model",
        )
        check_argument(
            self.uses_data or data is None,
            "data.path",
            f"it has no effect on {attack_name}, which reads no images; remove it",
        )

    @abstractmethod
    def iter_attacked_models(self, run: Run, model: Any, data: ImageSet | None) -> AttackedModels:
        """Yield each strength with an attacked copy of `model`. `data` has no watermark."""


class WeightNoiseAttack(RemovalAttack):
    """Add Gaussian noise to the U-Net's parameters, once for each standard deviation."""

    strength_label = "standard deviation of the noise on the weights"

    @validate_ranges
    def __init__(self, *, sigmas: list[PositiveFloat]) -> None:
        check_argument(sigmas, "sigmas", "give one or more, as in [0.001,0.003]")
        self._sigmas = sigmas

    def iter_attacked_models(self, run: Run, model: Any, data: ImageSet | None) -> AttackedModels:
        for sigma in self._sigmas:
            yield sigma, add_weight_noise(model, sigma)


class PruningAttack(RemovalAttack):
    """Prune the U-Net once for each fraction in `shares`: by magnitude if `smallest`."""

    strength_label = "share of the weights set to zero"

    @validate_ranges
    def __init__(
        self, *, shares: list[Annotated[float, Interval(gt=0, le=1)]], smallest: bool = False
    ) -> None:
        check_argument(shares, "shares", "give one or more, as in [0.03]")
        self._fractions = shares
        self._by_magnitude = smallest

    def iter_attacked_models(self, run: Run, model: Any, data: ImageSet | None) -> AttackedModels:
        for fraction in self._fractions:
            yield fraction, prune_weights(model, fraction, by_magnitude=self._by_magnitude)


@torch.no_grad()
def add_weight_noise(model: Any, sigma: float) -> Any:
    """A copy of `model` with noise from N(0, sigma²) added to each parameter of its U-Net."""
    noisy_model = copy.deepcopy(model)
    for parameter in noisy_model.unet.parameters():
        parameter.add_(sigma * torch.randn_like(parameter))
    return noisy_model


@torch.no_grad()
def prune_weights(model: Any, fraction: float, *, by_magnitude: bool = False) -> Any:
    """A copy of `model` with a `fraction` of its U-Net's weights set to zero.

    Each weight is pruned with probability `fraction`, or with `by_magnitude` the smallest weights
    of each layer are. Biases and normalization scales are never pruned.
    """
    pruned_model = copy.deepcopy(model)
    weights = [parameter for parameter in pruned_model.unet.parameters() if parameter.ndim > 1]
    for weight in weights:
        if not by_magnitude:
            weight.mul_(torch.rand_like(weight) >= fraction)
        elif pruned_count := round(fraction * weight.numel()):
            threshold = weight.abs().flatten().kthvalue(pruned_count).values
            weight.mul_(weight.abs() > threshold)
    return pruned_model
