// Heat maps, with each value printed in its cell.
const POSITIVE_RGB = [0, 114, 178];
const NEGATIVE_RGB = [200, 80, 0];
const MAX_CELL_WIDTH = 110;

function renderHeatmap(container, spec) {
  const corner = `${spec.yLabel} / ${spec.xLabel}`;
  const listCsvRows = () => [
    [corner, ...spec.columns],
    ...spec.rows.map((row, index) => [row, ...spec.values[index]]),
  ];
  mountChart(container, spec, (width) => drawHeatmap(spec, width), listCsvRows);
}

// Cells never shrink below their text: a matrix wider than `availableWidth` scrolls sideways.
function drawHeatmap(spec, availableWidth) {
  const { rows, columns, values } = spec;
  const texts = values.map((row) => row.map((v) => (Number.isFinite(v) ? formatNumber(v, 4) : "")));
  const maxRowLabelWidth = Math.min(0.3 * availableWidth, 200);
  const rowLabels = rows.map((row) => wrapText(row, maxRowLabelWidth, 3));
  const lineCount = findMaximum(rowLabels.map((lines) => lines.length));
  const cellHeight = Math.max(lineCount * LINE_HEIGHT + 6, rows.length > 12 ? 22 : 36);
  const plotHeight = rows.length * cellHeight;
  const yTitle = wrapAxisTitle(spec.yLabel, Math.max(plotHeight, 120));
  const left = Math.ceil(
    yTitle.length * LINE_HEIGHT + measureLines(rowLabels.flat()) + 2 * LABEL_GAP,
  );
  const top = Math.ceil(4 + Math.max(measureLines(yTitle) - plotHeight, 0) / 2);
  const minCellWidth = Math.max(measureLines([...new Set(texts.flat())]) + 6, 18);
  const evenCellWidth = Math.min((availableWidth - left - 4) / columns.length, MAX_CELL_WIDTH);
  const cellWidth = Math.floor(Math.max(evenCellWidth, minCellWidth));
  const box = { left, right: left + columns.length * cellWidth, top, bottom: top + plotHeight };
  const width = box.right + 4;
  const getCenterX = (columnIndex) => left + (columnIndex + 0.5) * cellWidth;
  const getCenterY = (rowIndex) => top + (rowIndex + 0.5) * cellHeight;
  const ticks = columns.map((label, index) => ({ position: getCenterX(index), label }));
  const xLabels = layOutXLabels(ticks, box.right - left, true);
  const xTitle = wrapAxisTitle(spec.xLabel, box.right - left);
  const height = Math.ceil(box.bottom + xLabels.height + xTitle.length * LINE_HEIGHT + top + 12);

  const svg = createSvg(width, height, spec.title);
  const maxMagnitude = findMaximum(values.flat().filter(Number.isFinite).map(Math.abs)) || 1;
  values.forEach((row, rowIndex) => {
    const y = getCenterY(rowIndex);
    drawText(svg, rowLabels[rowIndex], left - LABEL_GAP, y, { anchor: "end" });
    row.forEach((value, columnIndex) => {
      const x = getCenterX(columnIndex);
      const intensity = Math.abs(value ?? 0) / maxMagnitude;
      const rgb = (value < 0 ? NEGATIVE_RGB : POSITIVE_RGB).map((channel) =>
        Math.round(255 + intensity * (channel - 255)),
      );
      appendSvgElement(svg, "rect", {
        class: "chart-cell",
        x: x - cellWidth / 2,
        y: y - cellHeight / 2,
        width: cellWidth,
        height: cellHeight,
        fill: `rgb(${rgb})`,
        stroke: GRID_COLOR,
      });
      const style = { "text-anchor": "middle", fill: intensity > 0.85 ? "white" : "black" };
      appendSvgElement(
        svg,
        "text",
        { x, y: y + 0.35 * FONT_SIZE, ...style },
        texts[rowIndex][columnIndex],
      );
    });
  });
  drawXLabels(svg, xLabels, box.bottom, width);
  drawAxisTitles(svg, xTitle, yTitle, box, height);

  function findTooltip(x, y) {
    const rowIndex = Math.floor((y - top) / cellHeight);
    const columnIndex = Math.floor((x - left) / cellWidth);
    const value = values[rowIndex]?.[columnIndex];
    if (!Number.isFinite(value)) return null;
    const lines = [
      `${spec.yLabel}: ${rows[rowIndex]}`,
      `${spec.xLabel}: ${columns[columnIndex]}`,
      formatNumber(value),
    ];
    return { x: getCenterX(columnIndex), y: getCenterY(rowIndex), lines };
  }
  return { svg, findTooltip };
}
