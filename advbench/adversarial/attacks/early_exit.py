"""Early exit with one host read per step, and fixed shapes until a sample exits."""

from collections.abc import Callable
from itertools import compress

import torch
from torch import Tensor

from advbench.adversarial.attacks.state import AttackState


class ActiveSamples:
    """The rows of `trial` on which an iterative search still runs.

    Args:
        verify: Whether each step also scores the rounded candidates with the unmodified model.

    Attributes:
        rows: The active rows.
        positions: On the host, the index of each of `rows` among the initial rows.
        exited_rows: One tensor for each step at which rows exited.
    """

    def __init__(self, trial: AttackState, rows: Tensor, *, verify: bool = False) -> None:
        self._attack_state = trial
        self._verify = verify
        self.rows = rows
        self.positions = list(range(len(rows)))
        self.exited_rows: list[Tensor] = []

    def remove_successes(
        self, candidates: Tensor, logits: Tensor, step_count: int
    ) -> Tensor | None:
        """Submit the candidates whose `logits` indicate success, and remove their rows.

        Returns:
            The indices into the previous `rows` that remain, or None if all do.
        """
        trial = self._attack_state
        is_success = trial.exceeds_margin(logits, self.rows)
        if self._verify:
            images = trial.ball.project_and_quantize(candidates.detach(), trial.clean[self.rows])
            exact_logits = trial.victim.compute_logits(images, validate=False)
            is_success &= trial.exceeds_margin(exact_logits, self.rows)
        success_flags = is_success.tolist()
        if not any(success_flags):
            return None
        self.positions = list(compress(self.positions, (not flag for flag in success_flags)))
        # Indexing with the mask would read its count from the device again.
        order = is_success.byte().argsort(stable=True)
        remaining, exited = order.tensor_split([len(self.positions)])
        exited_rows = self.rows[exited]
        trial.submit(exited_rows, candidates[exited])
        trial.steps.index_fill_(0, exited_rows, step_count)
        self.exited_rows.append(exited_rows)
        self.rows = self.rows[remaining]
        return remaining


def search_and_verify(
    trial: AttackState, rows: Tensor, search: Callable[[ActiveSamples], None]
) -> None:
    """Run `search` on `rows`, and again with `verify` where an early exit was no success.

    Rounding to 8 bits or low precision can undo a success. To test for that at once would take a
    second host read in each step, or a second forward pass for every sample.
    """
    samples = ActiveSamples(trial, rows)
    search(samples)
    if not samples.exited_rows:
        return
    rows = torch.cat(samples.exited_rows)
    rows = rows[~trial.exceeds_margin(trial.compute_logits(rows), rows)]
    if len(rows):
        search(ActiveSamples(trial, rows, verify=True))
