"""Reading the publishable metadata of an image file, and writing an image with it."""

from pathlib import Path
from typing import Any

from PIL import Image
from PIL.AvifImagePlugin import AvifImageFile
from PIL.ExifTags import Base
from PIL.JpegImagePlugin import JpegImageFile

from advbench.watermark.codec.data.metadata import exif, gif, iptc, jpeg, png
from advbench.watermark.codec.data.metadata.ifd import BYTE, UNDEFINED, Directory, create_byte_field
from advbench.watermark.codec.data.metadata.record import Metadata, MetadataCollector


def read_metadata(image: Image.Image, path: Path) -> Metadata:
    """`image` is the file `path`, opened. Its pixels are not decoded."""
    collector = MetadataCollector()
    if isinstance(image, JpegImageFile):
        jpeg.collect_segments(collector, image.applist)
    elif image.format == "GIF":
        gif.collect_extensions(collector, path.read_bytes())
    elif image.format == "PNG":
        with path.open("rb") as file:
            png.collect_chunks(collector, file)
    elif image.format == "TIFF":
        with path.open("rb") as file:
            collector.add_tiff(file)
    else:
        collector.add_exif(_get_exif_block(image))
        collector.xmp_packets.append(image.info.get("xmp") or b"")
        for item in image.info.get("metadata", ()):  # HEIF's other items
            if item["type"] == "iptc":
                collector.add_iim(item["data"])
    return collector.build_metadata()


def _get_exif_block(image: Image.Image) -> bytes:
    if isinstance(image, AvifImageFile):
        # To add the container's rotation, Pillow rewrites `info["exif"]` and turns "©" into "?".
        _size, _frame_count, _mode, _profile, block, *_ = image._decoder.get_info()
        return block or b""
    return image.info.get("exif") or b""


def save_image(
    image: Image.Image, path: Path, file_format: str, metadata: Metadata, options: dict[str, Any]
) -> None:
    """`options` are those of Pillow's encoder for `file_format`."""
    fields = metadata.exif_fields
    if file_format not in ("JPEG", "PNG"):
        fields = fields | _create_resource_fields(metadata.resources)
    options = dict(options)
    if fields and file_format != "TIFF":
        options["exif"] = exif.serialize_exif(fields, metadata.byte_order)
    if file_format == "JPEG":
        options["extra"] = jpeg.serialize_segments(metadata)
    elif file_format == "PNG":
        options["pnginfo"] = png.create_png_info(metadata)
    elif metadata.xmp and file_format == "TIFF":
        fields[Base.XMLPacket] = create_byte_field(BYTE, metadata.xmp)
    elif metadata.xmp:
        options["xmp"] = metadata.xmp

    image.save(path, file_format, **options)
    if file_format == "TIFF" and fields:
        with path.open("r+b") as file:
            exif.add_tiff_fields(file, fields)
    elif file_format == "GIF":
        path.write_bytes(gif.add_extensions(path.read_bytes(), metadata))


def _create_resource_fields(resources: dict[int, bytes]) -> Directory:
    """For the formats that have no block of their own for IPTC-IIM and Photoshop's resources."""
    fields: Directory = {}
    other_resources = dict(resources)
    if datasets := other_resources.pop(iptc.IIM_RESOURCE, None):
        fields[Base.IPTCNAA] = create_byte_field(UNDEFINED, datasets)
    if content := iptc.serialize_resources(other_resources):
        fields[Base.ImageResources] = create_byte_field(BYTE, content)
    return fields
