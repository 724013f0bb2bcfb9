"""GIF's comment and XMP extensions. Pillow knows no XMP, and no comment after the last frame."""

from itertools import batched

from advbench.watermark.codec.data.metadata.record import Metadata, MetadataCollector

EXTENSION = b"!"
IMAGE = b","
COMMENT_HEADER = b"!\xfe"
XMP_HEADER = b"!\xff\x0bXMP DataXMP"
# XMP is not divided into sub-blocks. This leads a reader of sub-blocks to the terminator.
XMP_TRAILER = bytes([1, *range(255, -1, -1), 0])
SCREEN_DESCRIPTOR_END = 13
IMAGE_DESCRIPTOR_BYTES = 10


def collect_extensions(collector: MetadataCollector, content: bytes) -> None:
    offset = _find_first_block(content)
    while content.startswith((EXTENSION, IMAGE), offset):
        start_offset = offset
        if content.startswith(IMAGE, offset):
            offset += IMAGE_DESCRIPTOR_BYTES
            offset += _get_color_table_size(content[offset - 1 : offset]) + 1
        else:
            offset += 2
        sub_blocks = []
        while size := int.from_bytes(content[offset : offset + 1]):
            sub_blocks.append(content[offset + 1 : offset + 1 + size])
            offset += 1 + size
        offset += 1
        if content.startswith(COMMENT_HEADER, start_offset):
            collector.comments.append(b"".join(sub_blocks))
        elif content.startswith(XMP_HEADER, start_offset):
            packet = content[start_offset + len(XMP_HEADER) : offset]
            collector.xmp_packets.append(packet.partition(XMP_TRAILER[:3])[0])


def add_extensions(content: bytes, metadata: Metadata) -> bytes:
    """The GIF file `content`, with the comments and the XMP of `metadata` before its image."""
    extensions = b""
    for comment in metadata.comments:
        sub_blocks = [bytes([len(part), *part]) for part in batched(comment, 255, strict=False)]
        extensions += COMMENT_HEADER + b"".join(sub_blocks) + b"\0"
    if metadata.xmp:
        extensions += XMP_HEADER + metadata.xmp + XMP_TRAILER
    offset = _find_first_block(content)
    return b"GIF89a" + content[6:offset] + extensions + content[offset:]


def _find_first_block(content: bytes) -> int:
    return SCREEN_DESCRIPTOR_END + _get_color_table_size(content[10:11])


def _get_color_table_size(flags_byte: bytes) -> int:
    flags = int.from_bytes(flags_byte)
    return 3 * 2 ** ((flags & 7) + 1) if flags & 0x80 else 0
