"""Text files that hold a numeric table or a list of class names."""

import math
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from advbench.errors import InputError
from advbench.io.delimited import CsvLine
from advbench.sidechannel.data.dataset import Sliceable
from advbench.sidechannel.data.formats.csv_columns import is_counter
from advbench.sidechannel.data.formats.csv_header import (
    INDEX_NAMES,
    CsvHeader,
    is_corrupt_row,
    is_range_header,
)
from advbench.sidechannel.data.formats.csv_numbers import (
    build_cell_error,
    check_decimal_marks,
    is_number,
    read_csv_lines,
)
from advbench.sidechannel.data.formats.lazy_arrays import LazyArray, TemporaryArrayFile

LABEL_NAMES = {"label", "labels", "class"}
# Non-numeric text stays in memory.
MAX_TEXT_LINES = 2**20
MAX_TEXT_CHARACTERS = 2**24
MAX_NAME_CHARACTERS = 100
WRITE_BUFFER_VALUES = 2**16
# Only a table this narrow may be an oscilloscope export, in which rows may lack a sample.
MAX_EXPORT_COLUMNS = 32


@dataclass(frozen=True)
class CsvTable:
    """A numeric table, parsed into a float64 `file` of `shape` (rows, columns).

    An empty cell is NaN, and `empty_cell_error` describes the first.
    """

    path: Path
    header: CsvHeader
    file: TemporaryArrayFile
    shape: tuple[int, int]
    empty_cell_error: InputError | None

    def map_values(self) -> np.ndarray:
        return np.memmap(self.file.path, np.float64, "r", shape=self.shape)

    def list_data_columns(self) -> list[int]:
        """The indices of the columns other than row indices and counters."""
        columns = [*range(self.header.count_index_columns(), self.shape[1])]
        if not (names := self.header.names):
            return columns
        values = self.map_values()
        return [i for i in columns if not is_counter(names[i], values[:, i])] or columns

    def select_columns(self, columns: list[int]) -> LazyArray:
        """An array of shape (rows, len(columns)). The table must have no empty cell."""
        if self.empty_cell_error:
            raise self.empty_cell_error
        shape = (self.shape[0], len(columns))
        return LazyArray(shape, lambda rows: self.map_values()[rows][:, columns])


@dataclass(frozen=True)
class TextFile:
    """An `ArrayOpener` that exposes its `path`, since traces and hex need other parsers."""

    path: Path

    def __call__(self) -> Sliceable:
        """Read one row per trace, without index columns."""
        table = parse_text_file(self.path)
        if not isinstance(table, CsvTable):
            return table
        return table.select_columns(table.list_data_columns())


def parse_text_file(path: Path, min_width: int = 0) -> CsvTable | np.ndarray:
    """Parse a numeric table or, if no row is numeric, an (N,) array of class names.

    A table is written to a binary file, so it may be larger than memory. Its rows are padded with
    NaN to `min_width` columns.
    """
    preamble: list[CsvLine] = []
    lines = _split_settings_columns(read_csv_lines(path), preamble)
    if (first_row := _read_preamble(path, lines, preamble)) is None:
        return _parse_class_names(path, preamble)
    width = max(len(first_row.cells), min_width)
    first_full_row: CsvLine | None = None
    empty_cell_error: InputError | None = None

    file = TemporaryArrayFile()
    row_count = 0
    buffer = array("d")
    with file.path.open("wb") as stream:
        for line in check_decimal_marks(path, chain([first_row], lines)):
            if width < len(line.cells) <= MAX_EXPORT_COLUMNS:
                # The rows above lack samples, so restart with this row's width.
                return parse_text_file(path, len(line.cells))
            try:
                row = [*map(float, line.cells)]
            except ValueError:
                if not _is_data_row(line):
                    raise _build_non_numeric_error(path, line) from None
                row = [float(cell.strip() or "nan") for cell in line.cells]
                empty_cell_error = empty_cell_error or _build_non_numeric_error(path, line)
            if len(row) != width:
                error = InputError(
                    f"{path}, line {line.number}: {len(row)} values, where other lines have "
                    f"{width}; is the file truncated?"
                )
                has_empty_cells = line.separator and line.text.count(line.separator) >= width - 1
                may_lack_samples = has_empty_cells or first_full_row is None
                if not (may_lack_samples and len(row) < width <= MAX_EXPORT_COLUMNS):
                    raise error
                empty_cell_error = empty_cell_error or error
                row += [math.nan] * (width - len(row))
            elif first_full_row is None:
                first_full_row = line
            buffer.extend(row)
            row_count += 1
            if len(buffer) >= WRITE_BUFFER_VALUES:
                buffer.tofile(stream)
                buffer.clear()
        buffer.tofile(stream)
    first_row = first_full_row or first_row
    if preamble and is_corrupt_row(preamble[-1], first_row):
        raise _build_non_numeric_error(path, preamble[-1])
    header = CsvHeader.parse(preamble, first_row)
    return CsvTable(path, header, file, (row_count, width), empty_cell_error)


def _read_preamble(path: Path, lines: Iterator[CsvLine], preamble: list[CsvLine]) -> CsvLine | None:
    """Append `lines` to `preamble` up to the first data row, and return that row, if any."""
    character_count = 0
    for line in lines:
        is_below_header = bool(preamble) and len(preamble[-1].cells) >= len(line.cells)
        if _is_data_row(line) and (is_below_header or is_number(line.cells[0])):
            return line
        preamble.append(line)
        character_count += len(line.text)
        if len(preamble) > MAX_TEXT_LINES or character_count > MAX_TEXT_CHARACTERS:
            raise InputError(
                f"{path} has no row of decimal numbers within the limit of {MAX_TEXT_LINES:,} "
                f"lines or {MAX_TEXT_CHARACTERS:,} characters"
            )
    # With no row below it, 0, 1, 2, ... is not a header but data, such as a test key.
    return preamble.pop() if preamble and all(map(is_number, preamble[-1].cells)) else None


def _is_data_row(line: CsvLine) -> bool:
    """Whether each cell is a number or empty."""
    is_numeric = all(is_number(cell) or not cell.strip() for cell in line.cells)
    return is_numeric and not is_range_header(line)


def _split_settings_columns(lines: Iterator[CsvLine], preamble: list[CsvLine]) -> Iterator[CsvLine]:
    """Yield `lines`, moving Tektronix's three leading columns of settings to `preamble`."""
    if (first := next(lines, None)) is None:
        return
    lines = chain([first], lines)
    has_settings = first.cells[0].strip().lower() == "record length" and len(first.cells) > 4
    if not (has_settings and all(map(is_number, first.cells[3:5]))):
        yield from lines
        return
    preamble.append(first._replace(cells=["time", "value"]))
    for line in lines:
        if line.cells[0].strip() and len(preamble) < 100:
            preamble.insert(0, line._replace(cells=line.cells[:2], separator=None))
        if cells := line.cells[3:]:
            yield line._replace(text=" ".join(cells), cells=cells)


def _build_non_numeric_error(path: Path, line: CsvLine, advice: str = "") -> InputError:
    cell = next((cell for cell in line.cells if not is_number(cell)), line.text).strip()
    return build_cell_error(path, line.number, repr(cell[:20]), f"is not a number{advice}")


def _parse_class_names(path: Path, lines: list[CsvLine]) -> np.ndarray:
    """Parse one class name per line, with an optional header and index column."""
    if not lines:
        raise InputError(f"{path} is empty")
    if any("\ufffd" in line.text or "\0" in line.text for line in lines):
        raise InputError(f"{path} is not UTF-8; save it as CSV UTF-8")
    rows = [line.cells if line.separator else [" ".join(line.cells)] for line in lines]
    if all(len(cells) == 2 for cells in rows) and rows[0][0].lower() in INDEX_NAMES:
        rows = [cells[1:] for cells in rows[1:]]
    header_indices = (i for i, cells in enumerate(rows) if cells[-1].strip().lower() in LABEL_NAMES)
    rows = rows[next(header_indices, -1) + 1 :]
    if any(len(cells) > 1 or len(cells[0]) > MAX_NAME_CHARACTERS for cells in rows):
        advice = (
            ". A table has rows of decimal numbers, or one class name per line; inputs and keys "
            "may be hex bytes. Check its separator and decimal mark"
        )
        raise _build_non_numeric_error(path, lines[-1], advice)
    return np.array([cells[0].strip() for cells in rows], str)
