"""The projected gradient ascent loop that all gradient attacks share."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor

from advbench.adversarial.attacks.base import Attack
from advbench.adversarial.attacks.early_exit import ActiveSamples, search_and_verify
from advbench.adversarial.attacks.losses import Loss, compute_log_odds_loss, has_censored_scores
from advbench.adversarial.attacks.lp_balls import compute_divisor_norms
from advbench.adversarial.attacks.momentum import Update, follow_gradient
from advbench.adversarial.attacks.state import AttackState
from advbench.adversarial.attacks.step_rules import FixedStepRule
from advbench.adversarial.attacks.transforms import DeviceTransform, Transform
from advbench.errors import ConfigError, check_argument
from advbench.runtime.sample_generator import SampleGenerator
from advbench.runtime.seeding import create_sample_rngs
from advbench.validation import PositiveFloat, PositiveInt, validate_ranges

# With fewer steps, low precision saves less time than the float32 verification costs.
MIN_LOW_PRECISION_STEPS = 3
# A margin, relative to the largest absolute logit, well above a low-precision model's tolerance.
LOW_PRECISION_MARGIN = 0.25
# The fraction of ε by which the steps may fall short of it, as with a rounded decimal α.
DISTANCE_TOLERANCE = 1e-3


class GradientAttack(Attack):
    """Repeat x ← project(x + α · steepest(update(∇ loss(model(transform(x)))))).

    Args:
        steps: The number of iterations. `steps` × `alpha` must be at least ε.
        alpha: The step size α, in the attack's norm. None is 1.25 ε / `steps`, and at most ε.
        random_start: Whether to start at a random point within `start_radius` of the clean image.
        loss: Maps (N, classes) logits and (N,) labels to (N,) values to maximize. A targeted
            attack minimizes them.
        transform: Maps images, and one NumPy generator per image, to the model's input.
        update: Maps the previous direction and the gradient to the next direction.
        draws: The number of EOT samples: forward passes that each gradient is averaged over.
        backward: Creates the context of the forward passes, to change their gradients (BPDA).
        retry_in_float32: Whether a plain call repeats a failed low-precision attack in float32.
            `run` always does; adversarial training does not need to.
        **options: See `Attack`.

    Attributes:
        start_radius: The largest radius from which the steps can reach every point of the ball,
            or 0 without `random_start`.
    """

    needs_gradients = True

    @validate_ranges
    def __init__(
        self,
        *,
        steps: PositiveInt = 10,
        alpha: PositiveFloat | None = None,
        random_start: bool = False,
        loss: Loss = compute_log_odds_loss,
        transform: Transform | None = None,
        update: Update = follow_gradient,
        draws: PositiveInt = 1,
        backward: Callable[[], AbstractContextManager[Any]] = nullcontext,
        retry_in_float32: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.steps = steps
        self.random_start = random_start
        self.loss = loss
        self.transform = transform
        self.update = update
        self.draws = draws
        self.backward = backward
        self.retry_in_float32 = retry_in_float32
        self.alpha = self._get_default_alpha() if alpha is None else self._validate_alpha(alpha)
        spare_distance = self._compute_max_distance(self.alpha) - self.ball.eps
        self.start_radius = min(max(spare_distance, 0), self.ball.eps) if random_start else 0.0

    def describe_steps(self) -> dict[str, Any]:
        return {"alpha": self.alpha, "start_radius": self.start_radius, "steps": self.steps}

    def search(self, trial: AttackState) -> None:
        """Attack in low precision if possible, and again in float32 where that failed."""
        rows = trial.rows
        # Most successes come early, and a robust sample would pay for every step twice.
        cheap_steps = self.steps // 2 if self.early_exit else self.steps
        # int8 saves too little on those few steps to pay for a robust sample's repetition.
        if cheap_steps >= MIN_LOW_PRECISION_STEPS and trial.victim.has_low_precision(
            trial.clean, allow_int8=not self.early_exit
        ):
            is_confident = self._attack_rows(trial, rows, cheap_steps, low_precision=True)
            if not trial.needs_predictions:
                if not self.retry_in_float32:
                    return
                # A float32 forward pass would only confirm these successes.
                rows = rows[~is_confident]
            needs_retry = trial.compute_no_gradient_mask()
            if len(rows):
                needs_retry[rows] |= ~trial.exceeds_margin(trial.compute_logits(rows), rows)
            rows = trial.rows[needs_retry]
        if len(rows):
            self._attack_rows(trial, rows, self.steps, low_precision=False)

    def _attack_rows(
        self, trial: AttackState, rows: Tensor, steps: int, *, low_precision: bool
    ) -> Tensor:
        """Attack `rows` from their clean images, and submit the results.

        Returns:
            A mask over all rows of those that took every step, and whose margin exceeded
            `LOW_PRECISION_MARGIN` in the last forward pass.
        """
        is_confident = torch.zeros_like(trial.rows, dtype=torch.bool)
        search = partial(self._run_steps, trial, steps, low_precision, is_confident)
        search_and_verify(trial, rows, search)
        return is_confident

    def _run_steps(
        self,
        trial: AttackState,
        steps: int,
        low_precision: bool,
        is_confident: Tensor,
        samples: ActiveSamples,
    ) -> None:
        """The loop. Its only host transfer in a step is the read for early exit."""
        clean = trial.clean[samples.rows]
        trial.no_gradient_steps.index_fill_(0, samples.rows, 0)
        randomness = _SampleRandomness(clean, self.seed, self.transform)
        images = clean
        if self.start_radius:
            images = self.ball.sample_start(clean, randomness.generator, self.start_radius)
        direction = torch.zeros_like(images)
        signal_counts = torch.zeros_like(samples.rows)
        step_rule = self._create_step_rule(clean, steps)

        for step_index in range(steps):
            with torch.enable_grad():
                images = images.detach().requires_grad_()
                inputs = [randomness.apply_transform(images) for _ in range(self.draws)]
                outputs = self._run_forward(trial, inputs, low_precision, step_index / steps)
                if step_index == 0:
                    trial.validate_labels(outputs[0].shape[1])
                loss = _average([self._compute_loss(trial, samples.rows, x) for x in outputs])
                loss = -loss if self.targeted else loss
            logits = _average(outputs).detach()
            if step_index == 0:
                is_censored = has_censored_scores(logits, trial.labels[samples.rows], self.targeted)
            remaining = None
            if self.early_exit:
                remaining = samples.remove_successes(images, logits, step_index)
            # Returning here saves the backward pass.
            if not samples.positions:
                return
            gradient, has_signal = _compute_normalized_gradient(loss, images)
            signal_counts += has_signal
            if remaining is not None:
                tensors = (images, logits, loss, direction, gradient, signal_counts, is_censored)
                images, logits, loss, direction, gradient, signal_counts, is_censored = (
                    tensor[remaining] for tensor in tensors
                )
                step_rule.select_samples(remaining)
                randomness.select_samples(remaining, samples.positions)
            direction = self.update(direction, gradient)
            images = step_rule.take_step(images, direction, loss)

        rows = samples.rows
        trial.submit(rows, step_rule.select_result(images))
        trial.steps.index_fill_(0, rows, steps)
        # In low precision, scores are also equal by chance.
        if not low_precision:
            signal_counts.masked_fill_(is_censored, 0)
        trial.no_gradient_steps[rows] = steps - signal_counts
        is_confident[rows] = trial.exceeds_margin(logits, rows, LOW_PRECISION_MARGIN)

    def _run_forward(
        self, trial: AttackState, inputs: list[Tensor], low_precision: bool, progress: float
    ) -> list[Tensor]:
        """The logits of each of `inputs`. `progress` is the fraction of the steps already taken."""
        with self.backward():
            return [
                trial.victim.compute_differentiable_logits(images, low_precision=low_precision)
                for images in inputs
            ]

    def _compute_loss(self, trial: AttackState, rows: Tensor, logits: Tensor) -> Tensor:
        loss = self.loss(logits, trial.labels[rows])
        if loss.shape != rows.shape:
            raise ConfigError(
                "loss",
                f"must return one value per image, {tuple(rows.shape)}; got {tuple(loss.shape)}",
            )
        return loss

    def _create_step_rule(self, clean: Tensor, steps: int) -> FixedStepRule:
        return FixedStepRule(self.ball, clean, self.alpha)

    def _get_default_alpha(self) -> float:
        return self.ball.eps * min(1, 1.25 / self.steps)

    def _compute_max_distance(self, alpha: float) -> float:
        """Each step has the norm `alpha`, whatever the momentum or the transform."""
        return alpha * self.steps

    def _validate_alpha(self, alpha: float) -> float:
        ball = self.ball
        check_argument(
            alpha < 1 or ball.norm != "linf",
            "alpha",
            f"{alpha:g} is out of range for pixel values in [0, 1]; did you mean {alpha:g}/255?",
        )
        check_argument(
            alpha * self.steps > 0.5 / 255 or not ball.quantize or ball.eps == 0,
            "alpha",
            f"steps={self.steps} of alpha={alpha:g} change no pixel by more than 0.5/255, so "
            "rounding to 8 bits would erase them; raise alpha, or set quantize=false",
        )
        distance = self._compute_max_distance(alpha)
        # Rounding to 8 bits adds up to half a quantization step in L∞.
        is_rounded = ball.quantize and ball.norm == "linf"
        tolerance = 0.499 / 255 if is_rounded else DISTANCE_TOLERANCE * ball.eps
        if distance < ball.eps - tolerance:
            raise ConfigError(
                "alpha",
                f"steps={self.steps} of alpha={ball.format_radius(alpha)} cover only "
                f"{ball.format_radius(distance)} in {ball.norm}, so they cannot reach "
                f"eps={ball.format_radius(ball.eps)}; raise steps, or set alpha to null or to "
                f"{ball.format_radius(alpha * ball.eps / distance)} or more",
            )
        return alpha


class _SampleRandomness:
    """The random streams of the active samples, in the form that `transform` takes."""

    def __init__(self, clean: Tensor, seed: int, transform: Transform | None) -> None:
        self.generator = SampleGenerator.from_samples(clean, seed, "attack")
        self._transform = transform
        is_on_host = transform is not None and not isinstance(transform, DeviceTransform)
        self._initial_rngs = self._rngs = (
            create_sample_rngs(clean, seed, "attack") if is_on_host else []
        )

    def select_samples(self, indices: Tensor, initial_positions: list[int]) -> None:
        self.generator = self.generator.select_samples(indices)
        if self._rngs:
            self._rngs = [self._initial_rngs[position] for position in initial_positions]

    def apply_transform(self, images: Tensor) -> Tensor:
        if self._transform is None:
            return images
        if isinstance(self._transform, DeviceTransform):
            return self._transform(images, self.generator)
        return self._transform(images, self._rngs)


def _average(tensors: list[Tensor]) -> Tensor:
    return tensors[0] if len(tensors) == 1 else torch.stack(tensors).mean(0)


def _compute_normalized_gradient(loss: Tensor, images: Tensor) -> tuple[Tensor, Tensor]:
    """Return the gradient with unit L1 norm per sample, and where it is finite and not zero."""
    if loss.requires_grad:
        # With `grad_outputs` instead of the sum, torch would import SymPy, which takes 0.5 s.
        with torch.enable_grad():
            (gradient,) = torch.autograd.grad(loss.sum(), images, materialize_grads=True)
    else:
        gradient = torch.zeros_like(images)
    # Adding zero times the loss gives NaN where the loss is not finite.
    norms = torch.linalg.vector_norm(gradient, 1, dim=(1, 2, 3)).add(loss, alpha=0)
    has_signal = norms.nan_to_num_(0, 0, 0) > torch.finfo(norms.dtype).tiny
    gradient = gradient.nan_to_num(0, 0, 0)
    return gradient.div_(compute_divisor_norms(gradient, 1)), has_signal
