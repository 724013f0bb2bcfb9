"""A counter-based random number generator that runs on any device, without host transfers."""

import math
import zlib

import torch
from torch import Tensor

# The constants of SplitMix64 (Steele et al., 2014), as signed 64-bit integers.
INCREMENT = 0x9E3779B97F4A7C15 - 2**64
FIRST_MULTIPLIER = 0xBF58476D1CE4E5B9 - 2**64
SECOND_MULTIPLIER = 0x94D049BB133111EB - 2**64
# A float32 holds this many random bits exactly.
MANTISSA_BITS = 24


class SampleGenerator:
    """One SplitMix64 stream per sample. Integer arithmetic makes it the same on every device.

    Attributes:
        states: (N,) int64. A draw advances them in place, so a captured step can be replayed.
    """

    def __init__(self, states: Tensor) -> None:
        self.states = states

    @classmethod
    def from_samples(cls, samples: Tensor, seed: int, purpose: str) -> SampleGenerator:
        """Seed each stream by the content of a row of float32 `samples`, `seed` and `purpose`.

        A sample's draws therefore depend on neither its batch, its order nor the device.
        """
        stream_id = (zlib.crc32(purpose.encode()) << 31) ^ seed
        return cls(_mix_bits(hash_samples(samples) + stream_id))

    def select_samples(self, indices: Tensor) -> SampleGenerator:
        """A copy of the streams at `indices`."""
        return SampleGenerator(self.states[indices])

    def sample_uniform(self, *shape: int) -> Tensor:
        """(N, *shape) float32 values in [0, 1)."""
        value_count = math.prod(shape)
        # Each 64-bit word gives two values.
        counters = torch.arange(1, (value_count + 1) // 2 + 1, device=self.states.device)
        words = self.states[:, None] + counters.mul_(INCREMENT)
        self.states.copy_(words[:, -1])
        integers = _mix_bits(words).view(torch.int32)[:, :value_count] & (2**MANTISSA_BITS - 1)
        return (integers * 2.0**-MANTISSA_BITS).float().view(-1, *shape)

    def sample_normal(self, *shape: int) -> Tensor:
        """(N, *shape) standard normal float32 values, by the Box-Muller transform."""
        radius_values, angle_values = self.sample_uniform(2, *shape).unbind(1)
        radii = (-2 * (1 - radius_values).log()).sqrt()
        return radii * (2 * math.pi * angle_values).cos()


def hash_samples(samples: Tensor) -> Tensor:
    """(N,) int64 hashes of the bit patterns of the rows of float32 `samples`."""
    words = samples.detach().flatten(1).contiguous().view(torch.int32).long()
    offsets = torch.arange(words.shape[1], device=words.device).mul_(INCREMENT)
    return _mix_bits(words.add_(offsets)).sum(1)


def _mix_bits(words: Tensor) -> Tensor:
    """SplitMix64's output function, in place. Multiplication wraps around at 64 bits."""
    _xor_shift(words, 30).mul_(FIRST_MULTIPLIER)
    _xor_shift(words, 27).mul_(SECOND_MULTIPLIER)
    return _xor_shift(words, 31)


def _xor_shift(words: Tensor, bit_count: int) -> Tensor:
    """The mask turns the arithmetic shift of a signed integer into a logical one."""
    return words.bitwise_xor_((words >> bit_count).bitwise_and_(2 ** (64 - bit_count) - 1))
