"""Decode image files to opaque 8-bit RGB, with their EXIF orientation applied."""

import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError

from advbench.errors import InputError, get_first_line
from advbench.images.bit_depth import describe_tiff_samples, needs_scaling, scale_to_8_bits
from advbench.images.structure import is_complete
from advbench.runtime.allocator import release_freed_memory

# A fixed list, because Pillow reads some other formats by starting a subprocess.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
SUFFIXES = frozenset(
    f".{suffix}"
    for suffix in (
        *("jpg", "jpeg", "jpe", "jfif", "png", "bmp", "gif", "tif", "tiff", "webp", "avif"),
        *("ppm", "pgm", "pbm", "heic", "heif", "hif"),
    )
)
# From this size, an image is converted in strips.
LARGE_IMAGE_PIXELS = 2**24
STRIP_PIXELS = 2**18
# What Pillow and its plugins raise for invalid files. RuntimeError is libavif's and libheif's.
PILLOW_ERRORS = (
    *(OSError, ValueError, SyntaxError, EOFError, RuntimeError, struct.error),
    Image.DecompressionBombError,
)


@contextmanager
def open_image(path: Path) -> Iterator[ImageFile.ImageFile]:
    """Read the header. Exceptions from inside the block propagate unchanged."""
    try:
        image = _open_with_plugin(path)
    except UnidentifiedImageError:
        raise InputError(f"cannot read {path}: {_explain_unidentified(path)}") from None
    except PILLOW_ERRORS as error:
        raise InputError(f"cannot read {path}: {get_first_line(error)}") from error
    with image:
        yield image


def validate_image_files(paths: Iterable[Path], bit_depth: int | None = None) -> None:
    """Raise `InputError` for a missing, truncated or unreadable file, before a run's work starts.

    A file is decoded only if its structure is inconclusive, or its bit depth must be inferred.
    """
    for path in paths:
        with open_image(path) as image:
            is_valid = not needs_scaling(image) and is_complete(path, image)
        if not is_valid:
            read_image(path, bit_depth)


def read_image(path: Path, bit_depth: int | None = None) -> np.ndarray:
    """uint8 (H, W, 3). `bit_depth` is the number of bits in use in a file with more than 8."""
    with open_image(path) as image:
        if needs_scaling(image):
            return to_rgb(
                scale_to_8_bits(path, image, partial(_decode_configured, path), bit_depth)
            )
        if image.height * image.width < LARGE_IMAGE_PIXELS:
            _load_upright(path, image)
            return to_rgb(image)
        pixels = _decode_large(path, image)
        image.close()
    release_freed_memory()
    return pixels


def to_rgb(image: Image.Image) -> np.ndarray:
    """Convert an image with at most 8 bits per sample."""
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def iter_strips(image: Image.Image) -> Iterator[tuple[slice, Image.Image]]:
    """Copies of consecutive rows of about STRIP_PIXELS pixels, each with its range of rows."""
    step = max(STRIP_PIXELS // image.width, 1)
    for top in range(0, image.height, step):
        bottom = min(top + step, image.height)
        yield slice(top, bottom), image.crop((0, top, image.width, bottom))


def _decode_large(path: Path, image: Image.Image) -> np.ndarray:
    """Convert and orient in strips, so that only Pillow's buffer and the result are allocated."""
    try:
        image.load()
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    except PILLOW_ERRORS as error:
        raise InputError(f"cannot read {path}: {get_first_line(error)}") from error
    is_transposed = orientation in (5, 6, 7, 8)
    height, width = image.size if is_transposed else (image.height, image.width)
    pixels = np.empty((height, width, 3), np.uint8)
    stored_view = pixels.swapaxes(0, 1) if is_transposed else pixels
    if orientation in (3, 4, 6, 7):
        stored_view = stored_view[::-1]
    if orientation in (2, 3, 7, 8):
        stored_view = stored_view[:, ::-1]
    for rows, strip in iter_strips(image):
        stored_view[rows] = to_rgb(strip)
    return pixels


def _open_with_plugin(path: Path) -> ImageFile.ImageFile:
    """Identify the format by content. pillow-heif is imported only if no other format matches."""
    try:
        return Image.open(path, formats=FORMATS)
    except UnidentifiedImageError:
        import pillow_heif

        # libheif applies the container's rotation, and the plugin resets the EXIF orientation.
        pillow_heif.register_heif_opener()
        return Image.open(path, formats=["HEIF"])


def _explain_unidentified(path: Path) -> str:
    if samples := describe_tiff_samples(path):
        return (
            f"it is damaged, or its layout of {samples} samples is unsupported; save it with "
            "unsigned samples of 8 or 16 bits"
        )
    has_supported_suffix = path.suffix.lower() in SUFFIXES
    cause = "it is damaged, or needs" if has_supported_suffix else "this file format needs"
    return f"{cause} converting to one of {', '.join(FORMATS)}, HEIF"


def _decode_configured(path: Path, configure: Callable[[ImageFile.ImageFile], None]) -> Image.Image:
    with open_image(path) as image:
        configure(image)
        _load_upright(path, image)
        return image.copy()


def _load_upright(path: Path, image: Image.Image) -> None:
    try:
        ImageOps.exif_transpose(image, in_place=True)
    except PILLOW_ERRORS as error:
        raise InputError(f"cannot read {path}: {get_first_line(error)}") from error
