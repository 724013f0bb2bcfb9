"""The input transform of `StrongTransfer`."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from advbench.adversarial.attacks.transforms import DeviceTransform
from advbench.models.classifier import scale_size
from advbench.runtime.sample_generator import SampleGenerator

# The bounds of the crop's log-uniform size, relative to the image's.
MIN_CROP_SIZE = 0.7
MAX_CROP_SIZE = 1.3
# The crop's width is multiplied, and its height divided, by up to the exponential of this.
MAX_LOG_STRETCH = 0.1
# How far the crop may move beyond alignment with an edge, relative to the image's size.
MAX_EXTRA_SHIFT = 0.05


@dataclass(frozen=True)
class RandomResizedCrop(DeviceTransform):
    """A bilinear crop of random size, aspect ratio, position and horizontal flip.

    The crop is zero outside the image.

    Attributes:
        resolution: The output's height and width, relative to the input's.
    """

    resolution: float = 1.0

    def __call__(self, images: Tensor, generator: SampleGenerator) -> Tensor:
        size, stretch, flip, y_shift, x_shift = generator.sample_uniform(5, 1).unbind(1)
        log_size = size * math.log(MAX_CROP_SIZE / MIN_CROP_SIZE) + math.log(MIN_CROP_SIZE)
        log_stretch = (stretch - 0.5) * (2 * MAX_LOG_STRETCH)
        crop_height = (log_size - log_stretch).exp()
        crop_width = (log_size + log_stretch).exp().copysign(flip - 0.5)
        height, width = images.shape[2:]
        output_height, output_width = scale_size((height, width), self.resolution)
        row_matrix = _build_resampling_matrix(crop_height, y_shift, height, output_height)
        column_matrix = _build_resampling_matrix(crop_width, x_shift, width, output_width)
        # Unlike `grid_sample`, matrix products have a deterministic gradient on CUDA.
        resampled_columns = images.flatten(1, 2) @ column_matrix.mT
        return row_matrix[:, None] @ resampled_columns.unflatten(1, (-1, height))


def _build_resampling_matrix(
    crop_size: Tensor, shift: Tensor, input_size: int, output_size: int
) -> Tensor:
    """The (N, `output_size`, `input_size`) linear interpolation weights along one axis.

    Args:
        crop_size: (N, 1), relative to `input_size`. A negative one flips the axis.
        shift: (N, 1) values in [0, 1), which select the crop's position.
    """
    device = crop_size.device
    shift_range = (crop_size.abs() - 1).abs() + 2 * MAX_EXTRA_SHIFT
    center = (shift - 0.5) * shift_range + 0.5
    offsets = (torch.arange(output_size, device=device) + 0.5) / output_size - 0.5
    positions = center.addcmul(crop_size, offsets) * input_size - 0.5
    distances = (positions[..., None] - torch.arange(input_size, device=device)).abs_()
    return (1 - distances).clamp_min_(0)
