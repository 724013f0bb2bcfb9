"""The JPEG segments that Pillow does not read or write in full."""

import hashlib
import struct
from collections import defaultdict
from itertools import batched

from advbench.watermark.codec.data.metadata.exif import EXIF_PREFIX
from advbench.watermark.codec.data.metadata.iptc import serialize_resources
from advbench.watermark.codec.data.metadata.record import Metadata, MetadataCollector
from advbench.watermark.codec.data.metadata.xmp import PACKET_TEMPLATE, RDF

APP1 = 0xFFE1
APP13 = 0xFFED
COMMENT = 0xFFFE
MAX_SEGMENT_BYTES = 65533
XMP_PREFIX = b"http://ns.adobe.com/xap/1.0/\0"
EXTENDED_XMP_PREFIX = b"http://ns.adobe.com/xmp/extension/\0"
PHOTOSHOP_PREFIX = b"Photoshop 3.0\0"
# After the prefix: the packet's MD5 in hex, its length, and this part's offset.
EXTENDED_XMP_HEADER = struct.Struct(">32sLL")
EXTENDED_XMP_REFERENCE = (
    f'<rdf:RDF xmlns:rdf="{RDF}"><rdf:Description rdf:about="" '
    'xmlns:xmpNote="http://ns.adobe.com/xmp/note/" xmpNote:HasExtendedXMP="{}"/></rdf:RDF>'
)


def collect_segments(collector: MetadataCollector, segments: list[tuple[str, bytes]]) -> None:
    """`segments` is the `applist` of a Pillow image."""

    def select_payloads(name: str, prefix: bytes) -> list[bytes]:
        return [
            content.removeprefix(prefix)
            for segment_name, content in segments
            if segment_name == name and content.startswith(prefix)
        ]

    collector.add_exif(b"".join(select_payloads("APP1", EXIF_PREFIX)))
    collector.add_resources(b"".join(select_payloads("APP13", PHOTOSHOP_PREFIX)))
    collector.comments += select_payloads("COM", b"")
    collector.xmp_packets += select_payloads("APP1", XMP_PREFIX)

    parts: dict[tuple[bytes, int], dict[int, bytes]] = defaultdict(dict)
    for payload in select_payloads("APP1", EXTENDED_XMP_PREFIX):
        if len(payload) > EXTENDED_XMP_HEADER.size:
            digest, length, offset = EXTENDED_XMP_HEADER.unpack_from(payload)
            parts[digest, length][offset] = payload[EXTENDED_XMP_HEADER.size :]
    for (_, length), parts_by_offset in parts.items():
        packet = b"".join(part for _, part in sorted(parts_by_offset.items()))
        if len(packet) == length:  # Editors that do not know extended XMP leave fragments of it.
            collector.xmp_packets.append(packet)


def serialize_segments(metadata: Metadata) -> bytes:
    """XMP, Photoshop resources and comments, for Pillow's `extra` option."""
    segments = [(APP1, payload) for payload in _split_xmp(metadata.xmp)]
    resources = serialize_resources(metadata.resources)
    for part in batched(resources, MAX_SEGMENT_BYTES - len(PHOTOSHOP_PREFIX), strict=False):
        segments.append((APP13, PHOTOSHOP_PREFIX + bytes(part)))
    segments += [(COMMENT, comment) for comment in metadata.comments]
    return b"".join(
        struct.pack(">HH", marker, len(payload) + 2) + payload for marker, payload in segments
    )


def _split_xmp(packet: bytes) -> list[bytes]:
    if len(XMP_PREFIX + packet) <= MAX_SEGMENT_BYTES:
        return [XMP_PREFIX + packet] if packet else []
    # An extended packet has no xpacket wrapper, which is the first and the last line.
    extension = packet[packet.index(b"\n") + 1 : packet.rindex(b"\n")]
    digest = hashlib.md5(extension, usedforsecurity=False).hexdigest().upper()
    payloads = [XMP_PREFIX + PACKET_TEMPLATE.format(EXTENDED_XMP_REFERENCE.format(digest)).encode()]
    part_size = MAX_SEGMENT_BYTES - len(EXTENDED_XMP_PREFIX) - EXTENDED_XMP_HEADER.size
    for offset in range(0, len(extension), part_size):
        header = EXTENDED_XMP_HEADER.pack(digest.encode(), len(extension), offset)
        payloads.append(EXTENDED_XMP_PREFIX + header + extension[offset : offset + part_size])
    return payloads
