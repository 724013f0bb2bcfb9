"""Batches whose order and augmentation depend only on the seed, the epoch and the rank."""

from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import Any

import numpy as np

from advbench.errors import check_argument
from advbench.runtime import ranks
from advbench.runtime.seeding import seed_everything

SHUFFLE_STREAM = 0
AUGMENTATION_STREAM = 1


class EpochSeededLoader:
    """Reseeds the global generators in each epoch, so that a checkpoint needs no RNG state.

    Args:
        batches: A sized iterable that draws from the global generators.
        seed: The base seed of all epochs.
        get_epoch: Returns the current epoch's index.
        is_sharded: If true, the ranks divide one pass over `batches`; else each draws its own.
    """

    def __init__(
        self, batches: Any, seed: int, get_epoch: Callable[[], int], *, is_sharded: bool
    ) -> None:
        self._batches = batches
        self._seed = seed
        self._get_epoch = get_epoch
        self._shard_index = ranks.get_rank() if is_sharded else 0
        self._shard_count = ranks.get_world_size() if is_sharded else 1
        check_argument(len(self), "devices", "an epoch has fewer batches; lower the batch size")

    def __len__(self) -> int:
        return len(self._batches) // self._shard_count

    def __iter__(self) -> Iterator[Any]:
        # Shards must shuffle alike. The sampler shuffles when it yields its first batch.
        self._reseed(SHUFFLE_STREAM, ranks.get_rank() - self._shard_index)
        iterator = iter(self._batches)
        batches = chain([next(iterator)], iterator)
        self._reseed(AUGMENTATION_STREAM, ranks.get_rank())
        stop = len(self) * self._shard_count
        yield from islice(batches, self._shard_index, stop, self._shard_count)

    def _reseed(self, stream: int, rank: int) -> None:
        sequence = np.random.SeedSequence([self._seed, self._get_epoch(), stream, rank])
        seed_everything(int(sequence.generate_state(1)[0]))
