"""Riscure's .trs trace sets."""

import struct
from functools import partial
from pathlib import Path

import numpy as np
import trsfile
from trsfile import Header

from advbench.errors import InputError
from advbench.sidechannel.data.dataset import Sliceable
from advbench.sidechannel.data.formats.lazy_arrays import LazyArray, NamedArrays
from advbench.sidechannel.data.formats.read_errors import ErrorTypes, translate_errors

# trsfile does not validate a header, and fails wherever a bad value is used.
TRSFILE_ERRORS: ErrorTypes = (
    ValueError,
    TypeError,
    LookupError,
    EOFError,
    OverflowError,
    NotImplementedError,
    struct.error,
)
LEGACY_PARAMETER = "LEGACY_DATA"
# Legacy files have one unnamed data block per trace. These tags may give a field's range in it.
LEGACY_FIELD_TAGS = {
    "input": (Header.INPUT_OFFSET, Header.INPUT_LENGTH),
    "output": (Header.OUTPUT_OFFSET, Header.OUTPUT_LENGTH),
    "key": (Header.KEY_OFFSET, Header.KEY_LENGTH),
}
PARAMETER_DTYPES = {
    "BYTE": "u1",
    "SHORT": "<i2",
    "INT": "<i4",
    "LONG": "<i8",
    "FLOAT": "<f4",
    "DOUBLE": "<f8",
    "BOOL": "u1",
    "STRING": "S1",
}


def list_trs_arrays(path: Path) -> NamedArrays:
    """The traces and each trace parameter. A record is a title, a data block and the samples.

    trsfile reads only the header: it reads samples from too low an offset where the named
    parameters do not fill the data block.
    """
    with (
        translate_errors(path, TRSFILE_ERRORS),
        trsfile.open(str(path), "r", ignore_unknown_tags=True) as file,
    ):
        headers = file.get_headers()
    trace_count = headers[Header.NUMBER_TRACES]
    sample_count = headers[Header.NUMBER_SAMPLES]
    title_bytes = headers.get(Header.TITLE_SPACE, 0)
    data_bytes = headers.get(Header.LENGTH_DATA, 0)
    if min(trace_count, sample_count) < 1 or min(title_bytes, data_bytes) < 0:
        raise InputError(f"{path} declares {trace_count} traces of {sample_count} samples")
    sample_dtype = np.dtype(headers[Header.SAMPLE_CODING].format).newbyteorder("<")
    record_bytes = title_bytes + data_bytes + sample_count * sample_dtype.itemsize
    # trsfile has checked that the records fill the rest of the file.
    header_bytes = path.stat().st_size - trace_count * record_bytes

    def open_field(offset: int, length: int, dtype: np.dtype) -> Sliceable:
        """`length` values per record, starting `offset` bytes after the title."""
        start = title_bytes + offset
        is_string = dtype.kind == "S"

        def read_rows(rows: slice) -> np.ndarray:
            records = np.memmap(path, np.uint8, "r", header_bytes, (trace_count, record_bytes))
            values = np.array(records[rows, start : start + length * dtype.itemsize])
            return values.view(f"S{length}" if is_string else dtype)

        return LazyArray((trace_count, 1 if is_string else length), read_rows)

    def open_parameter(name: str, offset: int, length: int, type_name: str) -> Sliceable:
        dtype = np.dtype(PARAMETER_DTYPES[type_name])
        if not 0 <= offset < offset + length * dtype.itemsize <= data_bytes:
            raise InputError(f"{path}: {name} lies outside the data block of {data_bytes} bytes")
        return open_field(offset, length, dtype)

    layouts = {
        name: (definition.offset, definition.length, definition.param_type.name)
        for name, definition in headers.get(Header.TRACE_PARAMETER_DEFINITIONS, {}).items()
    }
    if data_bytes and not layouts:
        layouts[LEGACY_PARAMETER] = (0, data_bytes, "BYTE")
    for name, (offset_tag, length_tag) in LEGACY_FIELD_TAGS.items():
        if LEGACY_PARAMETER in layouts and headers.get(length_tag):
            layouts[name] = (headers.get(offset_tag, 0), headers[length_tag], "BYTE")
    arrays: NamedArrays = {
        name: partial(open_parameter, name, *layout) for name, layout in layouts.items()
    }
    return arrays | {"traces": partial(open_field, data_bytes, sample_count, sample_dtype)}
