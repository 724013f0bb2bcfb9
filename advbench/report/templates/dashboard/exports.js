// CSV and LaTeX downloads of the filtered runs.
const REVOKE_DELAY_MS = 10000;

function downloadText(fileName, text) {
  const href = URL.createObjectURL(new Blob([text], { type: "text/plain;charset=utf-8" }));
  createElement("a", { href, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(href), REVOKE_DELAY_MS);
}

// A leading apostrophe prevents a spreadsheet from evaluating a string as a formula.
function escapeCsvCell(cell) {
  if (typeof cell !== "string") return cell ?? "";
  const isFormula = /^[=+\-@\t\r]/.test(cell) && !Number.isFinite(Number(cell));
  return `"${isFormula ? "'" : ""}${cell.replaceAll('"', '""')}"`;
}

// The swept keys, including those that the filter has made constant, and the keys that it names.
function findExportKeys(runs) {
  const filterKeys = parseFilter().filter(({ key }) => key).flatMap(({ key }) => runs.flatMap((run) => resolveKey(run, key)));
  return toDistinct([...varyingKeys, ...filterKeys]).filter((key) => runs.some((run) => Object.hasOwn(run.settings, key)));
}

// Every metric at full precision, with its interval or standard deviation, counts and any caveats.
function toCsv(runs) {
  const keys = findExportKeys(runs);
  const fields = ["experiment", "status", "cause", ...(runs.some((run) => run.gate) ? ["gate"] : [])];
  const metricColumns = toDistinct(runs.flatMap((run) => Object.keys(run.metrics))).flatMap((name) => {
    const seedSuffixes = runs.some((run) => run.members) ? { deviation: "_std", seedCount: "_seeds" } : {};
    const suffixes = { value: "", ...seedSuffixes, low: "_ci95_low", high: "_ci95_high", n: "_n" };
    if (runs.some((run) => getOwn(run.metrics, name)?.caveats)) suffixes.caveats = "_caveats";
    return Object.entries(suffixes).map(([field, suffix]) => ({ title: name + suffix, name, field }));
  });
  const header = ["run", ...fields, ...keys, ...metricColumns.map(({ title }) => title)];
  const rows = runs.map((run) => [
    run.name,
    ...fields.map((field) => run[field]),
    ...keys.map((key) => getOwn(run.settings, key)),
    ...metricColumns.map(({ name, field }) => (field === "seedCount" ? countSeeds(getOwn(run.metrics, name)) : getOwn(run.metrics, name)?.[field])),
  ]);
  return "\ufeff" + [header, ...rows].map((cells) => cells.map(escapeCsvCell).join(",") + "\r\n").join("");
}

const LATEX_ESCAPES = {
  "\\": "\\textbackslash{}", "~": "\\textasciitilde{}", "^": "\\textasciicircum{}", "<": "\\textless{}",
  ">": "\\textgreater{}", "|": "\\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}", "\n": " ", "\r": " ",
  "±": "$\\pm$",
};
const escapeLatex = (text) =>
  String(text).replace(/[\\~^<>|[\]*\n\r&%$#_{}±]/g, (character) => LATEX_ESCAPES[character] ?? "\\" + character);

// The table as it is displayed. A mean has no run name.
function toLatex(runs, displayedColumns) {
  const columns = displayedColumns.filter((column) => column.title !== "run" || !runs.every((run) => run.members));
  const formatRow = (cells) => cells.map(escapeLatex).join(" & ") + " \\\\";
  return [
    "% Needs \\usepackage{booktabs}.",
    `\\begin{tabular}{${columns.map((column) => (column.isNumeric ? "r" : "l")).join("")}}`,
    "\\toprule",
    formatRow(columns.map((column) => column.title)),
    "\\midrule",
    ...runs.map((run) => formatRow(columns.map((column) => column.getText(run)))),
    "\\bottomrule",
    "\\end{tabular}\n",
  ].join("\n");
}
