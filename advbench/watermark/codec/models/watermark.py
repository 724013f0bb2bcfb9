"""Embedding and detection in 8-bit images of any size."""

from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from advbench.errors import InputError
from advbench.runtime.devices import scale_batch_size, use_exact_float32
from advbench.validation import validate_ranges
from advbench.watermark.codec.data.resampling import resample
from advbench.watermark.codec.data.validation import check_image_size
from advbench.watermark.codec.models.codec import Codec
from advbench.watermark.codec.models.crop_search import MIN_CROP_FRACTION, CropSearch
from advbench.watermark.codec.models.hypothesis_tests import Detections, compute_binomial_p_value
from advbench.watermark.codec.models.interface import Psnr
from advbench.watermark.codec.models.key import Key

# With fewer bits, not even a perfect match is significant after the correction for all crops.
MIN_CROP_SEARCH_BITS = 48
# A crop replaces the uncropped detection only below this p-value. Otherwise the maximum over many
# crops would raise the bit accuracy of unwatermarked images far above 1/2.
MAX_CROP_P_VALUE = 1e-3
# An image whose channels differ by less than this is grayscale.
MIN_CHROMA = 0.5 / 255
# Batch sizes in pixels that fit into the CPU cache.
RESAMPLING_BATCH_PIXELS = 2**18
CODEC_BATCH_PIXELS = 2**16


@validate_ranges
class Watermark:
    """A codec with its key. Images are resampled to `codec.size` for encoding and decoding.

    Args:
        codec: Its device is used for all computations.
        key: A key that was created for `codec`.
        psnr: The PSNR of watermarked images in dB. None uses `codec.psnr`.
    """

    def __init__(self, codec: Codec, key: Key, *, psnr: Psnr | None = None) -> None:
        key.check_codec(codec)
        self.codec = codec
        self.key = key
        self.psnr = psnr or codec.psnr
        self.signs = key.signs.to(codec.device)
        self._crop_search = None
        if codec.tiled_networks and codec.bits >= MIN_CROP_SEARCH_BITS:
            self._crop_search = CropSearch(codec.tiled_networks.lattice)

    @classmethod
    def load(cls, checkpoint: Path, key_file: Path, device: torch.device) -> Self:
        """Load a codec onto `device`, with its key."""
        return cls(Codec.load(checkpoint).to(device), Key.load(key_file))

    @property
    def has_crop_search(self) -> bool:
        """Whether `read` also searches for the watermark of a cropped image."""
        return self._crop_search is not None

    @torch.inference_mode()
    def embed(self, pixels: np.ndarray) -> np.ndarray:
        """Watermark uint8 `pixels` (N, H, W, 3) or (N, H, W, 1). Returns uint8 (N, H, W, 3)."""
        _check_pixels(pixels)
        height, width = pixels.shape[1:3]
        check_image_size("the image", height, width, self.codec.size)
        watermarked = torch.empty((len(pixels), height, width, 3), dtype=torch.uint8)
        with use_exact_float32(self.codec.device):
            batches = self._prepare_codec_batches(pixels)
            residuals = 255 * torch.cat([self._encode_key(images) for images in batches])
            for chunk in self._get_chunk_slices(pixels):
                total = resample(residuals[chunk], height, width) + self._to_tensor(pixels[chunk])
                watermarked[chunk] = total.round_().clamp_(0, 255).byte()
        return watermarked.numpy()

    @torch.no_grad()
    def compute_residual(self, images: Tensor) -> Tensor:
        """What `embed` would add to `images` (N, 3, H, W) in [0, 1], before rounding."""
        size = self.codec.size
        with use_exact_float32(self.codec.device):
            resized = resample(images.permute(0, 2, 3, 1), size, size).clamp(0, 1)
            residual = self._encode_key(resized.permute(0, 3, 1, 2))
            return resample(residual, *images.shape[2:]).permute(0, 3, 1, 2)

    @torch.inference_mode()
    def read(self, pixels: np.ndarray) -> Detections:
        """Test uint8 `pixels` (N, H, W, 3) or (N, H, W, 1) for the watermark."""
        _check_pixels(pixels)
        batches = self._prepare_codec_batches(pixels)
        with use_exact_float32(self.codec.device):
            detections = Detections.concatenate([self._detect_batch(images) for images in batches])
        # An image that is grayscale, or too small for the carriers, cannot hold the watermark. Its
        # bits are correlated, so some keys would exceed the false-alarm rate several times over.
        is_too_small = min(pixels.shape[1:3]) < MIN_CROP_FRACTION * self.codec.size
        is_untestable = np.full(len(pixels), is_too_small)
        if self.codec.architecture == "tiled":
            chroma = torch.cat([images.diff(dim=1).abs().amax((1, 2, 3)) for images in batches])
            is_untestable |= (chroma < MIN_CHROMA).cpu().numpy()
        detections.signed_logits[is_untestable] = 0
        detections.p_value[is_untestable] = 1
        detections.cropped[is_untestable] = False
        return detections

    def _encode_key(self, images: Tensor) -> Tensor:
        """The residual (N, size, size, 3) for `images` (N, 3, size, size)."""
        signs = self.signs.expand(len(images), -1)
        return self.codec.compute_residual(images, signs, self.psnr).permute(0, 2, 3, 1)

    def _detect_batch(self, images: Tensor) -> Detections:
        networks = self.codec.tiled_networks
        search = self._crop_search
        if networks is None or search is None:
            return self._test_logits(self.codec(images), test_count=1)

        planes = networks.extract_planes(images)
        detections = self._test_logits(networks.decode_planes(planes), test_count=2)
        # Bonferroni: the search's half of the false-alarm rate is divided among all crops.
        correction = 2 * search.hypothesis_count
        # Skip the images for which even a perfect match under a crop would be less significant.
        (indices,) = np.nonzero(detections.p_value > correction * 0.5**self.codec.bits)
        if len(indices):
            match_count = search.count_best_matches(planes[indices], self.signs).cpu().numpy()
            p_value = correction * compute_binomial_p_value(match_count, self.codec.bits)
            is_better = p_value < np.minimum(detections.p_value[indices], MAX_CROP_P_VALUE)
            indices = indices[is_better]
            detections.match_count[indices] = match_count[is_better]
            detections.p_value[indices] = p_value[is_better]
            detections.cropped[indices] = True
        return detections

    def _test_logits(self, logits: Tensor, test_count: int) -> Detections:
        """The binomial test on uncropped images, Bonferroni-corrected for `test_count` tests."""
        signed_logits = (logits * self.signs).cpu().numpy()
        match_count = (signed_logits > 0).sum(1)
        p_value = np.minimum(test_count * compute_binomial_p_value(match_count, self.codec.bits), 1)
        cropped = np.zeros(len(logits), bool)
        return Detections(signed_logits, match_count, p_value, cropped, self.has_crop_search)

    def _prepare_codec_batches(self, pixels: np.ndarray) -> tuple[Tensor, ...]:
        """Resize `pixels` to batches (B, 3, size, size) in [0, 1]."""
        size = self.codec.size
        chunks = (self._to_tensor(pixels[chunk]) for chunk in self._get_chunk_slices(pixels))
        resized = torch.cat([resample(chunk, size, size) for chunk in chunks])
        images = (resized / 255).clamp_(0, 1).permute(0, 3, 1, 2).expand(-1, 3, -1, -1)
        return images.split(max(1, scale_batch_size(CODEC_BATCH_PIXELS, images.device) // size**2))

    def _get_chunk_slices(self, pixels: np.ndarray) -> list[slice]:
        max_pixels = scale_batch_size(RESAMPLING_BATCH_PIXELS, self.codec.device)
        step = max(1, max_pixels // (pixels.shape[1] * pixels.shape[2]))
        return [slice(start, start + step) for start in range(0, len(pixels), step)]

    def _to_tensor(self, pixels: np.ndarray) -> Tensor:
        writable_pixels = np.require(pixels, requirements=("C", "W"))
        return torch.from_numpy(writable_pixels).to(self.codec.device).float()


def _check_pixels(pixels: np.ndarray) -> None:
    has_shape = isinstance(pixels, np.ndarray) and pixels.ndim == 4 and pixels.shape[3] in (1, 3)
    if not (has_shape and pixels.dtype == np.uint8 and pixels.size):
        raise InputError(
            "pixels must be a non-empty uint8 array (N, H, W, 3), got "
            f"{getattr(pixels, 'dtype', type(pixels).__name__)} {np.shape(pixels)}"
        )
