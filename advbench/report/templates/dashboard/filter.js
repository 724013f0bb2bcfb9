// The filter. A run must match every term; `a,b` matches either value.
const MIN_ROUNDED_DIGITS = 2;
// The config name strong_transfer equals the class name StrongTransfer.
const normalizeName = (text) => text.toLowerCase().replace(/[_-]/g, "");
const knownNames = new Set(toDistinct([
  ...allMetricNames,
  ...allRuns.flatMap((run) => [run.experiment, run.status, ...Object.values(run.settings)]),
]).map(normalizeName));

// Returns [{key, values}]. `key` is empty for a bare word.
function parseFilter() {
  const words = view.filter.replace(/\s*([=,])\s*/g, "$1").split(/\s+/).filter(Boolean);
  return words.map((word) => {
    const [, key = "", text] = word.match(/^(?:([^=]+)=)?(.*)$/);
    return { key: key.toLowerCase(), values: toDistinct([text, ...text.split(",")]).filter(Boolean) };
  }).filter((term) => term.values.length);
}

// Numbers are compared by value. A rounded decimal such as 0.00784 equals the fraction 2/255.
function isEqualValue(text, query) {
  const [number, queryNumber] = [parseNumber(text), parseNumber(query)];
  if (Number.isNaN(number) || Number.isNaN(queryNumber)) {
    return normalizeName(text).replaceAll(" ", "") === normalizeName(query);
  }
  if (Math.abs(number - queryNumber) <= 1e-11 * Math.abs(number) && !Number.isInteger(number)) return true;
  const digitCount = query.match(/^0?\.0*(\d{1,20})$/)?.[1].length ?? 0;
  const isRounded = text.includes("/") && digitCount >= MIN_ROUNDED_DIGITS;
  return queryNumber === (isRounded ? Number(number.toPrecision(digitCount)) : number);
}

// The run's config keys that `key` names: itself if it exists, else those that end with it.
function resolveKey(run, key) {
  if (Object.hasOwn(run.settings, key)) return [key];
  return Object.keys(run.settings).filter((name) => `.${name.toLowerCase()}`.endsWith(`.${key}`));
}

function matchesKey(run, key, query) {
  const fields = { run: [run.name], experiment: [run.experiment], status: [run.status], gate: [run.gate], metric: Object.keys(run.metrics) };
  const texts = getOwn(fields, key) ?? resolveKey(run, key).map((name) => run.settings[name]);
  return texts.some((text) => isEqualValue(text, query));
}

function matchesWord(run, query) {
  const varyingValues = varyingKeys.map((key) => getSetting(run, key));
  const number = parseNumber(query);
  if (!Number.isNaN(number)) {
    // Most runs have some constant setting that equals a small integer.
    const values = Number.isInteger(number) ? varyingValues : Object.values(run.settings);
    return run.name === query || [...run.name.split("/"), ...values].some((text) => isEqualValue(text, query));
  }
  const name = normalizeName(query);
  if (normalizeName(run.name).includes(name)) return true;
  const texts = [run.experiment, run.status, ...Object.keys(run.metrics)];
  // A complete name matches only itself, so fgsm does not match IFGSM.
  if (knownNames.has(name)) return [...texts, ...Object.values(run.settings)].some((text) => normalizeName(text) === name);
  return [...texts, ...varyingValues, getSetting(run, "model.name")].some((text) => normalizeName(text).includes(name));
}

const matchesTerm = (run, { key, values }) => values.some((query) => (key ? matchesKey(run, key, query) : matchesWord(run, query)));

function filterRuns() {
  const terms = parseFilter();
  return allRuns.filter((run) => (!view.experiment || view.experiment === run.experiment) && terms.every((term) => matchesTerm(run, term)));
}

// The metric that the filter names, if any.
function findFilteredMetric() {
  const names = parseFilter().filter(({ key }) => !key || key === "metric").map(({ values }) => normalizeName(values[0]));
  return allMetricNames.find((name) => names.includes(normalizeName(name)));
}

function describeEmptyResult() {
  const term = parseFilter().find((candidate) => !allRuns.some((run) => matchesTerm(run, candidate)));
  if (!term) return "No run matches all terms of the filter and the selected experiment.";
  if (!term.key) return `No run matches ${term.values[0]}.`;
  const values = toDistinct(allRuns.flatMap((run) => resolveKey(run, term.key).map((key) => run.settings[key])));
  const hint = values.length ? ` Its values include ${values.sort(compareValues).slice(0, 12).join(", ")}.` : "";
  return `No run matches ${term.key}=${term.values[0]}.${hint}`;
}
