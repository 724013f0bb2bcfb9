"""An exhaustive search for the scale and offset of the carriers in a cropped image."""

import math

import torch
from torch import Tensor

from advbench.runtime.devices import scale_batch_size
from advbench.watermark.codec.models.carriers import PERIOD, PLANE_COUNT, CarrierBasis

MIN_CROP_FRACTION = 0.7
# The grid's steps in pixels. They limit the phase error of a carrier to 1/14 of a cycle.
SIZE_STEP = 0.64
OFFSET_STEP = 0.25
SCORES_PER_BATCH = 2**22


class CropSearch:
    """Correlates images with the key's pattern over a grid of crop heights, widths and offsets.

    Attributes:
        hypothesis_count: The number of crops in the grid, for the Bonferroni correction.
    """

    def __init__(self, basis: CarrierBasis) -> None:
        self._basis = basis
        device = basis.k.device
        step_count = round((1 - MIN_CROP_FRACTION) * basis.size / SIZE_STEP)
        fractions = torch.linspace(MIN_CROP_FRACTION, 1, step_count + 1, device=device)
        max_offsets = (1 - fractions) * basis.size + OFFSET_STEP / 2
        offsets = torch.arange(0, min(PERIOD, float(max_offsets[0])), OFFSET_STEP, device=device)
        is_inside = offsets <= max_offsets[:, None]
        self.hypothesis_count = int(is_inside.sum()) ** 2
        # (scales, y offsets, x offsets), where a scale is a pair of fractions.
        self._valid_mask = (is_inside[:, None, :, None] & is_inside[None, :, None, :]).flatten(0, 1)

        centers = torch.arange(basis.size, device=device) + 0.5
        ky, self._ky_indices = basis.k[:, 0].unique(return_inverse=True)
        kx, self._kx_indices = basis.k[:, 1].unique(return_inverse=True)
        omega = 2j * math.pi / PERIOD
        # (fractions, frequencies, pixels)
        self._dft_y, self._dft_x = (
            torch.exp(omega * fractions[:, None, None] * k[:, None] * centers) for k in (ky, kx)
        )
        # (frequencies, offsets)
        self._shift_y, self._shift_x = (torch.exp(omega * k[:, None] * offsets) for k in (ky, kx))

    def count_best_matches(self, planes: Tensor, signs: Tensor) -> Tensor:
        """(N,), the number of bits that match `signs` under the crop with the best correlation.

        Args:
            planes: (N, PLANE_COUNT, size, size), from `TiledEncoderDecoder.extract_planes`.
            signs: (bits,), the key as ±1.
        """
        batch_size = scale_batch_size(SCORES_PER_BATCH, planes.device) // self._valid_mask.numel()
        batches = planes.split(max(1, batch_size))
        logits = torch.cat([self._decode_best_crop(batch, signs) for batch in batches])
        return (logits * signs > 0).sum(1)

    def _decode_best_crop(self, planes: Tensor, signs: Tensor) -> Tensor:
        basis = self._basis
        carrier_indices = (basis.plane, self._ky_indices, self._kx_indices)
        template = self._shift_y.new_zeros(PLANE_COUNT, len(self._shift_y), len(self._shift_x))
        coefficients = basis.repeat_bits(signs[None])[0] * basis.phase
        template.index_put_(carrier_indices, coefficients, accumulate=True)

        # A separable DFT at each scale: (N, scales, planes, ky, kx).
        spectra = torch.einsum("nphw,blw->nphbl", planes.to(template.dtype), self._dft_x)
        spectra = torch.einsum("nphbl,akh->nabpkl", spectra, self._dft_y).flatten(1, 2)

        # The correlation at each offset: (N, scales, y offsets, x offsets). Only the real part of
        # the product along x is needed, so it is computed as a real matrix product.
        shifted = torch.einsum("nskl,ky->nsyl", (spectra * template).sum(2), self._shift_y)
        real_shift_x = torch.view_as_real(self._shift_x.conj().resolve_conj()).mT.flatten(0, 1)
        scores = torch.view_as_real(shifted).flatten(-2) @ real_shift_x
        scores *= self._valid_mask

        image_indices = torch.arange(len(planes), device=planes.device)
        scale_indices = scores.flatten(2).amax(2).argmax(1)
        offset_indices = scores[image_indices, scale_indices].flatten(1).argmax(1)
        y, x = torch.unravel_index(offset_indices, scores.shape[2:])

        amplitudes = spectra[image_indices, scale_indices][:, *carrier_indices] * basis.phase
        amplitudes = amplitudes * self._shift_y.T[y][:, self._ky_indices]
        amplitudes = amplitudes * self._shift_x.T[x][:, self._kx_indices]
        return basis.sum_by_bit(amplitudes.real)
