"""Attack losses. Each maps (N, classes) logits and (N,) labels to (N,) values to maximize."""

import math
from collections.abc import Callable

from torch import Tensor

Loss = Callable[[Tensor, Tensor], Tensor]


def compute_log_odds_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """log((1 − p) / p) for the label's probability p: cross-entropy's gradient, over 1 − p.

    Gradients are normalized per sample, so the steps are those of cross-entropy. But this gradient
    does not underflow to zero on a confident model, which would be mistaken for robustness.
    """
    label_logits, other_logits = _split_logits(logits, labels)
    return other_logits.logsumexp(1) - label_logits


def compute_margin_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """The highest logit of another class minus the label's. Positive means misclassified."""
    label_logits, other_logits = _split_logits(logits, labels)
    return other_logits.amax(1) - label_logits


def compute_target_margins(logits: Tensor, labels: Tensor, target_classes: Tensor) -> Tensor:
    """(N, K) logits of the (N, K) `target_classes`, minus the label's."""
    return logits.gather(1, target_classes) - logits.gather(1, labels[:, None])


def compute_kl_loss(logits: Tensor, clean_logits: Tensor) -> Tensor:
    """(N,) KL(softmax(`clean_logits`) ‖ softmax(`logits`))."""
    clean_log_probs = clean_logits.log_softmax(1)
    return (clean_log_probs.exp() * (clean_log_probs - logits.log_softmax(1))).sum(1)


def has_censored_scores(logits: Tensor, labels: Tensor, targeted: bool) -> Tensor:
    """(N,) whether the score that an attack must raise was replaced by a constant.

    One-hot, top-1 and saturated outputs give all other classes exactly the same score.
    """
    label_logits, other_logits = _split_logits(logits, labels)
    if targeted:
        return label_logits.isinf() | (other_logits == label_logits[:, None]).any(1)
    highest = other_logits.amax(1)
    tie_counts = (other_logits == highest[:, None]).sum(1)
    return label_logits.isinf() | highest.isinf() | (tie_counts >= max(logits.shape[1] - 1, 2))


def _split_logits(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Return the (N,) logits of the labels, and `logits` with those set to −∞."""
    indices = labels[:, None]
    return logits.gather(1, indices)[:, 0], logits.scatter(1, indices, -math.inf)
