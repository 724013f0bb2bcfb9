"""Finding where the tile lies in a suspect image. No codeword takes part in the search."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import batched, product

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from advbench.runtime.devices import use_exact_float32
from advbench.watermark.codec.models.photo.carriers import PILOT_COUNT, TILE_SIZE, Carriers
from advbench.watermark.codec.models.photo.codec import PhotoCodec
from advbench.watermark.codec.models.photo.geometry import GRID_STEP, GeometrySearch
from advbench.watermark.codec.models.photo.networks import estimate_pattern
from advbench.watermark.codec.models.photo.spectra import compute_spectra, whiten_spectra

MAX_PATCH_SIZE = 512
WINDOW_SIZE = 256
WINDOW_STRIDE = 176
WINDOW_BATCH_SIZE = 2
MATRICES_PER_WINDOW = 3
# The candidates whose offset is searched, and the alignments that are kept from that search.
CANDIDATE_COUNT = 12
OFFSETS_PER_CANDIDATE = 3
# Without a search, the original is assumed to reach within this many pixels of the center.
UNTRANSFORMED_RADIUS = 64
# A level of the pyramid is halved only if it has this area and this shorter side, in pixels.
MIN_LEVEL_PIXELS = 224**2
MIN_LEVEL_SIZE = 64


@dataclass(frozen=True)
class Alignment:
    """A hypothesis on how a luma plane maps to the tile, with the data that it demodulates.

    Attributes:
        matrix: (2, 2), from an (x, y) offset in the plane's pixels to one in tile pixels.
        anchor: (2,), a position in the plane. The center of its first pixel is (0.5, 0.5).
        tile_position: (2,), the anchor's position in the tile, where that center is (0, 0).
        radius: In the plane's pixels, the half-width of the window around `anchor`.
        soft_bits: (8 × CODEWORD_BYTES,), positive for a 1.
    """

    matrix: np.ndarray
    anchor: np.ndarray
    tile_position: np.ndarray
    radius: float
    soft_bits: np.ndarray


@dataclass(frozen=True)
class _Candidate:
    """An `Alignment` before its offset is known, with the carriers' phases at the anchor."""

    matrix: np.ndarray
    anchor: np.ndarray
    radius: float
    coefficients: np.ndarray


class Synchronizer:
    """Proposes alignments for luma planes (H, W)."""

    MAX_ALIGNMENTS = 2 * CANDIDATE_COUNT * OFFSETS_PER_CANDIDATE

    def __init__(self, carriers: Carriers, codec: PhotoCodec) -> None:
        self._carriers = carriers
        self._codec = codec
        self._geometry = GeometrySearch(carriers)

    def align_untransformed(self, luma: Tensor) -> list[Alignment]:
        """Assume that the pixels of `luma` are tile pixels, and search the offset alone."""
        height, width = luma.shape
        tile = fold_tiles(estimate_pattern(luma[None, None])[0, 0])
        tile = tile.roll((-(height // 2), -(width // 2)), (0, 1))
        spectrum = whiten_spectra(torch.fft.fftshift(torch.fft.rfft2(tile.T), 0)[None])[0].numpy()
        x_cycles, y_cycles = self._carriers.cycles.T
        coefficients = spectrum[x_cycles + TILE_SIZE // 2, y_cycles]
        center = np.array([width // 2, height // 2]) + 0.5
        return self._search_offsets(
            _Candidate(np.eye(2), center, UNTRANSFORMED_RADIUS, coefficients)
        )

    def search_alignments(self, luma: Tensor) -> list[Alignment]:
        """Search every scale, rotation, mirroring and offset, in overlapping windows."""
        scored = [
            entry
            for factor, pattern in self._iter_levels(luma)
            for entry in self._search_windows(pattern, factor)
        ]
        scored.sort(key=lambda entry: -entry[0])
        alignments = []
        for _, candidate in scored[:CANDIDATE_COUNT]:
            # A power spectrum is the same after half a turn.
            turned = _Candidate(
                -candidate.matrix, candidate.anchor, candidate.radius, candidate.coefficients.conj()
            )
            alignments += self._search_offsets(candidate) + self._search_offsets(turned)
        return alignments

    def _iter_levels(self, luma: Tensor) -> Iterator[tuple[int, Tensor]]:
        """Estimates of the pattern, each after the number of pixels of `luma` per pixel of it."""
        pattern = self._suppress_host(luma)
        yield 1, pattern
        factor = 1
        while _can_halve(luma):
            if factor > 1:
                pattern = self._suppress_host(luma)
            factor *= 2
            # The host is suppressed before halving, while its edges are still sharp.
            yield factor, _halve(pattern)
            luma = _halve(luma)

    def _suppress_host(self, luma: Tensor) -> Tensor:
        """Run the network on overlapping patches, which bounds its activations' memory."""
        network = self._codec.suppressor
        pattern = torch.empty_like(luma)
        with use_exact_float32(self._codec.device):
            for rows, columns in product(*map(_split_axis, luma.shape)):
                top = max(rows.start - network.RADIUS, 0)
                left = max(columns.start - network.RADIUS, 0)
                patch = luma[top : rows.stop + network.RADIUS, left : columns.stop + network.RADIUS]
                output = network(patch[None, None].to(self._codec.device))[0, 0].cpu()
                output = output[rows.start - top : rows.stop - top]
                pattern[rows, columns] = output[:, columns.start - left : columns.stop - left]
        return pattern

    def _search_windows(self, pattern: Tensor, factor: int) -> Iterator[tuple[float, _Candidate]]:
        height = min(len(pattern), WINDOW_SIZE)
        width = min(pattern.shape[1], WINDOW_SIZE)
        corners = product(_list_window_starts(pattern.shape[1]), _list_window_starts(len(pattern)))
        for batch in batched(corners, WINDOW_BATCH_SIZE, strict=False):
            windows = torch.stack([pattern[y : y + height, x : x + width] for x, y in batch])
            spectra = compute_spectra(windows, WINDOW_SIZE)
            matrices = self._geometry.find_matrices(spectra, MATRICES_PER_WINDOW)
            for step in (GRID_STEP / 2, GRID_STEP / 5, GRID_STEP / 14):
                matrices, coefficients, scores = self._geometry.refine_matrices(
                    spectra, matrices, step
                )
            for index, corner in enumerate(batch):
                anchor = factor * (np.add(corner, (width // 2, height // 2)) + 0.5)
                for matrix, values, score in zip(
                    matrices[index].numpy(),
                    coefficients[index].numpy(),
                    scores[index].tolist(),
                    strict=True,
                ):
                    yield (
                        score,
                        _Candidate(matrix / factor, anchor, factor * WINDOW_SIZE / 2, values),
                    )

    def _search_offsets(self, candidate: _Candidate) -> list[Alignment]:
        """The highest peaks of the pilots' correlation, over all tile positions."""
        pilots = candidate.coefficients[:PILOT_COUNT]
        scores = self._carriers.sum_sinusoids(pilots.conj() * self._carriers.pilots)
        alignments = []
        for _ in range(OFFSETS_PER_CANDIDATE):
            y, x = np.unravel_index(scores.argmax(), scores.shape)
            position = np.array([x, y], float)
            phases = 2 * math.pi / TILE_SIZE * (self._carriers.cycles @ position)
            symbols = (candidate.coefficients * np.exp(-1j * phases))[PILOT_COUNT:]
            soft_bits = symbols.astype(np.complex64).view(np.float32)
            alignments.append(
                Alignment(candidate.matrix, candidate.anchor, position, candidate.radius, soft_bits)
            )
            neighbors = np.arange(-2, 3)
            scores[np.ix_((y + neighbors) % TILE_SIZE, (x + neighbors) % TILE_SIZE)] = -np.inf
        return alignments


def fold_tiles(plane: Tensor) -> Tensor:
    """The sum (TILE_SIZE, TILE_SIZE) of the tiles of `plane` (H, W), from its top left corner."""
    padded = F.pad(plane, [0, -plane.shape[1] % TILE_SIZE, 0, -len(plane) % TILE_SIZE])
    return padded.view(-1, TILE_SIZE, padded.shape[1] // TILE_SIZE, TILE_SIZE).sum((0, 2))


def _split_axis(length: int) -> list[slice]:
    """Nearly equal ranges of at most MAX_PATCH_SIZE, which start at even indices."""
    step = 2 * math.ceil(length / math.ceil(length / MAX_PATCH_SIZE) / 2)
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def _can_halve(plane: Tensor) -> bool:
    return plane.numel() >= MIN_LEVEL_PIXELS and min(plane.shape) >= MIN_LEVEL_SIZE


def _halve(plane: Tensor) -> Tensor:
    even = plane[None, None, : len(plane) // 2 * 2, : plane.shape[1] // 2 * 2]
    return F.interpolate(even, scale_factor=0.5, mode="bicubic", antialias=True)[0, 0]


def _list_window_starts(length: int) -> list[int]:
    """Evenly spaced, at most WINDOW_STRIDE apart. One window serves if it covers nearly all."""
    excess = max(length - WINDOW_SIZE, 0)
    if excess <= WINDOW_SIZE // 8:
        return [excess // 2]
    return np.linspace(0, excess, math.ceil(excess / WINDOW_STRIDE) + 1).astype(int).tolist()
