"""Random crops and photometric augmentation of training batches."""

import torch
from torch import Tensor

from advbench.images.augmentation import sample_crop_indices

# As a fraction of the image size.
MAX_SHIFT = 1 / 16
MAX_NOISE_STD = 0.02


def crop_batch(
    images_uint8: Tensor, masks: Tensor, patch_size: int | None, augment: bool
) -> tuple[Tensor, Tensor]:
    """Take one random patch of each face, or the whole face if `patch_size` is None.

    Args:
        images_uint8: (N, size, size, 3) faces.
        masks: uint8 (N, 32, 32) spoof masks.
        patch_size: In pixels.
        augment: Whether to flip and color-jitter, and to shift whole faces.

    Returns:
        (N, 3, P, P) images and (N, P, P) masks, in [0, 1].
    """
    shift = MAX_SHIFT if augment and not patch_size else 0
    samples, y, x = sample_crop_indices(images_uint8, side=patch_size, shift=shift, mirror=augment)
    images = images_uint8[samples, y, x].permute(0, 3, 1, 2).contiguous() / 255
    if augment:
        images = _apply_color_jitter(images)
    mask_y, mask_x = (index * masks.shape[1] // images_uint8.shape[1] for index in (y, x))
    return images, masks[samples, mask_y, mask_x] / 255


def _apply_color_jitter(images: Tensor) -> Tensor:
    """Random saturation, exposure, white balance and noise. No blur, because it is a spoof cue."""

    def sample_uniform(bound: float, channels: int = 1) -> Tensor:
        return images.new_empty(len(images), channels, 1, 1).uniform_(-bound, bound)

    gray = images.mean(1, keepdim=True)
    images = gray + (1 + sample_uniform(0.3)) * (images - gray)
    images = images * (sample_uniform(0.5) + sample_uniform(0.1, channels=3)).exp()
    noise = torch.randn_like(gray) + 0.5 * torch.randn_like(images[:1])
    noise_std = sample_uniform(MAX_NOISE_STD).clamp_min(0)
    return (images + noise_std * noise).clamp(0, 1)
