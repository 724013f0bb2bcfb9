"""Finding scale, rotation and mirroring from the carriers' peaks in a power spectrum.

In log-polar coordinates, scaling and rotation are shifts, so one cross-correlation with the
carriers' positions scores all of them.
"""

import math

import torch
from torch import Tensor

from advbench.watermark.codec.models.photo import spectra as spectra_module
from advbench.watermark.codec.models.photo.carriers import MIN_FREQUENCY, TILE_SIZE, Carriers
from advbench.watermark.codec.models.photo.spectra import sample_coefficients, sample_spectra

ANGLE_COUNT = 384
RADIUS_COUNT = 320
# The step of both the angle in radians and the natural logarithm of the frequency.
GRID_STEP = math.pi / ANGLE_COUNT
# The range of window pixels per tile pixel.
MIN_SCALE = 0.27
MAX_SCALE = 1.0
SCALE_COUNT = math.ceil(math.log(MAX_SCALE / MIN_SCALE) / GRID_STEP)
# A periodic texture has a few very high peaks. Clipping stops them from outscoring many low ones.
MAX_POWER = 6.0


class GeometrySearch:
    """Estimates the 2×2 matrices that map pixel offsets in a window to tile offsets."""

    def __init__(self, carriers: Carriers) -> None:
        self._frequencies = torch.from_numpy(carriers.cycles).float() / TILE_SIZE
        radii = MIN_FREQUENCY / MAX_SCALE * torch.exp(GRID_STEP * torch.arange(RADIUS_COUNT))
        angles = GRID_STEP * torch.arange(ANGLE_COUNT) - math.pi / 2
        self._grid = torch.view_as_real(torch.polar(radii[:, None], angles))
        self._is_below_nyquist = self._grid.abs().amax(-1) < spectra_module.MAX_FREQUENCY

        x, y = self._frequencies.unbind(1)
        rows = (x.hypot(y) / MIN_FREQUENCY).log() / GRID_STEP
        row_phases = torch.exp(2j * math.pi * torch.fft.fftfreq(RADIUS_COUNT)[:, None] * rows)
        templates = []
        for carrier_angles in (y.atan2(x), y.atan2(-x)):
            columns = (carrier_angles[:, None] + math.pi / 2) / GRID_STEP
            column_phases = torch.exp(2j * math.pi * columns * torch.fft.rfftfreq(ANGLE_COUNT))
            templates.append(row_phases @ column_phases)
        # The conjugate spectra of one impulse per carrier, as embedded and mirrored.
        self._templates = torch.stack(templates)

    def find_matrices(self, spectra: Tensor, count: int) -> Tensor:
        """The best `count` matrices (N, count, 2, 2) for each of `spectra`, up to their sign."""
        power = _clip_power(spectra)[:, None]
        grid = self._grid.expand(len(spectra), -1, -1, -1)
        log_polar = (sample_spectra(power, grid, "bilinear") - 1) * self._is_below_nyquist
        scores = torch.fft.irfft2(torch.fft.rfft2(log_polar) * self._templates)
        # The maximum of each row is a cheap form of non-maximum suppression.
        row_scores, columns = scores[:, :, :SCALE_COUNT].flatten(1, 2).max(-1)
        is_peak = (row_scores >= row_scores.roll(1, 1)) & (row_scores >= row_scores.roll(-1, 1))
        rows = (row_scores * is_peak).topk(count).indices
        log_factors = GRID_STEP * (rows % SCALE_COUNT) - math.log(MAX_SCALE)
        matrices = _build_similarities(log_factors, GRID_STEP * columns.gather(1, rows))
        matrices[:, :, 0] *= torch.where(rows < SCALE_COUNT, 1, -1)[..., None]
        return matrices

    def refine_matrices(
        self, spectra: Tensor, matrices: Tensor, step: float
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Try the 3×3 neighbors of `matrices` (N, K, 2, 2) at `step` in log scale and angle.

        Returns:
            The best matrices, their carriers' complex coefficients (N, K, CARRIER_COUNT), and the
            z-scores (N, K) of those coefficients' power.
        """
        offsets = torch.tensor([-step, 0, step])
        changes = _build_similarities(offsets.repeat_interleave(3), offsets.repeat(3))
        neighbors = matrices[:, :, None] @ changes
        frequencies = (self._frequencies @ neighbors).flatten(1, 2)
        coefficients = sample_coefficients(spectra, frequencies).unflatten(1, neighbors.shape[1:3])
        # Clipped power would have a plateau around a strong peak, so magnitudes select the best.
        best = coefficients.abs().sum(-1).argmax(2)
        index = (torch.arange(len(best))[:, None], torch.arange(best.shape[1]), best)
        coefficients = coefficients[index]
        carrier_counts = (coefficients != 0).sum(-1).clamp_min(1)
        z_scores = (_clip_power(coefficients).sum(-1) - carrier_counts) / carrier_counts.sqrt()
        return neighbors[index], coefficients, z_scores


def _clip_power(values: Tensor) -> Tensor:
    return (values.real.square() + values.imag.square()).clamp_max_(MAX_POWER)


def _build_similarities(log_factors: Tensor, angles: Tensor) -> Tensor:
    """The matrices (..., 2, 2) that scale and rotate the row vectors that they multiply."""
    cosine = log_factors.exp() * angles.cos()
    sine = log_factors.exp() * angles.sin()
    return torch.stack([cosine, sine, -sine, cosine], -1).unflatten(-1, (2, 2))
