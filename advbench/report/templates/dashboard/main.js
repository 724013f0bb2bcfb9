// Rendering of the whole page from `view`, and its start-up.
let metricOverride = "";
let filteredRuns = [];
// Runs, or aggregates over seeds.
let tableRows = [];
let renderedQuery;
const getMetricName = (run) => metricOverride || run.headline;

function renderControls() {
  for (const id of ["filter", "experiment", "metric", "seeds"]) {
    if (getElement(id).value !== view[id]) getElement(id).value = view[id];
  }
}

// The parts of the page that do not depend on the sort order or the selection.
function renderQuery() {
  metricOverride = view.metric || findFilteredMetric();
  filteredRuns = filterRuns();
  tableRows = view.seeds === "runs" ? filteredRuns : aggregateSeeds(filteredRuns);
  const counts = [...Map.groupBy(filteredRuns, (run) => run.status)].map(([status, group]) => `${group.length} ${status}`);
  getElement("counts").textContent = `${filteredRuns.length} of ${allRuns.length} runs` + (counts.length ? `: ${counts.join(", ")}.` : ".");
  fillList(getElement("empty"), filteredRuns.length ? [] : [describeEmptyResult()]);
  for (const id of ["csv", "latex"]) getElement(id).disabled = !filteredRuns.length;
  fillList(getElement("warnings"), findComparabilityWarnings(filteredRuns));
  // If only the seed varies, the chart shows each run.
  renderCharts(tableRows.length > 1 ? tableRows : filteredRuns);
  renderProblems(filteredRuns);
  renderModels(filteredRuns);
}

function renderPage() {
  const focusId = document.activeElement?.focusId;
  renderControls();
  const query = JSON.stringify([view.filter, view.experiment, view.metric, view.seeds]);
  if (query !== renderedQuery) renderQuery();
  renderedQuery = query;
  renderTable();
  renderComparison(view.compare.map((name) => runsByName.get(name)));
  renderDetail(runsByName.get(view.detail));
  if (focusId) restoreFocus(focusId);
}

function restoreView() {
  readView();
  renderPage();
}

assignSeedGroups(allRuns);
getElement("experiment").append(...experimentNames.map((name) => new Option(name, name)));
getElement("metric").append(...allMetricNames.map((name) => new Option(name, name)));
getElement("seeds").hidden = toDistinct(allRuns.map((run) => run.seedGroup)).length === allRuns.length;
getElement("filter").oninput = (event) => updateView({ filter: event.target.value });
for (const id of ["experiment", "metric", "seeds"]) getElement(id).onchange = (event) => updateView({ [id]: event.target.value });
getElement("csv").onclick = () => downloadText("runs.csv", toCsv(sortRows(tableRows, buildColumns(tableRows))));
getElement("latex").onclick = () => {
  const columns = buildColumns(tableRows, findExportKeys(tableRows));
  downloadText("runs.tex", toLatex(sortRows(tableRows, columns), columns));
};
getElement("more-rows").onclick = () => updateView({ rows: view.rows === "all" ? "frame" : "all" });
getElement("table-frame").onscroll = renderOverflowCue;
getElement("detail").onclose = () => {
  if (getElement("detail").open || !view.detail) return;
  const focusId = `run ${view.detail}`;
  updateView({ detail: "" });
  restoreFocus(focusId);
};
addEventListener("resize", renderOverflowCue);
addEventListener("popstate", restoreView);
// After Back, a browser may restore the controls' earlier values once the page has loaded.
addEventListener("pageshow", () => setTimeout(renderControls));
restoreView();
