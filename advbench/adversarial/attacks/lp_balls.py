"""The threat model: the Lp ball of radius ε around each clean image, intersected with [0, 1].

Images are float32 (N, C, H, W). The 8-bit quantization step is 1/255.
"""

import math
from abc import ABC, abstractmethod
from typing import Literal

import torch
from torch import Tensor

from advbench.errors import check_argument
from advbench.images.conversion import dequantize
from advbench.runtime.sample_generator import SampleGenerator

Norm = Literal["linf", "l2"]
# Fixed-point units per quantization step, in which a squared L2 norm is an exact integer.
FIXED_POINT_SCALE = 2**12


def quantize_to_uint8_range(images: Tensor) -> Tensor:
    """Map [0, 1] to the integers from 0 to 255. The dtype does not change."""
    return (images * 255).round_()


def compute_divisor_norms(values: Tensor, order: float) -> Tensor:
    """(N, 1, 1, 1) per-sample norms, clamped above zero so that they are safe to divide by."""
    norms = torch.linalg.vector_norm(values, order, dim=(1, 2, 3), keepdim=True)
    return norms.clamp_min_(torch.finfo(values.dtype).tiny)


class LpBall(ABC):
    """Projection, steepest ascent and sampling in one norm.

    Attributes:
        requested: The `eps` argument.
        eps: The effective radius. With `quantize`, it is rounded down to a norm that an 8-bit
            perturbation can have.
        quantize: Whether results are rounded to 8 bits.
    """

    norm: Norm
    order: float

    def __init__(self, eps: float, *, quantize: bool) -> None:
        check_argument(
            0 <= eps < math.inf, "eps", f"must be finite and at least 0, as 8/255 is; got {eps:g}"
        )
        self.requested_eps = eps
        self.quantize = quantize
        self.eps = self._quantize_radius(eps) if quantize else eps
        check_argument(
            self.eps > 0 or eps == 0,
            "eps",
            f"{eps:g} is below the 8-bit quantization step, so rounding would erase the "
            "perturbation; use 1/255 or more, or quantize=false",
        )

    def project_and_quantize(self, candidates: Tensor, clean: Tensor) -> Tensor:
        """Map any values, NaN included, into the ball and, with `quantize`, to 8 bits."""
        images = torch.where(candidates.isnan(), clean, candidates.clamp(0, 1))
        images = self.project(images, clean)
        return dequantize(self._quantize_images(images, clean)) if self.quantize else images

    def compute_norms(self, perturbations: Tensor) -> Tensor:
        """(N,) norms."""
        return torch.linalg.vector_norm(perturbations.flatten(1), self.order, 1)

    def compute_pixel_budget(self, images: Tensor) -> float:
        """The change of each value of an image under a uniform perturbation of norm ε."""
        return float(self.eps / math.prod(images.shape[1:]) ** (1 / self.order))

    def sample_start(self, clean: Tensor, generator: SampleGenerator, radius: float) -> Tensor:
        """A random image within `radius` of each clean image."""
        noise = self._sample_unit_perturbations(clean.shape[1:], generator)
        return clean.add(noise, alpha=radius).clamp_(0, 1)

    def format_radius(self, radius: float) -> str:
        """`radius` in the customary notation: "8/255" in L∞, and "0.5" in L2."""
        return f"{255 * radius:.4g}/255" if self.norm == "linf" else f"{radius:.4g}"

    @abstractmethod
    def project(self, images: Tensor, clean: Tensor) -> Tensor:
        """Project onto the ball around `clean`, and clamp to [0, 1]."""

    @abstractmethod
    def compute_steepest_direction(self, gradient: Tensor) -> Tensor:
        """The step of unit norm that increases the linearized loss most."""

    @abstractmethod
    def _sample_unit_perturbations(self, shape: torch.Size, generator: SampleGenerator) -> Tensor:
        """(N, *shape) random perturbations with a norm of at most 1."""

    @abstractmethod
    def _quantize_radius(self, eps: float) -> float:
        """The effective radius for 8-bit images."""

    @abstractmethod
    def _quantize_images(self, images: Tensor, clean: Tensor) -> Tensor:
        """Integers from 0 to 255 that are close to 255 × `images`, and inside the ball."""


class LinfBall(LpBall):
    """Bounds the largest change of any pixel value."""

    norm = "linf"
    order = math.inf

    def __init__(self, eps: float, *, quantize: bool) -> None:
        # ε = 1 would allow every image, so the user means 1/255.
        hint = f"did you mean {eps:g}/255?" if eps < 255 else "try 8/255"
        check_argument(
            not eps >= 1, "eps", f"{eps:g} is out of range for pixel values in [0, 1]; {hint}"
        )
        super().__init__(eps, quantize=quantize)

    def project(self, images: Tensor, clean: Tensor) -> Tensor:
        return (images - clean).clamp_(-self.eps, self.eps).add_(clean).clamp_(0, 1)

    def compute_steepest_direction(self, gradient: Tensor) -> Tensor:
        return gradient.sign()

    def _sample_unit_perturbations(self, shape: torch.Size, generator: SampleGenerator) -> Tensor:
        return generator.sample_uniform(*shape).mul_(2).sub_(1)

    def _quantize_radius(self, eps: float) -> float:
        # The tolerance accepts 8/255 as a truncated decimal, 0.031372.
        return math.floor(eps * 255 + 1e-3) / 255

    def _quantize_images(self, images: Tensor, clean: Tensor) -> Tensor:
        # The ball's faces are at multiples of 1/255, so rounding to nearest stays inside it.
        return quantize_to_uint8_range(images)


class L2Ball(LpBall):
    """Bounds the Euclidean distance from the clean image."""

    norm = "l2"
    order = 2

    def project(self, images: Tensor, clean: Tensor) -> Tensor:
        delta = images - clean
        scales = (self.eps / compute_divisor_norms(delta, 2)).clamp_max_(1)
        return delta.mul_(scales).add_(clean).clamp_(0, 1)

    def compute_steepest_direction(self, gradient: Tensor) -> Tensor:
        return gradient / compute_divisor_norms(gradient, 2)

    def _sample_unit_perturbations(self, shape: torch.Size, generator: SampleGenerator) -> Tensor:
        directions = self.compute_steepest_direction(generator.sample_normal(*shape))
        return directions * generator.sample_uniform(1, 1, 1)

    def _quantize_radius(self, eps: float) -> float:
        return math.sqrt(math.floor((eps * 255) ** 2 + 1e-7)) / 255

    def _quantize_images(self, images: Tensor, clean: Tensor) -> Tensor:
        """Round toward the clean image, then greedily round up while the budget allows.

        Rounding to nearest could leave the ball, or erase a perturbation that is below half a
        quantization step in every pixel. Sums are in int64, which is exact on every device.
        """
        origin = quantize_to_uint8_range(clean).flatten(1)
        delta = ((images * 255).flatten(1) - origin).mul_(FIXED_POINT_SCALE).round_()
        # The energy is the squared norm, in quantization steps.
        unit_energy = FIXED_POINT_SCALE**2
        fixed_energy = delta.long().square().sum(1, keepdim=True)
        max_energy = (fixed_energy + unit_energy // 2) // unit_energy
        max_energy.clamp_max_(min(round((self.eps * 255) ** 2), 2**62))
        # The factor below 1 outweighs the float32 error of the quotient.
        scales = (max_energy * unit_energy / fixed_energy).sqrt() * (1 - 1e-6)
        scales = scales.masked_fill(fixed_energy <= max_energy * unit_energy, 1)
        magnitudes = delta.abs() * scales / FIXED_POINT_SCALE
        rounded = magnitudes.long()
        spare_energy = max_energy - rounded.square().sum(1, keepdim=True)
        # Rounding k up to k + 1 costs an energy of 2k + 1. The best gain per cost goes first.
        is_fractional = magnitudes > rounded
        costs = (2 * rounded + 1).where(is_fractional, spare_energy + 1)
        gains = magnitudes * is_fractional / costs
        ranking = gains.argsort(dim=1, descending=True, stable=True)
        is_rounded_up = costs.gather(1, ranking).cumsum(1) <= spare_energy
        rounded.scatter_add_(1, ranking, is_rounded_up.long())
        return (origin + delta.sign() * rounded).reshape(clean.shape)


def create_ball(norm: Norm, eps: float, *, quantize: bool) -> LpBall:
    """The ball of radius `eps` in `norm`."""
    check_argument(norm in ("linf", "l2"), "norm", f"must be linf or l2, got {norm}")
    ball_class = LinfBall if norm == "linf" else L2Ball
    return ball_class(eps, quantize=quantize)
