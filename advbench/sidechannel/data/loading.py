"""Open a trace set: detect the format at a path, and find the traces and each field in it."""

import os
from functools import partial
from pathlib import Path
from typing import Literal, Protocol

import numpy as np

from advbench.errors import ConfigError, InputError, check_argument, suggest_name
from advbench.io.fingerprint import record_directory, record_input
from advbench.sidechannel.data.dataset import (
    Sliceable,
    TraceSet,
    build_missing_array_error,
    join_names,
)
from advbench.sidechannel.data.formats import array_files, chipwhisperer, file_sequence, riscure
from advbench.sidechannel.data.formats.csv_table import TextFile
from advbench.sidechannel.data.formats.hex_text import decode_hex_strings, read_hex_file
from advbench.sidechannel.data.formats.lazy_arrays import (
    ArrayOpener,
    NamedArrays,
    open_npy,
    transpose_traces,
)
from advbench.sidechannel.data.formats.oscilloscope import open_trace_array
from advbench.sidechannel.data.formats.read_errors import ContentError
from advbench.sidechannel.data.formats.zarr_project import METADATA_NAME, list_zarr_arrays

# Files of one array. The other arrays of the trace set are sibling files.
ARRAY_SUFFIXES = (".npy", ".csv", ".tsv", ".txt", ".hex")
# Files of a complete trace set.
CONTAINER_READERS = {
    **dict.fromkeys((".h5", ".hdf5", ".ets"), array_files.list_hdf5_arrays),
    ".npz": array_files.list_npz_arrays,
    ".mat": array_files.list_mat_arrays,
    ".trs": riscure.list_trs_arrays,
    ".cwp": chipwhisperer.list_cwp_arrays,
    ".zip": chipwhisperer.list_zip_arrays,
}
DEFAULT_NAMES = {
    "traces": ("traces", "trace", "samples", "waves"),
    "inputs": ("inputs", "input", "plaintext", "plaintexts", "plain", "textin", "legacy_data"),
    "labels": ("labels", "label"),
    "keys": ("keys", "key", "keylist"),
}
HEX_COLUMN_NAMES = {"inputs": (*DEFAULT_NAMES["inputs"], "pt"), "keys": DEFAULT_NAMES["keys"]}


class Simulator(Protocol):
    """A source of traces that needs no file, such as `MlpSimulator`."""

    def capture(self, limit: int | None, window: list[int] | None) -> TraceSet: ...


class _ArrayNotFoundError(ConfigError):
    """A name from the config matches neither an array nor a file."""


class _DeferredErrorArray:
    """An array that failed to open, and raises that error when it is used."""

    def __init__(self, error: InputError) -> None:
        self._error = error

    @property
    def shape(self) -> tuple[int, ...]:
        raise self._error

    def __getitem__(self, rows: slice) -> np.ndarray:
        raise self._error


def open_traces(
    path: Path | str | None = None,
    *,
    limit: int | None = None,
    window: list[int] | None = None,
    traces: str | None = None,
    inputs: str | None = None,
    labels: str | None = None,
    keys: str | None = None,
    split: Literal["attack", "profiling"] = "attack",
    transpose: bool = False,
    simulator: Simulator | None = None,
) -> TraceSet:
    """Open the trace set at `path`, or capture one from `simulator` if `path` is None.

    Args:
        path: A file or a directory.
        limit: Keep only this many leading traces.
        window: Keep only the samples [start, stop).
        traces: As `inputs`; or a channel of an oscilloscope export, a glob pattern of files with
            one trace each, or PATTERN:CHANNEL.
        inputs: The name of an array at `path`, or the path of a file with one array. None tries
            the default names, and "false" ignores the array.
        labels: As `inputs`.
        keys: As `inputs`.
        split: The group to read from an ASCAD file.
        transpose: Whether the traces are stored as columns.
        simulator: The source of traces when there is no `path`.
    """
    if path is None:
        if simulator is None:
            raise ConfigError("path", "name a file or a directory of traces")
        return simulator.capture(limit, window)
    path = Path(os.path.expanduser(path))
    check_argument(path.exists(), "path", f"{path} does not exist")
    other_split = "profiling_traces/" if split == "attack" else "attack_traces/"
    arrays = {
        name: opener
        for name, opener in _list_arrays(path).items()
        if not name.lower().startswith(other_split)
    }
    trace_array = _find_traces(traces, arrays, path, transpose)
    input_array = _open_field("inputs", inputs, arrays, path)
    label_array = _open_field("labels", labels, arrays, path)
    key_array = _open_field("keys", keys, arrays, path)
    if trace_array is None:
        raise build_missing_array_error(path, "traces", arrays)
    if transpose:
        trace_array = transpose_traces(trace_array, path)
    class_names = None
    if isinstance(label_array, array_files.Hdf5Array):
        class_names = label_array.read_class_names()
    return TraceSet(
        trace_array,
        inputs=input_array,
        labels=label_array,
        keys=key_array,
        class_names=class_names,
        source=str(path),
        limit=limit,
        window=window,
        array_names=list(arrays),
    )


def _list_arrays(path: Path) -> NamedArrays:
    """The arrays in a container, or else the array files in or beside `path`."""
    if path.name == METADATA_NAME:
        return list_zarr_arrays(path.parent)
    if (path / METADATA_NAME).is_file():
        return list_zarr_arrays(path)
    suffixes = [*CONTAINER_READERS, *ARRAY_SUFFIXES]
    if path.is_file() and not _has_array_suffix(path):
        if path.suffix.lower() not in CONTAINER_READERS:
            raise InputError(f"{path}: unknown format; use {', '.join(suffixes)}")
        record_input(path)
        return CONTAINER_READERS[path.suffix.lower()](path)

    files = sorted(filter(Path.is_file, _get_directory(path).glob("[!.]*")))
    arrays = {file.name: _make_opener(file) for file in files if _has_array_suffix(file)}
    if not path.is_dir():
        return arrays
    record_directory(path, [*ARRAY_SUFFIXES, *CONTAINER_READERS, METADATA_NAME])
    containers = [file for file in files if file.suffix.lower() in CONTAINER_READERS]
    if not containers and not arrays:
        containers = sorted([*path.glob("*/*.cwp"), *path.glob(f"*/{METADATA_NAME}")])
    if not containers or any(_get_base_name(name) in DEFAULT_NAMES["traces"] for name in arrays):
        return arrays
    if len(containers) > 1:
        names = join_names(str(file.relative_to(path)) for file in containers)
        raise ConfigError("path", f"{path} contains several trace sets; choose one of {names}")
    return _list_arrays(containers[0])


def _find_traces(
    name: str | None, arrays: NamedArrays, path: Path, transpose: bool
) -> Sliceable | None:
    """Open `name` as a glob pattern, an array, or a channel of one file or of numbered files."""
    file_names = list(filter(_has_array_suffix, arrays))
    if name is not None and "*" in name:
        pattern, _, channel = name.partition(":")
        directory = _get_directory(path)
        record_directory(directory, ARRAY_SUFFIXES)
        matches = file_sequence.find_matching_files(directory, file_names, pattern)
        return file_sequence.open_sequence(directory, matches, arrays, channel or None)

    implied_name = None
    if _is_array_file(path):
        implied_name = path.name
    elif len(arrays) == 1:
        [implied_name] = arrays
    try:
        if opener := _find_array("traces", name or implied_name, arrays, path):
            return open_trace_array(opener, transpose=transpose)
    except _ArrayNotFoundError:
        # `name` may be a channel.
        if implied_name in file_names and isinstance(arrays[implied_name], TextFile):
            return open_trace_array(arrays[implied_name], name)
        if _is_array_file(path) or not file_sequence.find_numbered_files(path, file_names):
            raise
    if name == "false" or not (sequence := file_sequence.find_numbered_files(path, file_names)):
        return None
    return file_sequence.open_sequence(path, sequence, arrays, name)


def _find_array(role: str, name: str | None, arrays: NamedArrays, path: Path) -> ArrayOpener | None:
    """Look up `name`, with or without its groups and suffix, or else the role's default names."""
    if name == "false":
        return None
    if name in arrays:
        _record_siblings(path, [name])
        return arrays[name]
    for candidate in DEFAULT_NAMES[role] if name is None else [name.lower().lstrip("/")]:
        matches = [key for key in arrays if candidate in (_get_base_name(key), key.lower())]
        check_argument(len(matches) < 2, role, f"choose one of {', '.join(matches)}")
        # A name without a match may be the secret key itself, which must not be stored.
        if matches or name is None:
            stems = (candidate, candidate.capitalize(), candidate.upper())
            variants = [stem + suffix for stem in stems for suffix in ARRAY_SUFFIXES]
            _record_siblings(path, matches + variants)
        if matches:
            return arrays[matches[0]]
    if name is None:
        return None
    file = Path(os.path.expanduser(name))
    if _is_array_file(file):
        record_input(file)
        return _make_opener(file)
    if role == "keys":
        raise _ArrayNotFoundError(
            role,
            f"{path} has no such array, nor is it a file; save the key in a text file, as hex, "
            f"and name that file. Found: {join_names(arrays)}",
        )
    problem = f"{path} has no {name}, nor is it a file; {suggest_name(name, arrays)}"
    raise _ArrayNotFoundError(role, problem)


def _open_field(role: str, name: str | None, arrays: NamedArrays, path: Path) -> Sliceable | None:
    """Open a field. For an array found by a default name, errors are deferred until it is read."""
    if (opener := _find_array(role, name, arrays, path)) is None:
        return None
    try:
        return opener() if role == "labels" else _open_numbers_or_hex(role, opener, path)
    except InputError as error:
        if role == "keys" and isinstance(error, ContentError):
            message = error.redacted
        elif name is None:
            message = str(error)
        else:
            raise
    # Outside the handler, so that no exception that quotes a key is chained to this one.
    if name is not None:
        raise InputError(message)
    return _DeferredErrorArray(InputError(f"{message} (data.{role}=false ignores it)"))


def _open_numbers_or_hex(role: str, opener: ArrayOpener, path: Path) -> Sliceable:
    if not isinstance(opener, TextFile):
        return decode_hex_strings(opener(), f"{path}: the array of {role}")
    decoded = read_hex_file(opener.path, HEX_COLUMN_NAMES[role])
    return opener() if decoded is None else decoded


def _record_siblings(path: Path, names: list[str]) -> None:
    """Add files beside an array file to the fingerprint, whether or not they exist."""
    if _is_array_file(path):
        for name in names:
            if not (path.parent / name).is_dir():
                record_input(path.parent / name)


def _make_opener(file: Path) -> ArrayOpener:
    return partial(open_npy, file) if file.suffix.lower() == ".npy" else TextFile(file)


def _get_directory(path: Path) -> Path:
    return path if path.is_dir() else path.parent


def _get_base_name(array_name: str) -> str:
    """The name in lower case, without HDF5 groups or an array file's suffix."""
    path = Path(array_name.lower())
    return path.stem if _has_array_suffix(path) else path.name


def _has_array_suffix(path: Path | str) -> bool:
    return Path(path).suffix.lower() in ARRAY_SUFFIXES


def _is_array_file(path: Path) -> bool:
    return path.is_file() and _has_array_suffix(path)
