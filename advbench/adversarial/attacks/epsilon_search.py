"""Attacks that continue at smaller budgets, so that one run gives the accuracy curve over ε."""

from abc import abstractmethod
from typing import Annotated, Any

import torch
from annotated_types import Interval
from torch import Tensor

from advbench.adversarial.attacks.base import Attack
from advbench.adversarial.attacks.fgsm import MIFGSM
from advbench.adversarial.attacks.lp_balls import LpBall, create_ball
from advbench.adversarial.attacks.state import AttackState
from advbench.adversarial.models.victim import Victim
from advbench.errors import check_argument
from advbench.models.adapters import Model
from advbench.validation import validate_ranges


class EpsilonSearchAttack(Attack):
    """Repeat an attack on each misclassified sample at the next smaller ε, until it fails.

    The result is the smallest successful perturbation. A stochastic model is attacked at `eps`
    only, because it has no such minimum. Other models get these diagnostics:

    - "smallest_eps": that perturbation's norm; 0 if the clean image is misclassified, and
      infinite if the attack failed at `eps`.
    - "smallest_eps_untested": whether the attack had no signal at the next smaller ε.

    Args:
        points: The number of evenly spaced ε values in (0, `eps`].
        **options: See `Attack`.

    Attributes:
        epsilon_balls: In descending order, without those that quantization makes equal or empty.
    """

    searches_epsilon = True

    @validate_ranges
    def __init__(
        self,
        *,
        points: Annotated[int, Interval(ge=1, le=255)] = 16,
        early_exit: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(early_exit=early_exit, **options)
        check_argument(early_exit, "early_exit", "must be true; this attack stops on success")
        check_argument(not self.targeted, "targeted", "must be false; any wrong class is a success")
        self.points = points
        balls = {self.ball.eps: self.ball}
        for index in reversed(range(1, points)):
            # In units of 1/255, so that a radius of 3/255 is exactly that float.
            radius = round(255 * self.ball.eps * index / points, 12) / 255
            if not self.ball.quantize or radius * 255 > 0.999:
                ball = create_ball(self.ball.norm, radius, quantize=self.ball.quantize)
                balls[ball.eps] = ball
        self.epsilon_balls = list(balls.values())

    @abstractmethod
    def attack_at_epsilon(
        self, trial: AttackState, rows: Tensor, ball: LpBall
    ) -> tuple[Tensor, Tensor]:
        """Return an image within `ball` for each of `rows`, and whether it is misclassified."""

    def search(self, trial: AttackState) -> None:
        if trial.victim.is_stochastic(trial.clean):
            images, _ = self.attack_at_epsilon(trial, trial.rows, self.ball)
            trial.submit(trial.rows, images)
            return
        is_active = torch.ones_like(trial.rows, dtype=torch.bool)
        min_norms = torch.where(trial.compute_success(trial.rows), 0, torch.inf)
        trial.diagnostics["smallest_eps"] = min_norms
        trial.diagnostics["smallest_eps_untested"] = torch.zeros_like(is_active)
        for ball in self.epsilon_balls:
            rows = trial.rows[is_active & (min_norms > ball.eps * (1 + 1e-5))]
            if not len(rows):
                continue
            images, success = self.attack_at_epsilon(trial, rows, ball)
            min_norms[rows[success]] = ball.compute_norms(images - trial.clean[rows])[success]
            is_active[rows] = success
            # A failure at a smaller ε must not replace the success at a larger one.
            is_result = success | (ball is self.ball)
            trial.submit(rows[is_result], images[is_result])

    def record_untested(
        self, trial: AttackState, rows: Tensor, ball: LpBall, is_untested: Tensor
    ) -> None:
        """Record for each of `rows` whether the attack failed within `ball` without a signal."""
        if ball is self.ball:
            trial.no_gradient_steps[rows] = trial.steps[rows].where(is_untested, 0)
        else:
            trial.diagnostics["smallest_eps_untested"][rows] = is_untested

    def get_chunk_size(self, victim: Victim, images: Tensor) -> int:
        """All samples, so that each stage can regroup the active ones into full chunks."""
        return max(len(images), victim.get_chunk_size(images))

    def get_attack_options(self, ball: LpBall) -> dict[str, Any]:
        """The `Attack` arguments for an attack within `ball`."""
        return {"eps": ball.eps, "norm": ball.norm, "quantize": ball.quantize, "seed": self.seed}


class SurrogateTransferAttack(EpsilonSearchAttack):
    """MI-FGSM on a surrogate model at each ε. The victim model gives only predictions.

    Args:
        surrogate: The attacker's model.
        steps: The number of MI-FGSM steps at each ε.
        **options: See `EpsilonSearchAttack`.
    """

    def __init__(self, *, surrogate: Model, steps: int = 20, **options: Any) -> None:
        super().__init__(**options)
        self.surrogate = Victim(surrogate, precision="float32")
        self.steps = steps

    def attack_at_epsilon(
        self, trial: AttackState, rows: Tensor, ball: LpBall
    ) -> tuple[Tensor, Tensor]:
        alpha = ball.eps / min(self.steps, 4)
        attack = MIFGSM(steps=self.steps, alpha=alpha, **self.get_attack_options(ball))
        images = attack(self.surrogate, trial.clean[rows], trial.labels[rows])
        trial.steps[rows] += self.steps
        return images, trial.victim.compute_logits(images).argmax(1) != trial.labels[rows]
