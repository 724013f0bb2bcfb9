"""Differentiable random transforms of (N, C, H, W) images, with a random stream for each image."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from advbench.errors import ConfigError, check_argument
from advbench.runtime.sample_generator import SampleGenerator
from advbench.validation import PositiveInt, UnitInterval, validate_ranges

# A user's transform gets one NumPy generator per image.
HostTransform = Callable[[Tensor, Sequence[np.random.Generator]], Tensor]
Diversity = Literal["enlarge", "shrink"]

# Xie et al. (2019) pad 299 pixels to 330.
DEFAULT_PAD_FRACTION = 31 / 299


class DeviceTransform(ABC):
    """A transform that draws its random numbers on the images' device, and transfers nothing."""

    @abstractmethod
    def __call__(self, images: Tensor, generator: SampleGenerator) -> Tensor: ...


Transform = DeviceTransform | HostTransform


@dataclass(frozen=True)
class UniformNoise(DeviceTransform):
    """Gradients that are averaged over noise in ±`amplitude` smooth out a rough or flat loss."""

    amplitude: float

    def __call__(self, images: Tensor, generator: SampleGenerator) -> Tensor:
        noise = generator.sample_uniform(*images.shape[1:]).sub_(0.5)
        return images.add(noise, alpha=2 * self.amplitude).clamp(0, 1)


@validate_ranges
@dataclass(frozen=True)
class InputDiversity(DeviceTransform):
    """DI (Xie et al., 2019): a random resize and zero padding that preserves the image size S.

    Attributes:
        diversity: "enlarge" is the paper's form: resize to [S, S + pad), pad to S + pad, and
            resize back to S. "shrink" resizes to [S − pad, S), and pads back to S.
        probability: Of transforming an image, independently for each image and call.
        pad: In pixels. None is `DEFAULT_PAD_FRACTION` of the shorter side.
    """

    diversity: Diversity
    probability: UnitInterval
    pad: PositiveInt | None

    def __post_init__(self) -> None:
        problem = f"must be enlarge or shrink, got {self.diversity}"
        check_argument(self.diversity in ("enlarge", "shrink"), "diversity", problem)

    def __call__(self, images: Tensor, generator: SampleGenerator) -> Tensor:
        height, width = images.shape[2:]
        pad = self.pad or max(1, round(DEFAULT_PAD_FRACTION * min(height, width)))
        if self.diversity == "shrink" and pad > min(height, width) - 2:
            raise ConfigError("attack.pad", f"{pad} is too large for a {height}×{width} image")
        coin, size_fraction, *offset_fractions = generator.sample_uniform(4, 1).unbind(1)
        total_padding = pad - (size_fraction * pad).long()
        is_selected = (coin < self.probability)[:, None]
        # As matrix products, the resampling has fixed shapes and a deterministic gradient.
        matrices = []
        for size, offset_fraction in zip((height, width), offset_fractions, strict=True):
            leading_padding = (offset_fraction * total_padding).long()
            sources, weights = self._compute_taps(size, pad, total_padding, leading_padding)
            matrix = images.new_zeros(len(images), size, size).scatter_add_(2, sources, weights)
            identity = torch.eye(size, device=images.device)
            matrices.append(matrix.where(is_selected, identity))
        row_matrix, column_matrix = matrices
        resampled_columns = (images.flatten(1, 2) @ column_matrix.mT).view(images.shape)
        return row_matrix[:, None] @ resampled_columns

    def _compute_taps(
        self, size: int, pad: int, total_padding: Tensor, leading_padding: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the two source rows of each output row and their weights, both (N, size, 2).

        Each image gets `total_padding` zero rows, `leading_padding` of them first; both are (N, 1).
        """
        output_rows = torch.arange(size, device=total_padding.device)
        if self.diversity == "shrink":
            # Bilinear, with aligned corners.
            resized_size = size - total_padding
            positions = output_rows - leading_padding
            is_inside = (positions >= 0) & (positions < resized_size)
            rows, weights = _compute_linear_taps(positions * (size - 1) / (resized_size - 1), size)
            return rows, weights * is_inside[..., None]
        # Nearest-neighbor upsampling and padding, then bilinear downsampling.
        padded_size = size + pad
        resized_size = padded_size - total_padding[..., None]
        padded_positions = (output_rows + 0.5) * (padded_size / size) - 0.5
        padded_rows, weights = _compute_linear_taps(padded_positions, padded_size)
        positions = padded_rows - leading_padding[..., None]
        is_inside = (positions >= 0) & (positions < resized_size)
        return (positions * size // resized_size).clamp_(0, size - 1), weights * is_inside


def _compute_linear_taps(positions: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Return the two pixel indices around each position and their weights, on a new last axis."""
    positions = positions.clamp(0, size - 1)
    lower = positions.long().clamp_(0, max(size - 2, 0))
    fractions = positions - lower
    return torch.stack([lower, lower + 1], -1), torch.stack([1 - fractions, fractions], -1)
