"""A directory with one numbered file per trace."""

import re
from collections import defaultdict
from collections.abc import Sequence
from fnmatch import fnmatchcase
from itertools import pairwise
from pathlib import Path

import numpy as np

from advbench.errors import ConfigError, InputError, check_argument
from advbench.sidechannel.data.dataset import MAX_SAMPLES, Sliceable
from advbench.sidechannel.data.formats.lazy_arrays import LazyArray, NamedArrays, TemporaryArrayFile
from advbench.sidechannel.data.formats.oscilloscope import open_trace_array

_DIGITS = re.compile("[0-9]+")
_PATTERN_ADVICE = "give a pattern, such as 'C1*.csv', to read its matches in numeric order"


def find_numbered_files(directory: Path, names: Sequence[str]) -> list[str]:
    """The `names` that differ only in one counter, in its order; empty if there are none.

    Inputs are paired with traces by this order, so a gap in the counter is an error.
    """
    groups = defaultdict(list)
    for name in names:
        groups[_DIGITS.sub("*", name.lower())].append(name)
    patterns = [pattern for pattern, group in groups.items() if len(group) > 1]
    if not patterns:
        return []
    check_argument(
        len(patterns) == 1, "traces", f"{directory} has {', '.join(patterns)}; choose one pattern"
    )
    files = sorted(groups[patterns[0]], key=_parse_numbers)
    columns = zip(*map(_parse_numbers, files), strict=True)
    counters = [column for column in columns if len(set(column)) > 1]
    if len(counters) != 1:
        problem = f"{files[0]} to {files[-1]} in {directory} do not differ in exactly one number"
        raise ConfigError("traces", f"{problem}; {_PATTERN_ADVICE}")
    for index, (number, next_number) in enumerate(pairwise(counters[0])):
        if next_number != number + 1:
            problem = f"{files[index + 1]} follows {files[index]} in {directory}"
            raise ConfigError("traces", f"{problem}; {_PATTERN_ADVICE}")
    return files


def find_matching_files(directory: Path, names: Sequence[str], pattern: str) -> list[str]:
    """The `names` that match the glob `pattern` in any letter case, in numeric order."""
    files = [name for name in names if fnmatchcase(name.lower(), pattern.lower())]
    check_argument(files, "traces", f"no file in {directory} matches {pattern}")
    return sorted(files, key=lambda name: (_DIGITS.split(name.lower())[0], _parse_numbers(name)))


def open_sequence(
    directory: Path, files: list[str], arrays: NamedArrays, channel: str | None
) -> Sliceable:
    """A float64 (files, samples) array. Each file is parsed on first use, and cached on disk."""

    def read_file(name: str) -> tuple[np.ndarray, str, tuple[int, int]]:
        """The samples, their unit, and the numbers of leading and trailing empty rows."""
        array = open_trace_array(arrays[name], channel)
        if not 0 < np.prod(array.shape) == max(array.shape, default=0) <= MAX_SAMPLES:
            raise InputError(
                f"{directory / name} has shape {array.shape}, but each file of a sequence must be "
                f"one trace of at most {MAX_SAMPLES:,} samples"
            )
        samples = np.asarray(array[:]).ravel()
        if samples.dtype.kind not in "biuf":
            raise InputError(f"{directory / name} has no row of decimal numbers")
        unit = getattr(array, "channel_unit", None) or ""
        return samples.astype(np.float64), unit, getattr(array, "dropped_rows", (0, 0))

    first_trace, first_unit, first_dropped = read_file(files[0])
    length = len(first_trace)

    def read_validated_trace(name: str) -> np.ndarray:
        samples, unit, dropped = read_file(name)
        path = directory / name
        if len(samples) != length:
            raise InputError(f"{path} has length {len(samples)}, and {files[0]} has {length}")
        if unit != first_unit:
            raise InputError(f"{path} has unit {unit!r}, and {files[0]} has {first_unit!r}")
        if dropped != first_dropped and sum(dropped) == sum(first_dropped):
            raise InputError(
                f"{path} starts with {dropped[0]} rows without a sample, and {files[0]} with "
                f"{first_dropped[0]}, so their samples are not aligned"
            )
        if not np.isfinite(samples).all():
            raise InputError(f"{path} contains NaN or infinity; was it over range?")
        return samples

    cache = TemporaryArrayFile()
    cached_count = 0

    def read_rows(rows: slice) -> np.ndarray:
        nonlocal cached_count
        _, stop, _ = rows.indices(len(files))
        with cache.path.open("ab") as stream:
            for name in files[cached_count:stop]:
                stream.write(read_validated_trace(name).data)
                cached_count += 1
        return np.array(np.memmap(cache.path, np.float64, "r", shape=(cached_count, length))[rows])

    return LazyArray((len(files), length), read_rows)


def _parse_numbers(name: str) -> list[int]:
    return [int(digits) for digits in _DIGITS.findall(name)]
