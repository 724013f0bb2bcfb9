"""The publishable datasets of IPTC-IIM, and the Photoshop resource blocks that contain them."""

import struct

IIM_RESOURCE = 0x0404
XMP_RESOURCE = 0x0424
# The copyright flag and the copyright URL.
RIGHTS_RESOURCES = (0x040A, 0x040B)
DATASET_MARKER = 0x1C
# By record. Among those left out are the location (2:26, 2:27, 2:90 to 2:101), the image
# orientation (2:131), the unique document and owner IDs (2:187, 2:188) and the preview (2:202).
PUBLISHABLE_DATASETS = {
    1: {0, 90},  # Version and character set
    2: {
        *(0, 4, 5, 7, 10, 12, 15, 20, 22, 25),  # Version, title, categories and keywords
        *(30, 35, 37, 38, 40, 55, 60, 62, 63),  # Embargo, instructions and dates
        *(65, 70, 80, 85, 103, 105),  # Software, creator, job and headline
        *(110, 115, 116, 118, 120, 121, 122, 135),  # Credit, copyright, caption and language
    },
}


def filter_datasets(content: bytes) -> bytes:
    """The publishable IIM datasets in `content`, unchanged and in order."""
    datasets = []
    offset = 0
    while offset + 5 <= len(content) and content[offset] == DATASET_MARKER:
        record, number, length = struct.unpack_from(">BBH", content, offset + 1)
        value_offset = offset + 5
        if length & 0x8000:  # The other bits give the size of the actual length.
            value_offset += length & 0x7FFF
            length = int.from_bytes(content[offset + 5 : value_offset])
        end_offset = value_offset + length
        if end_offset <= len(content) and number in PUBLISHABLE_DATASETS.get(record, ()):
            datasets.append(content[offset:end_offset])
        offset = end_offset
    return b"".join(datasets)


def parse_resources(content: bytes) -> dict[int, bytes]:
    """Photoshop's image resources by ID."""
    resources = {}
    offset = 0
    while offset + 12 <= len(content):
        resource_id, name_length = struct.unpack_from(">HB", content, offset + 4)
        size_offset = offset + 6 + (name_length + 2) // 2 * 2
        size = int.from_bytes(content[size_offset : size_offset + 4])
        if content.startswith(b"8BIM", offset):
            resources[resource_id] = content[size_offset + 4 : size_offset + 4 + size]
        offset = size_offset + 4 + size + size % 2
    return resources


def serialize_resources(resources: dict[int, bytes]) -> bytes:
    return b"".join(
        struct.pack(">4sHHL", b"8BIM", resource_id, 0, len(value)) + value + bytes(len(value) % 2)
        for resource_id, value in sorted(resources.items())
    )
