// The view's state, which is stored in the URL's fragment. Runs are identified by name.
const VIEW_DEFAULTS = { filter: "", experiment: "", metric: "", sort: "run", order: "ascending", seeds: "mean", rows: "frame", detail: "" };
const VIEW_LISTS = ["compare", "expand"];
const view = {};
let isEditingFilter = false;

// A link may come from an earlier build of the page, so unknown names are ignored.
function readView() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  for (const [key, defaultValue] of Object.entries(VIEW_DEFAULTS)) view[key] = parameters.get(key) ?? defaultValue;
  for (const key of VIEW_LISTS) view[key] = toDistinct(parameters.getAll(key)).filter((name) => runsByName.has(name));
  view.compare = view.compare.slice(-2);
  if (!experimentNames.includes(view.experiment)) view.experiment = "";
  if (!allMetricNames.includes(view.metric)) view.metric = "";
  isEditingFilter = false;
}

// Each change adds a history entry, except that consecutive edits of the filter share one.
function updateView(changes) {
  Object.assign(view, changes);
  const parameters = new URLSearchParams([
    ...Object.keys(VIEW_DEFAULTS).filter((key) => view[key] !== VIEW_DEFAULTS[key]).map((key) => [key, view[key]]),
    ...VIEW_LISTS.flatMap((key) => view[key].map((name) => [key, name])),
  ]);
  const isFilterEdit = "filter" in changes;
  history[isFilterEdit && isEditingFilter ? "replaceState" : "pushState"](null, "", `#${parameters}`);
  isEditingFilter = isFilterEdit;
  renderPage();
}
