"""The publishable fields of EXIF blocks and TIFF files."""

import struct
from io import BytesIO
from typing import IO

from PIL.ExifTags import IFD, Base

from advbench.watermark.codec.data.metadata.ifd import (
    Directory,
    DirectoryReader,
    serialize_directory,
)

EXIF_PREFIX = b"Exif\0\0"
# Orientation is absent, because the pixels of a copy are upright.
PUBLISHABLE_NAMES = frozenset(
    """
    Artist Copyright DocumentName PageName ImageDescription UserComment Software ProcessingSoftware
    XPTitle XPComment XPAuthor XPKeywords XPSubject Rating RatingPercent
    DateTime DateTimeOriginal DateTimeDigitized OffsetTime OffsetTimeOriginal OffsetTimeDigitized
    SubsecTime SubsecTimeOriginal SubsecTimeDigitized
    XResolution YResolution ResolutionUnit ColorSpace Gamma InteropIndex ExifVersion FlashPixVersion
    Make Model LensMake LensModel LensSpecification FocalLength FocalLengthIn35mmFilm
    FocalPlaneXResolution FocalPlaneYResolution FocalPlaneResolutionUnit DigitalZoomRatio
    ExposureTime ExposureProgram ExposureMode ExposureBiasValue ShutterSpeedValue BrightnessValue
    FNumber ApertureValue MaxApertureValue ISOSpeedRatings SensitivityType RecommendedExposureIndex
    MeteringMode LightSource Flash WhiteBalance SubjectDistance SubjectDistanceRange SensingMethod
    FileSource SceneType SceneCaptureType CustomRendered CompositeImage GainControl
    Contrast Saturation Sharpness ComponentsConfiguration YCbCrPositioning
    """.split()  # noqa: SIM905
)
# EXIF 3.0: the title, the photographer, the editor, and four kinds of software.
EXIF_3_CREDIT_TAGS = range(0xA436, 0xA43D)
PUBLISHABLE_TAGS = frozenset({*(Base[name] for name in PUBLISHABLE_NAMES), *EXIF_3_CREDIT_TAGS})
# These hold XMP, IPTC-IIM and Photoshop resources, which have filters of their own.
CONTAINER_TAGS = frozenset({Base.XMLPacket, Base.IPTCNAA, Base.ImageResources})


def read_publishable_fields(reader: DirectoryReader) -> Directory:
    """Of the first directory. The second one, which holds the thumbnail, is never read."""
    return _read_nested(reader, reader.first_offset, IFD.Exif, IFD.Interop)


def _read_nested(reader: DirectoryReader, offset: int, *pointer_tags: int) -> Directory:
    fields = reader.read_fields(offset, PUBLISHABLE_TAGS.union(pointer_tags[:1]))
    pointer = fields.pop(pointer_tags[0], None) if pointer_tags else None
    directory: Directory = {**fields}
    if pointer and (child := _read_nested(reader, int(pointer.words[0]), *pointer_tags[1:])):
        directory[pointer_tags[0]] = child
    return directory


def read_containers(reader: DirectoryReader) -> dict[int, bytes]:
    fields = reader.read_fields(reader.first_offset, CONTAINER_TAGS)
    return {tag: field.words.tobytes() for tag, field in fields.items()}


def open_exif_block(block: bytes) -> IO[bytes]:
    while block.startswith(EXIF_PREFIX):
        block = block.removeprefix(EXIF_PREFIX)
    return BytesIO(block)


def serialize_exif(directory: Directory, byte_order: str) -> bytes:
    header = (b"II" if byte_order == "<" else b"MM") + struct.pack(f"{byte_order}HL", 42, 8)
    return EXIF_PREFIX + header + serialize_directory(directory, byte_order, len(header))


def add_tiff_fields(file: IO[bytes], directory: Directory) -> None:
    """Append a first directory with the fields of `directory` to the classic TIFF in `file`."""
    reader = DirectoryReader.open(file)
    assert reader is not None
    merged = directory | reader.read_fields(reader.first_offset)
    file.write(bytes(file.seek(0, 2) % 2))
    offset = file.tell()
    file.write(serialize_directory(merged, reader.byte_order, offset))
    file.seek(4)
    file.write(struct.pack(f"{reader.byte_order}L", offset))
