"""A table as a vector figure of one column's width."""

import io
import logging
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
from matplotlib import font_manager, style
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from advbench.report.table.layout import assign_caveat_letters
from advbench.report.table.pivot import Cell, PivotTable
from advbench.report.table.settings import parse_number

SIZE_INCHES = (3.25, 2.2)
# The palette of Okabe and Ito, without its yellow. The cycles' lengths are coprime.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = "os^DvPX*<"
HATCHES = ("", "////", "....", "xxxx", "\\\\\\\\", "----")
CLEAN_COLOR = "#999999"
DEFAULT_FONT = "DejaVu Sans"
LINE_CHARACTERS = 48
# An x-axis is logarithmic if its largest value exceeds its smallest by this factor.
LOG_SCALE_RATIO = 7
AXIS_LABELS = {
    "attack": "Attack",
    "attack.alpha": "Step size",
    "attack.eps": "ε",
    "attack.norm": "Norm",
    "attack.steps": "Steps",
    "attack.targeted": "Targeted",
    "data.path": "Data",
    "eps": "ε",
    "experiment": "Experiment",
    "model": "Model",
    "model.checkpoint": "Checkpoint",
    "model.name": "Model",
    "seed": "Seed",
    "tag": "Tag",
}
ACRONYMS = frozenset(("auc", "clip", "fid", "fpr", "lpips", "psnr", "ssim", "tpr"))
STYLE = {
    "font.size": 7.5,
    "text.parse_math": False,
    "pdf.fonttype": 42,
    "svg.hashsalt": "advbench",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "hatch.linewidth": 0.4,
    "legend.columnspacing": 1.0,
    "legend.handlelength": 1.6,
    "legend.handletextpad": 0.5,
}
# Without a date, the same table gives the same bytes.
METADATA = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}


@dataclass(frozen=True)
class Series:
    """`cells` has one entry per x value."""

    name: str
    cells: list[Cell | None]
    is_clean: bool = False


@contextmanager
def _suppress_font_weight_warnings() -> Iterator[None]:
    """Matplotlib warns of each fallback font that lacks the weight "normal"."""

    def is_relevant(record: logging.LogRecord) -> bool:
        return "Failed to find font weight" not in record.getMessage()

    logger = logging.getLogger(font_manager.__name__)
    logger.addFilter(is_relevant)
    try:
        yield
    finally:
        logger.removeFilter(is_relevant)


@_suppress_font_weight_warnings()
def render_figures(
    table: PivotTable, notes: list[str], x_table: PivotTable | None = None
) -> dict[str, bytes]:
    """The file content by format, "pdf" and "svg". `notes` are printed below the legend.

    With `x_table`, which has the same cells, each row is a curve of `table` against it.
    """
    labels = [text for row in table.rows for text in row] + [c.title for c in table.columns]
    keys = [_format_metric(table), _format_axis(table.row_keys + table.column_keys)]
    keys += [_format_metric(x_table)] if x_table else []
    families, missing_characters = _select_fonts("".join(labels + keys + notes))
    replacements = {ord(c): f"[U+{ord(c):04X}]" for c in missing_characters}
    contents = {}
    with style.context(["default", STYLE | {"font.family": families}]):
        if x_table:
            figure = draw_tradeoff_figure(table, x_table, notes, replacements)
        else:
            figure = draw_figure(table, notes, replacements)
        for name, metadata in METADATA.items():
            stream = io.BytesIO()
            figure.savefig(stream, format=name, metadata=metadata)
            contents[name] = stream.getvalue()
    return contents


def draw_figure(table: PivotTable, notes: list[str], replacements: dict[int, str]) -> Figure:
    """Lines over a numeric axis if all runs have one norm, and else bars.

    `replacements` are for characters with no glyph.
    """
    format_text = partial(_format_text, replacements)
    figure = Figure(figsize=SIZE_INCHES, layout="constrained")
    axes = figure.add_subplot()
    scale = 100 if table.is_fraction else 1
    row_labels = [", ".join(row) for row in table.rows]
    titles = [column.title for column in table.columns]
    is_by_row = table.has_mixed_norms or not (table.column_keys and _is_numeric(titles))
    letters = assign_caveat_letters(table)
    if is_by_row:
        series = [
            Series(column.title, [*map(column.cells.get, table.rows)], column not in table.columns)
            for column in table.clean_columns + table.columns
        ]
    else:
        series = [
            Series(label, [column.cells.get(row) for column in table.columns])
            for label, row in zip(row_labels, table.rows, strict=True)
        ]
    x_labels = row_labels if is_by_row else titles
    if is_by_row and (table.has_mixed_norms or table.column_keys or not _is_numeric(row_labels)):
        handles = _draw_bars(axes, series, scale, letters)
        axes.set_xticks(range(len(x_labels)), [format_text(label, 24) for label in x_labels])
    else:
        handles = _draw_lines(axes, series, x_labels, scale, letters)
    names = [entry.name for entry in series]
    if is_by_row and not table.column_keys:
        names[-1] = _format_metric_name(table.metric)
    if not is_by_row and len(table.clean_columns) == 1:
        for name, handle in _draw_clean_levels(axes, table, scale, letters):
            handles.append(handle)
            names.append(name)
    axes.set_xlabel(format_text(_format_axis(table.row_keys if is_by_row else table.column_keys)))
    legend_title = _format_axis(table.column_keys) if is_by_row else ""
    _decorate_figure(figure, table, handles, names, legend_title, notes, replacements)
    return figure


def draw_tradeoff_figure(
    table: PivotTable, x_table: PivotTable, notes: list[str], replacements: dict[int, str]
) -> Figure:
    """One curve per row, with a point for each cell, in the order of the means of `x_table`."""
    figure = Figure(figsize=SIZE_INCHES, layout="constrained")
    axes = figure.add_subplot()
    scale = 100 if table.is_fraction else 1
    x_scale = 100 if x_table.is_fraction else 1
    letters = assign_caveat_letters(table)
    handles: list[Artist] = []
    for index, row in enumerate(table.rows):
        points = [
            (x_column.cells[row], column.cells[row])
            for x_column, column in zip(x_table.columns, table.columns, strict=True)
            if row in column.cells
        ]
        points.sort(key=lambda point: point[0].mean)
        series = Series("", [cell for _, cell in points])
        x, x_deviations = _to_arrays(Series("", [cell for cell, _ in points]), x_scale)
        y, y_deviations = _to_arrays(series, scale)
        color = COLORS[index % len(COLORS)]
        marker = MARKERS[index % len(MARKERS)]
        handles += axes.plot(x, y, color=color, marker=marker, markersize=3.5, linewidth=1.1)
        axes.vlines(x, y - y_deviations, y + y_deviations, color=color, linewidth=0.6)
        axes.hlines(y, x - x_deviations, x + x_deviations, color=color, linewidth=0.6)
        _draw_caveat_marks(axes, series, x, scale, letters)
    axes.set_xlabel(_format_text(replacements, _format_metric(x_table)))
    names = [", ".join(row) for row in table.rows]
    _decorate_figure(figure, table, handles, names, "", notes, replacements)
    return figure


def _decorate_figure(
    figure: Figure,
    table: PivotTable,
    handles: list[Artist],
    names: list[str],
    legend_title: str,
    notes: list[str],
    replacements: dict[int, str],
) -> None:
    """Add the y label, the legend and the notes, and extend the figure's height by their own."""
    format_text = partial(_format_text, replacements)
    (axes,) = figure.axes
    axes.set_ylabel(format_text(_format_metric(table), 30))
    if table.is_fraction:
        low, high = axes.get_ylim()
        axes.set_ylim(max(low, -2), min(high, 102))

    names = [format_text(name, LINE_CHARACTERS - 6) for name in names]
    column_count = max(1, LINE_CHARACTERS // (max(map(len, names)) + 6))
    legend = figure.legend(
        handles, names, loc="outside upper center", ncols=column_count, frameon=False
    )
    if legend_title:
        legend.set_title(format_text(legend_title))
    decorations: list[Artist] = [legend]
    if notes:
        decorations.append(figure.supxlabel("\n".join(map(format_text, notes)), fontsize=6.5))
    extra_pixels = sum(artist.get_window_extent().height for artist in decorations)
    boxes = [label.get_window_extent() for label in axes.get_xticklabels()]
    if any(left.padded(2).overlaps(right) for left, right in pairwise(boxes)):
        axes.tick_params(axis="x", labelrotation=90)
        extra_pixels += max(box.width for box in boxes)
    figure.set_figheight(SIZE_INCHES[1] + extra_pixels / figure.dpi)


def _format_text(replacements: dict[int, str], text: str, width: int = LINE_CHARACTERS) -> str:
    return textwrap.fill(text.translate(replacements), width)


def _format_axis(keys: list[str]) -> str:
    return ", ".join(AXIS_LABELS.get(key, key) for key in keys)


def _format_metric_name(metric: str) -> str:
    """As in "Robust accuracy, NAME" for `robust_accuracy/NAME`."""
    name, _, target = metric.partition("/")
    text = " ".join(word.upper() if word in ACRONYMS else word for word in name.split("_"))
    return text[:1].upper() + text[1:] + (f", {target}" if target else "")


def _format_metric(table: PivotTable) -> str:
    return _format_metric_name(table.metric) + (" (%)" if table.is_fraction else "")


def _is_numeric(labels: list[str]) -> bool:
    return len(labels) > 1 and all(parse_number(label) is not None for label in labels)


def _to_arrays(series: Series, scale: float) -> tuple[np.ndarray, np.ndarray]:
    """The means and the deviations, with NaN where one is absent."""
    means = np.array([cell and cell.mean for cell in series.cells], float)
    deviations = np.array([cell and cell.deviation for cell in series.cells], float)
    return scale * means, scale * deviations


def _draw_caveat_marks(
    axes: Axes, series: Series, x: np.ndarray, scale: float, letters: dict[str, str]
) -> None:
    """The footnote letters of each cell, above its error bar. `letters` are by caveat."""
    for position, cell in zip(x, series.cells, strict=True):
        if cell and cell.caveats:
            # The y-axis of a fraction ends at 100%.
            y = scale * (cell.mean + (cell.deviation or 0))
            axes.annotate(
                f"({','.join(letters[caveat] for caveat in cell.caveats)})",
                (position, y if scale == 1 else min(y, scale)),
                xytext=(0, 3),
                textcoords="offset points",
                horizontalalignment="center",
                fontsize=6,
            )


def _draw_lines(
    axes: Axes, series: list[Series], labels: list[str], scale: float, letters: dict[str, str]
) -> list[Artist]:
    x = np.array([*map(parse_number, labels)], float)
    handles: list[Artist] = []
    for index, entry in enumerate(series):
        means, deviations = _to_arrays(entry, scale)
        color = CLEAN_COLOR if entry.is_clean else COLORS[index % len(COLORS)]
        marker = MARKERS[index % len(MARKERS)]
        handles += axes.plot(x, means, color=color, marker=marker, markersize=3.5, linewidth=1.1)
        # A band alone would be invisible at a point whose neighbors have no deviation.
        axes.fill_between(x, means - deviations, means + deviations, color=color, alpha=0.15, lw=0)
        axes.vlines(x, means - deviations, means + deviations, color=color, linewidth=0.6)
        _draw_caveat_marks(axes, entry, x, scale, letters)
    if x.min() > 0 and x.max() > LOG_SCALE_RATIO * x.min():
        axes.set_xscale("log")
        axes.minorticks_off()
    axes.set_xticks(x, labels)
    return handles


def _draw_clean_levels(
    axes: Axes, table: PivotTable, scale: float, letters: dict[str, str]
) -> list[tuple[str, Artist]]:
    """One dashed line per clean value, in its first row's color. Returns the legend entries."""
    (column,) = table.clean_columns
    indices_by_level: dict[tuple[float, tuple[str, ...]], list[int]] = {}
    for index, row in enumerate(table.rows):
        if cell := column.cells.get(row):
            indices_by_level.setdefault((cell.mean, cell.caveats), []).append(index)
    is_shared = len(indices_by_level) == 1
    entries: list[tuple[str, Artist]] = []
    for (mean, caveats), indices in indices_by_level.items():
        color = CLEAN_COLOR if is_shared else COLORS[indices[0] % len(COLORS)]
        line = axes.axhline(scale * mean, color=color, linestyle="--", linewidth=0.8)
        labels = " and ".join(", ".join(table.rows[index]) for index in indices)
        name = column.title if is_shared else f"{column.title}: {labels}"
        marks = ",".join(letters[caveat] for caveat in caveats)
        entries.append((f"{name} ({marks})" if marks else name, line))
    return entries


def _draw_bars(
    axes: Axes, series: list[Series], scale: float, letters: dict[str, str]
) -> list[Artist]:
    width = 0.8 / len(series)
    clean_count = sum(entry.is_clean for entry in series)
    handles: list[Artist] = []
    for index, entry in enumerate(series):
        means, deviations = _to_arrays(entry, scale)
        x = np.arange(len(means)) + (index + 0.5) * width - 0.4
        style_index = index if entry.is_clean else index - clean_count
        color = CLEAN_COLOR if entry.is_clean else COLORS[style_index % len(COLORS)]
        hatch = HATCHES[style_index % len(HATCHES)]
        bars = axes.bar(x, means, width, color=color, hatch=hatch, edgecolor="white", linewidth=0.4)
        axes.errorbar(x, means, deviations, fmt="none", ecolor="black", elinewidth=0.7)
        # This distinguishes a value of zero from a missing one.
        axes.hlines(means, x - width / 2, x + width / 2, color=color, clip_on=False, zorder=3)
        _draw_caveat_marks(axes, entry, x, scale, letters)
        handles.append(bars[0])
    return handles


def _select_fonts(text: str) -> tuple[list[str], set[str]]:
    """The installed font families that cover `text`, and the characters that none has."""
    fonts = sorted(font_manager.fontManager.ttflist, key=lambda f: (f.name != DEFAULT_FONT, f.name))
    missing_characters = set(text)
    families = []
    for name in dict.fromkeys(font.name for font in fonts):
        if not missing_characters:
            break
        if name.startswith(("Last Resort", "cm")):  # Placeholders, and TeX's own encodings.
            continue
        font = font_manager.get_font(
            font_manager.findfont(font_manager.FontProperties(family=[name]))
        )
        code_points = font.get_charmap()
        if covered := {c for c in missing_characters if ord(c) in code_points}:
            families.append(name)
            missing_characters -= covered
    return families, missing_characters
