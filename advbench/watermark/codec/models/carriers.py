"""The orthonormal basis of sinusoidal carriers that the tiled codec modulates.

Each bit has its own carriers. In an unwatermarked image, a carrier's phase depends on the position
of the content, so the decoded bits are close to independent and uniform. The binomial test needs
that to hold for a fixed key. A learned mixture of carriers would correlate the bits.
"""

import math
from itertools import product
from random import Random

import torch
from torch import Tensor, nn

PLANE_COUNT = 2
PERIOD = 16  # pixels
# Cycles per period along (y, x), best first: the image content masks low frequencies, and JPEG
# removes high ones. All are odd, so no carrier is parallel to an axis, where horizons and borders
# would bias it, and none is constant on a U-Net's coarse grids, from which upsampling could not
# generate it.
FREQUENCIES = (
    *((3, 5), (5, 3), (5, 5), (3, 3), (3, 7), (7, 3), (1, 5), (5, 1)),
    *((1, 7), (7, 1), (5, 7), (7, 5), (1, 3), (3, 1), (7, 7), (1, 1)),
)
# A shorter key is repeated as often as it fits into this number of carriers.
TARGET_CARRIER_COUNT = 64


class CarrierBasis(nn.Module):
    """Carrier j is Re(phase[j] · exp(2πi k[j]·(y, x) / PERIOD)), and encodes bit j mod `bits`.

    Attributes:
        k: (carriers, 2), the frequency along y and x.
        plane: (carriers,), the index of the chroma plane that holds each carrier.
        quarter_turns: (carriers,), the phase in multiples of π/2.
        matrix: (carriers, PLANE_COUNT · size²), the normalized carriers. It is not stored.
    """

    k: Tensor
    plane: Tensor
    quarter_turns: Tensor
    matrix: Tensor

    def __init__(self, bits: int, size: int) -> None:
        super().__init__()
        self.bits = bits
        self.size = size
        combinations = product(FREQUENCIES, (1, -1), range(PLANE_COUNT), (0, 1))
        candidates = [(sign * ky, kx, plane, turn) for (ky, kx), sign, plane, turn in combinations]
        count = max(TARGET_CARRIER_COUNT // bits, 1) * bits
        selected = torch.tensor(candidates[:count])[torch.randperm(count)]
        self.register_buffer("k", selected[:, :2].clone())
        self.register_buffer("plane", selected[:, 2].clone())
        # Without random signs, a regular key such as all ones would sum the carriers to a peak.
        self.register_buffer("quarter_turns", selected[:, 3] + 2 * torch.randint(2, (count,)))
        self.register_buffer("matrix", None, persistent=False)
        self._update_matrix()
        self.register_load_state_dict_post_hook(CarrierBasis._update_matrix)

    def __len__(self) -> int:
        return len(self.k)

    @property
    def phase(self) -> Tensor:
        """(carriers,) complex numbers of modulus 1."""
        return torch.exp(0.5j * math.pi * self.quarter_turns)

    def repeat_bits(self, signs: Tensor) -> Tensor:
        """From (N, bits) to (N, carriers)."""
        return signs.repeat(1, len(self) // self.bits)

    def sum_by_bit(self, amplitudes: Tensor) -> Tensor:
        """From (N, carriers) to (N, bits)."""
        return amplitudes.unflatten(1, (-1, self.bits)).sum(1)

    def synthesize_planes(self, amplitudes: Tensor) -> Tensor:
        """From (N, carriers) to (N, PLANE_COUNT, size, size)."""
        return (amplitudes @ self.matrix).unflatten(1, (PLANE_COUNT, self.size, self.size))

    def project_planes(self, planes: Tensor) -> Tensor:
        """From (N, PLANE_COUNT, size, size) to amplitudes (N, carriers)."""
        return planes.flatten(1) @ self.matrix.T

    def randomize_signs(self, rng: Random, *, reset: bool = False) -> None:
        """Negate each carrier with probability 1/2. `reset` first discards the current signs.

        The run's seed is public and determines the rest of the basis. Without secret signs, anyone
        could decode the key from a watermarked image.
        """
        if reset:
            self.quarter_turns = self.quarter_turns % 2
        flips = self.quarter_turns.new_tensor([rng.getrandbits(1) for _ in range(len(self))])
        self.quarter_turns = (self.quarter_turns + 2 * flips) % 4
        self._update_matrix()

    def _update_matrix(self, _incompatible_keys: object = None) -> None:
        centers = torch.arange(self.size, device=self.k.device) + 0.5
        cycles = self.k[:, 0, None, None] * centers[:, None] + self.k[:, 1, None, None] * centers
        sinusoids = (self.phase[:, None, None] * torch.exp(2j * math.pi * cycles / PERIOD)).real
        plane_masks = nn.functional.one_hot(self.plane, PLANE_COUNT)[..., None, None]
        self.matrix = nn.functional.normalize((plane_masks * sinusoids[:, None]).flatten(1))
