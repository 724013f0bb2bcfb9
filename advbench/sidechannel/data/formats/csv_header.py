"""The preamble of a numeric table: column names, units and instrument settings."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from advbench.io.delimited import CsvLine
from advbench.sidechannel.data.formats.csv_numbers import is_number

TIME_NAMES = {"time", "time_s", "second", "seconds", "x-axis"}
# The index columns of pandas, R and loggers, whether the rows are traces or samples.
INDEX_NAMES = {"", "index", "id", "nr", "unnamed: 0", "timestamp"}
# Rigol gives the unit "Sequence" to a column that counts samples.
TIME_UNIT = r"[mnpuµμ\ufffd]?s|seconds?|sequence"
_UNIT = re.compile(rf"{TIME_UNIT}|[mkuµμ\ufffd]?[vaw]|volts?|amperes?|value|-?")


@dataclass(frozen=True)
class CsvHeader:
    """The lower-case name and unit of each column, None without a header row, and the settings."""

    names: list[str] | None
    units: list[str] | None
    settings: dict[str, str]

    @classmethod
    def parse(cls, preamble: Sequence[CsvLine], first_row: CsvLine) -> Self:
        """Parse the lines above `first_row`. Units are a row of their own, or as in "CH1 (V)"."""
        width = len(first_row.cells)
        settings = {
            _normalize_cell(key): _normalize_cell(value)
            for line in preamble
            for key, value in zip(line.cells[::2], line.cells[1::2], strict=False)
        }
        rows: list[list[str]] = []
        for line in reversed(preamble[-2:]):
            if len(line.cells) < width or (width > 1 and line.separator != first_row.separator):
                break
            # Rigol writes its time base to the right of the names.
            rows.append([_normalize_cell(cell) for cell in line.cells[:width]])
        if not rows:
            return cls(None, None, settings)
        units = [cell.strip("()[]") for cell in rows[0]]
        if len(rows) == 2 and all(map(_UNIT.fullmatch, units)):
            names = [re.split(r"[(\[]", cell)[0].strip() for cell in rows[1]]
        else:
            # The appended parenthesis gives an empty unit to a cell that has none.
            tokens = [re.split(r"[()\[\]]", f"{cell}(") for cell in rows[0]]
            names = [name.strip() for name, *_ in tokens]
            units = [unit for _, unit, *_ in tokens]
        return cls(names, units, settings)

    def count_index_columns(self) -> int:
        """The number of leading index columns. The last column is never one."""
        names = (self.names or [])[:-1]
        return next((i for i, name in enumerate(names) if name not in INDEX_NAMES), len(names))


def is_range_header(line: CsvLine) -> bool:
    """Whether `line` is the header 0, 1, 2, ... that pandas writes for unnamed columns."""
    has_index = _normalize_cell(line.cells[0]) in INDEX_NAMES
    names = line.cells[1:] if has_index else line.cells
    is_range = all(name.strip() == str(index) for index, name in enumerate(names))
    return is_range and len(names) >= (1 if has_index else 3)


def is_corrupt_row(line: CsvLine, first_row: CsvLine) -> bool:
    """Whether `line`, directly above the first numeric row, is corrupt data and not a header."""
    first_cell = _normalize_cell(line.cells[0])
    if is_range_header(line) or first_cell in TIME_NAMES or first_cell.endswith(":"):
        return False
    is_half_numeric = 2 * sum(map(is_number, line.cells)) >= len(line.cells)
    if len(line.cells) == len(first_row.cells) and line.separator == first_row.separator:
        return is_number(first_cell) or is_half_numeric
    return is_number(first_cell) and is_half_numeric and line.separator is not None


def _normalize_cell(cell: str) -> str:
    return cell.strip().removeprefix("# ").lower()
