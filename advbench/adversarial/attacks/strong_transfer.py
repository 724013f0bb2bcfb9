"""The recommended attack for transfer to other models."""

import copy
from typing import Any

from torch import Tensor

from advbench.adversarial.attacks.gradient_attack import MIN_LOW_PRECISION_STEPS, GradientAttack
from advbench.adversarial.attacks.losses import compute_log_odds_loss
from advbench.adversarial.attacks.momentum import Momentum
from advbench.adversarial.attacks.random_crop import RandomResizedCrop
from advbench.adversarial.attacks.smooth_backward import SmoothBackward
from advbench.adversarial.attacks.state import AttackState
from advbench.adversarial.models.reduced_resolution import (
    REDUCED_RESOLUTION,
    supports_reduced_resolution,
)
from advbench.models.classifier import scale_input_size

# Above 1, the loss raises several other classes, and not only the one that the source prefers.
LOSS_TEMPERATURE = 2


def compute_tempered_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """The log-odds loss at `LOSS_TEMPERATURE`."""
    return compute_log_odds_loss(logits / LOSS_TEMPERATURE, labels)


class StrongTransfer(GradientAttack):
    """MI and TI with `RandomResizedCrop` and `SmoothBackward`, at reduced resolution if possible.

    `alpha` defaults to ε / 5, or to the default of `GradientAttack` if that is larger.

    Args:
        decay: The momentum's decay factor μ.
        blur: The σ of the Gaussian filter on the gradient, in pixels.
        reduce_resolution: Whether gradients may come from downscaled crops. They never do with
            another `transform`.
        **options: See `GradientAttack`. They can replace any of the parts.
    """

    def __init__(
        self,
        *,
        steps: int = 24,
        decay: float = 1.0,
        blur: float = 0.5,
        reduce_resolution: bool = True,
        **options: Any,
    ) -> None:
        default_parts: dict[str, Any] = {
            "loss": compute_tempered_loss,
            "transform": RandomResizedCrop(),
            "update": Momentum(decay, blur),
            "backward": SmoothBackward,
        }
        super().__init__(steps=steps, **default_parts | options)
        self.reduce_resolution = reduce_resolution and "transform" not in options
        self._resolution = 1.0

    def search(self, trial: AttackState) -> None:
        """Attack at reduced resolution if possible, and again at full size where that failed."""
        if not self.reduce_resolution or not supports_reduced_resolution(trial.victim, trial.clean):
            super().search(trial)
            return
        reduced_attack = copy.copy(self)
        reduced_attack.transform = RandomResizedCrop(REDUCED_RESOLUTION)
        reduced_attack._resolution = REDUCED_RESOLUTION
        has_enough_steps = self.steps >= MIN_LOW_PRECISION_STEPS
        low_precision = has_enough_steps and trial.victim.has_low_precision(trial.clean)
        reduced_attack._attack_rows(trial, trial.rows, self.steps, low_precision=low_precision)
        is_success = trial.exceeds_margin(trial.compute_logits(trial.rows), trial.rows)
        rows = trial.rows[~is_success | trial.compute_no_gradient_mask()]
        if len(rows):
            self._attack_rows(trial, rows, self.steps, low_precision=False)

    def _run_forward(self, *arguments: Any, **options: Any) -> list[Tensor]:
        with scale_input_size(self._resolution):
            return super()._run_forward(*arguments, **options)

    def _get_default_alpha(self) -> float:
        return max(self.ball.eps / 5, super()._get_default_alpha())
