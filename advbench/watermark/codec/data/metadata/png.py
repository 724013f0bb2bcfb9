"""PNG's text chunks, and the metadata blocks that are stored in them."""

import re
import struct
from contextlib import suppress
from typing import IO

from PIL.PngImagePlugin import PngInfo, PngStream, iTXt

from advbench.watermark.codec.data.metadata.exif import PUBLISHABLE_NAMES
from advbench.watermark.codec.data.metadata.iptc import serialize_resources
from advbench.watermark.codec.data.metadata.jpeg import PHOTOSHOP_PREFIX, XMP_PREFIX
from advbench.watermark.codec.data.metadata.record import Metadata, MetadataCollector
from advbench.watermark.codec.data.metadata.text import is_private_name, remove_embedded_images

SIGNATURE_BYTES = 8
CRC_BYTES = 4
XMP_KEYWORD = "XML:com.adobe.xmp"
RAW_PROFILE_PREFIX = "Raw profile type "
# ImageMagick and libvips also copy each EXIF field into a text chunk of its own.
EXIF_KEYWORD = re.compile(r"(?:exif|exifEX|tiff|aux):(.*)|exif-ifd\d-(.*)", re.IGNORECASE)


def collect_chunks(collector: MetadataCollector, file: IO[bytes]) -> None:
    """Reads the chunks on both sides of the pixel data, without decoding it."""
    file.seek(SIGNATURE_BYTES)
    stream = PngStream(file)
    # Viewers accept a file that ends without its IEND chunk.
    with suppress(struct.error, SyntaxError):
        while (chunk := stream.read())[0] != b"IEND":
            chunk_type, offset, length = chunk
            if chunk_type == b"eXIf":
                collector.add_exif(file.read(length))
            elif chunk_type in (b"tEXt", b"zTXt", b"iTXt"):
                stream.call(chunk_type, offset, length)
                if stream.im_text:
                    _collect_text(collector, *stream.im_text.popitem())
            file.seek(offset + length + CRC_BYTES)


def _collect_text(collector: MetadataCollector, keyword: str, text: str) -> None:
    if keyword in (XMP_KEYWORD, "xmp"):
        collector.xmp_packets.append(text.encode("utf-8" if isinstance(text, iTXt) else "latin-1"))
    elif keyword.lower() == "exif":
        collector.add_exif(text.encode("latin-1", "replace"))
    elif keyword.startswith(RAW_PROFILE_PREFIX):
        _collect_profile(collector, keyword.removeprefix(RAW_PROFILE_PREFIX).lower(), text)
    elif _is_publishable(keyword):
        filtered = remove_embedded_images(text)
        if isinstance(text, iTXt):
            filtered = iTXt(filtered, text.lang, text.tkey)  # type: ignore[arg-type]
        collector.png_text.append((keyword, filtered))


def _is_publishable(keyword: str) -> bool:
    if match := EXIF_KEYWORD.fullmatch(keyword):
        return (match[1] or match[2]) in PUBLISHABLE_NAMES
    return 0 < len(keyword) < 80 and not is_private_name(keyword)


def _collect_profile(collector: MetadataCollector, profile_type: str, text: str) -> None:
    """A raw profile is ImageMagick's: a line with its name, one with its length, and hex."""
    try:
        content = bytes.fromhex("".join(text.split("\n")[3:]))
    except ValueError:
        return
    if profile_type == "xmp" or content.startswith(XMP_PREFIX):
        collector.xmp_packets.append(content.removeprefix(XMP_PREFIX))
    elif profile_type in ("exif", "app1"):
        collector.add_exif(content)
    elif profile_type in ("iptc", "8bim", "app13"):
        collector.add_iim(content.removeprefix(PHOTOSHOP_PREFIX))


def create_png_info(metadata: Metadata) -> PngInfo:
    info = PngInfo()
    for keyword, text in metadata.png_text:
        info.add_text(keyword, text)
    if metadata.xmp:
        info.add_itxt(XMP_KEYWORD, metadata.xmp)
    if content := serialize_resources(metadata.resources):
        lines = content.hex("\n", -36)
        info.add_text(f"{RAW_PROFILE_PREFIX}iptc", f"\niptc\n{len(content):8}\n{lines}\n", zip=True)
    return info
