"""Delimited text (CSV, TSV) as people, spreadsheets and instruments save it.

Both readers detect the separator, and accept a byte-order mark, quotes and any line ending.
`read_lines` streams numeric text, and `read_table` loads a table with named columns.
"""

import csv
import io
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from advbench.errors import InputError

# In order of precedence. The comma is last: beside another separator, it is a decimal mark.
SEPARATORS = ";\t|,"
MAX_LINE_CHARACTERS = 2**26
MAX_TABLE_BYTES = 2**28
MAX_ROWS_ABOVE_HEADER = 100

_make_reader = partial(csv.reader, skipinitialspace=True)


class CsvLine(NamedTuple):
    """A line and its `cells`. `number` starts at 1, and a `separator` of None is whitespace."""

    number: int
    text: str
    separator: str | None
    cells: list[str]


def read_lines(path: Path) -> Iterator[CsvLine]:
    """Yield the non-empty lines, with decimal points in the cells and no trailing empty cells.

    The separator is detected per line, since an instrument's preamble may use another one.
    """
    # LeCroy oscilloscopes write invalid UTF-8 after the model name.
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, text in enumerate(iter(partial(file.readline, MAX_LINE_CHARACTERS), ""), 1):
            if len(text) == MAX_LINE_CHARACTERS:
                raise InputError(
                    f"{path}, line {number} reaches the limit of {MAX_LINE_CHARACTERS:,} "
                    "characters; save the array as .npy"
                )
            separator = _detect_separator(text.__contains__)
            text = text.replace("−", "-").rstrip("\n")
            normalized = text.strip() if separator == "," else text.replace(",", ".")
            if '"' in normalized:
                try:
                    cells = next(_make_reader([normalized], delimiter=separator or " "))
                except csv.Error as error:
                    raise InputError(f"{path}, line {number}: {error}") from None
            else:
                cells = normalized.split(separator)
            while cells and not cells[-1].strip():
                cells.pop()
            if cells:
                yield CsvLine(number, text, separator, cells)


def read_table(
    path: Path, is_header: Callable[[list[str]], bool]
) -> tuple[list[str], dict[int, list[str]]] | None:
    """Read a UTF-8 table with the separator under which one of the first rows `is_header`.

    Returns:
        The lower-case column names, and the non-empty rows below them by line number, stripped
        and padded to the header's length. None if there is no header.
    """
    if (size := path.stat().st_size) > MAX_TABLE_BYTES:
        raise InputError(f"{path} has {size:,} bytes; the limit for a table is {MAX_TABLE_BYTES:,}")
    try:
        # With a blank line appended, the last row is empty unless a quote is still open.
        stream = io.StringIO(path.read_text(encoding="utf-8-sig") + "\n\n")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8; save it as CSV UTF-8") from None

    def skip_to_header(rows: Iterator[tuple[int, list[str]]]) -> list[str]:
        first_rows = islice(rows, MAX_ROWS_ABOVE_HEADER + 1)
        candidates = ([cell.lower() for cell in cells] for _, cells in first_rows)
        return next(filter(is_header, candidates), [])

    def has_header(separator: str) -> bool:
        try:
            return bool(skip_to_header(_parse_rows(path, stream, separator)))
        except InputError:  # Under a wrong separator, a closing quote can open a cell.
            return False

    if (separator := _detect_separator(has_header)) is None:
        return None
    parser = _parse_rows(path, stream, separator)
    header = skip_to_header(parser)
    rows = list(parser)
    if rows and rows[-1][1]:
        raise InputError(f"{path}, line {rows[-1][0]}: a quote is never closed")
    body = {}
    for number, cells in rows:
        if any(cells[len(header) :]):
            raise InputError(f"{path}, line {number}: more cells than the header has")
        if any(cells):
            body[number] = cells + [""] * (len(header) - len(cells))
    return header, body


def _detect_separator(is_match: Callable[[str], bool]) -> str | None:
    return next(filter(is_match, SEPARATORS), None)


def _parse_rows(path: Path, stream: io.StringIO, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Rewind `stream`, and yield the line number on which each row starts, and its cells."""
    stream.seek(0)
    reader = _make_reader(stream, delimiter=separator)
    number = 1
    try:
        for cells in reader:
            yield number, [cell.strip() for cell in cells]
            number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {number}: {error}; is a quote never closed?") from None
