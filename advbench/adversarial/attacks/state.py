"""Per-sample attack state: projects candidates into the ε-ball, and scores them in float32."""

from functools import cached_property

import torch
from torch import Tensor

from advbench.adversarial.attacks.losses import compute_margin_loss
from advbench.adversarial.attacks.lp_balls import LpBall
from advbench.adversarial.models.victim import Victim
from advbench.errors import InputError

# Early exit needs this margin, relative to the largest absolute logit, so that the rounding
# errors of another batch size or device cannot change the prediction.
EARLY_EXIT_MARGIN = 1e-3


class AttackState:
    """N samples under attack. An attack submits candidates; only the model decides on success.

    Attributes:
        victim: The model.
        clean: (N, C, H, W) float32 images in [0, 1].
        labels: (N,) true classes or, if `targeted`, target classes.
        needs_predictions: Whether the caller will score the submitted images anyway, so that
            `compute_logits` adds no cost.
        rows: The indices 0 to N − 1. The `rows` argument of each method is a subset of them.
        steps: (N,) the number of steps or queries so far. The attack updates it.
        no_gradient_steps: (N,) how many of `steps` had no signal, such as a NaN or all-zero
            gradient. The attack updates it.
        diagnostics: Other (N,) outputs of the attack, which become columns of `samples.csv`.
    """

    def __init__(
        self,
        victim: Victim,
        clean: Tensor,
        labels: Tensor,
        ball: LpBall,
        targeted: bool = False,
        needs_predictions: bool = True,
    ) -> None:
        self.victim = victim
        self.clean = clean
        self.labels = labels
        self.ball = ball
        self.targeted = targeted
        self.needs_predictions = needs_predictions
        self.rows = torch.arange(len(clean), device=clean.device)
        self.steps = torch.zeros_like(self.rows)
        self.no_gradient_steps = torch.zeros_like(self.rows)
        self.diagnostics: dict[str, Tensor] = {}
        self._images = clean.clone()
        self._logits: Tensor | None = None
        self._is_scored = torch.zeros_like(self.rows, dtype=torch.bool)

    @property
    def images(self) -> Tensor:
        """The last submitted image of each sample, or else its clean image."""
        return self._images

    @cached_property
    def clean_logits(self) -> Tensor:
        return self.victim.compute_logits(self.clean)

    def validate_labels(self, class_count: int) -> None:
        """Call it before indexing logits with `labels`, which on CUDA would abort the process."""
        if (label := int(self.labels.max())) >= class_count:
            raise InputError(f"label {label} is outside the model's {class_count} classes")

    def submit(self, rows: Tensor, candidates: Tensor) -> None:
        """Store (len(rows), C, H, W) `candidates`, projected and quantized, as the results."""
        self._images[rows] = self.ball.project_and_quantize(candidates.detach(), self.clean[rows])
        self._is_scored.index_fill_(0, rows, False)

    def compute_logits(self, rows: Tensor) -> Tensor:
        """The unmodified model's logits for the submitted images. Each image is scored once."""
        unscored_rows = rows[~self._is_scored[rows]]
        if len(unscored_rows) or self._logits is None:
            logits = self.victim.compute_logits(self._images[unscored_rows])
            if self._logits is None:
                self._logits = logits.new_empty(len(self.rows), logits.shape[1])
            self._logits[unscored_rows] = logits
            self._is_scored.index_fill_(0, unscored_rows, True)
        return self._logits[rows]

    def compute_success(self, rows: Tensor) -> Tensor:
        """Whether each submitted image is misclassified or, if `targeted`, reaches its target."""
        predicts_label = self.compute_logits(rows).argmax(1) == self.labels[rows]
        return predicts_label if self.targeted else ~predicts_label

    def compute_margins(self, logits: Tensor, rows: Tensor) -> Tensor:
        """The logit margins, with the sign that makes them positive on success."""
        margins = compute_margin_loss(logits, self.labels[rows])
        return -margins if self.targeted else margins

    def exceeds_margin(
        self, logits: Tensor, rows: Tensor, relative_margin: float = EARLY_EXIT_MARGIN
    ) -> Tensor:
        """Whether each margin exceeds `relative_margin` times the largest absolute logit."""
        logit_scales = logits.nan_to_num(neginf=0).abs().amax(1)
        return self.compute_margins(logits, rows) > relative_margin * logit_scales

    def compute_no_gradient_mask(self) -> Tensor:
        """(N,) whether the attack had no signal at every step, or at some step and failed."""
        mask = self.no_gradient_steps > 0
        partial_rows = self.rows[mask & (self.no_gradient_steps < self.steps)]
        if len(partial_rows):
            mask[partial_rows] = ~self.compute_success(partial_rows)
        return mask
