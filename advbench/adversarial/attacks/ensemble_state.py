"""Runs the stages of an ensemble, and keeps each sample's best result."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from advbench.adversarial.attacks.base import Attack
from advbench.adversarial.attacks.losses import compute_margin_loss, compute_target_margins
from advbench.adversarial.attacks.state import AttackState

# The number of EOT samples for a stochastic model.
STOCHASTIC_EOT_SAMPLES = 8


class EnsembleState:
    """The best result of any stage so far, for the N samples `rows` of `trial` at one ε.

    For a stochastic model, logits are means over `eot_samples` forward passes, and a success is a
    misclassification in all of them.

    Attributes:
        success: (N,) whether `best_images` are misclassified. Later stages skip those samples.
        best_images: The first successful image, or else the one with the highest margin loss.
        no_signal: (N,) whether an untargeted stage failed, and had no signal at any step.
    """

    def __init__(self, trial: AttackState, rows: Tensor, attack_options: dict[str, Any]) -> None:
        self._parent_state = trial
        self._rows = rows
        self._attack_options = attack_options
        self._clean = trial.clean[rows]
        self.labels = trial.labels[rows]
        self.indices = torch.arange(len(rows), device=rows.device)
        self.eot_samples = STOCHASTIC_EOT_SAMPLES if trial.victim.is_stochastic(trial.clean) else 1
        self.clean_logits, self.success = self._evaluate_state(
            AttackState(trial.victim, self._clean, self.labels, trial.ball)
        )
        self.clean_margins = compute_margin_loss(self.clean_logits, self.labels)
        self.best_margins = self.clean_margins.clone()
        self.best_images = self._clean.clone()
        self.no_signal = torch.zeros_like(self.success)

    def run_stage(
        self, attack_class: Callable[..., Attack], mask: Tensor, **options: Any
    ) -> Tensor:
        """Run `attack_class(**options)` with a new seed on the unsuccessful samples in `mask`.

        Each tensor in `options` has one row per sample.

        Returns:
            (N, classes) logits of this stage's images, and NaN for the samples that it skipped.
        """
        self._attack_options["seed"] = (self._attack_options["seed"] + 1) % 2**32
        logits = torch.full_like(self.clean_logits, torch.nan)
        indices = self.indices[mask & ~self.success]
        if not len(indices):
            return logits
        victim = self._parent_state.victim

        def attack_chunk(chunk_slice: slice) -> None:
            chunk = indices[chunk_slice]
            chunk_options = {
                name: value[chunk] if isinstance(value, Tensor) else value
                for name, value in options.items()
            }
            attack = attack_class(
                early_exit=self.eot_samples == 1, **chunk_options, **self._attack_options
            )
            trial = AttackState(victim, self._clean[chunk], self.labels[chunk], attack.ball)
            attack.search(trial)
            logits[chunk], success = self._evaluate_state(trial)
            self._update_best(chunk, trial.images, logits[chunk], success)
            if "target_classes" not in options:
                self.no_signal[chunk] |= (trial.no_gradient_steps == trial.steps) & ~success
            self._parent_state.steps[self._rows[chunk]] += trial.steps

        max_size = max(1, victim.get_chunk_size(self._clean) // options.get("draws", 1))
        victim.batcher.map_batches(attack_chunk, len(indices), max_size, balance=True)
        return logits

    def run_targeted_stage(
        self,
        attack_class: Callable[..., Attack],
        mask: Tensor,
        target_classes: Tensor,
        **options: Any,
    ) -> Tensor:
        """Attack toward the (N,) `target_classes`. Return their margins, or NaN if skipped."""
        columns = target_classes[:, None]
        # A softmax can round a class's probability to exactly zero.
        is_finite = compute_target_margins(self.clean_logits, self.labels, columns)[:, 0].isfinite()
        mask = mask & is_finite & ~self.no_signal
        logits = self.run_stage(attack_class, mask, target_classes=target_classes, **options)
        return compute_target_margins(logits, self.labels, columns)[:, 0]

    def pop_no_signal_mask(self) -> Tensor:
        """Return `no_signal`, and clear it for the next stages."""
        mask = self.no_signal
        self.no_signal = torch.zeros_like(mask)
        return mask

    def _update_best(self, chunk: Tensor, images: Tensor, logits: Tensor, success: Tensor) -> None:
        margins = compute_margin_loss(logits, self.labels[chunk])
        best_margins = self.best_margins[chunk]
        is_better = success | (margins > best_margins)
        self.best_images[chunk] = images.where(is_better.view(-1, 1, 1, 1), self.best_images[chunk])
        self.best_margins[chunk] = margins.where(is_better, best_margins)
        self.success[chunk] = success

    def _evaluate_state(self, trial: AttackState) -> tuple[Tensor, Tensor]:
        """Return the logits that rank the classes of `trial.images`, and the success mask."""
        victim = trial.victim

        def sample_logits(compute_logits: Callable[[Tensor], Tensor]) -> Tensor:
            return torch.stack([compute_logits(trial.images) for _ in range(self.eot_samples)])

        if victim.decoder.has_separate_loss:
            # Clipped or rounded scores decide the prediction, but cannot rank the other classes.
            logits = sample_logits(victim.compute_loss_logits)
            outputs = sample_logits(victim.compute_logits)
        elif self.eot_samples > 1:
            logits = outputs = sample_logits(victim.compute_logits)
        else:
            return trial.compute_logits(trial.rows), trial.compute_success(trial.rows)
        return logits.mean(0), (outputs.argmax(2) != trial.labels).all(0)
