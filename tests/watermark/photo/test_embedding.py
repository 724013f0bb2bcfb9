"""The carriers against their closed form, and the embedder's quality guarantees."""

from random import Random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy import ndimage
from skimage.color import deltaE_ciede2000, rgb2lab
from skimage.metrics import peak_signal_noise_ratio

from advbench.errors import InputError
from advbench.watermark import PhotoKey, PhotoWatermark
from advbench.watermark.codec.models.photo import filters
from advbench.watermark.codec.models.photo.carriers import CARRIER_COUNT, TILE_SIZE, Carriers
from tests.watermark.photo.images import create_watermark, load_photo, render_page


def test_sinusoids_match_their_closed_form():
    carriers = Carriers(PhotoKey.random(Random(0)))
    rng = np.random.default_rng(0)
    magnitudes = rng.uniform(0, 1, CARRIER_COUNT)
    phases = rng.uniform(0, 2 * np.pi, CARRIER_COUNT)
    tile = carriers.sum_sinusoids(magnitudes * np.exp(1j * phases))
    for x, y in rng.integers(TILE_SIZE, size=(20, 2)):
        angles = 2 * np.pi * (carriers.cycles @ (x, y)) / TILE_SIZE + phases
        assert tile[y, x] == pytest.approx((magnitudes * np.cos(angles)).sum(), abs=1e-3)


def test_patterns_have_unit_power_and_are_uncorrelated():
    carriers = Carriers(PhotoKey.random(Random(0)))
    patterns = np.stack([carriers.render_pattern(index, 256, 256).ravel() for index in range(50)])
    assert np.square(patterns).mean(1) == pytest.approx(1, abs=1e-3)
    assert np.square(patterns.mean(0)).mean() == pytest.approx(1 / 50, rel=0.3)


@pytest.mark.parametrize("size", [2, 3, 4, 5])
def test_filters_match_reference_implementations(size):
    planes = torch.rand(2, 1, 60, 120, generator=torch.Generator().manual_seed(size))
    enlarged = F.interpolate(planes, scale_factor=size, mode="bilinear")
    assert torch.allclose(filters.enlarge_planes(planes, size), enlarged, atol=1e-4)
    assert torch.allclose(filters.average_blocks(planes, size), F.avg_pool2d(planes, size))
    window = 2 * size + 1
    expected = ndimage.uniform_filter(planes.numpy(), (1, 1, window, window), mode="nearest")
    assert np.allclose(filters.average_neighbors(planes, window), expected, atol=1e-5)


@pytest.mark.parametrize("psnr", [30, 43, 50])
def test_psnr_is_a_minimum_for_every_image(psnr):
    rng = np.random.default_rng(psnr)
    images = [
        load_photo("coffee", (301, 203)),
        load_photo("grass", (1400, 1201)),
        render_page(0, 12),
        rng.integers(256, size=(128, 131, 3), dtype=np.uint8),
        *(np.full((130, 128, 3), value, np.uint8) for value in (0, 128, 255)),
    ]
    watermark = create_watermark(psnr=psnr)
    for image in images:
        assert psnr <= peak_signal_noise_ratio(image, watermark.embed(image, 1)) < psnr + 9


def test_default_changes_only_luma_and_spares_uniform_areas():
    image = load_photo("astronaut").copy()
    image[:, :128] = (90, 140, 210)
    watermarked = create_watermark().embed(image, 1)
    assert deltaE_ciede2000(rgb2lab(image), rgb2lab(watermarked)).mean() < 0.6
    residual = watermarked.astype(int) - image
    assert (residual[:, :128] == residual[:, :128, :1]).all()
    assert 0.5 < residual[:, :112].std() < 0.9 < residual[:, 144:].std() / 2


def test_copy_does_not_depend_on_the_strip_size(monkeypatch):
    image = load_photo("coffee", (2001, 1903))
    expected = create_watermark().embed(image, 5)
    monkeypatch.setattr(filters, "STRIP_PIXELS", 30_000)
    assert (create_watermark().embed(image, 5) == expected).all()


@pytest.mark.parametrize(
    ("image", "payload", "message"),
    [
        (np.zeros((127, 200, 3), np.uint8), 0, "at least 128×128"),
        (np.zeros((200, 200, 3)), 0, "uint8"),
        (np.zeros((1, 200, 200, 3), np.uint8), 0, r"\(H, W, 3\)"),
        (np.zeros((200, 200, 3), np.uint8), 2**32, "not an integer from 0"),
        (np.zeros((200, 200, 3), np.uint8), 1.5, "payload"),
    ],
)
def test_invalid_input_adds_no_record(image, payload, message):
    watermark = create_watermark()
    with pytest.raises(InputError, match=message):
        watermark.embed(image, payload)
    assert len(watermark.registry.list_ids()) == 0


def test_created_key_is_loaded_and_never_overwritten(tmp_path):
    key_file = tmp_path / "key.json"
    watermarked = PhotoWatermark.create(key_file).embed(load_photo("coffee"), 2**32 - 1)
    files = sorted(tmp_path.iterdir())
    with pytest.raises(InputError, match="exists"):
        PhotoWatermark.create(key_file)
    assert sorted(tmp_path.iterdir()) == files
    assert PhotoWatermark.load(key_file).detect(watermarked).payload == 2**32 - 1
