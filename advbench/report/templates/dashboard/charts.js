// One chart of the selected metric for each swept config key.
const MAX_CHARTS = 8;
const MAX_SERIES = 24;
const MAX_LABEL_LENGTH = 24;
const MAX_TICKS = 16;
const MIN_LOG_AXIS_RATIO = 100;

// The end of a path is what distinguishes runs.
const truncateLabel = (text) => (text.length > MAX_LABEL_LENGTH ? "…" + text.slice(1 - MAX_LABEL_LENGTH) : text);
const serializeSettings = (run, keys) => JSON.stringify(keys.map((key) => getSetting(run, key)));

// Whether two keys determine each other monotonically. In a random search they do so only one-to-one.
function areCovarying(runs, key, otherKey) {
  const countValues = (...keys) => toDistinct(runs.map((run) => serializeSettings(run, keys))).length;
  const pairCount = countValues(key, otherKey);
  // A choice such as `attack` determines its own defaults, such as `attack.steps`.
  if (key.startsWith(`${otherKey}.`) && countValues(otherKey) === pairCount) return true;
  if (countValues(key) !== pairCount || countValues(otherKey) !== pairCount) return false;
  const pairs = runs.map((run) => [key, otherKey].map((name) => parseNumber(getSetting(run, name))));
  pairs.sort(([a], [b]) => a - b);
  return !pairs.some(([, value], index) => index && value < pairs[index - 1][1]);
}

// Runs that differ only in `key` form a series. If there is any, the runs outside all series are left out.
function findSeries(runs, key, otherKeys) {
  const runsWithKey = runs.filter((run) => getOwn(run.settings, key) != null);
  const groups = [...Map.groupBy(runsWithKey, (run) => serializeSettings(run, otherKeys)).values()];
  const series = groups.filter((group) => toDistinct(group.map((run) => run.settings[key])).length > 1);
  return { series, runs: series.length ? series.flat() : runsWithKey };
}

// The limits of an error bar: the standard deviation for a mean over seeds, else the 95% interval.
function getErrorLimits({ value, deviation, low, high }) {
  return deviation == null ? [low ?? null, high ?? null] : [value - deviation, value + deviation];
}

// Each run, or aggregate over seeds, is one point.
function buildChartSpec({ title, series, runs, key, otherKeys }) {
  const metricName = getMetricName(runs[0]);
  const getLabel = (run) => run.settings[key];
  const labels = toDistinct(runs.map(getLabel)).sort(compareValues);
  const numbers = labels.map(parseNumber);
  const isNumeric = key !== "seed" && numbers.every(Number.isFinite);
  const legendKeys = otherKeys.filter((other) => toDistinct(runs.map((run) => getSetting(run, other))).length > 1);
  const formatLegend = (run) => legendKeys
    .filter((other) => getSetting(run, other))
    .map((other) => `${other}=${truncateLabel(getSetting(run, other))}`)
    .join(", ");
  const hasSeparateSeries = series.length > 0 && series.length <= MAX_SERIES;
  const chartSeries = (hasSeparateSeries ? series : [runs]).map((members) => {
    const group = members.toSorted((a, b) => compareValues(getLabel(a), getLabel(b)));
    const metrics = group.map((run) => run.metrics[metricName]);
    const limits = metrics.map(getErrorLimits);
    return {
      name: (hasSeparateSeries && formatLegend(group[0])) || metricName,
      x: group.map((run) => (isNumeric ? parseNumber(getLabel(run)) : labels.indexOf(getLabel(run)))),
      y: metrics.map((metric) => metric.value),
      low: limits.map(([low]) => low),
      high: limits.map(([, high]) => high),
      interval: "bars",
      line: hasSeparateSeries && isNumeric && toDistinct(group.map(getLabel)).length === group.length,
      labels: group.map((run, index) => [run.members ? "" : `Run ${run.name}`, formatLegend(run), formatMetric(metrics[index])].filter(Boolean).join("\n")),
    };
  });
  const ticks = labels.map((label, index) => ({ value: isNumeric ? numbers[index] : index, label: truncateLabel(label) }));
  return {
    title,
    xLabel: key,
    yLabel: metricName,
    logX: isNumeric && numbers[0] > 0 && numbers.at(-1) / numbers[0] >= MIN_LOG_AXIS_RATIO,
    xTicks: !isNumeric || labels.length <= MAX_TICKS ? ticks : undefined,
    xDenominator: labels.some((label) => label.endsWith("/255")) ? 255 : undefined,
    yPercent: runs[0].metrics[metricName].is_fraction,
    series: chartSeries,
  };
}

// Covarying keys share the chart of the first of them.
function planCharts(title, runs) {
  // Seeds share a series, and get an axis only if nothing else varies.
  const allKeys = findVaryingKeys(runs);
  const keys = allKeys.length > 1 ? allKeys.filter((key) => key !== "seed") : allKeys;
  const independentKeys = keys.filter((key, index) => !keys.slice(0, index).some((other) => areCovarying(runs, key, other)));
  return independentKeys.map((key) => {
    const otherKeys = independentKeys.filter((other) => other !== key);
    const covaryingKeys = keys.filter((other) => other !== key && areCovarying(runs, key, other));
    const suffix = covaryingKeys.length > 2
      ? `, with ${covaryingKeys.length} other settings`
      : covaryingKeys.map((other) => ` with ${other}`).join("");
    return { title: `${title} by ${key}${suffix}`, key, otherKeys, ...findSeries(runs, key, otherKeys) };
  });
}

function renderCharts(runs) {
  const measuredRuns = runs.filter((run) => getOwn(run.metrics, getMetricName(run))?.value != null);
  // Budgets in different norms cannot share an axis.
  const getNorm = (run) => getSetting(run, "attack.norm");
  const hasSeveralNorms = toDistinct(measuredRuns.map(getNorm).filter(Boolean)).length > 1;
  const getTitle = (run) => `${run.experiment}${hasSeveralNorms && getNorm(run) ? ` (${getNorm(run)})` : ""}: ${getMetricName(run)}`;
  const countSeriesPoints = (chart) => chart.series.flat().length;
  const charts = [...Map.groupBy(measuredRuns, getTitle)].flatMap((group) => planCharts(...group));
  charts.sort((a, b) => countSeriesPoints(b) - countSeriesPoints(a) || a.series.length - b.series.length);
  const visibleCharts = charts.slice(0, MAX_CHARTS);

  const containers = visibleCharts.map(() => createElement("div", { className: "plot" }));
  const cells = visibleCharts.map((chart, index) => {
    const caveats = toDistinct(chart.runs.flatMap((run) => run.metrics[getMetricName(run)].caveats.split("; ")).filter(Boolean));
    const notes = caveats.length ? [`Caveats of some points: ${caveats.join("; ")}.`] : [];
    if (chart.series.length > MAX_SERIES) notes.push(`Its ${chart.series.length} series share one color; filter the runs to separate them.`);
    return createElement("div", {}, createElement("h3", {}, chart.title), containers[index], notes.map((text) => createElement("p", { className: "muted" }, text)));
  });
  const hiddenCount = charts.length - visibleCharts.length;
  const hint = hiddenCount ? ` Filter the runs to see the other ${hiddenCount} charts.` : "";
  const description = runs.some((run) => run.members)
    ? "Points are means over seeds, ± the sample standard deviation. A point with one run has its 95% interval."
    : "Each point is one run, with its 95% interval where it has one.";
  const note = createElement("p", { className: "muted" }, description + hint);
  fillSection("charts", "Metrics by setting", cells.length ? [createElement("div", { className: "grid" }, cells), note] : []);
  visibleCharts.forEach((chart, index) => renderChart(containers[index], buildChartSpec(chart)));
}
