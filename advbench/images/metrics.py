"""Image quality metrics. Each compares two uint8 (N, H, W, C) batches, where C is 1 or 3.

Their memory does not grow with the image size. PSNR is always exact. SSIM and CIEDE2000 are exact
up to `MAX_EXACT_PIXELS`, and above that are means over a fixed stratified sample.
"""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from advbench.images.color_difference import compute_delta_e, convert_to_lab

# In dB. Identical images have an infinite PSNR, which would make any mean infinite.
MAX_PSNR = 100
MAX_EXACT_PIXELS = 512 * 512
# The standard error is at most the deviation over the image divided by the root of these counts.
SSIM_SAMPLE_COUNT = 2**15
CIEDE2000_SAMPLE_COUNT = 2**16
# `is_coarse` divides the three numbers above by this, where speed matters more.
COARSE_DIVISOR = 8
# The number of pixels that are processed at once, which fits into the CPU cache.
CHUNK_PIXELS = 2**16

SSIM_WINDOW_SIZE = 11
SSIM_SIGMA = 1.5
SSIM_C1 = (0.01 * 255) ** 2
SSIM_C2 = (0.03 * 255) ** 2

# Maps two uint8 (B, H, W, C) batches to (B, ...) values, one for each window and channel.
LocalMetric = Callable[[np.ndarray, np.ndarray], np.ndarray]


def compute_psnr(original: np.ndarray, changed: np.ndarray) -> np.ndarray:
    """The PSNR in dB, with shape (N,)."""
    squared_error = _average_all_windows(_compute_squared_errors, original, changed, 1)
    return -10 * np.log10(np.maximum(squared_error / 255**2, 10 ** (-MAX_PSNR / 10)))


def compute_ssim(
    original: np.ndarray, changed: np.ndarray, *, is_coarse: bool = False
) -> np.ndarray:
    """The mean structural similarity of Wang et al. (2004), with shape (N,).

    The window is their 11×11 Gaussian with σ = 1.5, at each position inside the image, without
    downsampling. The result is the mean over the RGB channels, so it includes changes of color.
    In an image below 11 pixels, the window is truncated to fit.
    """
    size = min(SSIM_WINDOW_SIZE, *original.shape[1:3])
    return _average_windows(
        _compute_ssim_map, original, changed, size, SSIM_SAMPLE_COUNT, is_coarse
    )


def compute_ciede2000(
    original: np.ndarray, changed: np.ndarray, *, is_coarse: bool = False
) -> np.ndarray:
    """The mean CIEDE2000 color difference of the pixels as sRGB under D65, with shape (N,)."""
    return _average_windows(
        _compute_delta_e_map, original, changed, 1, CIEDE2000_SAMPLE_COUNT, is_coarse
    )


def _average_windows(
    metric: LocalMetric,
    original: np.ndarray,
    changed: np.ndarray,
    size: int,
    sample_count: int,
    is_coarse: bool,
) -> np.ndarray:
    """The mean (N,) of `metric` over the windows of `size` × `size` pixels, or over a sample."""
    height, width = original.shape[1:3]
    divisor = COARSE_DIVISOR if is_coarse else 1
    sample_count //= divisor
    if height * width <= MAX_EXACT_PIXELS // divisor:
        return _average_all_windows(metric, original, changed, size)
    # One random window per stratum: a regular grid would alias with a periodic watermark.
    column_count = width - size + 1
    window_count = (height - size + 1) * column_count
    strata = np.arange(sample_count) + np.random.default_rng(0).random(sample_count)
    rows, columns = np.divmod((strata * window_count / sample_count).astype(int), column_count)
    step = max(1, CHUNK_PIXELS // size**2)
    totals = np.zeros(len(original))
    for index, images in enumerate(zip(original, changed, strict=True)):
        views = [sliding_window_view(image, (size, size, image.shape[2])) for image in images]
        for start in range(0, sample_count, step):
            positions = (rows[start : start + step], columns[start : start + step], 0)
            values = metric(*(view[positions] for view in views))
            totals[index] += values.mean(dtype=np.float64) * len(values)
    return totals / sample_count


def _average_all_windows(
    metric: LocalMetric, original: np.ndarray, changed: np.ndarray, size: int
) -> np.ndarray:
    """The exact mean (N,), in chunks of several small images or of one strip of a large one."""
    image_count, height, width = original.shape[:3]
    row_count = height - size + 1
    batch_size = max(1, CHUNK_PIXELS // (height * width))
    strip_height = max(size, CHUNK_PIXELS // width)
    totals = np.zeros(image_count)
    for start in range(0, image_count, batch_size):
        batch = slice(start, start + batch_size)
        for top in range(0, row_count, strip_height):
            rows = slice(top, top + strip_height + size - 1)
            values = metric(original[batch, rows], changed[batch, rows])
            means = values.mean(tuple(range(1, values.ndim)), dtype=np.float64)
            totals[batch] += means * min(strip_height, row_count - top)
    return totals / row_count


def _compute_squared_errors(original: np.ndarray, changed: np.ndarray) -> np.ndarray:
    difference = np.subtract(changed, original, dtype=np.float32)
    return np.square(difference, out=difference)


def _compute_delta_e_map(original: np.ndarray, changed: np.ndarray) -> np.ndarray:
    return compute_delta_e(convert_to_lab(original), convert_to_lab(changed))


def _compute_ssim_map(original: np.ndarray, changed: np.ndarray) -> np.ndarray:
    """SSIM from the moments of x + y and x − y, which is accurate in float32 for similar images."""
    total = torch.from_numpy(np.add(original, changed, dtype=np.float32))
    difference = torch.from_numpy(np.subtract(original, changed, dtype=np.float32))
    total_power = _apply_window(total).square_()
    difference_power = _apply_window(difference).square_()
    total_variance = _apply_window(total.square_()) - total_power
    difference_variance = _apply_window(difference.square_()) - difference_power
    luminance = 1 - 2 * difference_power / (total_power + difference_power + 2 * SSIM_C1)
    structure = 1 - 2 * difference_variance / (total_variance + difference_variance + 2 * SSIM_C2)
    return (luminance * structure).numpy()


def _apply_window(images: Tensor) -> Tensor:
    """The Gaussian-weighted mean of each window inside `images` (B, H, W, C), as (B, ...)."""
    _, height, width, channel_count = images.shape
    size = min(SSIM_WINDOW_SIZE, height, width)
    offsets = torch.arange(size) - (size - 1) / 2
    weights = torch.softmax(-0.5 * (offsets / SSIM_SIGMA) ** 2, 0)
    if height == width == size:  # For single windows, a matrix product is several times faster.
        matrix = torch.outer(weights, weights).reshape(-1, 1, 1) * torch.eye(channel_count)
        return images.flatten(1) @ matrix.flatten(0, 1)
    kernel = weights.repeat(channel_count, 1, 1, 1)
    filtered = F.conv2d(images.permute(0, 3, 1, 2), kernel, groups=channel_count)
    return F.conv2d(filtered, kernel.mT, groups=channel_count)
