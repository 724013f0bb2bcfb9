// What all charts share: redrawing, the tooltip, and saving.
const EXPORT_WIDTH = 640;
const MIN_WIDTH = 240;
const PNG_SCALE = 3;
const MAX_PNG_SIDE = 8192;
const resizeObservers = new WeakMap();

function appendHtmlElement(parent, tag, properties) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function appendButton(toolbar, textContent, title, onclick) {
  return appendHtmlElement(toolbar, "button", { type: "button", textContent, title, onclick });
}

// Fill `container` with a chart. `drawChart(width)` returns {svg, findTooltip(x, y)}, and
// `listCsvRows()` the data. The result's `drawing` is what `drawChart` last returned for the page.
function mountChart(container, spec, drawChart, listCsvRows) {
  resizeObservers.get(container)?.disconnect();
  container.chartSpec = spec;
  container.replaceChildren();
  const root = appendHtmlElement(container, "div", { className: "chart" });
  const viewport = appendHtmlElement(root, "div", { className: "chart-viewport" });
  const tooltip = appendHtmlElement(root, "div", { className: "chart-tooltip", hidden: true });
  const cursor = appendHtmlElement(root, "div", { className: "chart-cursor", hidden: true });
  const toolbar = appendHtmlElement(root, "div", { className: "chart-toolbar" });
  const note = appendHtmlElement(toolbar, "span", { className: "muted" });
  const frame = { root, viewport, toolbar, note, redrawChart, getPointerPosition };
  let drawnWidth;

  function redrawChart() {
    drawnWidth = root.clientWidth;
    frame.drawing = drawChart(Math.max(drawnWidth || EXPORT_WIDTH, MIN_WIDTH));
    viewport.replaceChildren(frame.drawing.svg);
    hideTooltip();
  }

  function getPointerPosition(event) {
    const bounds = root.getBoundingClientRect();
    return [event.clientX - bounds.left + viewport.scrollLeft, event.clientY - bounds.top];
  }

  function hideTooltip() {
    tooltip.hidden = cursor.hidden = true;
  }

  function showTooltip(event) {
    const match = frame.drawing.findTooltip(...getPointerPosition(event));
    if (!match) return hideTooltip();
    tooltip.hidden = cursor.hidden = false;
    tooltip.textContent = match.lines.filter(Boolean).join("\n");
    const x = clampValue(match.x - viewport.scrollLeft, 0, drawnWidth);
    const left = clampValue(x - tooltip.offsetWidth / 2, 0, drawnWidth - tooltip.offsetWidth);
    const topIfAbove = match.y - tooltip.offsetHeight - 12;
    tooltip.style.translate = `${left}px ${topIfAbove >= 0 ? topIfAbove : match.y + 14}px`;
    cursor.style.translate = `${x}px ${match.y}px`;
  }

  viewport.addEventListener("pointermove", showTooltip);
  viewport.addEventListener("click", showTooltip);
  viewport.addEventListener("pointerleave", hideTooltip);

  // A saved image has the same width on every screen.
  const encoders = {
    SVG: () => encodeSvg(drawChart(EXPORT_WIDTH).svg),
    PNG: () => encodePng(drawChart(EXPORT_WIDTH).svg),
    CSV: () => encodeCsv(listCsvRows()),
  };
  for (const [format, encodeFile] of Object.entries(encoders)) {
    const saveFile = async () => downloadBlob(await encodeFile(), spec.title, format.toLowerCase());
    const description = `Save ${spec.title || "chart"} as ${format}`;
    appendButton(toolbar, format, description, saveFile).ariaLabel = description;
  }

  // Redrawing changes the height, which inside the callback would be a ResizeObserver loop error.
  const observer = new ResizeObserver(() => {
    if (root.clientWidth && root.clientWidth !== drawnWidth) requestAnimationFrame(redrawChart);
  });
  observer.observe(root);
  resizeObservers.set(container, observer);
  redrawChart();
  return frame;
}

function encodeSvg(svg) {
  return new Blob([new XMLSerializer().serializeToString(svg)], { type: "image/svg+xml" });
}

async function encodePng(svg) {
  const image = new Image();
  image.src = URL.createObjectURL(encodeSvg(svg));
  await image.decode();
  const scale = Math.min(PNG_SCALE, MAX_PNG_SIDE / Math.max(image.width, image.height));
  const canvas = document.createElement("canvas");
  canvas.width = image.width * scale;
  canvas.height = image.height * scale;
  canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
  URL.revokeObjectURL(image.src);
  return new Promise((resolve) => canvas.toBlob(resolve));
}

function encodeCsv(rows) {
  const lines = rows.map((row) => `${row.map(formatCsvCell).join(",")}\r\n`);
  return new Blob(lines, { type: "text/csv" });
}

// A leading apostrophe prevents a spreadsheet from evaluating a string as a formula.
function formatCsvCell(cell) {
  if (typeof cell !== "string") return Number.isFinite(cell) ? String(cell) : "";
  const text = /^[=+\-@\t\r]/.test(cell) ? `'${cell}` : cell;
  return /[",;\t\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

function downloadBlob(blob, title, extension) {
  const words = String(title ?? "")
    .slice(0, 80)
    .match(/[\p{L}\p{N}]+/gu) ?? ["chart"];
  const link = document.createElement("a");
  link.href = URL.createObjectURL(blob);
  link.download = `${words.join("_")}.${extension}`;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
