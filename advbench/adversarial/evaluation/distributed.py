"""Shard an attack over the job's ranks. No shard is padded, so each sample counts once."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from advbench.adversarial.attacks.base import Attack, Outcome, concatenate_fields
from advbench.adversarial.attacks.lp_balls import quantize_to_uint8_range
from advbench.adversarial.models.victim import Victim
from advbench.runs.resume_state import ResumeState
from advbench.runtime import ranks
from advbench.runtime.context import RuntimeContext
from advbench.runtime.seeding import seed_everything

# Shards use seeds from below this offset, and the code after the attack from above it.
SEED_OFFSET = 2**30


class DistributedAttackRunner:
    """`Attack.run` on all ranks, for a victim that lives on rank 0.

    Args:
        gradient_count: The expected number of single-image gradients over all batches.
        resume_state: Stores each batch's outcome. None stores nothing.
    """

    def __init__(
        self,
        context: RuntimeContext,
        attack: Attack,
        victim: Victim,
        gradient_count: int,
        resume_state: ResumeState | None,
    ) -> None:
        self._attack = attack
        self._victim = victim
        self._resume_state = resume_state
        victim.set_expected_gradient_count(gradient_count)
        initialize = partial(_initialize_worker, context, attack, victim.model, gradient_count)
        ranks.run_on_all_ranks(initialize, lambda: None)

    def run(self, images: Tensor, labels: Tensor) -> Outcome:
        """Attack (N, C, H, W) `images`. They and the outcome's images are floats on the CPU."""
        is_quantized = self._attack.ball.quantize
        if is_quantized:  # uint8 is a quarter of the size to send and to store.
            images = quantize_to_uint8_range(images).byte()
        seed = int(torch.randint(SEED_OFFSET, ()))
        compute = partial(self._attack_shards, images, labels, seed)
        if self._resume_state is None:
            fields = compute()
        else:
            fields = self._resume_state.load_or_compute(compute, images, labels)
        # A stochastic model's later draws must not depend on whether the outcome was loaded.
        seed_everything(SEED_OFFSET + seed)
        if is_quantized:
            fields["images"] = fields["images"] / 255
        return Outcome(**fields)

    def _attack_shards(self, images: Tensor, labels: Tensor, seed: int) -> dict[str, Any]:
        # On a CPU, shards consist of the chunks of a single-rank run, so that sums round alike.
        chunk_size = self._victim.get_chunk_size(images) if self._victim.device.type == "cpu" else 1
        shard_size = chunk_size * math.ceil(len(images) / (chunk_size * ranks.get_world_size()))
        shards = [*zip(images.split(shard_size), labels.split(shard_size), strict=True)]
        outcomes = ranks.run_on_all_ranks(
            lambda: _attack_local_shard(shards, seed, *ranks.worker_state["attack"]),
            partial(_attack_local_shard, shards, seed, self._attack, self._victim),
        )
        return concatenate_fields([fields for fields in outcomes if fields])


def _initialize_worker(
    context: RuntimeContext, attack: Attack, model: nn.Module, gradient_count: int
) -> None:
    victim = Victim(model.to(context.device), precision=context.requested_precision)
    victim.set_expected_gradient_count(gradient_count)
    ranks.worker_state["attack"] = attack, victim


def _attack_local_shard(
    shards: list[tuple[Tensor, Tensor]], seed: int, attack: Attack, victim: Victim
) -> dict[str, Any] | None:
    """The fields of this rank's `Outcome`, or None if there are fewer shards than ranks."""
    rank = ranks.get_rank()
    if rank >= len(shards):
        return None
    seed_everything(seed + rank)
    return vars(attack.run(victim, *shards[rank]))
