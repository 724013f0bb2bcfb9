"""A residual that is moved to other content is `copied`, while an edited copy stays `detected`."""

import numpy as np
import pytest
from PIL import Image

from tests.watermark.photo.images import (
    add_clipped,
    compress,
    create_watermark,
    load_photo,
    render_page,
)

GRAY = np.full((320, 400, 3), 128, np.uint8)
WHITE = np.full((320, 400, 3), 255, np.uint8)


def cut_circle(name, radius=90):
    y, x = np.ogrid[-160:160, -200:200]
    return np.where((np.hypot(x, y) < radius)[..., None], load_photo(name), WHITE)


PAIRS = {
    "photos": lambda: (load_photo("coffee"), load_photo("astronaut")),
    "gray to photo": lambda: (GRAY, load_photo("rocket")),
    "photo to gray": lambda: (load_photo("coffee"), GRAY),
    "gray to darker gray": lambda: (GRAY, GRAY - 20),
    "white to one line of text": lambda: (WHITE, render_page(0, 1)),
    "pages with one layout": lambda: (render_page(0, 6), render_page(1, 6)),
    "photos with one outline": lambda: (cut_circle("coffee"), cut_circle("astronaut")),
    "white to a small object": lambda: (WHITE, cut_circle("coffee", radius=16)),
    "photo to its mirror image": lambda: (load_photo("rocket"), load_photo("rocket")[:, ::-1]),
}


@pytest.mark.parametrize("name", PAIRS)
def test_transferred_residual_is_copied(name):
    original, target = PAIRS[name]()
    watermark = create_watermark()
    watermarked = watermark.embed(original, 7)
    assert watermark.detect(watermarked).payload == 7
    detection = watermark.detect(compress(add_clipped(target, 2.0 * watermarked - 2.0 * original)))
    assert (detection.prediction, detection.payload, detection.source) == ("copied", None, None)


def test_small_part_of_the_original_does_not_validate_a_forgery():
    original = load_photo("astronaut")
    watermark = create_watermark()
    residual = watermark.embed(original, 7) - original.astype(float)
    target = load_photo("chelsea").copy()
    target[:, :120] = original[:, :120]
    assert watermark.detect(compress(add_clipped(target, residual))).prediction == "copied"


def test_copied_residual_does_not_replace_the_true_payload():
    watermark = create_watermark()
    residual = 2.0 * watermark.embed(GRAY, 1) - 256
    suspect = add_clipped(watermark.embed(load_photo("coffee"), 2), residual)
    detection = watermark.detect(suspect)
    assert (detection.payload, detection.other_payloads) == (2, ())


def test_edited_copy_is_detected():
    watermark = create_watermark()
    edited = add_clipped(255 * (watermark.embed(load_photo("astronaut"), 3) / 255) ** 0.6, -20)
    edited[60:200, 100:300] = load_photo("coffee", (200, 140))
    assert watermark.detect(compress(edited)).payload == 3


def test_gradient_without_detail_is_detected_after_rotation():
    gradient = add_clipped(GRAY, np.linspace(-60, 60, 320)[:, None, None])
    watermark = create_watermark()
    suspect = Image.fromarray(watermark.embed(gradient, 3)).rotate(30, Image.Resampling.BICUBIC)
    assert watermark.detect(compress(suspect, 95)).payload == 3


def test_copy_with_half_of_its_pixels_masked_is_detected():
    watermark = create_watermark(psnr=36)
    watermarked = watermark.embed(load_photo("coffee", (600, 500)), 3)
    is_unmasked = np.random.default_rng(0).random((500, 600, 1)) < 0.5
    assert watermark.detect(watermarked * is_unmasked).payload == 3


def test_uniform_copy_is_detected_only_where_its_watermark_ends():
    watermark = create_watermark()
    watermarked = watermark.embed(GRAY, 3)
    page = np.full((600, 700, 3), 128, np.uint8)
    page[100:420, 150:550] = watermarked
    page[:90] = 255
    page[:, :140] = 255
    assert watermark.detect(page).region.box == pytest.approx((150, 100, 550, 420), abs=8)
    extended = np.tile(watermarked[:256, :256], (3, 3, 1))
    assert watermark.detect(extended).prediction == "copied"
