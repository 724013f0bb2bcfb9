"""Checks that an image file is complete, from its structure and without decoding it."""

import mmap
import os
import re
import struct
from pathlib import Path
from typing import IO

from PIL import ExifTags, ImageFile, TiffImagePlugin

from advbench.errors import InputError

JPEG_END_MARKER = re.compile(b"\xff\xd9")
GIF_TRAILER = b"\x00;"
ZERO_PADDING = bytes(64)


def is_complete(path: Path, image: ImageFile.ImageFile) -> bool:
    """Whether the structure of a newly opened `image` shows that all of its data is present.

    False is inconclusive: a decoder must decide, since it tolerates a missing end marker.
    """
    file = image.fp
    if image.format == "WEBP":
        return True  # libwebp has validated the chunk sizes while opening it.
    if image.format in ("AVIF", "HEIF"):
        return _has_complete_boxes(path)
    if file is None:
        return False
    match image.format:
        case "JPEG" | "MPO":
            return _has_jpeg_end_marker(path, file)
        case "PNG":
            return _has_valid_checksums(image)
        case "GIF":
            return _read_tail(file, len(GIF_TRAILER)) == GIF_TRAILER
        case "TIFF":
            return _has_all_strips(image, path.stat().st_size)
    return False  # Decoding BMP or PPM is little more than a copy.


def _read_tail(file: IO[bytes], byte_count: int) -> bytes:
    size = file.seek(0, os.SEEK_END)
    file.seek(max(0, size - byte_count))
    return file.read()


def _has_jpeg_end_marker(path: Path, file: IO[bytes]) -> bool:
    """The marker cannot occur in entropy-coded data. A motion photo's video may follow it."""
    scan_offset = file.tell()  # Pillow stops after the header of the first scan.
    tail = _read_tail(file, len(ZERO_PADDING))
    if tail.endswith(JPEG_END_MARKER.pattern):
        return True
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if JPEG_END_MARKER.search(content, scan_offset):
            return True
    # An interrupted download leaves zero padding, and libjpeg would decode the zeros as image data.
    if tail == ZERO_PADDING:
        raise InputError(f"cannot read {path}: it is truncated and padded with zero bytes")
    return False


def _has_valid_checksums(image: ImageFile.ImageFile) -> bool:
    try:
        image.verify()
    except OSError, SyntaxError:
        return False
    return True


def _has_all_strips(image: ImageFile.ImageFile, file_size: int) -> bool:
    assert isinstance(image, TiffImagePlugin.TiffImageFile)
    tags = ExifTags.Base
    offsets = image.tag_v2.get(tags.StripOffsets) or image.tag_v2.get(tags.TileOffsets)
    sizes = image.tag_v2.get(tags.StripByteCounts) or image.tag_v2.get(tags.TileByteCounts)
    if not offsets or not sizes or len(offsets) != len(sizes):
        return False
    if not all(isinstance(value, int) for value in (*offsets, *sizes)):
        return False
    return all(offset + size <= file_size for offset, size in zip(offsets, sizes, strict=True))


def _has_complete_boxes(path: Path) -> bool:
    """Whether the top-level ISO BMFF boxes include the media data and end with the file."""
    file_size = path.stat().st_size
    offset = 0
    has_media_data = False
    with path.open("rb") as file:
        while offset + 8 <= file_size:
            file.seek(offset)
            size, box_type = struct.unpack(">I4s", file.read(8))
            if size == 1:
                size = int.from_bytes(file.read(8))
            if size < 8:
                return False
            has_media_data = has_media_data or box_type == b"mdat"
            offset += size
    return has_media_data and offset == file_size
