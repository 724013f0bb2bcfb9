from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageOps

from advbench.images import open_images
from advbench.images.decoding import read_image

ROWS, COLUMNS = np.mgrid[:64, :96]
GRADIENT = np.dstack([ROWS * 4, COLUMNS * 2, ROWS + COLUMNS]).astype(np.uint8)
LOSSLESS = {"quality": -1, "chroma": 444, "matrix_coefficients": 0}


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied_once(orientation):
    image = Image.fromarray(GRADIENT)
    exif = image.getexif()
    exif[274] = orientation
    expected = np.asarray(ImageOps.exif_transpose(image))
    pillow_heif.register_heif_opener()
    image.save("phone.heic", exif=exif.tobytes(), **LOSSLESS)
    assert np.array_equal(read_image(Path("phone.heic")), expected)


@pytest.mark.parametrize("mode", ["RGB;16", "I;16"])
def test_10_bit_images_are_scaled_to_8_bits(mode):
    expected = GRADIENT if mode == "RGB;16" else GRADIENT[..., :1]
    samples = expected.astype(np.uint16) * 257
    pillow_heif.from_bytes(mode, (96, 64), samples.tobytes()).save("hdr.heif", **LOSSLESS)
    assert pillow_heif.open_heif("hdr.heif").info["bit_depth"] == 10
    assert np.abs(read_image(Path("hdr.heif")).astype(int) - expected).max() <= 1


def test_heif_is_identified_by_content():
    Path("images").mkdir()
    for name in ("a.HEIC", "b.jpg"):
        pillow_heif.from_pillow(Image.fromarray(GRADIENT)).save(f"images/{name}", **LOSSLESS)
    assert np.array_equal(list(open_images("images").read(0, 2)), [GRADIENT, GRADIENT])
