"""Update rules, which map the previous direction and the gradient to the next direction.

All three are (N, C, H, W). The gradient has unit L1 norm per sample; the first direction is zero.
"""

import math
from collections.abc import Callable
from typing import Annotated

import torch
import torch.nn.functional as F
from annotated_types import Interval
from torch import Tensor

from advbench.adversarial.attacks.lp_balls import compute_divisor_norms
from advbench.validation import NonNegativeFloat, validate_ranges

Update = Callable[[Tensor, Tensor], Tensor]


def follow_gradient(_direction: Tensor, gradient: Tensor) -> Tensor:
    """The update rule without momentum."""
    return gradient


@validate_ranges
class Momentum:
    """MI (Dong et al., 2018): g ← μ·g + ∇L / ‖∇L‖₁.

    Args:
        decay: The decay factor μ.
        blur: The σ, in pixels, of a Gaussian filter on ∇L, as in TI (Dong et al., 2019): models
            agree more on low frequencies. 0 disables it.
    """

    def __init__(
        self, decay: NonNegativeFloat, blur: Annotated[float, Interval(ge=0, le=16)] = 0
    ) -> None:
        self.decay = decay
        self.blur = blur

    def __call__(self, direction: Tensor, gradient: Tensor) -> Tensor:
        if self.blur:
            radius = math.ceil(3 * self.blur)
            channel_count = gradient.shape[1]
            offsets = torch.arange(-radius, radius + 1, device=gradient.device) / self.blur
            kernel = (-(offsets**2) / 2).exp().expand(channel_count, 1, 1, -1)
            for weights in (kernel, kernel.mT):
                gradient = F.conv2d(gradient, weights, padding="same", groups=channel_count)
            gradient = gradient / compute_divisor_norms(gradient, 1)
        return gradient.add(direction, alpha=self.decay)
