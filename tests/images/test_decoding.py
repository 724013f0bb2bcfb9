from pathlib import Path

import numpy as np
import pytest
import timm
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from advbench.errors import InputError
from advbench.images import InputPreprocessing
from advbench.images.decoding import read_image
from tests import helpers

IMAGE = helpers.make_random_images(1)[0][:12]


def save_and_read(image, name="image.png", **options):
    image.save(name, **options)
    return read_image(Path(name))


@pytest.mark.parametrize("name", ["image.png", "image.tiff"])
def test_exif_rotation_is_applied(name):
    exif = Image.Exif()
    exif[274] = 6  # Orientation: rotate by 90° clockwise for display.
    assert np.array_equal(
        save_and_read(Image.fromarray(IMAGE), name, exif=exif), np.rot90(IMAGE, -1)
    )


def test_transparency_is_composited_over_white():
    alpha = np.full((12, 16, 1), 255, np.uint8)
    alpha[:6] = 0
    actual = save_and_read(Image.fromarray(np.dstack([IMAGE, alpha])))
    assert (actual[:6] == 255).all()
    assert np.array_equal(actual[6:], IMAGE[6:])


@pytest.mark.parametrize("name", ["image.png", "image.tiff", "image.pgm"])
@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257)])
def test_8_bit_and_16_bit_grayscale_give_the_same_rgb(scale, name):
    gray = IMAGE[..., 0]
    assert np.array_equal(save_and_read(Image.fromarray(gray * scale), name), np.dstack([gray] * 3))


def test_float_samples_are_rejected():
    with pytest.raises(InputError, match=r"image\.tiff.*32-bit floating-point"):
        save_and_read(Image.fromarray(IMAGE[..., 0].astype(np.float32)), "image.tiff")


@pytest.mark.parametrize("byte_count", [0, 10, 200])
def test_truncated_file_is_rejected(byte_count):
    Image.fromarray(IMAGE).save("complete.png")
    Path("truncated.png").write_bytes(Path("complete.png").read_bytes()[:byte_count])
    with pytest.raises(InputError, match=r"truncated\.png"):
        read_image(Path("truncated.png"))


def test_image_of_the_input_size_is_unchanged():
    assert np.array_equal(InputPreprocessing((12, 16), crop=0.875).resize_and_crop(IMAGE), IMAGE)


@given(
    st.tuples(st.integers(20, 150), st.integers(20, 150)).filter(lambda size: size != (48, 48)),
    st.sampled_from([0.875, 0.95, 1.0]),
    st.sampled_from(["bilinear", "bicubic"]),
    st.sampled_from(["center", "squash"]),
)
def test_resizing_matches_timm(size, crop, interpolation, mode):
    pixels = np.random.default_rng(0).integers(64, 192, (*size, 3), dtype=np.uint8)
    transform = timm.data.create_transform(
        48, crop_pct=crop, crop_mode=mode, interpolation=interpolation, normalize=False
    )
    expected = transform(Image.fromarray(pixels)).permute(1, 2, 0).numpy()
    preprocessing = InputPreprocessing((48, 48), 3, crop, interpolation, mode == "squash")
    actual = preprocessing.resize_and_crop(pixels)
    errors = np.abs(actual.astype(int) - expected)
    assert errors.max() <= 2  # Each axis is rounded on its own.
    assert errors.mean() < 0.4
