// Line and scatter charts.
const MIN_ZOOM_DRAG_PIXELS = 6;

function renderChart(container, spec) {
  const allSeries = spec.series.map((series, index) => prepareSeries(series, index, spec.logX));
  const allPoints = allSeries.flatMap((series) => series.points);
  const xValues = [...new Set(allPoints.map((point) => point.x))].sort((a, b) => a - b);
  const state = { allSeries, xValues, zoomRange: null, toggleSeries };
  const drawChart = (width) => drawLineChart(spec, state, width);
  const frame = mountChart(container, spec, drawChart, () => listSeriesRows(spec));

  function toggleSeries(series, entryIndex) {
    series.isHidden = !series.isHidden;
    frame.redrawChart();
    frame.viewport
      .querySelectorAll(".chart-legend-entry")
      [entryIndex].focus({ preventScroll: true });
  }

  const omittedCount = spec.logX
    ? spec.series.flatMap((s) => s.x).filter((x) => x !== null && x <= 0).length
    : 0;
  if (omittedCount)
    frame.note.textContent = `Points at x ≤ 0, not on this log axis: ${omittedCount}. `;
  if (xValues.length > MAX_MARKER_COUNT) enableZoom(frame, state);
}

// The data in long format, including hidden series and points outside the zoom range.
function listSeriesRows(spec) {
  const tickLabels = new Map(spec.xTicks?.map((tick) => [tick.value, tick.label]));
  const optionalKeys = ["low", "high", "labels"].filter((key) => spec.series.some((s) => s[key]));
  const header = ["series", spec.xLabel || "x", spec.yLabel || "y", ...optionalKeys];
  const rows = spec.series.flatMap((series) =>
    series.x.map((x, index) => [
      series.name,
      tickLabels.get(x) ?? x,
      ...["y", ...optionalKeys].map((key) => series[key]?.[index]),
    ]),
  );
  return [header, ...rows];
}

// Map x values to pixels in [left, right], with a margin for markers and category labels.
function buildXScale(spec, { xValues, zoomRange }, left, right) {
  const transform = spec.logX ? Math.log10 : (x) => x;
  const tickValues = (spec.xTicks ?? []).map((tick) => tick.value);
  const positions = (zoomRange ?? [...xValues, ...tickValues])
    .map(transform)
    .filter(Number.isFinite);
  positions.sort((a, b) => a - b);
  let low = positions[0] ?? 0;
  let high = positions.at(-1) ?? 1;
  let margin = zoomRange ? 0 : (10 * (high - low)) / (right - left);
  if (low === high) margin = Math.abs(low) || 1;
  else if (!zoomRange && tickValues.length > 1) margin = (high - low) / (tickValues.length - 1) / 2;
  low -= margin;
  high += margin;
  const scaleX = (x) => left + ((transform(x) - low) / (high - low)) * (right - left);
  const invertX = (pixel) => {
    const position = low + ((pixel - left) / (right - left)) * (high - low);
    return spec.logX ? 10 ** position : position;
  };
  return { scaleX, invertX, range: [invertX(left), invertX(right)] };
}

// The points in `zoomRange`. With `neighborCount` 1, a line continues to the edge of the plot.
function selectPoints(points, zoomRange, neighborCount = 0) {
  if (!zoomRange) return points;
  const start = points.findLastIndex((point) => point.x < zoomRange[0]) + 1;
  const end = points.findLastIndex((point) => point.x <= zoomRange[1]) + 1;
  return points.slice(Math.max(start - neighborCount, 0), end + neighborCount);
}

// The y range of the visible data. It includes 0, except for traces, which an offset would flatten.
function findYRange(spec, visibleSeries, zoomRange) {
  const values = visibleSeries
    .flatMap((series) => selectPoints(series.points, zoomRange))
    .flatMap((point) => [point.y, point.low, point.high])
    .concat(spec.referenceLines ?? [])
    .filter(Number.isFinite);
  if (!values.length || !visibleSeries.some((series) => series.isTrace)) values.push(0);
  return [values.reduce((a, b) => Math.min(a, b)), findMaximum(values, -Infinity)];
}

function drawLineChart(spec, state, width) {
  const { allSeries, xValues, zoomRange } = state;
  const visibleSeries = allSeries.filter((series) => !series.isHidden);
  const plotHeight = Math.round(clampValue(0.45 * width, 200, 280));
  const yAxis = buildYAxis(...findYRange(spec, visibleSeries, zoomRange), spec.yPercent);
  const yTitle = wrapAxisTitle(spec.yLabel, plotHeight);
  const yLabelWidth = measureLines(yAxis.ticks.map((tick) => tick.label));
  const left = Math.ceil(yTitle.length * LINE_HEIGHT + yLabelWidth + 2 * LABEL_GAP);
  const right = width - 12;
  const legend = layOutLegend(allSeries, width < 480 ? 2 : left, width - 2);
  const top = legend.height + 10;
  const box = { left, right, top, bottom: top + plotHeight };
  const { scaleX, invertX, range } = buildXScale(spec, state, left, right);
  const [yLow, yHigh] = yAxis.range;
  const scaleY = (y) => box.bottom - ((y - yLow) / (yHigh - yLow)) * plotHeight;
  const xTicks = buildXTicks(spec, range, xValues, clampValue((right - left) / 55, 4, 10)).map(
    (tick) => ({ position: scaleX(tick.value), label: String(tick.label) }),
  );
  const xLabels = layOutXLabels(xTicks, right - left, spec.xTicks?.length > 0);
  const xTitle = wrapAxisTitle(spec.xLabel, right - left);
  const height = Math.ceil(box.bottom + xLabels.height + xTitle.length * LINE_HEIGHT + 16);

  const svg = createSvg(width, height, spec.title);
  drawYAxis(svg, yAxis.ticks, scaleY, box);
  drawXLabels(svg, xLabels, box.bottom, width);
  drawAxisTitles(svg, xTitle, yTitle, box, height);
  drawLegend(svg, legend, state.toggleSeries);

  // A nested <svg> clips the marks. Its vertical margin keeps markers at 0% and 100% whole.
  const clip = { x: left, y: top - 6, width: right - left, height: plotHeight + 12 };
  const plotArea = appendSvgElement(svg, "svg", {
    ...clip,
    viewBox: Object.values(clip).join(" "),
  });
  const bandLayer = appendSvgElement(plotArea, "g");
  const lineLayer = appendSvgElement(plotArea, "g");
  const offsets = computeSeriesOffsets(spec, visibleSeries, right - left);
  const drawnSeries = visibleSeries.map((series, index) => {
    const scaleSeriesX = (x) => scaleX(x) + offsets[index];
    const points = selectPoints(series.points, zoomRange, 1);
    drawSeries(bandLayer, lineLayer, series, points, scaleSeriesX, scaleY);
    return { series, points, scaleX: scaleSeriesX };
  });
  for (const y of spec.referenceLines ?? []) {
    const d = `M${left} ${roundCoordinate(scaleY(y))}H${right}`;
    const style = { stroke: TEXT_COLOR, "stroke-dasharray": "5 4" };
    appendSvgElement(plotArea, "path", { class: "chart-reference", d, ...style });
  }

  function findTooltip(x, y) {
    if (x < left || x > right || y < clip.y || y > clip.y + clip.height) return null;
    const nearest = findNearestPoint(drawnSeries, scaleY, box, x, y);
    return nearest && { ...nearest, lines: describePoint(spec, nearest.series, nearest.point) };
  }
  return { svg, box, invertX, findTooltip };
}

function drawYAxis(svg, ticks, scaleY, box) {
  const group = appendSvgElement(svg, "g", { class: "chart-y-ticks" });
  for (const { value, label } of ticks) {
    const y = roundCoordinate(scaleY(value));
    appendSvgElement(group, "path", { d: `M${box.left} ${y}H${box.right}`, stroke: GRID_COLOR });
    appendSvgElement(group, "path", { d: `M${box.left} ${y}h${-TICK_LENGTH}`, stroke: AXIS_COLOR });
    drawText(group, [label], box.left - LABEL_GAP + 1, y, { anchor: "end" });
  }
  const d = `M${box.left} ${box.top}V${box.bottom}H${box.right}`;
  appendSvgElement(svg, "path", { d, fill: "none", stroke: AXIS_COLOR });
}

// Pixel offsets that put unconnected series side by side within each category.
function computeSeriesOffsets(spec, visibleSeries, plotWidth) {
  const canOffset = spec.xTicks?.length && visibleSeries.every((series) => !series.hasLine);
  const spacing = canOffset ? (0.7 * plotWidth) / spec.xTicks.length / visibleSeries.length : 0;
  const centerIndex = (visibleSeries.length - 1) / 2;
  return visibleSeries.map((_, index) => (index - centerIndex) * Math.min(spacing, 12));
}

function findNearestPoint(drawnSeries, scaleY, box, pointerX, pointerY) {
  let nearest = null;
  for (const { series, points, scaleX } of drawnSeries) {
    for (const point of points) {
      const x = scaleX(point.x);
      if (!hasValue(point) || x < box.left || x > box.right) continue;
      const y = scaleY(point.y);
      const distance = Math.hypot(x - pointerX, y - pointerY);
      if (!nearest || distance < nearest.distance) nearest = { series, point, x, y, distance };
    }
  }
  return nearest;
}

function describePoint(spec, series, point) {
  const formatY = (y) => (spec.yPercent ? `${formatNumber(100 * y, 4)}%` : formatNumber(y));
  const tick = spec.xTicks?.find((candidate) => candidate.value === point.x);
  const x = spec.xDenominator
    ? formatFraction(point.x, spec.xDenominator)
    : formatNumber(point.x, 6);
  const interval = hasInterval(point) ? ` (${formatY(point.low)} to ${formatY(point.high)})` : "";
  return [
    series.name,
    `${spec.xLabel || "x"}: ${tick?.label ?? x}`,
    `${spec.yLabel || "y"}: ${formatY(point.y)}${interval}`,
    point.label,
  ];
}

// Dragging with a mouse zooms into an x range. Touch and wheel events are left to the page.
function enableZoom(frame, state) {
  const { viewport } = frame;
  const selection = appendHtmlElement(frame.root, "div", {
    className: "chart-selection",
    hidden: true,
  });
  appendHtmlElement(frame.note, "span", { className: "chart-hint", textContent: "Drag to zoom" });
  const resetButton = appendButton(frame.toolbar, "Reset zoom", "Show all data", () =>
    setZoomRange(null),
  );
  resetButton.hidden = true;
  frame.note.after(resetButton);
  let startX = null;

  function setZoomRange(zoomRange) {
    state.zoomRange = zoomRange;
    resetButton.hidden = !zoomRange;
    frame.redrawChart();
  }

  function getSelectedPixels(event) {
    const { left, right } = frame.drawing.box;
    const endX = clampValue(frame.getPointerPosition(event)[0], left, right);
    return [Math.min(startX, endX), Math.max(startX, endX)];
  }

  viewport.addEventListener("pointerdown", (event) => {
    const [x, y] = frame.getPointerPosition(event);
    const { left, right, top, bottom } = frame.drawing.box;
    if (event.pointerType !== "mouse" || event.button !== 0 || y < top || y > bottom) return;
    startX = clampValue(x, left, right);
    viewport.setPointerCapture(event.pointerId);
  });
  viewport.addEventListener("pointermove", (event) => {
    if (startX === null) return;
    const [left, right] = getSelectedPixels(event);
    const { top, bottom } = frame.drawing.box;
    selection.hidden = false;
    selection.style.cssText = `left:${left}px;width:${right - left}px;top:${top}px;height:${bottom - top}px`;
  });
  viewport.addEventListener("pointerup", (event) => {
    if (startX === null) return;
    const pixels = getSelectedPixels(event);
    const [low, high] = pixels.map(frame.drawing.invertX);
    const valueCount = state.xValues.filter((x) => x >= low && x <= high).length;
    if (pixels[1] - pixels[0] >= MIN_ZOOM_DRAG_PIXELS && valueCount > 1) setZoomRange([low, high]);
  });
  viewport.addEventListener("lostpointercapture", () => {
    startX = null;
    selection.hidden = true;
  });
  viewport.addEventListener("dblclick", () => setZoomRange(null));
}
