import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from advbench.errors import InputError
from advbench.images import open_images
from advbench.images.decoding import read_image

EXPECTED = np.random.default_rng(0).integers(0, 256, (12, 16, 3)).astype(np.uint8)


def get_samples(depth, channel_count):
    return np.rint(EXPECTED[..., :channel_count] / 255 * (2**depth - 1)).astype(np.uint16)


def save_png(samples, declared_depth=None):
    def encode_chunk(chunk_type, body):
        checksum = zlib.crc32(chunk_type + body)
        return len(body).to_bytes(4) + chunk_type + body + checksum.to_bytes(4)

    height, width, channel_count = samples.shape
    color_type = {1: 0, 2: 4, 3: 2, 4: 6}[channel_count]
    chunks = [(b"IHDR", struct.pack(">IIBBBBB", width, height, 16, color_type, 0, 0, 0))]
    if declared_depth:
        chunks.append((b"sBIT", bytes([declared_depth] * channel_count)))
    scanlines = b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples)
    chunks += [(b"IDAT", zlib.compress(scanlines)), (b"IEND", b"")]
    path = Path("image.png")
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(encode_chunk(*chunk) for chunk in chunks))
    return path


def save_tiff(samples, declared_depth=None, **options):
    tags = [(281, "H", 1, 2**declared_depth - 1)] if declared_depth else []
    tifffile.imwrite("image.tif", samples.squeeze(), extratags=tags, **options)
    return Path("image.tif")


def save_ppm(samples, declared_depth=None):
    magic = "P5" if samples.shape[2] == 1 else "P6"
    header = f"{magic} 16 12 {2 ** (declared_depth or 16) - 1}\n"
    Path("image.ppm").write_bytes(header.encode() + samples.astype(">u2").tobytes())
    return Path("image.ppm")


WRITERS = {
    "png": save_png,
    "ppm": save_ppm,
    "tiff": save_tiff,
    "big-endian tiff": lambda *arguments: save_tiff(*arguments, byteorder=">"),
    "deflate tiff": lambda *arguments: save_tiff(*arguments, compression="zlib"),
}
all_formats = pytest.mark.parametrize("save", WRITERS.values(), ids=WRITERS)
gray_and_rgb = pytest.mark.parametrize("channel_count", [1, 3])


def assert_matches(actual, expected):
    assert np.abs(actual.astype(int) - expected).max() <= 1


@all_formats
@gray_and_rgb
@pytest.mark.parametrize("depth", [10, 12, 14])
def test_sensor_data_needs_a_declared_bit_depth(save, channel_count, depth):
    samples = get_samples(depth, channel_count)
    expected = EXPECTED[..., :channel_count]
    assert_matches(read_image(save(samples, depth)), expected)
    path = save(samples)
    with pytest.raises(InputError, match=f"{path.name}.*{depth}-bit data.*bit_depth={depth}"):
        open_images(path)
    assert_matches(next(open_images(path, bit_depth=depth).read(0, 1)), expected)
    with pytest.raises(InputError, match=f"{path.name}.*bit depth of 9"):
        open_images(path, bit_depth=9)


@all_formats
@gray_and_rgb
def test_full_range_16_bit_images_are_read(save, channel_count):
    expected = EXPECTED[..., :channel_count]
    assert_matches(read_image(save(get_samples(16, channel_count))), expected)
    assert_matches(read_image(save(get_samples(12, channel_count) << 4)), expected)
    assert_matches(read_image(save(get_samples(16, channel_count) // 3)), expected / 3)
    for dark in (expected // 20, expected * 0):
        assert_matches(read_image(save(dark.astype(np.uint16) * 257)), dark)


def test_conforming_sbit_chunk_does_not_rescale():
    assert_matches(read_image(save_png(get_samples(12, 3) << 4, 12)), EXPECTED)
    assert_matches(read_image(save_png(get_samples(12, 3) // 8 << 4, 12)), EXPECTED / 8)


@pytest.mark.parametrize("opaque", [4095, 65535])
@gray_and_rgb
def test_alpha_has_its_own_range(channel_count, opaque):
    samples = np.dstack([get_samples(12, channel_count), np.full((12, 16), opaque)])
    assert_matches(read_image(save_png(samples, 12)), EXPECTED[..., :channel_count])


def test_planar_color_is_decoded_or_rejected():
    planes = get_samples(12, 3).transpose(2, 0, 1)
    options = {"photometric": "rgb", "planarconfig": "separate"}
    assert_matches(read_image(save_tiff(planes, 12, **options)), EXPECTED)
    with pytest.raises(InputError, match=r"image\.tif.*data\.bit_depth=16"):
        read_image(save_tiff(planes, compression="zlib", **options))


@pytest.mark.parametrize("byteorder", "<>")
@pytest.mark.parametrize(("depth", "dtype"), [(8, "u1"), (12, "u2"), (16, "u2")])
def test_white_is_zero_is_inverted_once(depth, dtype, byteorder):
    samples = (2**depth - 1 - get_samples(depth, 1)).astype(dtype)
    path = save_tiff(samples, depth, photometric="miniswhite", byteorder=byteorder)
    assert_matches(read_image(path), EXPECTED[..., :1])


def test_packed_12_bit_samples_are_scaled():
    bits = np.unpackbits(get_samples(12, 1).astype(">u2").view(np.uint8), axis=2)[..., 4:]
    path = save_tiff(np.packbits(bits).reshape(12, 24))
    with tifffile.TiffFile(path, mode="r+") as file:
        file.pages[0].tags["BitsPerSample"].overwrite(12)
        file.pages[0].tags["ImageWidth"].overwrite(16)
    assert_matches(read_image(path), EXPECTED[..., :1])


@gray_and_rgb
@pytest.mark.parametrize("dtype", ["i1", "i2", "i4", "u4", "f2", "f4", "f8"])
def test_samples_without_a_range_name_their_type(dtype, channel_count):
    samples = (EXPECTED[..., :channel_count] // 2).astype(dtype)
    path = save_tiff(samples, photometric="rgb" if channel_count == 3 else None)
    sample_format = {"i": "signed", "u": "unsigned", "f": "floating-point"}[dtype[0]]
    with pytest.raises(InputError, match=f"{8 * int(dtype[1])}-bit {sample_format}"):
        open_images(path)


@gray_and_rgb
def test_orientation_applies_to_16_bit_images(channel_count):
    samples = get_samples(12, channel_count).squeeze()
    tifffile.imwrite("image.tif", samples, extratags=[(274, "H", 1, 6)])
    expected = np.rot90(EXPECTED[..., :channel_count], -1)
    assert_matches(read_image(Path("image.tif"), bit_depth=12), expected)


def test_transparent_gray_value_is_white():
    Image.fromarray(np.array([[1000, 32896]], np.uint16)).save("image.png", transparency=1000)
    assert read_image(Path("image.png"))[0, :, 0].tolist() == [255, 128]
