"""Write a `Result` to the files of a run directory."""

import csv
import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from advbench.io.atomic import write_atomically, write_json, write_text
from advbench.io.secrecy import write_secret_file
from advbench.results.run_format import FIGURES_DIRECTORY, INDEX_FILE, PLOTS_FILE, get_image_path
from advbench.results.types import (
    CaptionedImage,
    Gallery,
    Heatmap,
    Metric,
    Plot,
    Result,
    SampleOutcomes,
    Table,
)

MAX_PLOTTED_POINTS = 4000
FORMULA_PREFIXES = tuple("=+-@\t\r")


def write_metrics(path: Path, metrics: Mapping[str, Metric]) -> None:
    """Write `metrics.json`. Of the fields that are not set, only `value` is included."""
    entries = {
        name: {k: v for k, v in asdict(metric).items() if v not in (None, ()) or k == "value"}
        for name, metric in metrics.items()
    }
    write_json(path, entries)


def write_details(directory: Path, result: Result) -> None:
    """Write the tables, figures and plots, and `result.json`, which omits secret tables."""
    listed_tables = {}
    for name, table in result.tables.items():
        is_secret = result.sensitivity.get(name) == "secret"
        write_file = write_secret_file if is_secret else write_atomically
        with write_file(directory / f"{name}.csv") as temporary_path:
            _write_table(temporary_path, table)
        if not is_secret:
            listed_tables[name] = temporary_path.name
    index = {
        "headline": result.headline,
        "notes": [*result.notes],
        "tables": listed_tables,
        "figures": {name: _write_gallery(directory, name, g) for name, g in result.figures.items()},
        "models": [asdict(model) for model in result.models],
        "auxiliary_hashes": {**result.auxiliary_hashes},
        "outcomes": result.outcomes and serialize_outcomes(result.outcomes),
    }
    write_json(directory / INDEX_FILE, index)
    if result.plots:
        plots = {name: serialize_plot(plot) for name, plot in result.plots.items()}
        write_text(directory / PLOTS_FILE, json.dumps(plots, allow_nan=False))


def serialize_outcomes(outcomes: SampleOutcomes) -> dict[str, Any]:
    """The entry `outcomes` of `result.json`. A metric's values are a string of 1, 0 and -."""
    return {
        "sample_ids": [*map(str, outcomes.sample_ids)],
        "subjects": [*map(str, outcomes.subjects)],
        "values": {
            name: "".join("-" if value is None else str(int(value)) for value in values)
            for name, values in outcomes.values.items()
        },
        "subject_terms": {name: {**terms} for name, terms in outcomes.subject_terms.items()},
    }


def serialize_plot(plot: Plot) -> dict[str, Any]:
    """An entry of `plots.json`."""
    labels = {"x_label": plot.x_label, "y_label": plot.y_label}
    if isinstance(plot, Heatmap):
        axes = {"columns": [*plot.columns], "rows": [*plot.rows]}
        return {"kind": "heatmap", **labels, **axes, "values": np.asarray(plot.values).tolist()}
    curves = {}
    for name, y in plot.curves.items():
        columns = {"x": plot.x, "y": y}
        if name in plot.intervals:
            columns["low"], columns["high"] = plot.intervals[name]
        curves[name] = _downsample_curve({key: np.asarray(v) for key, v in columns.items()})
    options = {
        "log_x": plot.log_x,
        "levels": [*plot.reference_lines],
        "x_denominator": plot.x_denominator,
    }
    return {"kind": "lines", **labels, **options, "curves": curves}


def to_image(image: CaptionedImage) -> Image.Image:
    pixels = image.pixels
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)


def _downsample_curve(columns: dict[str, np.ndarray]) -> dict[str, list[float]]:
    """Reduce a long curve to the minimum and maximum of each segment, so that no peak is lost."""
    y = columns["y"]
    if len(y) > MAX_PLOTTED_POINTS:
        segments = np.array_split(np.arange(len(y)), MAX_PLOTTED_POINTS // 2)
        indices = np.unique([(s[y[s].argmin()], s[y[s].argmax()]) for s in segments])
        columns = {name: values[indices] for name, values in columns.items()}
    x = columns.pop("x").tolist()
    return {"x": x} | {name: [float(f"{v:.5g}") for v in c.tolist()] for name, c in columns.items()}


def _write_table(path: Path, table: Table) -> None:
    with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        writer = csv.writer(file)
        writer.writerow(table)
        writer.writerows(map(escape_formula, row) for row in zip(*table.values(), strict=True))


def escape_formula(cell: object) -> object:
    """Prevent a spreadsheet from evaluating a string, such as a file name."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_PREFIXES) else cell


def _write_gallery(directory: Path, name: str, gallery: Gallery) -> list[dict[str, Any]]:
    (directory / FIGURES_DIRECTORY).mkdir(exist_ok=True)
    rows = []
    for row_index, (title, images) in enumerate(gallery.items()):
        entries = []
        for column_index, image in enumerate(images):
            path = get_image_path(name, row_index, column_index)
            to_image(image).save(directory / path, compress_level=3)
            entries.append({"file": path, "title": image.title, "caption": image.caption})
        rows.append({"title": title, "pictures": entries})
    return rows
