"""A table as CSV and as Markdown."""

import csv
import io
import re

from rich.cells import cell_len

from advbench.report.table.layout import Entry, Layout
from advbench.report.table.pivot import PivotTable
from advbench.report.table.settings import parse_number
from advbench.results.writer import escape_formula

# An underscore between two letters or digits is never emphasis.
MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|~&$#]|(?<![^\W_])_|_(?![^\W_])")


def render_csv(table: PivotTable) -> str:
    """One line per row. Numbers are unscaled and at full precision, and absent ones are empty."""
    columns = table.clean_columns + table.columns
    header = [f"{column.title} {name}" for column in columns for name in ("mean", "std", "n")]
    lines: list[list[object]] = [[*table.row_keys, *header, "metric", "caveats"]]
    notes = [note.removesuffix(".") for note in table.measurement_notes]
    for row in table.rows:
        line: list[object] = [*row]
        titles_by_caveat: dict[str, list[str]] = {}
        for column in columns:
            cell = column.cells.get(row)
            line += [cell.mean, cell.deviation, cell.count] if cell else [None, None, 0]
            for caveat in cell.caveats if cell else ():
                titles_by_caveat.setdefault(caveat, []).append(column.title)
        caveats = (f"{text} ({', '.join(titles)})" for text, titles in titles_by_caveat.items())
        lines.append([*line, table.metric, "; ".join([*caveats, *notes])])
    stream = io.StringIO()
    csv.writer(stream).writerows(map(_escape_cell, line) for line in lines)
    return stream.getvalue()


def render_markdown(layout: Layout, *, is_escaped: bool = True) -> str:
    """An aligned pipe table and its notes. Without escapes, it is the text for a terminal."""

    def escape(text: str) -> str:
        text = "".join(character if character.isprintable() else " " for character in text)
        return MARKDOWN_SYNTAX.sub(r"\\\g<0>", text) if is_escaped else text

    def format_entry(entry: Entry) -> str:
        return escape(f"{entry.text} ({entry.marks})" if entry.marks else entry.text)

    rows = [[*map(escape, layout.header)], *([*map(format_entry, row)] for row in layout.body)]
    widths = [max(4, *map(cell_len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    for index, width in enumerate(widths):
        is_label = index < layout.label_count
        if not is_label:
            rows[1][index] = ":".rjust(width, "-")
        for row in rows:
            padding = " " * (width - cell_len(row[index]))
            row[index] = row[index] + padding if is_label else padding + row[index]
    grid = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    separator = "\n\n" if is_escaped else "\n"
    return f"{grid}\n\n{separator.join(map(escape, layout.notes))}\n"


def _escape_cell(cell: object) -> object:
    """A label that is a negative number stays a number."""
    if isinstance(cell, str) and ("/" in cell or parse_number(cell) is None):
        return escape_formula(cell)
    return cell
