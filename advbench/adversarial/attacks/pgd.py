"""Projected gradient descent and its variants. For the arguments, see `GradientAttack`."""

from contextlib import nullcontext
from typing import Any

from torch import Tensor

from advbench.adversarial.attacks.gradient_attack import GradientAttack
from advbench.adversarial.attacks.losses import compute_kl_loss, compute_target_margins
from advbench.adversarial.attacks.sigmoid_relu import SigmoidReLUGradient
from advbench.adversarial.attacks.state import AttackState
from advbench.adversarial.attacks.step_rules import APGDStepRule, DecayingStepRule


class PGD(GradientAttack):
    """Steepest ascent in L∞ or L2 from a random start (Madry et al., 2018).

    `alpha` defaults to the larger of ε / 4 and 2.5 ε / `steps`. As a white-box attack, it has
    `early_exit` on; turn that off to generate examples for another model.
    """

    def __init__(
        self, *, steps: int = 20, random_start: bool = True, early_exit: bool = True, **options: Any
    ) -> None:
        super().__init__(steps=steps, random_start=random_start, early_exit=early_exit, **options)

    def _get_default_alpha(self) -> float:
        return self.ball.eps * max(0.25, 2.5 / self.steps)


class APGD(PGD):
    """Auto-PGD (Croce and Hein, 2020): the step size starts at 2 ε, and halves on a plateau."""

    def _get_default_alpha(self) -> float:
        return 2 * self.ball.eps

    def _compute_max_distance(self, alpha: float) -> float:
        """The result is the best iterate with a known loss, which excludes the last one."""
        return alpha * max(self.steps - 1, 1)

    def _create_step_rule(self, clean: Tensor, steps: int) -> APGDStepRule:
        return APGDStepRule(self.ball, clean, self.alpha, steps)


class AnnealedPGD(PGD):
    """PGD whose step size, from ε, and whose smoothing of ReLU's derivative decrease linearly to 0.

    A robust model has many units that are just inactive, and the exact gradient gives no direction
    that would activate them. It runs in float32 only, after a cheaper attack has failed.

    Args:
        relu_width: The initial `width` of `SigmoidReLUGradient`.
    """

    def __init__(self, *, relu_width: float = 0.3, **options: Any) -> None:
        super().__init__(**options)
        self._relu_width = relu_width

    def search(self, trial: AttackState) -> None:
        self._attack_rows(trial, trial.rows, self.steps, low_precision=False)

    def _get_default_alpha(self) -> float:
        return self.ball.eps

    def _compute_max_distance(self, alpha: float) -> float:
        return alpha * (self.steps + 1) / 2

    def _create_step_rule(self, clean: Tensor, steps: int) -> DecayingStepRule:
        return DecayingStepRule(self.ball, clean, self.alpha, steps)

    def _run_forward(
        self, trial: AttackState, inputs: list[Tensor], low_precision: bool, progress: float
    ) -> list[Tensor]:
        width = self._relu_width * (1 - progress)
        with SigmoidReLUGradient(width) if width else nullcontext():
            return super()._run_forward(trial, inputs, low_precision, progress)


class TargetedMarginPGD(PGD):
    """PGD on one wrong class's logit minus the label's, which scaled logits cannot saturate.

    Any misclassification is a success.

    Args:
        target_classes: (N,) the wrong class of each sample of the one `search` call.
    """

    def __init__(self, *, target_classes: Tensor, **options: Any) -> None:
        super().__init__(**options)
        self._target_classes = target_classes

    def search(self, trial: AttackState) -> None:
        """Skip low precision, since a cheaper attack has already failed on these samples."""
        self._attack_rows(trial, trial.rows, self.steps, low_precision=False)

    def _compute_loss(self, trial: AttackState, rows: Tensor, logits: Tensor) -> Tensor:
        target_classes = self._target_classes[rows, None]
        return compute_target_margins(logits, trial.labels[rows], target_classes)[:, 0]


class TargetedMarginAPGD(TargetedMarginPGD, APGD):
    """APGD on the margin of `target_classes`."""


class TargetedMarginAnnealedPGD(TargetedMarginPGD, AnnealedPGD):
    """`AnnealedPGD` on the margin of `target_classes`."""


class KLDivergencePGD(PGD):
    """PGD on the KL divergence from the clean prediction, as in TRADES (Zhang et al., 2019)."""

    def _compute_loss(self, trial: AttackState, rows: Tensor, logits: Tensor) -> Tensor:
        return compute_kl_loss(logits, trial.clean_logits[rows])
