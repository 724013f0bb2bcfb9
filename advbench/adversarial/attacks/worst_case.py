"""An ensemble of attacks, in which each stage runs only on the samples that are still robust."""

from typing import Any

import torch
from torch import Tensor

from advbench.adversarial.attacks.ensemble_state import EnsembleState
from advbench.adversarial.attacks.epsilon_search import EpsilonSearchAttack
from advbench.adversarial.attacks.fgsm import IFGSM
from advbench.adversarial.attacks.losses import compute_margin_loss, compute_target_margins
from advbench.adversarial.attacks.lp_balls import LpBall
from advbench.adversarial.attacks.momentum import Momentum
from advbench.adversarial.attacks.pgd import (
    APGD,
    AnnealedPGD,
    TargetedMarginAnnealedPGD,
    TargetedMarginAPGD,
)
from advbench.adversarial.attacks.square import RefiningSquare, Square
from advbench.adversarial.attacks.state import AttackState
from advbench.adversarial.attacks.transforms import UniformNoise
from advbench.adversarial.models.gradient_breaks import StraightThroughEstimator
from advbench.validation import PositiveInt, validate_ranges

# A short run has this fraction of a full run's steps, or of its queries.
SHORT_STEP_FRACTION = 0.2
SHORT_QUERY_FRACTION = 0.06
# Fewer steps do not predict the result of a full run.
MIN_SHORT_STEPS = 20
# The step size of the I-FGSM stage, as a fraction of ε.
SMALL_STEP_FRACTION = 0.1
# A target class gets a full run if its short run closed this fraction of its clean margin.
FULL_RUN_THRESHOLD = 0.6
MAX_FULL_RUN_TARGETS = 3
# Gradients are unreliable if the short Square Attack raised the margin by this fraction of what
# the gradient stages did, and masked if it raised the margin more.
UNRELIABLE_GAIN_RATIO = 0.8
# They are also masked if BPDA raised the margin by this multiple of what they did.
INCOMPLETE_GAIN_RATIO = 1.05
# For masked gradients: the number of EOT samples, and the amplitude of their noise.
SMOOTHING_EOT_SAMPLES = 4
SMOOTHING_AMPLITUDE = 4 / 255
# The fraction of the clean margin that the refinement rounds after each one may still close, even
# if that round gained nothing.
UNEXPECTED_GAIN_FRACTIONS = (0.15, 0.1, 0.05)
# The most that a later round is expected to gain, as a multiple of the last round's gain.
ROUND_GAIN_FACTOR = 2
REFINEMENT_TARGET_COUNT = 2
# The noisy run of a round: its amplitude as a fraction of a pixel's budget, and its momentum.
REFINEMENT_NOISE_FRACTION = 0.5
REFINEMENT_DECAY = 0.8


class WorstCase(EpsilonSearchAttack):
    """The per-sample worst case over gradient attacks and Square Attack. At each ε, it runs:

    1. The gradient stages: I-FGSM, `AnnealedPGD` and APGD, on cross-entropy and on the margins of
       the most likely wrong classes. Short runs select the samples and classes that get full runs.
    2. A short Square Attack, as a test for gradient masking.
    3. Where the gradients are masked, the gradient stages again with EOT over noise and BPDA,
       and then a full Square Attack. A model with a gradient break gets BPDA on every sample.
    4. Where they are unreliable or the runs differ, refinement rounds of restarts and queries.
       Each has twice the budget of the last, and only the samples that it could still break.

    Each decision depends only on that sample's results, and so not on batching. The diagnostic
    "masked_gradient" is set where, at `eps`, there was no gradient, the short Square Attack raised
    the margin more than the gradient stages did, or BPDA raised it further.

    Args:
        steps: The number of steps in a full APGD run.
        rivals: The number of wrong classes to target, in descending order of their clean logits.
        queries: The number of queries in a full Square Attack.
        **options: See `EpsilonSearchAttack`.
    """

    uses_eot = True
    needs_gradients = True

    @validate_ranges
    def __init__(
        self,
        *,
        steps: PositiveInt = 100,
        rivals: PositiveInt = 9,
        queries: PositiveInt = 5000,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.steps = steps
        self.rivals = rivals
        self.queries = queries
        self.short_steps = max(round(SHORT_STEP_FRACTION * steps), min(MIN_SHORT_STEPS, steps))
        self.short_queries = max(round(SHORT_QUERY_FRACTION * queries), 1)

    def remove_gradient_stages(self) -> SquareSearch:
        options = self.get_attack_options(self.ball) | {"eps": self.ball.requested_eps}
        return SquareSearch(steps=self.queries, points=self.points, **options)

    def attack_at_epsilon(
        self, trial: AttackState, rows: Tensor, ball: LpBall
    ) -> tuple[Tensor, Tensor]:
        state = EnsembleState(trial, rows, self.get_attack_options(ball))
        target_classes, margin_range = self._run_gradient_stages(
            state, ~state.success, ball, draws=state.eot_samples
        )
        gradient_gain = state.best_margins - state.clean_margins
        no_gradient = state.pop_no_signal_mask()
        is_robust_to_gradients = ~state.success

        square_logits = state.run_stage(Square, ~no_gradient, steps=self.short_queries)
        square_gain = compute_margin_loss(square_logits, state.labels) - state.clean_margins
        # Negated, so that a NaN gain counts too.
        is_suspected = no_gradient | ~(square_gain < gradient_gain)
        is_unreliable = square_gain >= UNRELIABLE_GAIN_RATIO * gradient_gain
        # On a rough loss, another restart can differ by as much as these runs did.
        is_unreliable |= state.best_margins + margin_range > 0
        state.pop_no_signal_mask()

        # In many dimensions, a short Square Attack is behind even a third of the gradient.
        estimator = None if state.success.all() else trial.victim.get_estimator(trial.clean)
        if estimator:
            self._run_gradient_stages(
                state, ~is_suspected, ball, draws=state.eot_samples, backward=estimator
            )
            state.pop_no_signal_mask()
        total_gain = state.best_margins - state.clean_margins
        is_incomplete = state.success | (total_gain > INCOMPLETE_GAIN_RATIO * gradient_gain)
        is_incomplete &= estimator is not None
        self._run_gradient_stages(
            state,
            is_suspected,
            ball,
            draws=max(state.eot_samples, SMOOTHING_EOT_SAMPLES),
            transform=UniformNoise(SMOOTHING_AMPLITUDE),
            backward=estimator or StraightThroughEstimator,
        )
        no_smoothed_gradient = state.pop_no_signal_mask()
        state.run_stage(Square, is_suspected, steps=self.queries)
        no_signal = no_smoothed_gradient & state.pop_no_signal_mask()
        self._run_refinement_rounds(state, is_unreliable, ball, target_classes)
        no_progress = no_gradient & ~(state.best_margins > state.clean_margins)
        is_untested = (no_signal | no_progress) & ~state.success

        if ball is self.ball:
            is_masked = torch.zeros_like(trial.rows, dtype=torch.bool)
            is_misleading = (square_gain > gradient_gain) | is_incomplete
            is_masked[rows] = is_robust_to_gradients & (no_gradient | is_misleading)
            trial.diagnostics["masked_gradient"] = is_masked
        self.record_untested(trial, rows, ball, is_untested)
        return state.best_images, state.success

    def _run_gradient_stages(
        self, state: EnsembleState, mask: Tensor, ball: LpBall, **options: Any
    ) -> tuple[Tensor, Tensor]:
        """Attack the samples in `mask`. `options` are passed to each `GradientAttack`.

        Returns:
            (N, K) wrong classes, in descending order of the margins that their short runs reached,
            and the (N,) range of the margins that the short runs on cross-entropy reached.
        """
        short_options = options | {"steps": self.short_steps}
        full_options = options | {"steps": self.steps}
        # Large steps can skip every narrow maximum of a rough loss, so small ones come first.
        alpha = ball.eps * min(1, max(SMALL_STEP_FRACTION, 2 / self.short_steps))
        run_logits = [state.run_stage(IFGSM, mask, alpha=alpha, **short_options)]
        # The loss may be flat only around the clean image.
        state.pop_no_signal_mask()
        run_logits.append(state.run_stage(AnnealedPGD, mask, **short_options))
        run_logits.append(state.run_stage(APGD, mask & ~state.no_signal, **short_options))
        run_margins = torch.stack([compute_margin_loss(x, state.labels) for x in run_logits])
        margin_range = run_margins.amax(0) - run_margins.amin(0)

        # The target classes and their margins are (N, K).
        wrong_logits = state.clean_logits.nan_to_num().scatter(1, state.labels[:, None], -torch.inf)
        target_classes = wrong_logits.topk(min(self.rivals, wrong_logits.shape[1] - 1)).indices
        clean_margins = compute_target_margins(state.clean_logits, state.labels, target_classes)
        short_run_margins = torch.stack(
            [
                state.run_targeted_stage(TargetedMarginAnnealedPGD, mask, classes, **short_options)
                for classes in target_classes.T
            ],
            dim=1,
        )
        needs_full_run = short_run_margins > (1 - FULL_RUN_THRESHOLD) * clean_margins

        ranking = short_run_margins.nan_to_num(-torch.inf).argsort(
            dim=1, descending=True, stable=True
        )
        for columns in ranking.T[:MAX_FULL_RUN_TARGETS]:
            cells = (state.indices, columns)
            state.run_targeted_stage(
                TargetedMarginAPGD, needs_full_run[cells], target_classes[cells], **full_options
            )
        state.run_stage(APGD, needs_full_run.any(1) & ~state.no_signal, **full_options)
        return target_classes.gather(1, ranking), margin_range

    def _run_refinement_rounds(
        self, state: EnsembleState, mask: Tensor, ball: LpBall, target_classes: Tensor
    ) -> None:
        """Restart the gradient attacks, and continue Square Attack from the best image so far."""
        pixel_budget = ball.compute_pixel_budget(state.best_images)
        noisy_options = {
            "relu_width": 0,
            "transform": UniformNoise(REFINEMENT_NOISE_FRACTION * pixel_budget),
            "update": Momentum(REFINEMENT_DECAY),
            "backward": StraightThroughEstimator,
        }
        for round_index, gain_fraction in enumerate((*UNEXPECTED_GAIN_FRACTIONS, 0)):
            previous_margins = state.best_margins.clone()
            options = {"steps": self.short_steps * 2**round_index, "draws": state.eot_samples}
            for classes in target_classes.T[:REFINEMENT_TARGET_COUNT]:
                state.run_targeted_stage(TargetedMarginAnnealedPGD, mask, classes, **options)
            state.run_stage(AnnealedPGD, mask, **options, **noisy_options)
            query_count = self.short_queries * 2**round_index
            state.run_stage(RefiningSquare, mask, start=state.best_images, steps=query_count)
            state.pop_no_signal_mask()

            later_round_count = len(UNEXPECTED_GAIN_FRACTIONS) - round_index
            round_gain = state.best_margins - previous_margins
            possible_gain = ROUND_GAIN_FACTOR * later_round_count * round_gain
            possible_gain -= gain_fraction * state.clean_margins
            mask = mask & (state.best_margins + possible_gain > 0)


class SquareSearch(EpsilonSearchAttack):
    """Square Attack at each ε, for a model without gradients.

    Args:
        steps: The number of queries per sample at each ε.
        **options: See `EpsilonSearchAttack`.
    """

    is_score_based = True

    def __init__(self, *, steps: int, **options: Any) -> None:
        super().__init__(**options)
        self.steps = steps

    def attack_at_epsilon(
        self, trial: AttackState, rows: Tensor, ball: LpBall
    ) -> tuple[Tensor, Tensor]:
        state = EnsembleState(trial, rows, self.get_attack_options(ball))
        state.run_stage(Square, ~state.success, steps=self.steps)
        self.record_untested(trial, rows, ball, state.no_signal)
        return state.best_images, state.success
