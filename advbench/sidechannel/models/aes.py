"""The AES S-box, and the Hamming-weight leakage model of its first-round outputs."""

import numpy as np

KEY_BYTES = 16
BYTE_VALUES = 256


def _build_sbox() -> np.ndarray:
    """The inverse in GF(2⁸), then the affine map, as FIPS 197 defines it."""
    powers = [1]
    for _ in range(254):  # 3 generates the field's multiplicative group.
        powers.append(powers[-1] ^ (powers[-1] << 1) ^ (0x11B * (powers[-1] >> 7)))
    inverse = np.zeros(BYTE_VALUES, np.uint8)
    inverse[powers] = [powers[-index] for index in range(255)]
    rotations = [(inverse << shift) | (inverse >> (8 - shift)) for shift in range(1, 5)]
    return np.bitwise_xor.reduce([inverse, *rotations]) ^ np.uint8(0x63)


SBOX = _build_sbox()
_BYTES = np.arange(BYTE_VALUES)
# The Hamming weight of the S-box output, indexed by [plaintext byte, key guess].
SBOX_LEAKAGE = np.bitwise_count(SBOX[_BYTES[:, None] ^ _BYTES]).astype(np.int8)
