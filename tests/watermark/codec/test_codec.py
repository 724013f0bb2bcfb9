"""The carriers, resampling, embedding, the hypothesis tests and the key."""

import itertools
import math
import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import fft, stats
from skimage.metrics import peak_signal_noise_ratio

from advbench.errors import ConfigError, InputError
from advbench.images.distortions import parse_distortions
from advbench.images.metrics import compute_psnr
from advbench.watermark import Codec, Detections, Key, Watermark
from advbench.watermark.codec.data.resampling import resample
from advbench.watermark.codec.evaluation.records import DetectionRecords
from advbench.watermark.codec.models.carriers import CarrierBasis
from advbench.watermark.codec.models.crop_search import CropSearch
from advbench.watermark.codec.models.hypothesis_tests import compute_binomial_p_value
from advbench.watermark.codec.training.module import CodecModule
from tests import helpers


@given(st.integers(4, 128))
def test_carriers_are_orthonormal_and_decode_every_bit(bits):
    basis = CarrierBasis(bits, 32)
    assert torch.allclose(basis.matrix @ basis.matrix.T, torch.eye(len(basis)), atol=1e-4)
    signs = torch.randn(2, bits).sign()
    planes = basis.synthesize_planes(basis.repeat_bits(signs))
    assert torch.equal(basis.sum_by_bit(basis.project_planes(planes)).sign(), signs)


@given(st.integers(32, 90), st.integers(32, 90))
def test_resample_matches_dct_and_preserves_power(height, width):
    small = torch.randn(1, 32, 32, 3)
    large = resample(small, height, width)
    spectrum = fft.dctn(small.numpy(), axes=(1, 2), norm="forward")
    expected = fft.idctn(spectrum, s=(height, width), axes=(1, 2), norm="forward")
    assert np.allclose(large, expected, atol=1e-4)
    assert torch.allclose(resample(large, 32, 32), small, atol=1e-4)
    assert float(large.square().mean()) == pytest.approx(float(small.square().mean()), rel=1e-3)


@given(st.integers(32, 300), st.integers(32, 300), st.floats(30, 45))
def test_embed_reaches_target_psnr_at_any_size(watermark, example_images, height, width, psnr):
    original = np.asarray(Image.fromarray(example_images[2]).resize((width, height)))[None]
    watermarked = Watermark(watermark.codec, watermark.key, psnr=psnr).embed(original)
    measured_psnr = peak_signal_noise_ratio(original[0], watermarked[0])
    assert psnr <= measured_psnr <= psnr + 0.5
    assert compute_psnr(original, watermarked)[0] == pytest.approx(measured_psnr)
    assert watermark.read(watermarked).p_value[0] < 1e-6 < watermark.read(original).p_value[0]


@pytest.mark.parametrize(
    "name", ["noise:0.015", "brightness:1.5", "mask:0.5", "jpeg:50", "resize:0.5", "crop:0.8"]
)
def test_watermark_is_detected_after_distortion(watermark, example_images, name):
    torch.manual_seed(0)
    distort = parse_distortions([name])[name]
    watermarked = watermark.embed(example_images)
    assert not np.array_equal(distort(watermarked), watermarked)
    assert watermark.read(distort(watermarked)).p_value.max() < 1e-6
    assert watermark.read(distort(example_images)).p_value.min() > 1e-3


def test_crop_search_applies_bonferroni_correction(watermark, example_images):
    detections = watermark.read(watermark.embed(example_images)[:, 50:245])
    hypothesis_count = CropSearch(watermark.codec.networks.lattice).hypothesis_count
    assert detections.cropped.all()
    assert hypothesis_count > 10_000
    assert detections.p_value == pytest.approx(
        2 * hypothesis_count * stats.binom.sf(detections.match_count - 1, 64, 0.5), rel=1e-6, abs=0
    )
    assert detections.set_p_value < 1e-6


def test_other_key_detects_nothing(watermark, example_images):
    bits = "".join(map(str, np.random.default_rng(0).integers(0, 2, 64)))
    other_watermark = Watermark(watermark.codec, Key(bits, watermark.codec.sha256))
    detections = other_watermark.read(watermark.embed(example_images))
    assert min(*detections.p_value, detections.set_p_value) > 1e-3


def test_tiny_or_grayscale_image_has_p_value_one(watermark, example_images):
    watermarked = watermark.embed(example_images)
    for pixels in (watermarked[:, ::16, ::16], watermarked[..., :1], watermarked[..., [1, 1, 1]]):
        detections = watermark.read(pixels)
        assert [*detections.p_value, detections.set_p_value] == [1] * 5


def test_false_alarm_rate_holds_on_image_tiles(watermark, example_images):
    tiles = np.lib.stride_tricks.sliding_window_view(example_images, (32, 32), (1, 2))[
        :, ::10, ::10
    ]
    detections = watermark.read(tiles.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1))
    assert len(detections.p_value) > 2000
    assert all((detections.p_value <= rate).mean() <= rate for rate in (0.1, 0.01))
    assert detections.bit_acc.mean() == pytest.approx(0.5, abs=0.01)


@given(st.integers(4, 128), st.floats(0, 1))
def test_p_value_is_binomial_tail(bits, fraction):
    match_count = round(fraction * bits)
    tail = sum(math.comb(bits, count) for count in range(match_count, bits + 1)) / 2**bits
    assert compute_binomial_p_value(match_count, bits) == pytest.approx(tail, rel=1e-9, abs=0)


def test_min_key_length_follows_from_false_alarm_rate(watermark, example_images):
    detections = watermark.read(example_images[:1])
    assert DetectionRecords(detections, 1e-6).min_key_length == 21
    detections = replace(detections, has_crop_search=False)
    lengths = [DetectionRecords(detections, rate).min_key_length for rate in (1 / 16, 0.06, 1e-6)]
    assert lengths == [4, 5, 20]


@pytest.mark.parametrize("has_crop_search", [False, True])
def test_set_p_value_is_valid_over_all_keys_for_correlated_images(has_crop_search):
    shared_logits = np.random.default_rng(0).normal(size=10)
    logits = shared_logits + np.random.default_rng(1).normal(size=(50, 10))
    test_count = 2 if has_crop_search else 1
    cropped = np.zeros(len(logits), bool)
    set_p_values = []
    for key in itertools.product((-1, 1), repeat=10):
        match_count = (logits * key > 0).sum(1)
        p_value = np.minimum(test_count * compute_binomial_p_value(match_count, 10), 1)
        detections = Detections(logits * key, match_count, p_value, cropped, has_crop_search)
        set_p_values.append(detections.set_p_value)
    assert min(set_p_values) < 0.003
    assert all(np.mean(np.array(set_p_values) <= rate) <= rate for rate in (0.001, 0.01, 0.1, 0.5))


def test_gamma_schedule_has_delay_and_linear_ramp():
    codec = Codec(4, psnr=None, architecture="article")
    module = CodecModule(codec, learning_rate=1e-4, anneal=False, distort=False, gamma=10)
    assert module.compute_gamma(9999) == 0
    module.threshold_step = 500
    assert [module.compute_gamma(step) for step in (1500, 3000, 4500, 9999)] == [0, 5, 10, 10]


@pytest.mark.parametrize(
    "pixels", [np.zeros((32, 32, 3), np.uint8), np.zeros((1, 32, 32, 3)), torch.zeros(1, 3, 32, 32)]
)
def test_read_rejects_wrong_shape_or_dtype(watermark, pixels):
    with pytest.raises(InputError, match=re.escape(str(np.shape(pixels)))):
        watermark.read(pixels)


def test_key_is_private_random_and_bound_to_its_codec(watermark, tmp_path):
    keys = []
    for _ in range(2):
        torch.manual_seed(0)
        keys.append(Key.random(watermark.codec))
    assert keys[0] != keys[1]
    assert keys[0].bits not in repr(keys[0])
    path = tmp_path / "key.json"
    keys[0].save(path)
    assert Key.load(path) == keys[0]
    assert path.stat().st_mode & 0o077 == 0
    with pytest.raises(FileExistsError):
        keys[1].save(path)
    with pytest.raises(ConfigError) as raised:
        Watermark(Codec(), keys[0])
    assert raised.value.key == "key_file"


@pytest.mark.parametrize(
    ("damage", "location"),
    [
        (lambda text: text[:-9], "line"),
        (lambda text: text.replace('"length": 64', '"length": 6'), '"length"'),
        (lambda text: text.replace('"key": "', '"key": "2'), '"key"'),
        (lambda text: text.replace("codec_sha256", "sha256"), '"codec_sha256"'),
        (lambda text: text.replace("watermark key", "trigger"), '"advbench"'),
        (str.upper, '"advbench"'),
        (lambda _: "[]", "key.json"),
    ],
)
def test_damaged_key_error_names_field_without_value(watermark, tmp_path, damage, location):
    path = tmp_path / "key.json"
    path.write_text(damage(helpers.KEY_PATH.read_text()))
    with pytest.raises(ConfigError, match=location) as raised:
        Key.load(path)
    assert raised.value.key == "key_file"
    assert raised.value.__context__ is None
    assert watermark.key.bits[:16] not in str(raised.value)
