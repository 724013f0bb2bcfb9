"""The metadata of one image, independent of its file format."""

from dataclasses import dataclass, field
from typing import IO

from PIL.ExifTags import Base

from advbench.watermark.codec.data.metadata import exif, iptc
from advbench.watermark.codec.data.metadata.ifd import Directory, DirectoryReader
from advbench.watermark.codec.data.metadata.text import filter_comments
from advbench.watermark.codec.data.metadata.xmp import filter_packets


@dataclass(frozen=True)
class Metadata:
    """Publishable metadata. `resources` are Photoshop's, by ID, and include IPTC-IIM."""

    exif_fields: Directory
    byte_order: str
    xmp: bytes
    resources: dict[int, bytes]
    comments: list[bytes]
    png_text: list[tuple[str, str]]


@dataclass
class MetadataCollector:
    """Gathers the blocks of one file, which may be nested in each other, and filters them."""

    xmp_packets: list[bytes] = field(default_factory=list)
    comments: list[bytes] = field(default_factory=list)
    png_text: list[tuple[str, str]] = field(default_factory=list)
    _exif_fields: Directory = field(default_factory=dict)
    _byte_order: str = "<"
    _resources: dict[int, bytes] = field(default_factory=dict)

    def add_tiff(self, file: IO[bytes]) -> None:
        if (reader := DirectoryReader.open(file)) is None:
            return
        self._exif_fields |= exif.read_publishable_fields(reader)
        self._byte_order = reader.byte_order
        containers = exif.read_containers(reader)
        self.xmp_packets.append(containers.get(Base.XMLPacket, b""))
        self.add_resources(containers.get(Base.ImageResources, b""))
        self.add_iim(containers.get(Base.IPTCNAA, b""))

    def add_exif(self, block: bytes) -> None:
        self.add_tiff(exif.open_exif_block(block))

    def add_resources(self, content: bytes) -> None:
        resources = iptc.parse_resources(content)
        self._resources |= {key: resources[key] for key in iptc.RIGHTS_RESOURCES & resources.keys()}
        self.xmp_packets.append(resources.get(iptc.XMP_RESOURCE, b""))
        self.add_iim(resources.get(iptc.IIM_RESOURCE, b""))

    def add_iim(self, content: bytes) -> None:
        if content.startswith(b"8BIM"):
            self.add_resources(content)
        elif datasets := iptc.filter_datasets(content):
            self._resources[iptc.IIM_RESOURCE] = datasets

    def build_metadata(self) -> Metadata:
        return Metadata(
            exif_fields=self._exif_fields,
            byte_order=self._byte_order,
            xmp=filter_packets(self.xmp_packets),
            resources=self._resources,
            comments=filter_comments(self.comments),
            png_text=self.png_text,
        )
