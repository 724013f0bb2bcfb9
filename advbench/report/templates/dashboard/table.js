// The sortable table of runs and of aggregates over seeds.
const isExpanded = (row) => row.members?.some((run) => view.expand.includes(run.name)) ?? false;

function createExpandButton(row) {
  const otherNames = view.expand.filter((name) => !row.members.some((run) => run.name === name));
  const onclick = () => updateView({ expand: isExpanded(row) ? otherNames : [...otherNames, row.members[0].name] });
  const properties = { className: "text-button", onclick, title: row.name, ariaExpanded: String(isExpanded(row)), focusId: `group ${row.name}` };
  return createElement("button", properties, `${row.members.length} runs`);
}

// A column has an `id` for the URL, a `title` and `getText`, and optionally `getValue` for sorting and `createCell`.
function buildColumns(rows, keys = findVaryingKeys(rows)) {
  const getMetric = (row) => getOwn(row.metrics, getMetricName(row));
  const buildColumn = (id, getText, options) => ({ id, title: id, getText, ...options });
  const buildMetricColumn = (id, title, textField, valueField) =>
    buildColumn(id, (row) => getMetric(row)?.[textField] ?? "", { title, getValue: (row) => getMetric(row)?.[valueField], isNumeric: true });
  const metricNames = toDistinct(rows.filter(getMetric).map(getMetricName));
  const hasAggregates = rows.some((row) => row.members);
  const createStatus = (row) => createElement("span", { className: row.members && row.cause ? "failed" : row.status, title: row.cause }, row.status);
  const createGate = (row) => row.gate && createElement("span", { className: row.gate.includes("failed") ? "failed" : "", title: row.gate_failures?.join("\n") ?? "" }, row.gate);
  return [
    buildColumn("run", (row) => (row.members ? `${row.members.length} runs` : row.name), {
      getValue: (row) => row.name,
      createCell: (row) => (row.members ? createExpandButton(row) : createRunButton(row)),
    }),
    toDistinct(rows.map((row) => row.experiment)).length > 1 && buildColumn("experiment", (row) => row.experiment),
    metricNames.length > 1 && buildColumn("metric", (row) => (getMetric(row) ? getMetricName(row) : "")),
    buildMetricColumn("value", metricNames.length === 1 ? metricNames[0] : "value", "text", "value"),
    hasAggregates && buildColumn("seeds", (row) => (tableRows.includes(row) ? String(countSeeds(getMetric(row))) : ""), { isNumeric: true }),
    rows.some((row) => getMetric(row)?.interval) && buildMetricColumn("interval", "95% interval", "interval", "low"),
    buildMetricColumn("n", "n", "count", "n"),
    rows.some((row) => getMetric(row)?.caveats) && buildColumn("caveats", (row) => getMetric(row)?.caveats ?? ""),
    rows.some((row) => row.gate) && buildColumn("gate", (row) => row.gate, { createCell: createGate }),
    ...keys.map((key) => buildColumn(`setting.${key}`, (row) => getSetting(row, key), { title: key })),
    rows.some((row) => row.cause) && buildColumn("status", (row) => row.status, { createCell: createStatus }),
  ].filter(Boolean);
}

// Rows without a value come last, in either direction.
function sortRows(rows, columns) {
  const column = columns.find(({ id }) => id === view.sort) ?? columns[0];
  const sign = view.order === "descending" ? -1 : 1;
  const getValue = column.getValue ?? column.getText;
  const isEmpty = (row) => (getValue(row) ?? "") === "";
  return rows.toSorted((a, b) => isEmpty(a) - isEmpty(b) || sign * compareValues(getValue(a), getValue(b)));
}

// The two most recently selected runs are compared.
function selectRun(run, isSelected) {
  const otherNames = view.compare.filter((name) => name !== run.name);
  updateView({ compare: isSelected ? [...otherNames, run.name].slice(-2) : otherNames });
  if (view.compare.length === 2) getElement("comparison").scrollIntoView({ block: "nearest" });
}

// Rendering replaces the table's elements. `focusId` identifies a control's replacement.
function restoreFocus(focusId) {
  if (document.activeElement?.focusId === focusId) return;
  const controls = [...getElement("runs").querySelectorAll("button, input")];
  controls.find((control) => control.focusId === focusId)?.focus({ preventScroll: true });
}

function renderOverflowCue() {
  const frame = getElement("table-frame");
  const bottom = frame.getBoundingClientRect().bottom + 1;
  const rows = [...getElement("runs").tBodies[0].rows];
  const hiddenCount = rows.length - 1 - rows.findLastIndex((row) => row.getBoundingClientRect().bottom <= bottom);
  const button = getElement("more-rows");
  button.hidden = view.rows !== "all" && frame.scrollHeight <= frame.clientHeight + 1;
  const prefix = hiddenCount ? `${hiddenCount} more ${hiddenCount === 1 ? "row" : "rows"} below. ` : "";
  button.textContent = view.rows === "all" ? "Collapse the table" : `${prefix}Show all ${rows.length}`;
}

function renderTable() {
  const columns = buildColumns(tableRows.flatMap((row) => (isExpanded(row) ? [row, ...row.members] : [row])));
  const getClassName = (column) => (column.isNumeric ? "number" : column.id === "caveats" ? "caveats" : "");
  function createHeading(column) {
    const ariaSort = column.id === view.sort ? view.order : "none";
    const onclick = () => updateView({ sort: column.id, order: ariaSort === "ascending" ? "descending" : "ascending" });
    const button = createElement("button", { className: "text-button", onclick, focusId: `sort ${column.id}` }, column.title);
    return createElement("th", { className: getClassName(column), ariaSort }, button);
  }
  function createCheckbox(run) {
    const onchange = (event) => selectRun(run, event.target.checked);
    const checked = view.compare.includes(run.name);
    const properties = { type: "checkbox", autocomplete: "off", ariaLabel: `Compare ${run.name}`, focusId: `compare ${run.name}` };
    return createElement("input", { ...properties, checked, onchange });
  }
  function createRow(row, className) {
    // A narrow screen has no columns, and displays each cell's `abbr` before it.
    const cells = columns.map((column) => {
      const content = (column.createCell ?? column.getText)(row) || null;
      return createElement("td", { className: getClassName(column), abbr: column.title }, content);
    });
    return createElement("tr", { className }, createElement("td", {}, row.members ? null : createCheckbox(row)), cells);
  }
  const rows = sortRows(tableRows, columns).flatMap((row) => {
    const members = isExpanded(row) ? sortRows(row.members, columns) : [];
    return [createRow(row, ""), ...members.map((run) => createRow(run, "member"))];
  });
  const head = createElement("thead", {}, createElement("tr", {}, createElement("th", {}), columns.map(createHeading)));
  getElement("runs").replaceChildren(head, createElement("tbody", {}, rows));
  getElement("table-frame").hidden = !rows.length;
  getElement("table-frame").classList.toggle("unbounded", view.rows === "all");
  getElement("seed-note").hidden = !tableRows.some((row) => row.members);
  renderOverflowCue();
}
