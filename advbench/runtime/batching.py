"""Batches that fit a device's memory."""

import math
from collections.abc import Callable

import torch

from advbench.errors import is_out_of_memory

# For a backend that does not report its memory.
DEFAULT_MEMORY_BYTES = 8 * 2**30


def get_memory_size(device: torch.device) -> int:
    """An accelerator's total bytes. Unlike its free bytes, they are the same in every run."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    if device.type == "mps":
        return torch.mps.recommended_max_memory()
    return DEFAULT_MEMORY_BYTES


class AdaptiveBatcher:
    """Splits work into batches, and halves their size for good when the device runs out of memory.

    Attributes:
        divisor: The power of two by which every requested batch size is divided.
    """

    def __init__(self) -> None:
        self.divisor = 1

    def map_batches[Output](
        self,
        function: Callable[[slice], Output],
        item_count: int,
        batch_size: int,
        *,
        balance: bool = False,
    ) -> list[Output]:
        """Call `function` on consecutive slices of `item_count` items; once, if there are none.

        A call that runs out of memory is repeated on fewer items, so it must not have side effects
        before its last allocation. `balance` evens out the sizes, so that the last is not small.
        """
        outputs: list[Output] = []
        start = 0
        while start < item_count or not outputs:
            size = max(1, batch_size // self.divisor)
            if balance and (remaining_count := item_count - start):
                size = math.ceil(remaining_count / math.ceil(remaining_count / size))
            stop = min(start + size, item_count)
            try:
                outputs.append(function(slice(start, stop)))
                start = stop
            except RuntimeError as error:
                if not is_out_of_memory(error) or stop - start <= 1:
                    raise
                while batch_size // self.divisor >= stop - start:
                    self.divisor *= 2
        return outputs
