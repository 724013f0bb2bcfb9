// Number formats, ticks, and the layout of axis labels.
const TICK_LENGTH = 4;
const LABEL_GAP = 8;
const MAX_VERTICAL_LABEL_LENGTH = 130;

function formatNumber(value, digitCount = 5) {
  const rounded = Number(value.toPrecision(digitCount));
  const magnitude = Math.abs(rounded);
  if (magnitude >= 1e7 || (magnitude > 0 && magnitude < 1e-4)) {
    return rounded.toExponential().replace("e+", "e");
  }
  return String(Number.isInteger(value) ? value : rounded);
}

function formatFraction(value, denominator) {
  return value === 0 ? "0" : `${formatNumber(value * denominator, 4)}/${denominator}`;
}

// The smallest of 1, 2 and 5 times a power of ten that is at least `minStep`.
function computeTickStep(minStep) {
  const power = 10 ** Math.floor(Math.log10(minStep));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= minStep * (1 - 1e-9));
}

function listMultiples(low, high, step) {
  const first = Math.ceil(low / step - 1e-9);
  const count = Math.floor(high / step + 1e-9) - first + 1;
  return Array.from({ length: count }, (_, index) => (first + index) * step + 0);
}

// Label the multiples of `step` in one notation, with the same number of decimals.
function formatTickLabels(values, step) {
  const magnitude = findMaximum(values.map(Math.abs));
  if (magnitude >= 1e7 || magnitude < 1e-3) {
    return values
      .map((value) => (value ? Number(value.toPrecision(12)).toExponential() : "0"))
      .map((label) => label.replace("e+", "e"));
  }
  const decimalCount = Math.max(0, -Math.floor(Math.log10(step) + 1e-9));
  return values.map((value) => value.toFixed(decimalCount));
}

// The range and ticks of a y axis that covers [low, high].
function buildYAxis(low, high, isPercent) {
  if (high - low <= Math.abs(high) * 1e-10) {
    low = Math.min(low, 0);
    high = low < 0 ? 0 : high || 1;
  }
  const step = computeTickStep(high / 6 - low / 6);
  const range = [Math.floor(low / step + 1e-9) * step, Math.ceil(high / step - 1e-9) * step];
  const values = listMultiples(...range, step);
  const factor = isPercent ? 100 : 1;
  const labels = formatTickLabels(
    values.map((value) => value * factor),
    step * factor,
  );
  const suffix = isPercent ? "%" : "";
  return { range, ticks: values.map((value, index) => ({ value, label: labels[index] + suffix })) };
}

// About `tickCount` ticks in [low, high]. `xValues` are the distinct x values of the data.
function buildXTicks(spec, [low, high], xValues, tickCount) {
  const { xDenominator, logX } = spec;
  const isInRange = (value) => value >= low && value <= high;
  const buildTick = (value) => ({
    value,
    label: xDenominator ? formatFraction(value, xDenominator) : formatNumber(value, 4),
  });
  if (spec.xTicks?.length) {
    return spec.xTicks.filter((tick) => isInRange(tick.value)).sort((a, b) => a.value - b.value);
  }
  if (xValues.length <= (logX ? 10 : 1)) return xValues.filter(isInRange).map(buildTick);
  if (logX && high / low >= 10) {
    const unit = xDenominator ?? 1;
    const exponents = [Math.log10(low * unit), Math.log10(high * unit)];
    const decadeCount = exponents[1] - exponents[0];
    const mantissas = 3 * decadeCount <= Math.max(tickCount, 6) ? [1, 2, 5] : [1];
    return listMultiples(exponents[0] - 1, exponents[1], Math.ceil(decadeCount / tickCount))
      .flatMap((exponent) => mantissas.map((mantissa) => (mantissa * 10 ** exponent) / unit))
      .filter(isInRange)
      .map(buildTick);
  }
  const minStep = high / tickCount - low / tickCount;
  if (xDenominator) {
    const isWhole = (x) => Math.abs(x * xDenominator - Math.round(x * xDenominator)) < 1e-4;
    const exponent = Math.ceil(Math.log2(minStep * xDenominator));
    const step = Math.max(2 ** exponent, xValues.every(isWhole) ? 1 : 0);
    const numerators = listMultiples(low * xDenominator, high * xDenominator, step);
    return numerators.map((numerator) => buildTick(numerator / xDenominator));
  }
  const step = Math.max(computeTickStep(minStep), xValues.every(Number.isInteger) ? 1 : 0);
  const values = listMultiples(low, high, step);
  const labels = formatTickLabels(values, step);
  return values.map((value, index) => ({ value, label: labels[index] }));
}

// Drop each tick that would overlap the previous one. `getSize` gives its extent in pixels.
function dropOverlappingTicks(ticks, getSize) {
  const retained = [];
  for (const tick of ticks) {
    const previous = retained.at(-1);
    const minDistance = previous && (getSize(previous) + getSize(tick)) / 2;
    if (!previous || tick.position - previous.position >= minDistance) retained.push(tick);
  }
  return retained;
}

// Fit the labels of `ticks` ({position, label}) below an axis. Numbers are thinned out, while
// categories are wrapped, then rotated, and thinned out only as a last resort.
function layOutXLabels(ticks, width, isCategorical) {
  if (!isCategorical) {
    const retained = dropOverlappingTicks(ticks, (tick) => measureText(tick.label) + LABEL_GAP);
    const labels = retained.map((tick) => ({ ...tick, lines: [tick.label] }));
    return { labels, isVertical: false, height: LINE_HEIGHT };
  }
  const gaps = ticks.slice(1).map((tick, index) => tick.position - ticks[index].position);
  const minGap = gaps.reduce((a, b) => Math.min(a, b), width);
  const wrapLabel = (tick, maxWidth, maxLineCount) => ({
    ...tick,
    lines: wrapText(tick.label, maxWidth, maxLineCount),
  });
  const maxWidth = minGap - LABEL_GAP;
  const fitsHorizontally = (tick) =>
    splitWords(tick.label).every((word) => measureText(word.trimEnd()) <= maxWidth) &&
    wrapText(tick.label, maxWidth, 5).length <= 4;
  if (maxWidth >= MAX_VERTICAL_LABEL_LENGTH || ticks.every(fitsHorizontally)) {
    const labels = ticks.map((tick) => wrapLabel(tick, maxWidth, 4));
    const lineCount = findMaximum(labels.map((label) => label.lines.length));
    return { labels, isVertical: false, height: lineCount * LINE_HEIGHT };
  }
  const maxLineCount = clampValue(Math.floor((minGap - 4) / LINE_HEIGHT), 1, 3);
  const labels = dropOverlappingTicks(ticks, () => LINE_HEIGHT - 1).map((tick) =>
    wrapLabel(tick, MAX_VERTICAL_LABEL_LENGTH, maxLineCount),
  );
  return { labels, isVertical: true, height: measureLines(labels.flatMap((label) => label.lines)) };
}

// Draw the result of `layOutXLabels` below the axis at `top`, in an image `width` pixels wide.
function drawXLabels(svg, { labels, isVertical }, top, width) {
  const group = appendSvgElement(svg, "g", { class: "chart-x-ticks" });
  for (const { position, lines } of labels) {
    const d = `M${roundCoordinate(position)} ${top}v${TICK_LENGTH}`;
    appendSvgElement(group, "path", { d, stroke: AXIS_COLOR });
    if (isVertical) {
      drawText(group, lines, position, top + LABEL_GAP, { anchor: "end", isVertical });
    } else {
      const halfWidth = measureLines(lines) / 2 + 1;
      const x = clampValue(position, halfWidth, width - halfWidth);
      drawText(group, lines, x, top + TICK_LENGTH + 2 + (lines.length * LINE_HEIGHT) / 2);
    }
  }
}

// Draw the wrapped axis titles beside the plot area `box`, in an image `height` pixels high.
function drawAxisTitles(svg, xLines, yLines, box, height) {
  const xTitleCenter = height - 3 - (xLines.length * LINE_HEIGHT) / 2;
  const yTitleCenter = 1 + (yLines.length * LINE_HEIGHT) / 2;
  drawText(svg, xLines, (box.left + box.right) / 2, xTitleCenter);
  drawText(svg, yLines, yTitleCenter, (box.top + box.bottom) / 2, { isVertical: true });
}

const wrapAxisTitle = (title, maxWidth) => (title ? wrapText(title, maxWidth, 3) : []);
