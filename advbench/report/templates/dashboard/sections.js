// A run's detail dialog, the runs without a result, and each model's results across experiments.
const MAX_MODELS = 24;
const MAX_ROWS_PER_EXPERIMENT = 12;

function createRunButton(run) {
  const onclick = () => updateView({ detail: run.name });
  return createElement("button", { className: "text-button", onclick, focusId: `run ${run.name}` }, run.name);
}

// Without a run, the dialog is closed.
function renderDetail(run) {
  const dialog = getElement("detail");
  if (!run) return dialog.close();
  const createFigure = (image) => createElement("figure", {},
    createElement("img", {
      alt: `${image.title} (in the run directory)`,
      loading: "lazy",
      src: image.png ? "data:image/png;base64," + image.png : run.link + image.file,
    }),
    createElement("figcaption", {}, createElement("b", {}, image.title), "\n" + image.caption));
  const imageRows = [...Map.groupBy(run.images, (image) => image.file.replace(/-\d+\.png$/, "")).values()];
  const metrics = Object.entries(run.metrics).map(([name, metric]) => [name, formatMetric(metric), metric.count]);
  dialog.replaceChildren(
    createElement("button", { onclick: () => dialog.close() }, "Close"),
    createElement("h2", {}, `Run ${run.name}: ${run.experiment}`),
    run.cause
      ? createElement("p", { className: run.status }, `${run.status}: ${run.cause}`)
      : createElement("a", { href: run.link + "report.html" }, "Its full report, with plots and tables"),
    fillList(createElement("ul", { className: "notes warning" }), run.gate_failures.map((message) => `Gate failed: ${message}`)),
    fillList(createElement("ul", { className: "notes" }), run.notes),
    ...imageRows.flatMap((row) => [createElement("h3", {}, row[0].row), createElement("div", { className: "images" }, row.map(createFigure))]),
    createTable(["metric", "value (95% interval)", "n"], metrics),
    createTable(["setting", "value"], Object.entries(run.settings)),
  );
  if (!dialog.open) dialog.showModal();
  dialog.scrollTop = 0;
}

// Runs with the same status and cause share a row.
function renderProblems(runs) {
  const groups = Map.groupBy(runs.filter((run) => run.status !== "finished"), (run) => `${run.status} ${run.cause}`);
  const rows = [...groups.values()].map((members) => [
    createElement("span", { className: members[0].status }, `${members.length} ${members[0].status}`),
    createElement("span", { className: "name" }, members[0].cause),
    createElement("div", { className: "run-list" }, members.map(createRunButton)),
  ]);
  fillSection("problems", "Runs without a result", rows.length ? [createTable(["status", "cause", "runs"], rows)] : []);
}

// A model is identified by the hash of its weights, or by its `tag`.
function renderModels(runs) {
  const results = runs.flatMap((run) => run.models.map(([id, name, metricName]) => ({ id, name, metricName, run })));
  const getExperiment = (result) => result.run.experiment;
  const groups = [...Map.groupBy(results, (result) => result.id).values()]
    .filter((group) => toDistinct(group.map(getExperiment)).length > 1);
  const cards = groups.slice(0, MAX_MODELS).map((group) => {
    const rows = [...Map.groupBy(group, getExperiment)].flatMap(([experiment, members]) => {
      const keys = findVaryingKeys(members.map((result) => result.run));
      const visibleRows = members.slice(0, MAX_ROWS_PER_EXPERIMENT).map(({ run, metricName }) => [
        createRunButton(run),
        [experiment, ...keys.map((key) => `${key}=${getSetting(run, key)}`)].join(" "),
        metricName,
        formatMetric(getOwn(run.metrics, metricName)),
      ]);
      const hiddenCount = members.length - visibleRows.length;
      return hiddenCount ? [...visibleRows, ["", `${hiddenCount} more of ${experiment}`, "", ""]] : visibleRows;
    });
    const table = createTable(["run", "experiment", "metric", "value (95% interval)"], rows);
    return createElement("div", {}, createElement("h3", {}, group[0].name), table);
  });
  fillSection("models", "Each model across experiments", cards);
}
