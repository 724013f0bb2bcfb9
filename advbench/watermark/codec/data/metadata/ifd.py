"""Image file directories, the structure of EXIF and TIFF, with their values copied verbatim.

Pillow's own classes skip EXIF 3.0's UTF-8 strings, turn "©" into "?" and change the fields' types.
"""

import struct
from dataclasses import dataclass
from io import SEEK_END
from typing import IO, NamedTuple

import numpy as np

BYTE = 1
LONG = 4
UNDEFINED = 7
# For each field type: the bytes per integer, and the integers per value.
TYPE_LAYOUTS = {
    **dict.fromkeys((1, 2, 6, 7, 129), (1, 1)),
    **dict.fromkeys((3, 8), (2, 1)),
    **dict.fromkeys((4, 9, 11, 13), (4, 1)),
    **dict.fromkeys((5, 10), (4, 2)),
    **dict.fromkeys((12, 16, 17, 18), (8, 1)),
}
BYTE_ORDERS = {b"II": "<", b"MM": ">"}
BIGTIFF_VERSION = 43
MAX_ENTRY_COUNT = 0xFFFF


class Field(NamedTuple):
    """`words` holds the value's bit patterns as unsigned integers, in the source's byte order."""

    field_type: int
    words: np.ndarray


# A nested directory is the value of the tag that points to it.
type Directory = dict[int, Field | Directory]


@dataclass(frozen=True)
class DirectoryReader:
    """Reads the TIFF structure in `file`. Fields that lie outside the file are skipped."""

    file: IO[bytes]
    byte_order: str
    offset_format: str
    first_offset: int

    @classmethod
    def open(cls, file: IO[bytes]) -> DirectoryReader | None:
        """None if `file` has no TIFF header."""
        file.seek(0)
        header = file.read(16)
        byte_order = BYTE_ORDERS.get(header[:2])
        if byte_order is None or len(header) < 16:
            return None
        if struct.unpack_from(f"{byte_order}H", header, 2) == (BIGTIFF_VERSION,):
            return cls(file, byte_order, "Q", *struct.unpack_from(f"{byte_order}Q", header, 8))
        return cls(file, byte_order, "L", *struct.unpack_from(f"{byte_order}L", header, 4))

    def read_fields(self, offset: int, tags: frozenset[int] | None = None) -> dict[int, Field]:
        """The fields of the directory at `offset`, or only those among `tags`."""
        pointer = struct.Struct(self.byte_order + self.offset_format)
        counter = struct.Struct(self.byte_order + ("Q" if pointer.size == 8 else "H"))
        entry = struct.Struct(f"{self.byte_order}HH{self.offset_format}{pointer.size}s")
        if not (count_bytes := self._read_bytes(offset, counter.size)):
            return {}
        fields = {}
        for index in range(min(counter.unpack(count_bytes)[0], MAX_ENTRY_COUNT)):
            entry_offset = offset + counter.size + index * entry.size
            if not (entry_bytes := self._read_bytes(entry_offset, entry.size)):
                break
            tag, field_type, value_count, content = entry.unpack(entry_bytes)
            if field_type not in TYPE_LAYOUTS or (tags is not None and tag not in tags):
                continue
            word_size, words_per_value = TYPE_LAYOUTS[field_type]
            byte_count = value_count * word_size * words_per_value
            if byte_count > pointer.size:
                content = self._read_bytes(pointer.unpack(content)[0], byte_count)
            if content := content[:byte_count]:
                words = np.frombuffer(content, f"{self.byte_order}u{word_size}")
                fields[tag] = Field(field_type, words)
        return fields

    def _read_bytes(self, offset: int, byte_count: int) -> bytes:
        if offset + byte_count > self.file.seek(0, SEEK_END):
            return b""
        self.file.seek(offset)
        return self.file.read(byte_count)


def create_byte_field(field_type: int, content: bytes) -> Field:
    return Field(field_type, np.frombuffer(content, np.uint8))


def serialize_directory(directory: Directory, byte_order: str, offset: int) -> bytes:
    """`directory` followed by its values, for the even `offset` in a classic TIFF structure."""
    entries = struct.pack(f"{byte_order}H", len(directory))
    values = b""
    for tag, field in sorted(directory.items()):
        value_offset = offset + 2 + 12 * len(directory) + 4 + len(values)
        if isinstance(field, dict):
            entries += struct.pack(f"{byte_order}HHLL", tag, LONG, 1, value_offset)
            values += serialize_directory(field, byte_order, value_offset)
            continue
        word_size, words_per_value = TYPE_LAYOUTS[field.field_type]
        content = field.words.astype(f"{byte_order}u{word_size}").tobytes()
        if len(content) > 4:
            values += content + bytes(len(content) % 2)
            content = struct.pack(f"{byte_order}L", value_offset)
        value_count = len(field.words) // words_per_value
        entries += struct.pack(f"{byte_order}HHL4s", tag, field.field_type, value_count, content)
    return entries + bytes(4) + values
