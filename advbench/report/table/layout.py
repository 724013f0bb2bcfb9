"""The display strings of a table, which the terminal, Markdown and LaTeX share."""

import math
from dataclasses import dataclass
from decimal import ROUND_HALF_UP, Context, localcontext
from string import ascii_lowercase

from advbench.report.table.pivot import Cell, PivotTable

MISSING_VALUE = "–"
SIGNIFICANT_DIGITS = 4
# Digits beyond these are floating-point error, which must not decide how a tie is rounded.
EXACT_DIGITS = 12


@dataclass(frozen=True)
class Entry:
    """The text of a cell, and the letters of its footnotes."""

    text: str
    marks: str = ""


@dataclass(frozen=True)
class Layout:
    """The first `label_count` columns hold row labels, and the others numbers."""

    header: list[str]
    body: list[list[Entry]]
    label_count: int
    notes: list[str]


def build_layout(table: PivotTable) -> Layout:
    columns = table.clean_columns + table.columns
    cells = [cell for column in columns for cell in column.cells.values()]
    has_equal_counts = len({cell.count for cell in cells}) == 1
    letters = assign_caveat_letters(table)

    def build_entry(cell: Cell | None) -> Entry:
        if cell is None:
            return Entry(MISSING_VALUE)
        text = _format_cell(cell, table.is_fraction)
        if not has_equal_counts:
            text += f" (n={cell.count})"
        return Entry(text, ",".join(letters[caveat] for caveat in cell.caveats))

    body = [
        [*map(Entry, row), *(build_entry(column.cells.get(row)) for column in columns)]
        for row in table.rows
    ]
    notes = [_describe_values(table, cells[0].count if has_equal_counts else None)]
    if len(cells) < len(columns) * len(table.rows):
        notes.append(f"A dash ({MISSING_VALUE}) marks a cell without a value.")
    notes += build_footnotes(table)
    header = [*table.row_keys, *(column.title for column in columns)]
    return Layout(header, body, len(table.row_keys), notes + table.notes)


def assign_caveat_letters(table: PivotTable) -> dict[str, str]:
    """The footnote letter of each caveat."""
    cells = (cell for c in table.clean_columns + table.columns for cell in c.cells.values())
    caveats = sorted({caveat for cell in cells for caveat in cell.caveats})
    return dict(zip(caveats, ascii_lowercase, strict=False))


def build_footnotes(table: PivotTable) -> list[str]:
    """The notes that qualify the values, which the figure also displays."""
    caveats = [f"({letter}) {caveat}" for caveat, letter in assign_caveat_letters(table).items()]
    return caveats + table.measurement_notes


def _describe_values(table: PivotTable, count: int | None) -> str:
    """`count` is None if it differs between cells."""
    subject = f"{table.metric} (%)" if table.is_fraction else table.metric
    if table.column_keys:
        subject += f" by {', '.join(table.column_keys)}"
    if count == 1:
        return f"{subject}: one run per cell."
    replicates = "seeds"
    if len(table.replicate_keys) > 1:
        replicates = f"runs that differ in {' or '.join(table.replicate_keys)}"
    return f"{subject}: mean ± sample standard deviation over {count or 'n'} {replicates}."


def _format_cell(cell: Cell, is_fraction: bool) -> str:
    numbers = [cell.mean] if cell.deviation is None else [cell.mean, cell.deviation]
    scale = 100 if is_fraction else 1
    decimals = [scale * Context(EXACT_DIGITS).create_decimal(number) for number in numbers]
    with localcontext(rounding=ROUND_HALF_UP):
        if is_fraction:
            digits = 1
            while 0 < decimals[0] < 100 and round(decimals[0], digits) in (0, 100):
                digits += 1
        else:
            magnitude = math.floor(math.log10(max(map(abs, numbers)) or 1))
            if magnitude < -SIGNIFICANT_DIGITS:
                return " ± ".join(f"{float(f'{number:.2e}'):.2e}" for number in decimals)
            digits = max(0, SIGNIFICANT_DIGITS - 1 - magnitude)
        return " ± ".join(f"{number:.{digits}f}" for number in decimals)
