"""Arrays on disk that are read one slice at a time, including .npy files in zip archives."""

import shutil
import tempfile
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile
from zipfile import Path as ZipPath

import numpy as np

from advbench.errors import InputError
from advbench.sidechannel.data.dataset import Sliceable, load_array
from advbench.sidechannel.data.formats.read_errors import ZIP_ERRORS, ErrorTypes, translate_errors

type ArrayOpener = Callable[[], Sliceable]
# What each format's reader returns. Only the arrays that are used get opened.
type NamedArrays = dict[str, ArrayOpener]
type ProjectPath = Path | ZipPath

MAX_EXTRACTED_BYTES = 2**36
# NumPy parses the header as a Python literal.
NPY_ERRORS: ErrorTypes = (ValueError, TypeError, OverflowError, SyntaxError, TokenError)


@dataclass(frozen=True)
class LazyArray:
    """A `Sliceable` that calls `read_rows` for each slice.

    Attributes:
        channel_unit: For an oscilloscope export, whose columns are already read as traces, the
            unit of the first ("" if unknown). None for any other array.
        dropped_rows: The numbers of leading and trailing rows of an export that had no sample.
    """

    shape: tuple[int, ...]
    read_rows: Callable[[slice], np.ndarray]
    channel_unit: str | None = None
    dropped_rows: tuple[int, int] = (0, 0)

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self.read_rows(rows)


class TemporaryArrayFile:
    """A `path` that is deleted when this object is garbage-collected."""

    def __init__(self) -> None:
        directory = tempfile.mkdtemp(prefix="advbench-")
        self.path = Path(directory, "array")
        weakref.finalize(self, shutil.rmtree, directory, ignore_errors=True)


class PickledArrayError(InputError):
    """The array holds Python objects, which are never loaded."""


def open_npy(file: Path | TemporaryArrayFile, source: str | None = None) -> Sliceable:
    """Open a .npy file. `source` names a temporary file in errors."""
    source = source or str(file)

    def map_file() -> np.ndarray:
        path = file if isinstance(file, Path) else file.path
        with translate_errors(source, NPY_ERRORS):
            try:
                return np.lib.format.open_memmap(path, mode="r")
            except ValueError as error:
                if "Python objects" not in str(error):
                    raise
        raise PickledArrayError(f"{source} holds pickled objects, which could run code")

    # Each read maps the file again; otherwise the pages that were read would stay resident.
    return LazyArray(map_file().shape, lambda rows: np.array(map_file()[rows]))


def open_archive(path: Path) -> ZipFile:
    """Open a zip archive whose extracted size is bounded."""
    with translate_errors(path, ZIP_ERRORS):
        archive = ZipFile(path)
    # zipfile decompresses the other methods in memory, without a bound.
    if {member.compress_type for member in archive.infolist()} - {ZIP_STORED, ZIP_DEFLATED}:
        raise InputError(f"{path} uses a compression other than deflate; extract it first")
    if (size := sum(member.file_size for member in archive.infolist())) > MAX_EXTRACTED_BYTES:
        raise InputError(
            f"{path} extracts to {size:,} bytes, and the limit is {MAX_EXTRACTED_BYTES:,}; "
            "extract it first"
        )
    return archive


def open_zipped_npy(archive: ZipFile, member: str) -> Sliceable:
    """Extract and open `member`. Its name is never used as a path, which prevents traversal."""
    source = f"{member} in {archive.filename}"
    file = TemporaryArrayFile()
    size = archive.getinfo(member).file_size
    if size > (free_bytes := shutil.disk_usage(file.path.parent).free):
        raise InputError(
            f"{source} extracts to {size:,} bytes, and the temporary directory has {free_bytes:,} "
            "free; extract it first"
        )
    with (
        translate_errors(source, ZIP_ERRORS),
        archive.open(member) as compressed,
        file.path.open("wb") as extracted,
    ):
        shutil.copyfileobj(compressed, extracted)
    return open_npy(file, source)


def transpose_traces(array: Sliceable, source: Path) -> Sliceable:
    """Load and transpose a matrix, unless its columns are already read as traces."""
    if len(array.shape) != 2 or getattr(array, "channel_unit", None) is not None:
        return array
    return load_array(array, f"{source}, to be transposed,").T


def concatenate_lazily(arrays: Sequence[Sliceable], row_counts: Sequence[int]) -> Sliceable:
    """Concatenate the first `row_counts[i]` rows of each `arrays[i]`."""
    offsets = np.cumsum([0, *row_counts]).tolist()

    def read_rows(rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(offsets[-1])
        chunks = [
            array[max(start - offset, 0) : min(stop - offset, count)]
            for array, offset, count in zip(arrays, offsets, row_counts, strict=False)
            if offset < stop and start < offset + count
        ]
        return np.concatenate(chunks)

    return LazyArray((offsets[-1], *arrays[0].shape[1:]), read_rows)
