"""Reproducible random numbers."""

import random
import zlib
from typing import Annotated

import numpy as np
import torch
from annotated_types import Interval

Seed = Annotated[int, Interval(ge=0, lt=2**32)]


def seed_everything(seed: int) -> None:
    """Seed the global generators of Python, NumPy and torch."""
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def create_sample_rngs(samples: torch.Tensor, seed: int, purpose: str) -> list[np.random.Generator]:
    """One generator per row of `samples`, seeded by its content, `seed` and `purpose`.

    A sample's draws therefore depend on neither its batch, its order nor the device.
    """
    stream = zlib.crc32(purpose.encode())
    return [
        np.random.default_rng([seed, stream, zlib.crc32(sample.data)])
        for sample in samples.detach().cpu().contiguous().numpy()
    ]
