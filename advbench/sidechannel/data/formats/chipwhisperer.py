"""ChipWhisperer projects before version 7 (.cwp), and zip archives of a project of any version."""

import re
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple
from zipfile import Path as ZipPath

from advbench.errors import InputError
from advbench.io.fingerprint import record_input
from advbench.sidechannel.data.dataset import Sliceable
from advbench.sidechannel.data.formats.lazy_arrays import (
    NamedArrays,
    PickledArrayError,
    ProjectPath,
    concatenate_lazily,
    open_archive,
    open_npy,
    open_zipped_npy,
)
from advbench.sidechannel.data.formats.read_errors import ZIP_ERRORS, translate_errors
from advbench.sidechannel.data.formats.zarr_project import METADATA_NAME, list_zarr_arrays

# knownkey.npy is omitted: it is a pickle, and keylist.npy has the same content.
ARRAY_NAMES = ("traces", "textin", "textout", "keylist")
MAX_CONFIG_CHARACTERS = 2**20


class _Segment(NamedTuple):
    """One capture of a project, with one file per array."""

    directory: ProjectPath
    prefix: str
    trace_count: int

    def get_file(self, array_name: str) -> ProjectPath:
        return self.directory / f"{self.prefix}{array_name}.npy"

    def open_array(self, array_name: str) -> Sliceable:
        file = self.get_file(array_name)
        return open_npy(file) if isinstance(file, Path) else open_zipped_npy(file.root, file.at)


def list_cwp_arrays(project: ProjectPath) -> NamedArrays:
    """The arrays that all enabled segments have, concatenated over the segments."""
    segments = _read_segments(project)
    arrays: NamedArrays = {}
    for name in ARRAY_NAMES:
        files = [segment.get_file(name) for segment in segments]
        for file in files:
            _record_file(file)
        if all(file.is_file() for file in files) and (name != "keylist" or _has_keys(segments)):
            arrays[name] = partial(_concatenate_segments, segments, name)
    return arrays


def list_zip_arrays(path: Path) -> NamedArrays:
    """The arrays of the only project in an archive: a .cwp file, or the outermost Zarr group."""
    root = ZipPath(open_archive(path))
    members = [name for name in root.root.namelist() if "__MACOSX" not in name]
    projects = [name for name in members if name.lower().endswith(".cwp")]
    if len(projects) == 1:
        return list_cwp_arrays(root / projects[0])
    if not projects:
        nodes = [name for name in members if name.rpartition("/")[2] == METADATA_NAME]
        depth = min((name.count("/") for name in nodes), default=0)
        projects = [name for name in nodes if name.count("/") == depth]
    if len(projects) != 1:
        raise InputError(
            f"{path} must contain one ChipWhisperer project (.cwp or Zarr), not {len(projects)}"
        )
    return list_zarr_arrays(root / projects[0].removesuffix(METADATA_NAME))


def _read_segments(project: ProjectPath) -> list[_Segment]:
    """The enabled, non-empty segments that `project` lists."""
    entries = _read_config(project)
    segments = []
    trace_files = set()
    for key, entry in entries.items():
        index = key.removeprefix("tracefile")
        if index == key or entries.get(f"enabled{index}", "true").lower() != "true":
            continue
        config_file = _resolve_entry(project, entry)
        _record_file(config_file)
        if not config_file.is_file():
            raise InputError(f"{project} lists {entry}, which is missing")
        config = _read_config(config_file)
        if "prefix" not in config or not re.fullmatch("[0-9]{1,18}", config.get("numtraces", "")):
            raise InputError(f"{config_file} lacks prefix or numTraces; is it truncated?")
        directory: Any = config_file.parent
        segment = _Segment(directory, config["prefix"], int(config["numtraces"]))
        trace_file = str(_resolve_entry(config_file, f"{segment.prefix}traces.npy"))
        if trace_file in trace_files:
            raise InputError(f"{project} lists {trace_file} twice")
        trace_files.add(trace_file)
        if segment.trace_count:
            segments.append(segment)
    if not segments:
        raise InputError(f"{project} lists no enabled traces")
    return segments


def _concatenate_segments(segments: list[_Segment], name: str) -> Sliceable:
    arrays = [segment.open_array(name) for segment in segments]
    for array, segment in zip(arrays, segments, strict=True):
        file = segment.get_file(name)
        row_count = array.shape[0] if array.shape else 0
        # More rows are valid: the array of traces is preallocated.
        if row_count < segment.trace_count:
            raise InputError(f"{file} has {row_count} rows, but numTraces is {segment.trace_count}")
        if array.shape[1:] != arrays[0].shape[1:]:
            raise InputError(f"{file} differs from the first segment in its row length")
    return concatenate_lazily(arrays, [segment.trace_count for segment in segments])


def _has_keys(segments: list[_Segment]) -> bool:
    """Without a key, ChipWhisperer saves an empty list, or a pickled None for each trace."""
    try:
        arrays = [segment.open_array("keylist") for segment in segments]
    except PickledArrayError:
        return False
    except InputError:
        return True  # The error is raised again if the keys are read.
    return all(0 not in array.shape for array in arrays)


def _record_file(file: ProjectPath) -> None:
    if isinstance(file, Path):
        record_input(file)


def _resolve_entry(config_file: ProjectPath, entry: str) -> ProjectPath:
    """Resolve a relative path. Projects are untrusted, so path traversal is an error."""
    path = PureWindowsPath(entry)  # It splits at slashes and backslashes.
    if path.anchor or ".." in path.parts:
        raise InputError(f"{config_file} refers to {entry}, outside its directory; move it inside")
    directory: Any = config_file.parent  # The stubs give a ZipPath's parent as PathLike.
    return directory.joinpath(*path.parts)


def _read_config(file: ProjectPath) -> dict[str, str]:
    """Read all keys into one dict: configparser rejects nested sections, and ours are unique."""
    # The author's name and the notes may be in any encoding, and are not needed.
    with (
        translate_errors(file, ZIP_ERRORS),
        file.open("r", encoding="utf-8-sig", errors="replace") as stream,
    ):
        text = stream.read(MAX_CONFIG_CHARACTERS + 1)
    if len(text) > MAX_CONFIG_CHARACTERS:
        raise InputError(f"{file} is over the limit of {MAX_CONFIG_CHARACTERS:,} characters")
    pairs = (line.split("=", 1) for line in text.splitlines() if "=" in line)
    return {key.strip().lower(): value.strip().strip("\"'") for key, value in pairs}
