"""Step rules, which map an iterate and an ascent direction to the next iterate in the ball."""

import torch
from torch import Tensor

from advbench.adversarial.attacks.lp_balls import LpBall

# APGD's constants (Croce and Hein, 2020). A checkpoint is a step at which the step size may halve,
# and the intervals between checkpoints are fractions of the step count.
FIRST_INTERVAL = 0.22
INTERVAL_DECREMENT = 0.03
MIN_INTERVAL = 0.06
MOMENTUM = 0.25
# ρ: the step size halves unless more than this fraction of an interval's steps raised the loss.
MIN_INCREASE_FRACTION = 0.75


class FixedStepRule:
    """Steps of size `alpha` around the (N, C, H, W) images `clean`."""

    def __init__(self, ball: LpBall, clean: Tensor, alpha: float) -> None:
        self.ball = ball
        self.clean = clean
        self.alpha = alpha

    def select_samples(self, indices: Tensor) -> None:
        """Keep the samples at `indices`. Every tensor attribute must have one row per sample."""
        for name, value in vars(self).items():
            if isinstance(value, Tensor):
                setattr(self, name, value[indices])

    def take_step(self, images: Tensor, direction: Tensor, loss: Tensor) -> Tensor:
        """Return the next iterate. `loss` is the (N,) loss of `images`."""
        direction = self.ball.compute_steepest_direction(direction)
        return self.ball.project(images.add(direction, alpha=self.alpha), self.clean)

    def select_result(self, last_images: Tensor) -> Tensor:
        """The iterate to submit after the last step."""
        return last_images


class DecayingStepRule(FixedStepRule):
    """The step size decreases linearly from `alpha`, and would be 0 after `step_count` steps."""

    def __init__(self, ball: LpBall, clean: Tensor, alpha: float, step_count: int) -> None:
        super().__init__(ball, clean, alpha)
        self._decrement = alpha / step_count

    def take_step(self, images: Tensor, direction: Tensor, loss: Tensor) -> Tensor:
        next_images = super().take_step(images, direction, loss)
        self.alpha -= self._decrement
        return next_images


class APGDStepRule(FixedStepRule):
    """On a plateau of its loss, a sample halves its step size and returns to its best iterate."""

    def __init__(self, ball: LpBall, clean: Tensor, alpha: float, step_count: int) -> None:
        super().__init__(ball, clean, alpha)
        self._step_count = step_count
        self._step_index = 0
        self._interval = self._next_checkpoint = max(1, int(FIRST_INTERVAL * step_count))
        # Placeholders until the first step.
        self._best_images = self._best_direction = self._previous_images = clean
        self._step_size = clean.new_full((len(clean), 1, 1, 1), alpha)
        self._best_loss = torch.full_like(self._step_size, -torch.inf)
        self._previous_loss = self._checkpoint_best_loss = self._best_loss
        self._increase_count = torch.zeros_like(self._step_size)
        self._was_halved = torch.ones_like(self._step_size, dtype=torch.bool)

    def take_step(self, images: Tensor, direction: Tensor, loss: Tensor) -> Tensor:
        direction = self.ball.compute_steepest_direction(direction)
        loss = loss.view(-1, 1, 1, 1)
        is_best = loss > self._best_loss
        self._best_images = images.where(is_best, self._best_images)
        self._best_direction = direction.where(is_best, self._best_direction)
        self._best_loss = loss.where(is_best, self._best_loss)
        if self._step_index > 0:
            self._increase_count += loss > self._previous_loss
        if self._step_index == self._next_checkpoint:
            is_halved = self._update_step_size()
            images = self._best_images.where(is_halved, images)
            direction = self._best_direction.where(is_halved, direction)

        next_images = self.ball.project(images.addcmul(direction, self._step_size), self.clean)
        if self._step_index > 0:
            next_images.lerp_(2 * images - self._previous_images, MOMENTUM)
            next_images = self.ball.project(next_images, self.clean)
        self._previous_images = images
        self._previous_loss = loss
        self._step_index += 1
        return next_images

    def select_result(self, last_images: Tensor) -> Tensor:
        # After a single step, only the loss of the starting point is known.
        return last_images if self._step_count == 1 else self._best_images

    def _update_step_size(self) -> Tensor:
        """Halve the step sizes on a plateau, schedule the next checkpoint, and return the mask."""
        is_oscillating = self._increase_count <= MIN_INCREASE_FRACTION * self._interval
        is_stalled = ~self._was_halved & (self._best_loss <= self._checkpoint_best_loss)
        self._was_halved = is_oscillating | is_stalled
        self._step_size = self._step_size.where(~self._was_halved, self._step_size / 2)
        self._checkpoint_best_loss = self._best_loss
        self._increase_count.zero_()
        decrement = max(1, int(INTERVAL_DECREMENT * self._step_count))
        self._interval = max(self._interval - decrement, int(MIN_INTERVAL * self._step_count), 1)
        self._next_checkpoint += self._interval
        return self._was_halved
