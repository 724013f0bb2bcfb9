"""`report.html`: one run in one file that opens offline."""

import base64
import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from advbench.io.atomic import write_text
from advbench.report.table_display import format_columns
from advbench.results import run_format
from advbench.results.formatting import format_caveats, format_count, format_metric
from advbench.results.migration import migrate_index

MAX_TABLE_ROWS = 200
MAX_TITLE_MODEL_COUNT = 4
MAX_WEBP_SIDE = 16_383
# The source models of a transfer attack are named only by these keys of the flattened provenance.
SOURCE_NAME_KEY = re.compile(r"(model|sources / .+) / name")


@cache
def get_template_environment() -> Environment:
    return Environment(
        loader=PackageLoader("advbench.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def write_report(directory: Path, *, metrics_path: Path | None = None) -> Path:
    """Write the page of a run directory, and return its path.

    A run that is finishing has no `metrics.json` yet, and passes `metrics_path`.
    """
    metrics = _read_json(metrics_path or directory / run_format.METRICS_FILE)
    provenance = _read_json(directory / run_format.PROVENANCE_FILE)
    index = _read_json(directory / run_format.INDEX_FILE)
    index = migrate_index(directory, index, metrics, provenance)
    config = (directory / run_format.CONFIG_FILE).read_text(encoding="utf-8")
    flat_provenance = dict(_flatten_provenance(provenance))
    gate_path = directory / run_format.GATE_FILE
    plots = {
        f"Curves over {axis}": {"kind": "lines", "x_label": axis, "y_label": "", "curves": curves}
        for axis, curves in _read_curves(directory / run_format.CURVES_FILE).items()
    }
    if (plots_path := directory / run_format.PLOTS_FILE).exists():
        plots |= _read_json(plots_path)
    template = get_template_environment().get_template("run.html")
    page = template.render(
        title=_build_title(yaml.load(config, yaml.CSafeLoader), index["models"], flat_provenance),
        gate=_read_json(gate_path) if gate_path.exists() else None,
        metrics=metrics,
        result=index,
        charts=[_build_chart_spec(title, plot) for title, plot in plots.items()],
        tables={file: _read_table(directory / file) for file in index["tables"].values()},
        config=config,
        provenance=flat_provenance,
        format_metric=format_metric,
        format_caveats=format_caveats,
        format_count=format_count,
        encode_image=lambda file: _encode_image(directory / file),
    )
    path = directory / run_format.REPORT_FILE
    write_text(path, page)
    return path


def _read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def _build_title(
    config: dict[str, Any], models: list[dict[str, Any]], provenance: dict[str, Any]
) -> str:
    """The experiment and its models. `provenance` is flattened."""
    task_name = str(config.get("_target_", "")).rpartition(".")[2]
    experiment = str(config.get("experiment") or task_name or "run")
    names = [value for key, value in provenance.items() if SOURCE_NAME_KEY.fullmatch(key)]
    names += [_get_model_name(model, provenance) for model in models]
    distinct_names = [*dict.fromkeys(str(name) for name in names if name)]
    if not distinct_names:
        return experiment
    title = f"{experiment}: {', '.join(distinct_names[:MAX_TITLE_MODEL_COUNT])}"
    omitted_count = len(distinct_names) - MAX_TITLE_MODEL_COUNT
    return f"{title} and {omitted_count} more" if omitted_count > 0 else title


def _get_model_name(model: dict[str, Any], provenance: dict[str, Any]) -> str:
    """Its declared name, else that of the provenance entry with its hash, else the hash's start."""
    candidates = [model["name"]]
    for key, value in provenance.items():
        if value == model["sha256"]:
            prefix = key.removesuffix("sha256")
            candidates += [provenance.get(f"{prefix}name"), provenance.get(f"{prefix}source")]
    return str(next(filter(None, candidates), f"model {model['sha256'][:8]}"))


def _build_chart_spec(title: str, plot: dict[str, Any]) -> dict[str, Any]:
    """An entry of `plots.json` as the argument of `renderChart` or `renderHeatmap` in chart.js."""
    spec = {"title": title, "xLabel": plot["x_label"], "yLabel": plot["y_label"]}
    if plot["kind"] == "heatmap":
        return spec | {key: plot[key] for key in ("columns", "rows", "values")}
    return spec | {
        "logX": plot.get("log_x", False),
        "xDenominator": plot.get("x_denominator"),
        "referenceLines": plot.get("levels", []),
        "series": [{"name": name, **points} for name, points in plot["curves"].items()],
    }


def _encode_image(path: Path) -> str:
    """A data URL with the exact pixels of a PNG file. Lossless WebP is about half as large."""
    encodings = {"png": path.read_bytes()}
    with Image.open(path) as image:
        if max(image.size) <= MAX_WEBP_SIDE:
            buffer = io.BytesIO()
            # In lossless mode, `quality` is the compression effort.
            image.save(buffer, "webp", lossless=True, method=0, quality=25)
            encodings["webp"] = buffer.getvalue()
    subtype = min(encodings, key=lambda name: len(encodings[name]))
    return f"data:image/{subtype};base64,{base64.b64encode(encodings[subtype]).decode()}"


def _read_table(path: Path) -> dict[str, Any]:
    """The header and the first rows of a CSV file, with cells as (display text, stored text)."""
    with path.open(newline="", encoding="utf-8") as file:
        reader = csv.reader(file)
        header = next(reader, [])
        rows = list(islice(reader, MAX_TABLE_ROWS))
        is_truncated = next(reader, None) is not None
    cells = [[*zip(*pair, strict=True)] for pair in zip(format_columns(rows), rows, strict=True)]
    return {"header": header, "rows": cells, "is_truncated": is_truncated}


def _read_curves(path: Path) -> dict[str, dict[str, dict[str, list[float]]]]:
    """The x and y values by axis and curve name, without axes that have only single points.

    Where x does not increase, as for a second model or after a resume, a numbered curve starts.
    """
    restart_counts: Counter[tuple[str, str]] = Counter()
    last_x: dict[tuple[str, str], float] = {}
    axes: dict[str, dict[str, dict[str, list[float]]]] = {}
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    for point in map(json.loads, lines):
        curves = axes.setdefault(point["axis"], {})
        for name, value in point["values"].items():
            key = (point["axis"], name)
            if key in last_x and point["x"] <= last_x[key]:
                restart_counts[key] += 1
            last_x[key] = point["x"]
            label = f"{name} ({restart_counts[key] + 1})" if restart_counts[key] else name
            curve = curves.setdefault(label, {"x": [], "y": []})
            curve["x"].append(point["x"])
            curve["y"].append(value)
    return {
        axis: curves
        for axis, curves in axes.items()
        if any(len(curve["x"]) > 1 for curve in curves.values())
    }


def _flatten_provenance(node: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in node.items():
        if isinstance(value, dict):
            yield from _flatten_provenance(value, f"{prefix}{key} / ")
        else:
            yield prefix + key, ", ".join(map(str, value)) if isinstance(value, list) else value
