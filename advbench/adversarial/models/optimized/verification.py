"""Compare an optimized copy with the unmodified model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

# "int8 backward" has a float32 forward pass.
Arithmetic = Literal["float32", "bfloat16", "int8", "int8 backward"]
LogitFunction = Callable[[Tensor], Tensor]

# The largest error in a copy's logits, relative to their deviation from their mean.
LOGIT_TOLERANCES: dict[Arithmetic, float] = {
    "float32": 1e-4,
    "bfloat16": 0.1,
    "int8": 0.1,
    "int8 backward": 1e-4,
}
# The smallest cosine similarity of a copy's gradient to the model's. A quantized forward pass
# flips ReLUs: torchvision's ResNet-50 has 0.87, and timm's `a1` weights have 0.35.
MIN_GRADIENT_SIMILARITIES: dict[Arithmetic, float] = {"int8": 0.75, "int8 backward": 0.95}


@dataclass(frozen=True)
class Reference:
    """The unmodified model's results, which a copy must reproduce on each probe.

    Attributes:
        probes: (N, C, H, W) images.
        logits: (N, classes).
        gradients: From `run_forward_and_backward`. None compares only the logits.
    """

    probes: Tensor
    logits: Tensor
    gradients: Tensor | None = None

    def verify_copy(self, compute_logits: LogitFunction, arithmetic: Arithmetic) -> bool:
        """Run a copy's forward and backward pass, and return whether it is accurate enough."""
        logits, gradients = run_forward_and_backward(compute_logits, self.probes)
        if not _has_accurate_logits(logits, self.logits, LOGIT_TOLERANCES[arithmetic]):
            return False
        if self.gradients is None:
            return True
        products = (gradients * self.gradients).sum(1)
        # A zero gradient gives NaN, which fails the comparison.
        similarities = products / gradients.norm(dim=1) / self.gradients.norm(dim=1)
        return bool(similarities.min() >= MIN_GRADIENT_SIMILARITIES[arithmetic])


@torch.enable_grad()
def run_forward_and_backward(
    compute_logits: LogitFunction, images: Tensor
) -> tuple[Tensor, Tensor]:
    """The logits, and the flattened gradient of the last: a binary model's first is constant."""
    images = images.detach().clone().requires_grad_()
    logits = compute_logits(images)
    (gradients,) = torch.autograd.grad(logits[:, -1].sum(), images)
    return logits.detach(), gradients.flatten(1)


def _has_accurate_logits(logits: Tensor, expected: Tensor, tolerance: float) -> bool:
    expected = expected.nan_to_num(posinf=0, neginf=0)
    errors = (logits.nan_to_num(posinf=0, neginf=0) - expected).norm(dim=1)
    deviations = (expected - expected.mean(1, keepdim=True)).norm(dim=1)
    return bool((errors <= tolerance * deviations).all())
