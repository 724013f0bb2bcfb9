"""The traces in a numeric table: its rows or, in an oscilloscope export, its columns."""

import re

import numpy as np

from advbench.errors import ConfigError, InputError, check_argument
from advbench.sidechannel.data.dataset import Sliceable, join_names
from advbench.sidechannel.data.formats.csv_columns import (
    CHANNEL_NAME,
    SAMPLE_COUNTER_NAME,
    is_ramp,
    is_time,
)
from advbench.sidechannel.data.formats.csv_table import (
    MAX_EXPORT_COLUMNS,
    CsvTable,
    TextFile,
    parse_text_file,
)
from advbench.sidechannel.data.formats.lazy_arrays import ArrayOpener, LazyArray

# More columns than an oscilloscope has analog channels are repeated captures.
MAX_CHANNEL_COUNT = 16
# LeCroy's sequence mode and Tektronix's FastFrame concatenate traces. This maps the setting for
# their count to the setting for their length.
SEGMENT_SETTINGS = {"segments": "segmentsize", "fastframe count": "record length"}

_CAPTURE_NAME = re.compile(r"(trace|capture|acq|acquisition|frame|segment|run|shot)[ _#]*\d+")
_SAMPLE_NAME = re.compile(r"(s|sample|t|x|f|feature)?[ _]?\d+")
_CHANNEL_UNIT = re.compile(r"[mkuµμ]?[va]|volts?")
_FIELD_NAME = re.compile(r"(labels?|class|key|input|(plain|cipher)(text)?|textin|pt|ct)[ _]?\d*")


def open_trace_array(
    opener: ArrayOpener, channel: str | None = None, transpose: bool = False
) -> Sliceable:
    """Open an array of traces, detecting the orientation of a text table.

    Args:
        opener: Opens the array.
        channel: The name of the only column to keep.
        transpose: Confirms that each column of an export is a separate capture.
    """
    array = parse_text_file(opener.path) if isinstance(opener, TextFile) else opener()
    if isinstance(array, CsvTable):
        return _extract_traces(array, channel, transpose)
    check_argument(
        channel is None, "traces", f"only text tables have named columns, such as {channel}"
    )
    return array


def _extract_traces(table: CsvTable, channel: str | None, transpose: bool) -> LazyArray:
    path = table.path
    row_count, width = table.shape
    names = table.header.names or [""] * width
    units = table.header.units or [""] * width
    time_columns, columns = _classify_columns(table, names, units)
    if not columns:
        raise InputError(f"{path} has a time column, but no samples")

    has_channels = any(CHANNEL_NAME.fullmatch(names[column]) for column in columns)
    if len(columns) <= MAX_CHANNEL_COUNT and not any(map(_SAMPLE_NAME.fullmatch, names)):
        has_channels |= any(_CHANNEL_UNIT.fullmatch(units[column]) for column in columns)
    is_export = time_columns or has_channels or channel or len(columns) == 1
    if not is_export:
        if field := next(filter(_FIELD_NAME.fullmatch, names), None):
            raise InputError(f"{path}: the column {field} is not a sample; move it to its own file")
        return table.select_columns(columns)

    # A column without a unique name is selected by its position.
    names = [
        name if name and names.count(name) == 1 else f"column{index + 1}"
        for index, name in enumerate(names[:MAX_EXPORT_COLUMNS])
    ] + names[MAX_EXPORT_COLUMNS:]
    choices = join_names(names[column] for column in columns)
    if channel is not None:
        columns = [column for column in columns if names[column] == channel.lower()]
        check_argument(
            len(columns) == 1, "traces", f"{path} has no unique column {channel}; it has {choices}"
        )
    segment_count = _count_segments(table)
    are_captures = all(_CAPTURE_NAME.fullmatch(names[column]) for column in columns)
    are_captures |= transpose or (len(columns) > MAX_CHANNEL_COUNT and not has_channels)
    if len(columns) > 1 and (segment_count > 1 or not are_captures):
        raise ConfigError(
            "traces",
            f"{path} has several channels; choose one of {choices} with data.traces=NAME, or set "
            "data.transpose=true if each column is a separate capture",
        )
    if time_columns and segment_count == 1:
        _check_monotonic_time(table, time_columns[0])
    start, stop = _find_sampled_rows(table, columns)
    if segment_count > 1 and stop - start < row_count:
        raise InputError(f"{path} has segments, and rows without a sample")

    def read_traces(indices: slice) -> np.ndarray:
        if segment_count > 1:
            return np.array(table.map_values()[:, columns[0]].reshape(segment_count, -1)[indices])
        return table.map_values()[start:stop, columns[indices]].T

    shape = (segment_count * len(columns), (stop - start) // segment_count)
    return LazyArray(shape, read_traces, units[columns[0]], (start, row_count - stop))


def _classify_columns(
    table: CsvTable, names: list[str], units: list[str]
) -> tuple[list[int], list[int]]:
    """The indices of the time axes, which show that each row is a sample, and of the signals."""
    values = table.map_values()
    columns = table.list_data_columns()
    counters = sorted({*range(len(names))} - {*columns})
    time_columns = [i for i in columns if is_time(names[i], units[i], values[:, i])]
    columns = [column for column in columns if column not in time_columns]
    is_narrow = len(names) <= MAX_EXPORT_COLUMNS
    for column in columns.copy():
        if len(columns) == 1 or not (is_narrow or column == columns[0]):
            break
        series = values[:, column]
        if table.empty_cell_error and np.isnan(series).all():
            columns.remove(column)
        elif not CHANNEL_NAME.fullmatch(names[column]) and is_ramp(series):
            columns.remove(column)
            # Steps of 1 may count traces or samples, so they do not determine the orientation.
            if series[-1] - series[0] != len(series) - 1:
                time_columns.append(column)
    # In a table with columns such as s0 and s1, "sample" means an example: a trace.
    has_sample_columns = any(_SAMPLE_NAME.fullmatch(names[i]) for i in columns)
    if is_narrow and not time_columns and not has_sample_columns:
        time_columns = [i for i in counters if SAMPLE_COUNTER_NAME.fullmatch(names[i])]
    return time_columns, columns


def _find_sampled_rows(table: CsvTable, columns: list[int]) -> tuple[int, int]:
    """The range [start, stop) of rows without the leading and trailing empty cells."""
    if table.empty_cell_error is None:
        return 0, table.shape[0]
    sampled = np.flatnonzero(~np.isnan(table.map_values()[:, columns]).any(axis=1))
    if not len(sampled):
        raise InputError(f"{table.path} has a time column, but no samples")
    if len(gaps := np.flatnonzero(np.diff(sampled) > 1)):
        raise InputError(
            f"{table.path}: row {sampled[gaps[0]] + 1} (from 0) has no sample; only rows at the "
            "start and at the end may lack one"
        )
    return int(sampled[0]), int(sampled[-1]) + 1


def _count_segments(table: CsvTable) -> int:
    """The number of concatenated traces that the settings declare, or 1."""
    for count_key, length_key in SEGMENT_SETTINGS.items():
        count = table.header.settings.get(count_key, "")
        length = table.header.settings.get(length_key, "")
        if re.fullmatch("[0-9]{1,9}", count) and int(count) > 1:
            actual_length, remainder = divmod(table.shape[0], int(count))
            if remainder or (length.isdecimal() and length != str(actual_length)):
                raise InputError(
                    f"{table.path} declares {count} segments of {length or 'equal'} samples, but "
                    f"has {table.shape[0]:,} rows; is it truncated?"
                )
            return int(count)
    return 1


def _check_monotonic_time(table: CsvTable, column: int) -> None:
    time = table.map_values()[:, column]
    if len(decreases := np.flatnonzero(time[1:] < time[:-1])):
        raise InputError(
            f"{table.path}: the time decreases in row {decreases[0] + 1} (from 0); save each "
            "capture in its own file, or remove that column if each row is a trace"
        )
