// Aggregation over seeds. An aggregate has the fields of a run, and its runs as `members`.
const computeMean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;

// The keys that equal `seed` in all of `runs`: `seed` itself, and interpolated copies such as `attack.seed`.
function findSeedKeys(runs) {
  const candidates = toDistinct(runs.flatMap((run) => Object.keys(run.settings))).filter((key) => key.endsWith(".seed"));
  return ["seed", ...candidates.filter((key) => runs.every(({ settings }) => !(key in settings) || settings[key] === settings.seed))];
}

// Trained weights and generated data depend on the seed. Other hashes must be equal within a mean.
function listFixedHashes(run) {
  if ("trainer" in run.settings) return [];
  const isGenerated = run.data_source && !isAbsolutePath(run.data_source);
  return Object.entries(run.comparability_hashes).filter(([label]) => !(label === "data" && isGenerated));
}

// Only a finished run has the norm and the model name from its provenance.
function isSeedOf(run, finishedRun) {
  const hasModelFile = ["model.checkpoint", "model.module"].some((key) => (run.settings[key] ?? "null") !== "null");
  const isFromProvenance = (key) => (key === "attack.norm" && !(key in run.settings)) || (key === "model.name" && hasModelFile);
  const isContainedIn = (a, b) => a.seedlessSettings.every(([key, value]) => b.settings[key] === value || isFromProvenance(key));
  return run.experiment === finishedRun.experiment && isContainedIn(run, finishedRun) && isContainedIn(finishedRun, run);
}

function assignSeedGroups(runs) {
  const finishedGroups = new Map();
  const seedKeys = new Map([...Map.groupBy(runs, (run) => run.experiment)].map(([name, group]) => [name, findSeedKeys(group)]));
  for (const run of runs) {
    run.seedlessSettings = Object.entries(run.settings).filter(([key]) => !seedKeys.get(run.experiment).includes(key));
    const identity = [run.experiment, run.seedlessSettings.toSorted(([a], [b]) => (a < b ? -1 : 1)), listFixedHashes(run)];
    run.seedGroup = JSON.stringify("seed" in run.settings ? identity : run.name);
    if (run.status === "finished" && "seed" in run.settings) finishedGroups.set(run.seedGroup, run);
  }
  const representatives = [...finishedGroups.values()];
  for (const run of runs.filter((each) => each.status !== "finished" && "seed" in each.settings)) {
    run.seedGroup = representatives.find((other) => isSeedOf(run, other))?.seedGroup ?? run.seedGroup;
  }
}

// As `format_metric` does, a percentage keeps enough digits to differ from 0% and 100%.
function formatValue(value, isFraction) {
  if (!isFraction) return String(Number(value.toPrecision(4)));
  let digitCount = 1;
  while (value > 0 && value < 1 && digitCount < 20 && [0, 100].includes(Number((100 * value).toFixed(digitCount)))) digitCount++;
  return `${(100 * value).toFixed(digitCount)}%`;
}

// Each seed counts once. `caveats` names every run that is excluded or merged.
function aggregateMetric(members, name) {
  const getMetric = (run) => getOwn(run.metrics, name);
  const measuredRuns = members.filter((run) => getMetric(run)?.value != null);
  const seedRuns = [...Map.groupBy(measuredRuns, (run) => run.settings.seed).values()];
  const values = seedRuns.map((runs) => computeMean(runs.map((run) => getMetric(run).value)));
  const excludedRuns = members.filter((run) => getMetric(run)?.value == null);
  const exclusions = Map.groupBy(excludedRuns, (run) => (run.status === "finished" ? "without a value" : run.status));
  const metrics = members.map(getMetric).filter(Boolean);
  const caveats = toDistinct(metrics.flatMap((metric) => metric.caveats.split("; ")).filter(Boolean));
  caveats.push(...[...exclusions].map(([reason, runs]) => `excludes ${runs.length} ${reason}`));
  if (measuredRuns.length > values.length) caveats.push(`${measuredRuns.length - values.length} duplicate averaged within its seed`);
  const shared = { seedCount: values.length, caveats: caveats.join("; ") };
  if (!measuredRuns.length) return { ...metrics[0], ...shared };
  if (measuredRuns.length === 1) return { ...getMetric(measuredRuns[0]), ...shared };

  const { is_fraction } = metrics[0];
  const value = computeMean(values);
  const squaredError = values.reduce((sum, each) => sum + (each - value) ** 2, 0);
  const deviation = values.length > 1 ? Math.sqrt(squaredError / (values.length - 1)) : null;
  const deviationText = deviation == null ? "" : ` ± ${formatValue(Number(deviation.toFixed(14)), is_fraction)}`;
  const counts = toDistinct(measuredRuns.map((run) => getMetric(run).n)).sort((a, b) => a - b);
  const count = counts.length > 1 ? `${counts[0]} to ${counts.at(-1)}` : getMetric(measuredRuns[0]).count;
  const n = counts.length > 1 ? null : counts[0];
  return { ...shared, value, deviation, is_fraction, n, count, interval: "", text: formatValue(value, is_fraction) + deviationText };
}

function aggregateRuns(members) {
  const representative = members.find((run) => run.status === "finished") ?? members[0];
  const metricNames = toDistinct(members.flatMap((run) => Object.keys(run.metrics)));
  const summarizeField = (field) => {
    const groups = [...Map.groupBy(members, (run) => run[field])];
    return groups.length === 1 ? groups[0][0] : groups.map(([text, runs]) => `${runs.length} ${text || "without"}`).join(", ");
  };
  return {
    members,
    name: members.map((run) => run.name).join(", "),
    experiment: representative.experiment,
    headline: representative.headline,
    settings: Object.fromEntries(representative.seedlessSettings),
    metrics: Object.fromEntries(metricNames.map((name) => [name, aggregateMetric(members, name)])),
    status: summarizeField("status"),
    gate: summarizeField("gate"),
    cause: toDistinct(members.map((run) => run.cause).filter(Boolean)).join("; "),
  };
}

function aggregateSeeds(runs) {
  return [...Map.groupBy(runs, (run) => run.seedGroup).values()].map((members) => (members.length > 1 ? aggregateRuns(members) : members[0]));
}

const countSeeds = (metric) => metric?.seedCount ?? Number(metric?.value != null);
