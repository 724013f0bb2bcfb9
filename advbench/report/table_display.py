"""Round the floats of a CSV table for display."""

import math
from collections.abc import Sequence

DIGIT_COUNT = 4
# Outside this range of magnitudes, fixed decimals would show too few or too many digits.
MIN_FIXED_MAGNITUDE = 1e-3
MAX_FIXED_MAGNITUDE = 1e6


def format_columns(rows: Sequence[Sequence[str]]) -> list[tuple[str, ...]]:
    """The display text of each cell of `rows`. Only columns of long floats change."""
    columns = map(_format_column, zip(*rows, strict=True))
    return list(zip(*columns, strict=True))


def _format_column(cells: Sequence[str]) -> Sequence[str]:
    try:
        values = {cell: float(cell) for cell in cells if cell}
    except ValueError:
        return cells
    # Python never writes a number as 007 or 1.50, so such a column holds identifiers.
    is_numeric = all(cell in (repr(value), f"{value:.0f}") for cell, value in values.items())
    if not is_numeric or all(len(cell.partition(".")[2]) <= DIGIT_COUNT for cell in values):
        return cells
    return [_format_float(values[cell]) if cell else "" for cell in cells]


def _format_float(value: float) -> str:
    """With as many digits as keep a value below 1 from being displayed as 1."""
    if not math.isfinite(value):
        return str(value)
    if value and not MIN_FIXED_MAGNITUDE <= abs(value) < MAX_FIXED_MAGNITUDE:
        return f"{value:.{DIGIT_COUNT - 1}e}"
    decimal_count = DIGIT_COUNT
    while abs(value) < 1 and abs(round(value, decimal_count)) == 1:
        decimal_count += 1
    return f"{value:.{decimal_count}f}"
