from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from PIL import Image

from advbench.errors import InputError
from advbench.images import decoding, open_images

IMAGE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (48, 64, 3)).astype(np.uint8))
FILES = {
    "baseline.jpg": {},
    "progressive.jpg": {"progressive": True},
    # An embedded thumbnail has an end marker of its own.
    "thumbnail.jpg": {"comment": b"\xff\xd8\xff\xd9"},
    **{f"image.{suffix}": {} for suffix in ("png", "gif", "tif", "webp", "avif", "heic")},
    "lzw.tif": {"compression": "tiff_lzw"},
}


def save_image(name):
    pillow_heif.register_heif_opener()
    IMAGE.save(name, **FILES.get(name, {}))
    return Path(name)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", [*FILES, "image.bmp", "image.ppm"])
def test_truncated_file_is_rejected_on_opening(name):
    path = save_image(name)
    content = path.read_bytes()
    for fraction in (0, 0.01, 0.3, 0.6, 0.97):
        path.write_bytes(content[: int(fraction * len(content))])
        with pytest.raises(InputError, match=name):
            open_images(".")


@pytest.mark.parametrize("name", FILES)
def test_complete_file_is_not_decoded(name, monkeypatch):
    save_image(name)
    monkeypatch.delattr(decoding, "_load_upright")
    assert open_images(".").files == [name]


@pytest.mark.parametrize("trailer", [b"\0\0\0\x18ftypmp42" + bytes(range(256)), bytes(500)])
@pytest.mark.parametrize("name", ["baseline.jpg", "progressive.jpg", "image.png", "image.gif"])
def test_trailing_data_is_accepted(name, trailer):
    path = save_image(name)
    expected = decoding.read_image(path)
    path.write_bytes(path.read_bytes() + trailer)
    assert np.array_equal(next(open_images(".").read(0, 1)), expected)


def test_jpeg_padded_with_zeros_is_truncated():
    path = save_image("baseline.jpg")
    path.write_bytes(path.read_bytes()[:1000] + bytes(5000))
    with pytest.raises(InputError, match=r"baseline\.jpg.*truncated"):
        open_images(".")


@pytest.mark.parametrize("error_type", [IndexError, ValueError, OSError])
def test_bug_is_not_reported_as_a_damaged_file(error_type, monkeypatch):
    def raise_error(image):
        raise error_type("injected")

    monkeypatch.setattr(decoding, "to_rgb", raise_error)
    with pytest.raises(error_type, match=r"^injected$"):
        decoding.read_image(save_image("image.png"))
