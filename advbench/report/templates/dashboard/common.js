// The page's data, and the DOM and formatting functions that the other scripts share.
const MODEL_KEY = /^(model\.(name|module|checkpoint)$|targets\b)/;
const { runs: allRuns, varyingKeys, lists, baseSettings } = JSON.parse(document.getElementById("content").textContent);
for (const run of allRuns) run.settings = { ...baseSettings[run.baseIndex], ...run.settings };
const getElement = (id) => document.getElementById(id);
const toDistinct = (values) => [...new Set(values)];
// Keys are users' strings, so "constructor" must not reach the prototype.
const getOwn = (object, key) => (Object.hasOwn(object, key) ? object[key] : undefined);
const getSetting = (run, key) => getOwn(run.settings, key) ?? "";
const isAbsolutePath = (text) => /^(\/|[A-Z]:\\)/.test(text);
const runsByName = new Map(allRuns.map((run) => [run.name, run]));
const experimentNames = toDistinct(allRuns.map((run) => run.experiment));
const allMetricNames = toDistinct(allRuns.flatMap((run) => Object.keys(run.metrics)));

// String children become text nodes, so no name is ever parsed as markup.
function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat().filter((child) => child != null));
  return element;
}

function createTable(headings, rows) {
  const createRow = (tag, cells) => createElement("tr", {}, cells.map((cell) => createElement(tag, {}, cell)));
  const head = createElement("thead", {}, createRow("th", headings));
  const body = createElement("tbody", {}, rows.map((cells) => createRow("td", cells)));
  return createElement("div", { className: "scroll" }, createElement("table", {}, head, body));
}

// A section without children is hidden.
function fillSection(id, title, children) {
  getElement(id).hidden = !children.length;
  getElement(id).replaceChildren(createElement("h2", {}, title), ...children);
}

function fillList(list, items) {
  list.hidden = !items.length;
  list.replaceChildren(...items.map((text) => createElement("li", {}, text)));
  return list;
}

// The number in a setting such as 8/255 or 1e-3, or NaN.
function parseNumber(text) {
  const [numerator, denominator = "1", ...rest] = String(text).split("/");
  return rest.length || !numerator.trim() ? NaN : Number(numerator) / Number(denominator);
}

const collator = new Intl.Collator("en", { numeric: true });
const compareValues = (a, b) => parseNumber(a) - parseNumber(b) || collator.compare(a, b);

function formatMetric(metric) {
  if (!metric) return "";
  const interval = metric.interval && ` (${metric.interval})`;
  const caveats = metric.caveats && `, ${metric.caveats}`;
  const seeds = metric.seedCount > 1 ? ` over ${metric.seedCount} seeds` : "";
  return metric.text + interval + seeds + caveats;
}

// The config keys that take several values among `runs`.
function findVaryingKeys(runs) {
  const getValues = (key) => runs.map((run) => getOwn(run.settings, key)).filter((value) => value != null);
  return varyingKeys.filter((key) => toDistinct(getValues(key)).length > 1);
}

// One warning for each experiment and hash, such as that of the data, in which its runs differ.
function findComparabilityWarnings(runs) {
  const finishedRuns = runs.filter((run) => run.status === "finished");
  return [...Map.groupBy(finishedRuns, (run) => run.experiment)].flatMap(([experiment, group]) =>
    toDistinct(group.flatMap((run) => Object.keys(run.comparability_hashes))).flatMap((label) => {
      const getHash = (run) => getOwn(run.comparability_hashes, label);
      const isWeights = label.endsWith("weights");
      // Each training produces its own weights, and runs that name different models are meant to differ.
      if (isWeights && "trainer" in group[0].settings) return [];
      const getModelSettings = (run) => JSON.stringify(Object.entries(run.settings).filter(([key]) => isWeights && MODEL_KEY.test(key)));
      const subgroups = [...Map.groupBy(group.filter(getHash), getModelSettings).values()];
      const runsByHash = subgroups.map((members) => Map.groupBy(members, getHash)).find((byHash) => byHash.size > 1);
      if (!runsByHash) return [];
      const [first, second] = [...runsByHash.values()].map((members) => members[0].name);
      return `Not directly comparable: runs of ${experiment} use different ${label} (${runsByHash.size} variants), as ${first} and ${second} do.`;
    }),
  );
}
