"""The similarity of an image to the target. Stored thresholds depend on it: do not change it."""

import numpy as np
from scipy.ndimage import gaussian_filter

from advbench.images import InputPreprocessing

# Larger images are downscaled to this size, where JPEG and one-pixel shifts have little effect.
MAX_COMPARISON_SIZE = 64
# The σ of the high-pass filter, relative to the size. Unrelated images share low frequencies.
RELATIVE_BLUR_SIGMA = 1 / 16
# In 8-bit steps. It prevents the normalization from amplifying the noise of a uniform image.
MIN_RMS = 1.0


def compute_similarity(images: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The correlation of each high-pass filtered image with the filtered target.

    Args:
        images: uint8 (N, H, W, C), of any size.
        target: uint8 (H, W, 3).

    Returns:
        N values in [−1, 1].
    """
    scale = min(1, MAX_COMPARISON_SIZE / max(target.shape[:2]))
    height, width = (round(scale * size) for size in target.shape[:2])
    preprocessing = InputPreprocessing((height, width), crop=None, interpolation="bicubic")
    resized = np.array([*map(preprocessing.resize_and_crop, (target, *images))], np.float64)
    blurred = gaussian_filter(resized, RELATIVE_BLUR_SIGMA * max(height, width), axes=(1, 2))
    features = (resized - blurred).reshape(len(resized), -1)
    features /= np.sqrt(np.square(features).mean(1, keepdims=True)).clip(MIN_RMS)
    return features[1:] @ features[0] / features.shape[1]
