"""ChipWhisperer 7 projects: a Zarr 3 group, as a directory or in a zip archive."""

import math
import zlib
from functools import lru_cache, partial
from itertools import product
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import AliasPath, BaseModel, Field, NonNegativeInt, PositiveInt, ValidationError

from advbench.errors import InputError
from advbench.io.fingerprint import record_input
from advbench.io.hdf5 import MAX_COMPRESSION_RATIO
from advbench.sidechannel.data.dataset import Sliceable, check_size
from advbench.sidechannel.data.formats.lazy_arrays import LazyArray, NamedArrays, ProjectPath
from advbench.sidechannel.data.formats.read_errors import ZIP_ERRORS, ErrorTypes, translate_errors

METADATA_NAME = "zarr.json"
MAX_METADATA_BYTES = 2**20
MAX_CHUNK_COUNT = 2**22
# A chunk up to this size is cheap to allocate, however little of it is stored.
SMALL_CHUNK_BYTES = 2**24
# zarr's metadata parsers raise the first three; its codecs raise the others.
ZARR_ERRORS: ErrorTypes = (KeyError, TypeError, OverflowError, zlib.error, *ZIP_ERRORS)


class _Codec(BaseModel):
    """Only the Zarr specification's codecs: others, such as pickle, may run code."""

    name: Literal["bytes", "transpose", "blosc", "gzip", "zstd", "crc32c", "sharding_indexed"]
    codecs: list[_Codec] = Field([], validation_alias=AliasPath("configuration", "codecs"))
    index_codecs: list[_Codec] = Field(
        [], validation_alias=AliasPath("configuration", "index_codecs")
    )


class _ArrayMetadata(BaseModel):
    shape: list[NonNegativeInt] = Field(min_length=1)
    data_type: str = Field(pattern=r"^(bool|u?int(8|16|32|64)|float(16|32|64))$")
    chunk_shape: list[PositiveInt] = Field(
        validation_alias=AliasPath("chunk_grid", "configuration", "chunk_shape")
    )
    codecs: list[_Codec]


class _GroupMetadata(BaseModel):
    node_type: Literal["group"]
    attributes: dict[str, Any] = {}
    # The arrays are allocated in advance, and only this many rows are valid.
    row_count: NonNegativeInt | None = Field(None, validation_alias=AliasPath("attributes", "len"))


def list_zarr_arrays(root: ProjectPath) -> NamedArrays:
    """List the group's arrays, without those that the project marks as absent."""
    if isinstance(root, Path):
        record_input(root)
    group = _read_metadata(root / METADATA_NAME, _GroupMetadata)
    if group.row_count == 0:
        raise InputError(f"{root} is an empty project: its attribute len is 0")
    arrays: NamedArrays = {}
    for name in sorted(child.name for child in root.iterdir()):
        attributes = group.attributes.get(name)
        is_absent = isinstance(attributes, dict) and not attributes.get("exists", True)
        if not is_absent and (root / name / METADATA_NAME).is_file():
            arrays[name] = partial(_open_lazy_array, root / name, group.row_count)
    return arrays


def _read_metadata[Model: BaseModel](file: ProjectPath, model: type[Model]) -> Model:
    with translate_errors(file, ZIP_ERRORS), file.open("rb") as stream:
        content = stream.read(MAX_METADATA_BYTES + 1)
    if len(content) > MAX_METADATA_BYTES:
        raise InputError(f"{file} is over the limit of {MAX_METADATA_BYTES:,} bytes")
    try:
        return model.model_validate_json(content)
    except ValidationError as error:
        details = error.errors()[0]
        location = ".".join(map(str, details["loc"])) or "it may be truncated"
        raise InputError(
            f"{file} is corrupt or unsupported ({location}): {details['msg']}"
        ) from None


def _open_lazy_array(directory: ProjectPath, row_count: int | None) -> Sliceable:
    metadata = _read_metadata(directory / METADATA_NAME, _ArrayMetadata)
    row_count = row_count or metadata.shape[0]
    if row_count > metadata.shape[0]:
        raise InputError(f"{directory} has {metadata.shape[0]} rows, but len is {row_count}")
    shape = (row_count, *metadata.shape[1:])
    array = _open_zarr_array(directory)
    _check_chunks(directory, array, shape, metadata.chunk_shape)
    chunk_height = metadata.chunk_shape[0]

    # A saved project is often a single chunk, which zarr would read again for every batch.
    @lru_cache(maxsize=1)
    def read_chunk_row(start: int) -> np.ndarray:
        stop = min(start + chunk_height, row_count)
        with translate_errors(directory, ZARR_ERRORS):
            return array[start:stop]

    def read_rows(rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(row_count)
        offsets = range(start - start % chunk_height, stop, chunk_height)
        return np.concatenate(
            [read_chunk_row(offset)[max(start - offset, 0) : stop - offset] for offset in offsets]
        )

    return LazyArray(shape, read_rows)


def _open_zarr_array(directory: ProjectPath) -> Any:
    try:
        import zarr
        from zarr.storage import LocalStore, ZipStore
    except ModuleNotFoundError:
        raise InputError(
            f"reading {directory} needs zarr, from the extra `sidechannel`: "
            'pip install ".[sidechannel]"'
        ) from None
    with translate_errors(directory, ZARR_ERRORS):
        if isinstance(directory, Path):
            return zarr.open_array(LocalStore(directory, read_only=True), mode="r", zarr_format=3)
        store = ZipStore(str(directory.root.filename), mode="r")
        return zarr.open_array(store, path=directory.at, mode="r", zarr_format=3)


def _check_chunks(
    directory: ProjectPath, array: Any, shape: tuple[int, ...], chunk_shape: list[int]
) -> None:
    """Reject sizes that the stored bytes cannot account for, and missing chunks."""
    grid = [-(-size // chunk_size) for size, chunk_size in zip(shape, chunk_shape, strict=True)]
    if math.prod(grid) > MAX_CHUNK_COUNT:
        raise InputError(f"{directory} declares more than the limit of {MAX_CHUNK_COUNT:,} chunks")
    check_size((min(chunk_shape[0], shape[0]), *shape[1:]), f"a row of chunks of {directory}")
    if 0 in grid:
        return
    chunk_bytes = math.prod(chunk_shape) * array.dtype.itemsize
    # Zarr omits a chunk of zeros. That is plausible for a key, or for one fixed input.
    may_be_sparse = directory.name in ("keys", "key", "labels")
    may_be_empty = directory.name != "traces"
    missing_key = None
    has_chunks = False
    for coordinates in product(*map(range, grid)):
        key = array.metadata.encode_chunk_key(coordinates)
        if (stored_bytes := _get_stored_size(directory / key)) is None:
            missing_key = missing_key or key
        else:
            has_chunks = True
            if chunk_bytes > max(SMALL_CHUNK_BYTES, MAX_COMPRESSION_RATIO * stored_bytes):
                raise InputError(
                    f"{directory} declares chunks of {chunk_bytes:,} bytes, but {key} has "
                    f"{stored_bytes:,}"
                )
        if missing_key and not may_be_sparse and (has_chunks or not may_be_empty):
            raise InputError(
                f"{directory} lacks the chunk {missing_key}; was the project copied completely?"
            )


def _get_stored_size(chunk: ProjectPath) -> int | None:
    if not chunk.is_file():
        return None
    if isinstance(chunk, Path):
        return chunk.stat().st_size
    return chunk.root.getinfo(chunk.at).file_size
