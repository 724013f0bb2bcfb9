// Two selected runs side by side, with a paired test on their common samples.
const SIGNIFICANCE_LEVEL = 0.05;
// With fewer samples or subjects, the two-sided sign test never reaches `SIGNIFICANCE_LEVEL`.
const MIN_CLUSTER_COUNT = 6;

// The exact two-sided sign test, summed in log space so that large counts do not underflow.
function computeSignTest(positiveCount, negativeCount) {
  const n = positiveCount + negativeCount;
  let logTerm = -n * Math.LN2;
  let tailProbability = 0;
  for (let k = 0; k <= Math.min(positiveCount, negativeCount); k++) {
    tailProbability += Math.exp(logTerm);
    logTerm += Math.log((n - k) / (k + 1));
  }
  return Math.min(1, 2 * tailProbability);
}

// McNemar's test over samples, or a sign test over subjects, as in run_comparison.py.
function describePairedTest(a, b, metricName) {
  const [firstValues, secondValues] = [a, b].map((run) => run.outcomes && getOwn(run.outcomes.values, metricName));
  if (!firstValues || !secondValues) return "no paired test, as it needs both runs' per-sample outcomes.";
  // A simulator has one source name for all its seeds; only a path identifies the same files.
  const hasSameFiles = a.data_source === b.data_source && isAbsolutePath(a.data_source);
  const hasSameHash = a.comparability_hashes.data && a.comparability_hashes.data === b.comparability_hashes.data;
  if (!hasSameFiles && !hasSameHash) return "no paired test, as the runs use different data.";

  const secondIndices = new Map(lists[b.outcomes.sample_ids].map((id, index) => [id, index]));
  const subjects = lists[a.outcomes.subjects];
  const pairs = lists[a.outcomes.sample_ids]
    // A sample that either run omits has the difference NaN.
    .map((id, index) => ({ cluster: subjects[index] ?? index, difference: firstValues[index] - secondValues[secondIndices.get(id)] }))
    .filter((pair) => !Number.isNaN(pair.difference));
  if (!pairs.length) return "no paired test, as the runs share no samples.";
  const clusters = [...Map.groupBy(pairs, (pair) => pair.cluster).values()];
  const differences = clusters.map((members) => members.reduce((sum, pair) => sum + pair.difference, 0));
  const [higherCount, lowerCount] = [1, -1].map((sign) => differences.filter((value) => value * sign > 0).length);
  const pValue = computeSignTest(higherCount, lowerCount);
  const [higherRun, lowerRun] = higherCount > lowerCount ? [a, b] : [b, a];
  const unit = subjects.length ? "subjects" : "samples";
  const caveats = toDistinct([a, b].map((run) => getOwn(run.metrics, metricName)?.caveats).filter(Boolean)).join("; ");
  return [
    pValue < SIGNIFICANCE_LEVEL
      ? `significantly higher in run ${higherRun.name} than in run ${lowerRun.name}, at the 5% level.`
      : "no significant difference at the 5% level.",
    `${subjects.length ? `Sign test over ${clusters.length} subjects` : "McNemar's exact test"}: p ${pValue < 1e-300 ? "< 1e-300" : "= " + pValue.toPrecision(3)}.`,
    `Run ${a.name} is higher on ${higherCount} and lower on ${lowerCount} of ${clusters.length} shared ${unit}.`,
    clusters.length < MIN_CLUSTER_COUNT && `These are too few ${unit} for any difference to be significant.`,
    !hasSameHash && "The two runs' pixels differ, so samples are matched by name and label.",
    caveats && `Caveats: ${caveats}.`,
    caveats.includes("own labels") && "Only samples to which both models assign the same label are shared.",
  ].filter(Boolean).join(" ");
}

function renderComparison(runs) {
  if (runs.length < 2) return fillSection("comparison", "", []);
  const [a, b] = runs;
  const listNames = (field) => toDistinct(runs.flatMap((run) => Object.keys(run[field])));
  const settings = listNames("settings").map((key) => [key, ...runs.map((run) => getSetting(run, key))]);
  const selectedName = getMetricName(a) || getMetricName(b);
  const getPriority = (name) => (name === selectedName ? 2 : Number(Object.hasOwn(a.outcomes?.values ?? {}, name)));
  const metricNames = listNames("metrics").sort((left, right) => getPriority(right) - getPriority(left));
  const metrics = metricNames.map((name) => [name, ...runs.map((run) => formatMetric(getOwn(run.metrics, name)))]);
  const warnings = findComparabilityWarnings(runs.map((run) => ({ ...run, experiment: "this pair" })));
  const verdicts = metricNames.map((name) => ({ name, text: describePairedTest(a, b, name) }));
  // Metrics that lack a test for the same reason share a line.
  const lines = Map.groupBy(verdicts, ({ name, text }) => (text.startsWith("no paired test") ? text : name));
  const tests = [...lines.values()].map((members) =>
    createElement("li", {}, createElement("b", {}, members.map(({ name }) => name).join(", ")), `: ${members[0].text}`));
  fillSection("comparison", `Runs ${a.name} and ${b.name}`, [
    createElement("ul", { id: "paired" }, tests),
    createElement("p", { className: "muted" }, tests.length ? "The p-values are not corrected for multiple comparisons." : "Neither run has a result."),
    fillList(createElement("ul", { className: "notes warning" }), warnings),
    createElement("div", { className: "grid" },
      createTable(["metric", a.name, b.name], metrics),
      createTable(["setting", a.name, b.name], settings.filter(([, left, right]) => left !== right))),
  ]);
}
