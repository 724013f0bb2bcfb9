"""Random crop, translation and flip, as indices that also apply to each image's mask."""

import torch
from torch import Tensor


def sample_crop_indices(
    pixels: Tensor, *, side: int | None = None, shift: float = 0.0, mirror: bool = True
) -> tuple[Tensor, Tensor, Tensor]:
    """Sample one crop per image, such that `pixels[indices]` is the augmented batch.

    Args:
        pixels: Shape (N, H, W, ...).
        side: The crop's height and width. None is the size of the images.
        shift: How far a crop may extend past the border, as a fraction of H and W. The border's
            pixels are replicated.
        mirror: Flip each image horizontally with probability 0.5.
    """
    count, height, width = pixels.shape[:3]

    def sample_axis_indices(length: int) -> Tensor:
        crop_length = side or length
        max_shift = int(shift * length)
        starts = torch.randint(-max_shift, length - crop_length + max_shift + 1, (count, 1))
        return (torch.arange(crop_length) + starts).clamp(0, length - 1)

    row_indices = sample_axis_indices(height)
    column_indices = sample_axis_indices(width)
    is_flipped = (torch.rand(count, 1) < 0.5) & mirror
    column_indices = torch.where(is_flipped, column_indices.flip(1), column_indices)
    return torch.arange(count)[:, None, None], row_indices[:, :, None], column_indices[:, None]
