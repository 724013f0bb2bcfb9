"""Conversion of images with more than 8 bits per sample to 8 bits.

Cameras store 10-, 12- or 14-bit samples in 16-bit files, often without declaring it. Scaled as
16-bit data they are nearly black, so the bit depth must be known before scaling.
"""

import struct
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageFile

from advbench.errors import InputError

TAGS = ExifTags.Base
SENSOR_BIT_DEPTHS = (8, 10, 12, 14)
# A sample of at least this value does not fit in 14 bits.
MIN_16_BIT_PEAK = 2**14
SAMPLE_FORMATS = {1: "unsigned", 2: "signed", 3: "floating-point"}
WHITE_IS_ZERO = 0
SEPARATE_PLANES = 2

# Decodes the file upright, after applying the argument to the image's header.
Decoder = Callable[[Callable[[ImageFile.ImageFile], None]], Image.Image]


def needs_scaling(image: ImageFile.ImageFile) -> bool:
    """Whether the samples are anything but unsigned integers of at most 8 bits."""
    if image.format == "TIFF":
        return _get_stored_depth(image) > 8 or _get_sample_format(image) != "unsigned"
    if image.format == "PPM" and image.tile[0].args == ("RGB", 65535):
        return image.tile[0].codec_name == "ppm"
    is_16_bit_png = image.format == "PNG" and ";16" in str(image.tile[0].args)
    return is_16_bit_png or image.mode.startswith(("I", "F"))


def scale_to_8_bits(
    path: Path, header: ImageFile.ImageFile, decode: Decoder, bit_depth: int | None
) -> Image.Image:
    """Decode an image that `needs_scaling`. `bit_depth` overrides what the file declares."""
    if _is_scaled_by_decoder(header):
        bit_depth = 16
    sample_format = _get_sample_format(header)
    stored_depth = _get_stored_depth(header)
    is_convertible = sample_format == "unsigned" and stored_depth <= 16
    is_wide_integer = header.mode == "I" and bit_depth is not None
    if not (is_convertible or is_wide_integer):
        raise InputError(
            f"cannot read {path}: its {stored_depth}-bit {sample_format} samples have no defined "
            "range; save it with unsigned samples of 8 or 16 bits"
        )
    if header.mode.startswith("I"):
        samples = np.asarray(decode(lambda image: None))[..., None]
    else:
        high_bytes = decode(_select_high_bytes)
        color_peak = np.asarray(high_bytes)[..., : _count_color_channels(header)].max()
        if bit_depth == 16 or (bit_depth is None and color_peak >= MIN_16_BIT_PEAK >> 8):
            return high_bytes
        low_bytes = _decode_low_bytes(path, header, decode)
        samples = np.asarray(high_bytes).astype(np.uint16) << 8 | low_bytes

    color_samples = samples[..., : _count_color_channels(header)]
    depth = bit_depth or _infer_bit_depth(path, header, color_samples)
    if color_samples.min() < 0 or color_samples.max() >= 2**depth:
        raise InputError(
            f"cannot read {path}: its samples range from {color_samples.min()} to "
            f"{color_samples.max()}, which does not fit a bit depth of {depth}"
        )
    full_scale = np.full(samples.shape[2], 2**depth - 1, np.float32)
    if samples[..., -1].max() >= 2**depth:  # Only an alpha channel can be wider.
        full_scale[-1] = 65535
    scaled = np.rint(samples * (255 / full_scale)).astype(np.uint8)
    if not header.mode.startswith("I"):
        return Image.frombytes(header.mode, scaled.shape[1::-1], scaled.tobytes())
    # Pillow inverts WhiteIsZero only up to 8 bits.
    if _get_tiff_tag(header, TAGS.PhotometricInterpretation) == WHITE_IS_ZERO:
        scaled = 255 - scaled
    image = Image.fromarray(scaled[..., 0])
    if "transparency" in header.info:
        image.putalpha(Image.fromarray(samples[..., 0] != header.info["transparency"]))
    return image


def describe_tiff_samples(path: Path) -> str | None:
    """Describe a TIFF's samples, such as "14-bit unsigned"; None if it has no readable tags."""
    tags = Image.Exif()
    with path.open("rb") as file:
        try:
            tags.load_from_fp(file)
        except SyntaxError, OSError, ValueError, OverflowError, struct.error:
            return None
        depths = np.ravel(tags.get(TAGS.BitsPerSample, ()))
        sample_formats = np.ravel(tags.get(TAGS.SampleFormat) or 1)
    if not len(depths):
        return None
    return f"{depths[0]}-bit {SAMPLE_FORMATS.get(sample_formats[0], 'complex')}"


def _is_scaled_by_decoder(header: ImageFile.ImageFile) -> bool:
    """Whether the decoder widens the samples from the file's declared maximum to 16 bits."""
    if header.format == "PPM" and header.tile[0].codec_name != "raw":
        return (header.tile[0].args or ())[-1] != 65535
    return header.format == "HEIF"


def _infer_bit_depth(path: Path, header: ImageFile.ImageFile, samples: np.ndarray) -> int:
    peak = int(samples.max())
    if (stored_depth := _get_stored_depth(header)) < 16:
        return stored_depth
    if peak >= MIN_16_BIT_PEAK:
        return 16
    # MaxSampleValue may also be the largest sample of this image, which is no bit depth.
    maximum = _get_tiff_tag(header, TAGS.MaxSampleValue)
    for declared_depth in range(8, 16):
        if peak <= 2**declared_depth - 1 == maximum:
            return declared_depth
    if not (samples % 257).any() or not (samples % 256).any():  # Widened from 8 bits.
        return 16
    if header.format == "PNG" and (depth := _read_significant_bits(path)):
        # PNG requires samples to be widened to 16 bits, which leaves the low bits of small values
        # zero. Some writers store them unscaled instead.
        if depth == 16 or peak >= 2**depth:
            return 16
        if (samples % 2 ** (16 - depth)).any():
            return depth
    depth = next(depth for depth in SENSOR_BIT_DEPTHS if peak < 2**depth)
    raise InputError(
        f"cannot read {path}: its bit depth is ambiguous. The largest of its 16-bit samples is "
        f"{peak}, so it holds {depth}-bit data or a very dark image; set data.bit_depth={depth} "
        "or data.bit_depth=16, or save it with 8 bits"
    )


def _select_high_bytes(image: ImageFile.ImageFile) -> None:
    """Pillow reduces 16-bit color to the high bytes, except in PPM, where it rounds."""
    if image.format == "PPM":
        image.tile = [image.tile[0]._replace(codec_name="raw", args="RGB;16B")]


def _decode_low_bytes(path: Path, header: ImageFile.ImageFile, decode: Decoder) -> np.ndarray:
    """Pillow has no 16-bit color mode, but yields the low bytes under the opposite byte order."""
    is_planar = _get_tiff_tag(header, TAGS.PlanarConfiguration) == SEPARATE_PLANES
    if is_planar and header.tile[0].codec_name == "libtiff":
        raise InputError(
            f"cannot read {path}: its 16-bit samples appear to have a bit depth of 14 or less, "
            "which is unsupported in compressed color planes; save it with 8 bits, or set "
            "data.bit_depth=16 if it is a very dark image"
        )
    if header.tile[0].args == "LA;16B":
        gray_alpha_bytes = decode(lambda image: _replace_raw_mode(image, lambda _: "RGBA"))
        return np.asarray(gray_alpha_bytes)[..., [1, 1, 1, 3]]
    opposite_byte_orders = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}

    def select_low_bytes(image: ImageFile.ImageFile) -> None:
        _select_high_bytes(image)
        _replace_raw_mode(image, lambda mode: mode[:-1] + opposite_byte_orders[mode[-1]])

    return np.asarray(decode(select_low_bytes))


def _replace_raw_mode(image: ImageFile.ImageFile, convert: Callable[[str], str]) -> None:
    for index, tile in enumerate(image.tile):
        if isinstance(tile.args, tuple):
            image.tile[index] = tile._replace(args=(convert(tile.args[0]), *tile.args[1:]))
        else:
            image.tile[index] = tile._replace(args=convert(str(tile.args)))


def _read_significant_bits(path: Path) -> int | None:
    """The first value of a PNG's sBIT chunk, which Pillow does not report."""
    with path.open("rb") as file:
        file.seek(8)
        while len(chunk_header := file.read(8)) == 8 and chunk_header[4:] != b"IDAT":
            if chunk_header[4:] == b"sBIT":
                return min(int.from_bytes(file.read(1)), 16)
            file.seek(int.from_bytes(chunk_header[:4]) + 4, 1)
    return None


def _count_color_channels(image: Image.Image) -> int:
    return 3 if image.mode == "RGBA" else len(image.getbands())


def _get_stored_depth(image: Image.Image) -> int:
    if image.format == "TIFF":
        return _get_tiff_tag(image, TAGS.BitsPerSample) or 1
    return 32 if image.mode == "F" else 16


def _get_sample_format(image: Image.Image) -> str:
    default = 3 if image.mode == "F" else 1
    return SAMPLE_FORMATS[_get_tiff_tag(image, TAGS.SampleFormat) or default]


def _get_tiff_tag(image: Image.Image, tag: int) -> int | None:
    """The tag's value for the first channel."""
    value = getattr(image, "tag_v2", {}).get(tag)
    return next(iter(value), None) if isinstance(value, tuple) else value
