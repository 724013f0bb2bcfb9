"""The modulation of a record's ID onto sinusoids. Stored watermarks depend on all of it.

Positions and frequencies are (x, y) pairs. A position counts tile pixels, of which the embedder
maps each to a square of `get_block_size` image pixels.
"""

import math

import numpy as np

from advbench.watermark.codec.models.photo.key import PhotoKey

TILE_SIZE = 256
# In cycles per tile pixel. Below this band, images have too much power of their own; above it,
# halving and JPEG leave too little of the watermark.
MIN_FREQUENCY = 0.055
MAX_FREQUENCY = 0.19
# Horizontal and vertical edges, and JPEG's blocks, concentrate their power on the two axes.
MIN_AXIS_CYCLES = 3
# The pilots have the same phases in each image, and give the offset. Each data carrier has two
# bits (QPSK). Few strong carriers make scale and rotation visible in the power spectrum.
PILOT_COUNT = 40
DATA_CARRIER_COUNT = 128
CARRIER_COUNT = PILOT_COUNT + DATA_CARRIER_COUNT
CODEWORD_BYTES = DATA_CARRIER_COUNT // 4
ID_COUNT = 2**32
# A large image is watermarked at the lowest resolution that has at least this many pixels,
# and MIN_IMAGE_SIZE along both axes.
MIN_EMBEDDING_PIXELS = 640**2
MIN_IMAGE_SIZE = 128


def get_block_size(height: int, width: int) -> int:
    """The side of one tile pixel, in pixels of an image of this size."""
    block_size = math.isqrt(height * width // MIN_EMBEDDING_PIXELS)
    return max(min(block_size, min(height, width) // MIN_IMAGE_SIZE), 1)


class Carriers:
    """The secret frequencies and phases of one key.

    Attributes:
        cycles: int64 (CARRIER_COUNT, 2), per tile, with the pilots first. y is positive.
        pilots: complex64 (PILOT_COUNT,), of magnitude 1.
    """

    def __init__(self, key: PhotoKey) -> None:
        self._key = key
        limit = math.floor(MAX_FREQUENCY * TILE_SIZE)
        cycles = np.mgrid[-limit : limit + 1, : limit + 1].reshape(2, -1).T
        squared_radii = np.square(cycles).sum(1)
        is_eligible = squared_radii >= (MIN_FREQUENCY * TILE_SIZE) ** 2
        is_eligible &= squared_radii <= (MAX_FREQUENCY * TILE_SIZE) ** 2
        is_eligible &= np.abs(cycles).min(1) >= MIN_AXIS_CYCLES
        cycles = cycles[is_eligible]
        # Only integer arithmetic on the key's bytes, which no library release changes.
        ranks = np.frombuffer(key.derive_bytes("carriers", b"", 8 * len(cycles)), "<u8")
        self.cycles = cycles[np.argsort(ranks, kind="stable")[:CARRIER_COUNT]]
        phases = np.frombuffer(key.derive_bytes("pilots", b"", PILOT_COUNT), np.uint8)
        self.pilots = np.exp(2j * np.pi / 256 * phases).astype(np.complex64)

    def derive_codewords(self, record_ids: list[int]) -> np.ndarray:
        """The packed bits of each ID, as uint8 (N, CODEWORD_BYTES)."""
        codewords = b"".join(
            self._key.derive_bytes("codeword", record_id.to_bytes(4), CODEWORD_BYTES)
            for record_id in record_ids
        )
        return np.frombuffer(codewords, np.uint8).reshape(-1, CODEWORD_BYTES)

    def derive_offset(self, record_id: int) -> np.ndarray:
        """The tile position of the image's first pixel. It varies, so that pilots average out."""
        offset = self._key.derive_bytes("offset", record_id.to_bytes(4), 2)
        return np.frombuffer(offset, np.uint8).astype(np.int64)

    def render_pattern(self, record_id: int, height: int, width: int) -> np.ndarray:
        """The watermark of an ID as float32 (height, width), with a mean square of 1 per tile."""
        signs = unpack_signs(self.derive_codewords([record_id]))[0]
        symbols = np.concatenate([self.pilots, signs.view(np.complex64) / math.sqrt(2)])
        symbols *= np.exp(2j * np.pi / TILE_SIZE * (self.cycles @ self.derive_offset(record_id)))
        tile = self.sum_sinusoids(symbols * math.sqrt(2 / CARRIER_COUNT))
        repeat_counts = (math.ceil(height / TILE_SIZE), math.ceil(width / TILE_SIZE))
        return np.tile(tile, repeat_counts)[:height, :width]

    def sum_sinusoids(self, symbols: np.ndarray) -> np.ndarray:
        """Σₖ Re(symbolsₖ exp(2πi cyclesₖ · position / TILE_SIZE)) over the first K carriers.

        Maps complex (..., K) to float32 (..., TILE_SIZE, TILE_SIZE), indexed by y and then x.
        """
        x_cycles, y_cycles = self.cycles[: symbols.shape[-1]].T
        spectrum = np.zeros((*symbols.shape[:-1], TILE_SIZE, y_cycles.max() + 1), np.complex64)
        spectrum[..., x_cycles, y_cycles] = symbols * (TILE_SIZE**2 / 2)
        return np.fft.irfft2(spectrum, (TILE_SIZE, TILE_SIZE)).swapaxes(-1, -2)


def unpack_signs(codewords: np.ndarray) -> np.ndarray:
    """uint8 (N, CODEWORD_BYTES) to float32 ±1, with each carrier's real part before its other."""
    signs = np.unpackbits(codewords, axis=1).astype(np.float32)
    signs *= 2
    signs -= 1
    return signs
