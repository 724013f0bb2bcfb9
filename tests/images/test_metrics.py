"""The quality metrics against scikit-image."""

import tracemalloc

import numpy as np
import pytest
from skimage import color, data, metrics

from advbench.images.metrics import (
    MAX_EXACT_PIXELS,
    MAX_PSNR,
    compute_ciede2000,
    compute_psnr,
    compute_ssim,
)


def compute_reference_ssim(original, changed):
    options = {"gaussian_weights": True, "use_sample_covariance": False, "channel_axis": -1}
    return metrics.structural_similarity(original, changed, data_range=255, **options)


def compute_reference_ciede2000(original, changed):
    return color.deltaE_ciede2000(color.rgb2lab(original), color.rgb2lab(changed)).mean()


REFERENCES = {
    compute_psnr: metrics.peak_signal_noise_ratio,
    compute_ssim: compute_reference_ssim,
    compute_ciede2000: compute_reference_ciede2000,
}


def add_noise(pixels, sigma):
    noise = np.random.default_rng(0).normal(0, sigma, pixels.shape)
    return (pixels + noise).round().clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize("metric", REFERENCES)
@pytest.mark.parametrize(("height", "width", "sigma"), [(11, 11, 9), (40, 23, 90), (290, 300, 2)])
def test_metric_matches_scikit_image(metric, height, width, sigma):
    originals = np.stack([image[:height, :width] for image in (data.astronaut(), data.rocket())])
    changed = add_noise(originals, sigma)
    originals.flags.writeable = False
    expected = list(map(REFERENCES[metric], originals, changed, strict=True))
    assert metric(originals, changed) == pytest.approx(expected, rel=2e-5)


def test_ciede2000_matches_for_each_pair_of_colors():
    first, second = np.random.default_rng(0).integers(256, size=(2, 2000, 1, 1, 3), dtype=np.uint8)
    first[:100] = first[:100, ..., :1]
    first[0] = 0
    expected = color.deltaE_ciede2000(color.rgb2lab(first), color.rgb2lab(second)).ravel()
    assert compute_ciede2000(first, second) == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("metric", REFERENCES)
@pytest.mark.parametrize("size", [30, 520])
def test_grayscale_original_equals_its_rgb_copy(metric, size):
    original = data.retina()[None, 400 : 400 + size, 400 : 400 + size, :1]
    changed = add_noise(original.repeat(3, 3), 3)
    assert metric(original, changed) == pytest.approx(metric(original.repeat(3, 3), changed))


@pytest.mark.parametrize("shape", [(1, 1), (5, 40), (64, 64), (3, 100_000)])
def test_identical_images_have_the_best_values(shape):
    pixels = np.random.default_rng(0).integers(256, size=(1, *shape, 3), dtype=np.uint8)
    assert compute_psnr(pixels, pixels) == MAX_PSNR
    assert compute_ssim(pixels, pixels) == 1
    assert compute_ciede2000(pixels, pixels) == 0


@pytest.mark.parametrize("change", ["noise", "periodic", "corner"])
def test_sampling_error_in_a_large_image_is_negligible(change):
    original = data.hubble_deep_field()[:640, :640]
    assert original[..., 0].size > MAX_EXACT_PIXELS
    changed = original.copy()
    if change == "noise":
        changed = add_noise(original, 2)
    elif change == "periodic":
        changed[::8, ::8] ^= 8
    else:
        changed[-200:, -200:] = add_noise(original[-200:, -200:], 6)
    ssim = compute_ssim(original[None], changed[None])
    ciede2000 = compute_ciede2000(original[None], changed[None])
    assert ssim == pytest.approx(compute_reference_ssim(original, changed), abs=3e-4)
    assert ciede2000 == pytest.approx(compute_reference_ciede2000(original, changed), abs=0.01)


@pytest.mark.parametrize("metric", REFERENCES)
def test_memory_is_bounded_at_48_megapixels(metric):
    original = np.broadcast_to(np.full((8000, 3), 100, np.uint8), (1, 6000, 8000, 3))
    changed = np.broadcast_to(np.full((8000, 3), 103, np.uint8), original.shape)
    tracemalloc.start()
    value = metric(original, changed)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 20e6
    expected = REFERENCES[metric](original[0, :16, :16], changed[0, :16, :16])
    assert value == pytest.approx(expected, rel=1e-4)
