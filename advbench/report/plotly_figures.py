"""Convert an entry of `plots.json` to a Plotly figure, for W&B."""

from collections.abc import Mapping
from html import escape
from itertools import cycle
from typing import Any

# A curve with more points is drawn without markers.
MAX_MARKERS = 30
MAX_TICK_COUNT = 12
# Okabe and Ito's colorblind-safe palette without its yellow, as in the report.
COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
HEATMAP_COLORSCALE = [[0, "#ffffff"], [1, "#2b62c9"]]
REFERENCE_LINE = {
    "type": "line",
    "xref": "paper",
    "x0": 0,
    "x1": 1,
    "line": {"dash": "dash", "width": 1},
}


def build_plotly_figure(plot: Mapping[str, Any]) -> dict[str, Any]:
    """The `data` and `layout` of `plot`, as plain JSON values."""
    x_axis, y_axis = (
        {"title": {"text": _escape_label(plot[key])}, "automargin": True}
        for key in ("x_label", "y_label")
    )
    layout: dict[str, Any] = {"margin": {"t": 30, "r": 10, "l": 45, "b": 45}}
    if plot["kind"] == "heatmap":
        x = [*map(_escape_label, plot["columns"])]
        y = [*map(_escape_label, plot["rows"])]
        style = {"texttemplate": "%{z}", "showscale": False, "colorscale": HEATMAP_COLORSCALE}
        data = [{"type": "heatmap", "z": plot["values"], "x": x, "y": y, **style}]
        x_axis |= {"type": "category"}
        y_axis |= {"type": "category", "autorange": "reversed"}
    else:
        data = []
        for (name, points), color in zip(plot["curves"].items(), cycle(COLORS)):
            if "low" in points:
                data.append(_build_band(name, points, color))
            data.append(_build_trace(name, points, color))
        if plot.get("x_denominator"):
            x_axis |= _build_fraction_ticks(plot)
        x_axis |= {"type": "log" if plot.get("log_x") else "linear"}
        y_axis |= {"rangemode": "tozero"}
        layout |= {"showlegend": True, "legend": {"orientation": "h", "y": 1, "yanchor": "bottom"}}
        layout["shapes"] = [REFERENCE_LINE | {"y0": y, "y1": y} for y in plot.get("levels", ())]
    return {"data": data, "layout": layout | {"xaxis": x_axis, "yaxis": y_axis}}


def _build_trace(name: str, points: Mapping[str, list[float]], color: str) -> dict[str, Any]:
    has_markers = len(points["x"]) <= MAX_MARKERS
    return {
        "type": "scatter",
        "name": _escape_label(name),
        "legendgroup": name,
        "x": points["x"],
        "y": points["y"],
        "mode": "lines+markers" if has_markers else "lines",
        "line": {"width": 2 if has_markers else 1, "color": color},
    }


def _build_band(name: str, points: Mapping[str, list[float]], color: str) -> dict[str, Any]:
    """The polygon between the limits `low` and `high` of the curve `name`."""
    return {
        "type": "scatter",
        "legendgroup": name,
        "x": points["x"] + points["x"][::-1],
        "y": points["high"] + points["low"][::-1],
        "mode": "none",
        "fill": "toself",
        "fillcolor": color,
        "opacity": 0.16,
        "hoverinfo": "skip",
        "showlegend": False,
    }


def _build_fraction_ticks(plot: Mapping[str, Any]) -> dict[str, Any]:
    """Axis settings that label x values as fractions of `x_denominator`, such as 2/255."""
    denominator = plot["x_denominator"]
    x_values = sorted({x for points in plot["curves"].values() for x in points["x"]})
    tick_values = x_values[:: len(x_values) // MAX_TICK_COUNT + 1]
    labels = [f"{x * denominator:.4g}/{denominator}" if x else "0" for x in tick_values]
    return {"tickvals": tick_values, "ticktext": labels}


def _escape_label(label: str) -> str:
    """Plotly interprets a subset of HTML in its labels."""
    return escape(label, quote=False)
