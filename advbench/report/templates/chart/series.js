// The marks of one series, and the legend.

// Okabe and Ito's palette without its yellow, then three of Paul Tol's muted colors.
const COLORS = [
  "#0072b2",
  "#d55e00",
  "#009e73",
  "#cc79a7",
  "#e69f00",
  "#56b4e9",
  "#000000",
  "#882255",
  "#999933",
  "#332288",
];
// Paths relative to the marker's center. 10 colors and 7 markers give 70 distinct pairs.
const MARKERS = [
  "m-3.5 0a3.5 3.5 0 1 0 7 0a3.5 3.5 0 1 0-7 0z",
  "m-3.2-3.2h6.4v6.4h-6.4z",
  "m0-4.8l4.4 7.6h-8.8z",
  "m0-4.6l4.6 4.6l-4.6 4.6l-4.6-4.6z",
  "m0 4.8l4.4-7.6h-8.8z",
  "m-1.4-4.4h2.8v3h3v2.8h-3v3h-2.8v-3h-3v-2.8h3z",
  "m0-2l2.2-2.2l2 2l-2.2 2.2l2.2 2.2l-2 2l-2.2-2.2l-2.2 2.2l-2-2l2.2-2.2l-2.2-2.2l2-2z",
];
// Dashes keep coinciding lines visible.
const DASH_PATTERNS = ["none", "8 4", "3 3"];
// A line with more points is solid, and has only a few markers.
const MAX_MARKER_COUNT = 30;
// A line with more points is a trace: it is thin, and only its peak has a marker.
const MAX_CURVE_POINT_COUNT = 200;
const SWATCH_WIDTH = 22;

const hasValue = (point) => Number.isFinite(point.y);
const hasInterval = (point) => Number.isFinite(point.low) && Number.isFinite(point.high);

// A series of the spec with its style, and with its drawable `points` in ascending order of x.
function prepareSeries(series, seriesIndex, logX) {
  const points = series.x
    .map((x, index) => ({
      x,
      y: series.y[index],
      low: series.low?.[index],
      high: series.high?.[index],
      label: series.labels?.[index],
    }))
    .filter((point) => Number.isFinite(point.x) && (!logX || point.x > 0))
    .sort((a, b) => a.x - b.x);
  const hasLine = series.line ?? true;
  return {
    name: String(series.name ?? ""),
    points,
    hasLine,
    hasBars: series.interval === "bars",
    isTrace: hasLine && points.length > MAX_CURVE_POINT_COUNT,
    color: COLORS[seriesIndex % COLORS.length],
    marker: MARKERS[seriesIndex % MARKERS.length],
    dashPattern:
      points.length > MAX_MARKER_COUNT ? "none" : DASH_PATTERNS[seriesIndex % DASH_PATTERNS.length],
    isHidden: false,
  };
}

// The maximal sequences of consecutive `points` that satisfy `predicate`.
function splitSegments(points, predicate) {
  const segments = [[]];
  for (const point of points) {
    if (predicate(point)) segments.at(-1).push(point);
    else segments.push([]);
  }
  return segments.filter((segment) => segment.length);
}

function drawSeries(bandLayer, lineLayer, series, points, scaleX, scaleY) {
  const { color, hasLine } = series;
  const formatPosition = (point, key = "y") =>
    `${roundCoordinate(scaleX(point.x))} ${roundCoordinate(scaleY(point[key]))}`;
  const joinPositions = (segment, key) => segment.map((p) => formatPosition(p, key)).join("L");
  const drawPath = (layer, className, parts, style) =>
    parts.length &&
    appendSvgElement(layer, "path", { class: className, d: parts.join(""), ...style });

  // A band over a single point would have no width, so that point gets a bar.
  const intervalSegments = splitSegments(points, hasInterval);
  const isBand = (segment) => !series.hasBars && segment.length > 1;
  const bands = intervalSegments
    .filter(isBand)
    .map(
      (segment) =>
        `M${joinPositions(segment, "high")}L${joinPositions(segment.toReversed(), "low")}z`,
    );
  const bars = intervalSegments
    .filter((segment) => !isBand(segment))
    .flat()
    .map(
      (point) =>
        `M${formatPosition(point, "low")}m-3 0h6m-3 0L${formatPosition(point, "high")}m-3 0h6`,
    );
  drawPath(bandLayer, "chart-band", bands, {
    fill: color,
    "fill-opacity": 0.12,
    stroke: color,
    "stroke-opacity": 0.35,
    "stroke-width": 0.7,
  });
  drawPath(bandLayer, "chart-bars", bars, { fill: "none", stroke: color, "stroke-width": 1.2 });

  const segments = splitSegments(points, hasValue);
  const isDense = points.length > MAX_CURVE_POINT_COUNT;
  if (hasLine) {
    drawPath(
      lineLayer,
      "chart-line",
      segments.map((segment) => `M${joinPositions(segment)}`),
      {
        fill: "none",
        stroke: color,
        "stroke-width": isDense ? 1 : 1.8,
        "stroke-dasharray": series.dashPattern,
        "stroke-linejoin": "bevel",
      },
    );
  }
  const markers = selectMarkedPoints(series, segments, points.length).map(
    (point) => `M${formatPosition(point)}${series.marker}`,
  );
  drawPath(lineLayer, "chart-markers", markers, { fill: color, "fill-opacity": isDense ? 0.6 : 1 });
}

// A point between two gaps always has a marker, as no line shows it.
function selectMarkedPoints(series, segments, pointCount) {
  const points = segments.flat();
  if (!series.hasLine || pointCount <= MAX_MARKER_COUNT) return points;
  const isolatedPoints = segments.filter((segment) => segment.length === 1).flat();
  const peak = findMaximum(points.map((point) => Math.abs(point.y)));
  const stride = Math.ceil(pointCount / 8);
  const markedPoints = series.isTrace
    ? points.filter((point) => Math.abs(point.y) === peak).slice(0, 1)
    : points.filter((_, index) => index % stride === 0);
  return [...new Set([...isolatedPoints, ...markedPoints])];
}

// Flow the legend's entries into rows between `left` and `right`.
function layOutLegend(allSeries, left, right) {
  const entries = [];
  let x = left;
  let top = 2;
  let bottom = top;
  for (const series of allSeries.filter((candidate) => candidate.name)) {
    const lines = wrapText(series.name, right - left - SWATCH_WIDTH - 5, 3);
    const width = SWATCH_WIDTH + 5 + measureLines(lines);
    if (x > left && x + width > right) {
      x = left;
      top = bottom;
    }
    const height = lines.length * LINE_HEIGHT + 5;
    entries.push({ series, lines, x, top, width, height });
    x += width + 16;
    bottom = Math.max(bottom, top + height);
  }
  return { entries, height: bottom };
}

function drawLegend(svg, { entries }, toggleSeries) {
  entries.forEach(({ series, lines, x, top, width, height }, entryIndex) => {
    const entry = appendSvgElement(svg, "g", {
      class: "chart-legend-entry",
      opacity: series.isHidden ? 0.35 : 1,
      role: "button",
      tabindex: 0,
      "aria-label": sanitizeText(series.name),
      "aria-pressed": !series.isHidden,
    });
    const y = top + height / 2;
    appendSvgElement(entry, "rect", { x, y: top, width, height, fill: "white" });
    if (series.hasLine) {
      const d = `M${roundCoordinate(x)} ${y}h${SWATCH_WIDTH}`;
      const style = { stroke: series.color, "stroke-dasharray": series.dashPattern };
      appendSvgElement(entry, "path", { d, "stroke-width": 1.8, ...style });
    }
    const markerPath = `M${roundCoordinate(x + SWATCH_WIDTH / 2)} ${y}${series.marker}`;
    appendSvgElement(entry, "path", { d: markerPath, fill: series.color });
    drawText(entry, lines, x + SWATCH_WIDTH + 5, y, { anchor: "start" });
    entry.addEventListener("click", () => toggleSeries(series, entryIndex));
    entry.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" && event.key !== " ") return;
      event.preventDefault();
      toggleSeries(series, entryIndex);
    });
  });
}
