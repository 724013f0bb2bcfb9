// SVG charts without dependencies. A template includes this file and shared.css.
//
// renderChart(container, spec) replaces the content of `container` with a line or scatter chart:
//   title            The accessible name, and the name of saved files. It is not drawn.
//   xLabel, yLabel   The axis titles.
//   logX             A logarithmic x axis. Points with x <= 0 are omitted, and counted in a note.
//   xTicks           Optional [{value, label}], for categories or custom labels.
//   xDenominator     Optional. With 255, x = 2 / 255 is labeled "2/255".
//   yPercent         y values are fractions, displayed as percentages.
//   referenceLines   Optional y values of dashed horizontal lines.
//   series           [{name, x, y, low, high, interval, line, labels}]
//     x, y           Arrays of numbers. A null leaves a gap.
//     low, high      Optional arrays with the limits of each point's interval.
//     interval       "band" (the default) or "bars".
//     line           false draws only markers. The default is true.
//     labels         Optional hover text of each point.
//
// renderHeatmap(container, {title, xLabel, yLabel, columns, rows, values}) draws a matrix, where
// `values` has one array for each of `rows`.
//
// Both keep `spec` as `container.chartSpec`, redraw when the container's width changes, set their
// own height, insert all text as text, and have buttons that save SVG, PNG and CSV files.
const { renderChart, renderHeatmap } = (() => {
"use strict";
{% include "chart/svg.js" %}

{% include "chart/axes.js" %}

{% include "chart/frame.js" %}

{% include "chart/series.js" %}

{% include "chart/lines.js" %}

{% include "chart/heatmap.js" %}

return { renderChart, renderHeatmap };
})();
