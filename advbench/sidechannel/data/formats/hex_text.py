"""Plaintexts and keys as hexadecimal text, in text files or in arrays of strings.

The base is decided for the entire file, because a single value such as 10 or 1e5 fits both.
No error message quotes a value: it may be a key.
"""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from advbench.errors import InputError
from advbench.io.delimited import CsvLine
from advbench.sidechannel.data.dataset import MAX_FIELD_VALUES, Sliceable
from advbench.sidechannel.data.formats.csv_columns import COUNTER_NAME, TIME_NAME
from advbench.sidechannel.data.formats.csv_header import INDEX_NAMES, is_range_header
from advbench.sidechannel.data.formats.csv_numbers import is_number, read_csv_lines

MAX_HEADER_LINES = 100
# A float64 cannot hold every decimal integer with this many digits.
MIN_BLOCK_DIGITS = 16
AES_BLOCK_DIGITS = 32
KEY_LENGTHS = (16, 24, 32)
# Among this many hex bytes without a letter, one in ten would start with 0.
MIN_DECIMAL_EVIDENCE = 256

_TOKEN_SEPARATOR = re.compile(r"[\s:,]+|(?<=[0-9a-f]{2})-(?=[0-9a-f]{2}(?:-|$))")
_HEX_START = re.compile(r"(?:(?:0x)?[0-9a-f]{2}[ ,]?){5}", re.IGNORECASE)
_HEX_TOKEN = re.compile(r"(?:0x)?([0-9a-f]+)")


def read_hex_file(path: Path, column_names: Sequence[str]) -> np.ndarray | None:
    """uint8 (rows, bytes), or None if the file is not hexadecimal.

    `column_names` selects a column where the table also has others, such as ciphertexts.
    """
    return _decode_rows(str(path), _read_rows(path, column_names))


def decode_hex_strings(array: Sliceable, source: str) -> Sliceable:
    """Convert an array of hex strings to uint8 (rows, bytes). Other arrays are returned as is."""
    if not 0 < math.prod(array.shape or [0]) <= MAX_FIELD_VALUES:
        return array
    if np.asarray(array[:1]).dtype.kind not in "OSU":
        return array
    strings = np.asarray(array[:]).reshape(array.shape[0], -1)
    texts = (" ".join(map(_convert_to_string, row)) for row in strings)
    decoded = _decode_rows(source, enumerate(texts, 1))
    return array if decoded is None else decoded


def _convert_to_string(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def _read_rows(path: Path, column_names: Sequence[str]) -> Iterator[tuple[int, str]]:
    """Yield the line number and text of each row below the header."""
    lines = read_csv_lines(path)
    header: list[str] = []
    previous: CsvLine | None = None
    for line in islice(lines, MAX_HEADER_LINES):
        if not _is_column_header(line):
            text = _select_cells(path, line, header, column_names)
            if tokens := _split_digits(text):
                if previous and _is_hex_only(tokens) and _is_corrupt_hex_row(previous, line):
                    raise InputError(f"{path}, line {previous.number} is neither hex nor a header")
                yield line.number, text
                break
            if all(map(is_number, line.cells)):
                return
        header = [cell.strip().lower() for cell in line.cells]
        previous = line
    else:
        return
    for line in lines:
        yield line.number, _select_cells(path, line, header, column_names)


def _is_corrupt_hex_row(line: CsvLine, first_row: CsvLine) -> bool:
    """Whether the line above the first row of hex is a row too, which must not be skipped."""
    has_same_columns = len(line.cells) == len(first_row.cells) > 1
    is_numbered = has_same_columns and line.cells[0].strip().isdecimal()
    return not _is_column_header(line) and (is_numbered or bool(_HEX_START.match(line.text)))


def _is_column_header(line: CsvLine) -> bool:
    """Whether the cells are names such as b0, b1, ... or a, b, ..., which look like hex bytes."""
    names = [cell.strip().lower() for cell in line.cells]
    if len(names) < min(KEY_LENGTHS) and all(len(name) == 1 and name.isalpha() for name in names):
        return True
    is_numbered = any(
        names == [f"{names[0][:1]}{index}" for index in range(start, start + len(names))]
        for start in (0, 1)
    )
    return is_range_header(line) or (is_numbered and len(names) > 1 and names[0][0].isalpha())


def _select_cells(path: Path, line: CsvLine, header: list[str], column_names: Sequence[str]) -> str:
    """The text of the cells in `column_names` or, if none is, of all but index columns."""
    cells = line.cells
    if len(header) == len(cells) > 1:
        columns = list(zip(header, cells, strict=True))
        cells = [cell for name, cell in columns if name in column_names]
        cells = cells or [cell for name, cell in columns if not _is_index_name(name)]
    if len(cells) <= 8:
        blocks = [cell for cell in cells if _count_digits(cell) >= AES_BLOCK_DIGITS]
        if len(blocks) > 1:
            raise InputError(
                f"{path}, line {line.number} has {len(blocks)} columns of hex; add a header that "
                f"names one of them {' or '.join(column_names[:3])}"
            )
        if len(blocks) == 1 and cells[1:] == blocks and cells[0].strip().isdecimal():
            cells = blocks
    return " ".join(cells)


def _is_index_name(name: str) -> bool:
    return name in INDEX_NAMES or bool(COUNTER_NAME.fullmatch(name) or TIME_NAME.fullmatch(name))


def _count_digits(cell: str) -> int:
    return sum(map(len, _split_digits(cell) or ())) if len(cell) >= AES_BLOCK_DIGITS else 0


def _split_digits(text: str) -> list[str] | None:
    """The digits of each token, or None if the row is neither hex bytes nor words of one width."""
    text = text.lower().strip(" \t[]{}'")
    matches = [_HEX_TOKEN.fullmatch(token) for token in _TOKEN_SEPARATOR.split(text) if token]
    if not matches or not all(matches):
        return None
    tokens = [match[1] for match in matches if match]
    widths = set(map(len, tokens))
    is_block = len(tokens) == 1 and ("0x" in text or max(widths) >= MIN_BLOCK_DIGITS)
    is_words = len(widths) == 1 and max(widths) % 2 == 0
    return tokens if max(widths) <= 2 or is_block or is_words else None


def _decode_rows(source: str, rows: Iterable[tuple[int, str]]) -> np.ndarray | None:
    """Decode (line number, text) pairs. The result is None if they are decimal or not numbers."""
    digit_rows: dict[int, str] = {}
    digit_count = 0
    is_hex = False
    is_byte_pairs = True
    is_integer_literal = True
    for line_number, text in rows:
        tokens = _split_digits(text)
        if tokens is None:
            if is_hex:
                raise InputError(f"{source}, line {line_number} is not hex, unlike the lines above")
            return None
        has_prefix = "0x" in text.lower()
        is_hex = is_hex or has_prefix or _is_hex_only(tokens)
        is_byte_pairs = is_byte_pairs and all(len(token) == 2 for token in tokens)
        # Python's hex() omits leading zeros.
        has_leading_zero = tokens[0].startswith("0") and tokens != ["0"]
        is_integer_literal &= has_prefix and len(tokens) == 1 and not has_leading_zero
        digit_rows[line_number] = "".join(token.zfill(2) for token in tokens)
        digit_count += len(digit_rows[line_number])
        if digit_count > 2 * MAX_FIELD_VALUES:
            raise InputError(f"{source} is over the limit of {MAX_FIELD_VALUES:,} values")
    if not is_hex:
        if digit_rows and is_byte_pairs:
            _check_unambiguous(source, [*digit_rows.values()])
        return None

    width = max(map(len, digit_rows.values()))
    if is_integer_literal and width * len(digit_rows) <= 2 * MAX_FIELD_VALUES:
        width += width % 2
        digit_rows = {number: digits.zfill(width) for number, digits in digit_rows.items()}
    for line_number, digits in digit_rows.items():
        if len(digits) != width:
            raise InputError(
                f"{source}, line {line_number} has {len(digits)} hex digits, and another line has "
                f"{width}; is the file truncated?"
            )
        if width % 2:
            raise InputError(f"{source}, line {line_number} has an odd number of hex digits")
    content = bytearray.fromhex("".join(digit_rows.values()))
    return np.frombuffer(content, np.uint8).reshape(len(digit_rows), -1)


def _is_hex_only(tokens: list[str]) -> bool:
    """Whether a row cannot plausibly be decimal numbers, unlike 1e10."""
    if len(tokens[0]) >= MIN_BLOCK_DIGITS or not all(map(is_number, tokens)):
        return True
    is_block_of_words = len(tokens[0]) == 8 and 4 * len(tokens) in KEY_LENGTHS
    return is_block_of_words and any(token.startswith("0") for token in tokens)


def _check_unambiguous(source: str, digit_rows: list[str]) -> None:
    """Reject blocks of two-digit values without a letter, unless the base is evident."""
    is_column = len(digit_rows[0]) == 2
    block_length = len(digit_rows) if is_column else len(digit_rows[0]) // 2
    first_digits = "".join(digits[::2] for digits in digit_rows)
    if block_length not in KEY_LENGTHS or set(first_digits) == {"0"}:
        return
    if "0" in first_digits or len(first_digits) < MIN_DECIMAL_EVIDENCE:
        raise InputError(
            f"{source} holds only two-digit values, which may be hex or decimal; write hex with "
            "the prefix 0x or without separators, and decimal values with a point, as in 10.0"
        )
