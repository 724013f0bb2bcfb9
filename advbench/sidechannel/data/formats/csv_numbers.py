"""Numbers in delimited text: reading the lines, and rejecting ambiguous decimal marks."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from advbench.errors import InputError
from advbench.io.delimited import CsvLine, read_lines
from advbench.sidechannel.data.formats.read_errors import ContentError, translate_errors

_FRACTION_OR_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}")
_SMALL_INTEGER = re.compile(r"[-+]?\d{1,3}")
_FRACTION_OR_PAIR = re.compile(r"-?\d+,\d+(?:[eE][-+]?\d+)?")


def read_csv_lines(path: Path) -> Iterator[CsvLine]:
    """`read_lines`, with an OSError reported as an InputError."""
    with translate_errors(path):
        yield from read_lines(path)


def build_cell_error(path: Path, line_number: int, cell: str, problem: str) -> ContentError:
    """An error that quotes `cell`, and has a redacted message for key files."""
    location = f"{path}, line {line_number}"
    return ContentError(f"{location}: {cell} {problem}", f"{location}: a value {problem}")


def is_number(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return True


def check_decimal_marks(path: Path, lines: Iterable[CsvLine]) -> Iterator[CsvLine]:
    """Yield `lines` unchanged, and raise if their commas or points have two interpretations.

    Two of the checks need the entire file, so the caller must exhaust the iterator.
    """
    first_line_by_mark: dict[str, int] = {}
    # Whether every cell so far is like 1.200 or 625, where the mark may separate thousands.
    may_have_thousands = True
    thousands_example = None
    has_integer = False
    # Whether every line so far is like 1,5, which may be one number or two.
    may_be_one_column = True
    fraction_example = None
    for line in lines:
        if line.separator != ",":
            for mark in ",.":
                if mark in line.text:
                    first_line_by_mark.setdefault(mark, line.number)
            if len(first_line_by_mark) == 2:
                raise InputError(
                    f"{path} has a comma in a number on line {first_line_by_mark[',']} and a point "
                    f"on line {first_line_by_mark['.']}; use one decimal mark, and no thousands "
                    "separator"
                )
        if may_have_thousands:
            for cell in map(str.strip, line.cells):
                if line.separator != "," and _FRACTION_OR_THOUSANDS.fullmatch(cell):
                    thousands_example = thousands_example or (line.number, cell)
                elif _SMALL_INTEGER.fullmatch(cell):
                    has_integer = True
                elif cell:
                    may_have_thousands = False
                    break
        may_be_one_column = may_be_one_column and bool(_FRACTION_OR_PAIR.fullmatch(line.text))
        # No program writes the integers -0 or 05, but both occur in decimal fractions.
        if may_be_one_column and re.search(r"^-0,|,0\d", line.text):
            fraction_example = fraction_example or (line.number, line.text[:20])
        yield line
    # If every number has the mark, the two interpretations differ only in scale.
    if may_have_thousands and thousands_example and has_integer:
        problem = "may be a fraction or thousands; use no thousands separator, or four decimals"
        raise build_cell_error(path, *thousands_example, problem)
    if may_be_one_column and fraction_example:
        problem = "may be one number or two; use a decimal point"
        raise build_cell_error(path, *fraction_example, problem)
