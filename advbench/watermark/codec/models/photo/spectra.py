"""Whitened spectra of square windows, and their values at arbitrary frequencies."""

import torch
import torch.nn.functional as F
from torch import Tensor

# The noise level is a mean over blocks of this many frequency bins per axis, and their neighbors.
NOISE_BLOCK_SIZE = 8
MAX_FREQUENCY = 0.49


def whiten_spectra(spectra: Tensor) -> Tensor:
    """Scale complex `spectra` (N, H, W) so that each neighborhood has a mean power of 1.

    Edges and fabrics put their power into a few directions, which this gives less weight.
    """
    power = (spectra.real.square() + spectra.imag.square())[:, None]
    noise = F.avg_pool2d(power, NOISE_BLOCK_SIZE, ceil_mode=True)
    noise = F.avg_pool2d(noise, 3, 1, 1, count_include_pad=False)
    weights = F.interpolate(noise.add_(1e-12).rsqrt_(), spectra.shape[1:], mode="bilinear")
    return spectra * weights[:, 0]


def compute_spectra(windows: Tensor, size: int) -> Tensor:
    """The whitened spectra of `windows` (N, H, W), with the phase of the pixel (W // 2, H // 2).

    Windows are padded to twice `size`, which makes the spectra smooth enough to interpolate.

    Returns:
        complex (N, 2 × size, size + 1), for y frequencies from −1/2 and x frequencies from 0.
    """
    height, width = windows.shape[1:]
    rows = torch.arange(height) - height // 2
    # Alternating signs move the frequency 0 to the middle row.
    alternated = windows * (1 - 2 * (rows % 2))[:, None]
    padded = F.pad(alternated, [0, 2 * size - width, 0, 2 * size - height])
    return whiten_spectra(torch.fft.rfft2(padded.roll((-(height // 2), -(width // 2)), (1, 2))))


def sample_spectra(planes: Tensor, frequencies: Tensor, mode: str = "bicubic") -> Tensor:
    """Interpolate real `planes` (N, C, 2S, S + 1) at `frequencies` (N, A, B, 2) with x ≥ 0.

    Returns:
        (N, C, A, B).
    """
    row_count = planes.shape[2]
    x, y = frequencies.unbind(-1)
    grid = torch.stack([4 * x - 1, (2 * y * row_count + 1) / (row_count - 1)], -1)
    return F.grid_sample(planes, grid, mode, "border", align_corners=True)


def sample_coefficients(spectra: Tensor, frequencies: Tensor) -> Tensor:
    """The complex values (N, A, B) of `spectra` at `frequencies` (N, A, B, 2); 0 above Nyquist."""
    # The spectrum of a real window at −f is the conjugate of that at f.
    signs = torch.where(frequencies[..., 0] < 0, -1.0, 1.0)
    planes = torch.view_as_real(spectra).permute(0, 3, 1, 2)
    real, imaginary = sample_spectra(planes, frequencies * signs[..., None]).unbind(1)
    return torch.complex(real, imaginary * signs) * (frequencies.abs().amax(-1) < MAX_FREQUENCY)
