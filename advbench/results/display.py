"""A result's metrics and notes, as text for `repr` and as HTML for a notebook."""

from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

from advbench.results.formatting import format_caveats, format_count, format_metric

HEADINGS = ("metric", "value", "95% interval", "n", "caveats")
LEFT_ALIGNED_HEADINGS = ("metric", "caveats")

# Entries in the format of `metrics.json`, by metric name.
MetricEntries = Mapping[str, Mapping[str, Any]]


def format_text(metrics: MetricEntries, notes: Sequence[str]) -> str:
    """A table with aligned columns, and then one line per note."""
    padded_columns = []
    for heading, cells in _build_columns(metrics).items():
        width = max(map(len, [heading, *cells]))
        pad = str.ljust if heading in LEFT_ALIGNED_HEADINGS else str.rjust
        padded_columns.append([pad(cell, width) for cell in [heading, *cells]])
    lines = ["  ".join(row).rstrip() for row in zip(*padded_columns, strict=True)]
    return "\n".join([*lines, *(f"- {note}" for note in notes)])


def format_html(metrics: MetricEntries, headline: str, notes: Sequence[str]) -> str:
    """A table with the row of `headline` in bold, and a list of the notes. All text is escaped."""
    columns = _build_columns(metrics)
    header = "".join(_format_cell("th", heading, heading) for heading in columns)
    rows = []
    for index, name in enumerate(metrics):
        cells = [_format_cell("td", heading, column[index]) for heading, column in columns.items()]
        style = ' style="font-weight: bold"' if name == headline else ""
        rows.append(f"<tr{style}>{''.join(cells)}</tr>")
    table = f"<table><thead><tr>{header}</tr></thead><tbody>{''.join(rows)}</tbody></table>"
    items = "".join(f"<li>{escape(note)}</li>" for note in notes)
    # The classes prevent MathJax 2 and 3 from typesetting text between dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">{table}<ul>{items}</ul></div>'


def _build_columns(metrics: MetricEntries) -> dict[str, list[str]]:
    """The cells by heading. The column of caveats is omitted if it is empty."""
    columns: dict[str, list[str]] = {heading: [] for heading in HEADINGS}
    for name, metric in metrics.items():
        cells = (name, *format_metric(metric), format_count(metric), format_caveats(metric))
        for heading, cell in zip(HEADINGS, cells, strict=True):
            columns[heading].append(cell)
    if not any(columns["caveats"]):
        del columns["caveats"]
    return columns


def _format_cell(tag: str, heading: str, text: str) -> str:
    alignment = "left" if heading in LEFT_ALIGNED_HEADINGS else "right"
    return f'<{tag} style="text-align: {alignment}; padding: 0.3em 0.6em">{escape(text)}</{tag}>'
