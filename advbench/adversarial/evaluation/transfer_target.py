"""Adapt the source model's images and class indices to a transfer target."""

from dataclasses import replace

import numpy as np
from torch import Tensor

from advbench.adversarial.evaluation.records import Predictions
from advbench.images import InputPreprocessing
from advbench.images.conversion import to_images, to_pixels

# ITU-R 601-2, as in Pillow's conversion to mode "L".
LUMA_WEIGHTS = (0.299, 0.587, 0.114)


def convert_channels(images: Tensor, channel_count: int, *, quantize: bool) -> Tensor:
    """Convert (N, C, H, W) `images` in [0, 1] between RGB and grayscale.

    With `quantize`, the result equals that of loading the 8-bit images for such a model.
    """
    if images.shape[1] == channel_count:
        return images
    if channel_count == 3:
        return images.repeat(1, 3, 1, 1)
    if not quantize:
        weights = images.new_tensor(LUMA_WEIGHTS).view(3, 1, 1)
        return (images * weights).sum(1, keepdim=True).clamp(0, 1)
    preprocessing = InputPreprocessing(channels=1)
    return to_images(np.stack([*map(preprocessing.resize_and_crop, to_pixels(images))]))


def renumber_predictions(predictions: Predictions, class_indices: np.ndarray) -> Predictions:
    """Replace each predicted class `index` by `class_indices[index]`."""
    return replace(
        predictions,
        clean_prediction=class_indices[predictions.clean_prediction],
        prediction=class_indices[predictions.prediction],
    )
