// SVG elements and text layout. Styles are attributes, so that a saved file needs no style sheet.
const FONT_FAMILY = "Helvetica, Arial, sans-serif";
const FONT_SIZE = 12;
const LINE_HEIGHT = 15;
const TEXT_COLOR = "#1c2430";
const AXIS_COLOR = "#5a6675";
const GRID_COLOR = "#e6e9ee";
// Control characters and lone surrogates, which would make a saved file invalid XML.
const INVALID_XML_CHARACTERS = /[^\t\n\r\x20-\ud7ff\ue000-\ufffd\u{10000}-\u{10ffff}]/gu;

const textContext = document.createElement("canvas").getContext("2d");
textContext.font = `${FONT_SIZE}px ${FONT_FAMILY}`;

const measureText = (text) => textContext.measureText(text).width;
const measureLines = (lines) => findMaximum(lines.map(measureText));
const findMaximum = (values, initial = 0) => values.reduce((a, b) => Math.max(a, b), initial);
const clampValue = (value, low, high) => Math.min(Math.max(value, low), high);
const roundCoordinate = (value) => Math.round(value * 100) / 100;
const sanitizeText = (text) => String(text ?? "").replace(INVALID_XML_CHARACTERS, "\ufffd");

function appendSvgElement(parent, tag, attributes = {}, text = null) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) {
    element.setAttribute(name, typeof value === "number" ? roundCoordinate(value) : value);
  }
  if (text !== null) element.textContent = sanitizeText(text);
  parent?.append(element);
  return element;
}

function createSvg(width, height, title) {
  const svg = appendSvgElement(null, "svg", {
    width,
    height,
    viewBox: `0 0 ${width} ${height}`,
    role: "group",
    "aria-label": sanitizeText(title),
    "font-family": FONT_FAMILY,
    "font-size": FONT_SIZE,
    fill: TEXT_COLOR,
  });
  appendSvgElement(svg, "rect", { width, height, fill: "white" });
  return svg;
}

// Draw `lines` with their vertical center at (x, y), rotated around that point if `isVertical`.
function drawText(parent, lines, x, y, { anchor = "middle", isVertical = false } = {}) {
  const translation = `translate(${roundCoordinate(x)} ${roundCoordinate(y)})`;
  const transform = isVertical ? `${translation} rotate(-90)` : translation;
  const group = appendSvgElement(parent, "g", { transform, "text-anchor": anchor });
  lines.forEach((line, index) => {
    const baseline = (index - (lines.length - 1) / 2) * LINE_HEIGHT + 0.35 * FONT_SIZE;
    appendSvgElement(group, "text", { y: baseline }, line);
  });
  return group;
}

// Split after spaces and separators, but not inside a fraction such as 2/255.
const splitWords = (text) => String(text ?? "").split(/(?<=[\s_,=]|\D[-/])/);

// Break `text` into at most `maxLineCount` lines of at most `maxWidth` pixels.
function wrapText(text, maxWidth, maxLineCount) {
  const lines = [""];
  for (const word of splitWords(text)) {
    for (const token of measureText(word.trimEnd()) > maxWidth ? [...word] : [word]) {
      const isFull = lines.at(-1) && measureText((lines.at(-1) + token).trimEnd()) > maxWidth;
      if (isFull) lines.push(token);
      else lines[lines.length - 1] += token;
    }
  }
  if (lines.length > maxLineCount) {
    const remainder = lines.splice(maxLineCount - 1).join("");
    lines.push(truncateText(remainder, maxWidth));
  }
  return lines.map((line) => line.trim());
}

// Elide the middle, since the names of runs and files often differ only at their end.
function truncateText(text, maxWidth) {
  const characters = [...text];
  for (let count = Math.min(characters.length >> 1, maxWidth >> 2); count > 0; count--) {
    const candidate = [...characters.slice(0, count), "…", ...characters.slice(-count)].join("");
    if (measureText(candidate) <= maxWidth) return candidate;
  }
  return "…";
}
