"""The detector recovers the payload, and the transform that Pillow applied."""

from random import Random

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from advbench.watermark.codec.models.photo import filters, synchronization
from tests.watermark.photo.images import add_clipped, compress, create_watermark, load_photo


@pytest.fixture(scope="module")
def watermark():
    return create_watermark()


@pytest.fixture(scope="module")
def copy(watermark):
    """One of three copies of the same photo, which differ in their payload."""
    copies = [watermark.embed(load_photo("coffee"), payload) for payload in (16, 17, 18)]
    return Image.fromarray(copies[1])


@pytest.mark.parametrize("seed", range(6))
def test_similarity_transform_is_recovered(watermark, copy, seed):
    rng = Random(seed)
    scale = 2 ** rng.uniform(-0.9, 0.7)
    rotation = rng.uniform(-175, 175)
    is_mirrored = bool(seed % 2)
    suspect = ImageOps.mirror(copy) if is_mirrored else copy
    suspect = ImageOps.scale(suspect, scale).rotate(rotation, Image.Resampling.BICUBIC, True)
    detection = watermark.detect(compress(suspect))
    assert (detection.payload, detection.other_payloads) == (17, ())
    assert detection.region.is_mirrored == is_mirrored
    assert detection.region.scale == pytest.approx(scale, rel=0.01)
    assert detection.region.rotation == pytest.approx(rotation, abs=0.5)
    assert detection.region.box == pytest.approx((0, 0, *suspect.size), abs=30 * scale)


def test_grayscale_with_a_border_after_jpeg_50(watermark, copy):
    suspect = ImageOps.expand(copy.convert("L").convert("RGB"), (41, 7, 0, 90), "white")
    detection = watermark.detect(compress(suspect, 50))
    assert detection.payload == 17
    assert detection.region.box == pytest.approx((41, 7, 441, 327), abs=8)


def test_crop_is_located_in_a_collage(watermark, copy):
    collage = Image.fromarray(load_photo("astronaut", (640, 480)))
    collage.paste(copy.crop((70, 50, 350, 280)), (333, 201))
    detection = watermark.detect(compress(collage))
    assert detection.payload == 17
    assert detection.region.box == pytest.approx((333, 201, 613, 431), abs=20)


def test_mean_of_two_copies_gives_both_payloads(watermark, copy):
    other_copy = Image.fromarray(watermark.embed(load_photo("coffee"), 18))
    detection = watermark.detect(compress(Image.blend(copy, other_copy, 0.5)))
    assert {detection.payload, *detection.other_payloads} == {17, 18}


def test_large_photo_survives_reduction_to_a_preview(watermark):
    watermarked = watermark.embed(load_photo("astronaut", (3000, 2000)), 5, source="large.png")
    detection = watermark.detect(compress(Image.fromarray(watermarked).resize((450, 300))))
    assert (detection.payload, detection.source) == (5, "large.png")
    assert detection.region.scale == pytest.approx(0.15, rel=0.01)


def test_mean_residual_does_not_remove_the_watermark(watermark, copy):
    gray = np.full((320, 400, 3), 128, np.uint8)
    residuals = [watermark.embed(gray, 17, source=str(index)) - 128.0 for index in range(10)]
    suspect = add_clipped(np.asarray(copy), -3 * np.mean(residuals, 0))
    assert watermark.detect(compress(suspect)).payload == 17


def test_original_and_another_key_give_no_alarm(watermark, copy):
    other_watermark = create_watermark(seed=1)
    other_watermark.embed(load_photo("coffee"), 17)
    detections = [watermark.detect(load_photo("coffee")), other_watermark.detect(np.asarray(copy))]
    assert [(entry.prediction, entry.p_value) for entry in detections] == [("not detected", 1)] * 2


@pytest.mark.parametrize("shape", [(1, 1), (32, 32), (33, 1601), (225, 227)])
def test_black_image_of_any_shape_is_not_detected(watermark, copy, shape):
    assert watermark.detect(np.zeros((*shape, 3), np.uint8)).prediction == "not detected"


def test_host_suppression_does_not_depend_on_the_patch_size(watermark, monkeypatch):
    luma = filters.compute_luma(load_photo("coffee", (201, 151)), 1)
    expected = watermark.codec.suppressor(luma[None, None])[0, 0]
    monkeypatch.setattr(synchronization, "MAX_PATCH_SIZE", 70)
    assert torch.allclose(watermark._synchronizer._suppress_host(luma), expected, atol=1e-4)
