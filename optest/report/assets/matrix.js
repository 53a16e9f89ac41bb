// The matrix, its filters and its keys. Rows are built as they are scrolled to.

const ROWS_AT_ONCE = 50;
const FILTERS = ["backend", "dtype", "route", "order", "dynamic"];
// For each way of laying out the matrix: the columns of the data that name a row, and a group of dtypes.
const VIEWS = {
  "": { row: ["op", "backend"], group: ["table"] },
  order: { row: ["op", "backend"], group: ["dynamic", "route", "order"] },
  backend: { row: ["op"], group: ["backend"] },
};

const form = byId("filters");
const matrix = byId("matrix");
const checksOfButton = new WeakMap();
let layout;

// A number that sorts as the columns do, one after another.
const keyOf = (keys, check) => keys.reduce((key, name) => key * names[name].length + columns[name][check], 0);
const sortedGroups = (checks, keys) =>
  Array.from(groupBy(checks, (check) => keyOf(keys, check))).sort(([a], [b]) => a - b);

function groupName(keys, check) {
  const shown = keys.filter((name) => name !== "dynamic" || columns.dynamic[check]);
  return shown.map((name) => nameOf(name, check)).join(" ");
}

const searchWords = () => form.elements.search.value.toLowerCase().split(/\s+/).filter(Boolean);

function chosenChecks() {
  let checks = allChecks;
  for (const name of FILTERS) {
    const choice = form.elements[name].selectedIndex - 1;
    if (choice >= 0) checks = checks.filter((check) => columns[name][check] === choice);
  }
  for (const word of searchWords()) {
    const hits = ["op", "case", "backend"].map((name) => [
      columns[name],
      names[name].map((text) => text.toLowerCase().includes(word)),
    ]);
    checks = checks.filter((check) => hits.some(([column, hit]) => hit[column[check]]));
  }
  return checks;
}

// One cell for both names, so that both stay in sight when the matrix scrolls sideways.
function rowHeader(attributes, op, backend) {
  const content = element("div", {}, op, backend && element("span", { class: "backend" }, backend));
  return element("th", { class: "name", ...attributes }, content);
}

function header({ view, groups }) {
  const first = (position) => (position === 0 ? "first" : "");
  const corner = rowHeader({ scope: "col", rowspan: 2 }, "op", view.row[1]);
  const titles = groups.map(({ name, dtypes }) =>
    element("th", { scope: "colgroup", colspan: dtypes.length, class: "first" }, name),
  );
  const dtypes = groups.flatMap((group) =>
    group.dtypes.map((dtype, position) =>
      element("th", { scope: "col", class: first(position), title: names.dtype[dtype] }, names.shortDtype[dtype]),
    ),
  );
  return element("thead", {}, element("tr", {}, corner, titles), element("tr", { class: "dtypes" }, dtypes));
}

function opener(attributes, text, op, place, checks) {
  const button = element("button", { type: "button", tabindex: "-1", ...attributes }, text);
  checksOfButton.set(button, [op, place, checks]);
  return button;
}

function rowView(checks, previous) {
  const { view, groups, wanted } = layout;
  const [op, ...rest] = view.row.map((name) => nameOf(name, checks[0]));
  const repeated = previous && columns.op[previous[0]] === columns.op[checks[0]];
  const cells = groupBy(checks, (check) => keyOf([...view.group, "dtype"], check));
  const cell = (group, dtype, position) => {
    const own = cells.get(group.key * names.dtype.length + dtype);
    const box = element("td", { class: position === 0 ? "first" : "" });
    if (!own) return box;
    const { state, partly, words } = tally(own);
    const place = [...rest, group.name, names.dtype[dtype]].join(", ");
    const label = `${op}, ${place}: ${stateName(state)}, ${words}`;
    const faded = wanted >= 0 && !own.some((check) => columns.state[check] === wanted);
    const attributes = { class: `mark ${state}${faded ? " faded" : ""}`, "aria-label": label, title: label };
    box.append(opener(attributes, glyphs[state] + (partly ? "*" : ""), op, place, own));
    return box;
  };
  return element(
    "tr",
    { class: repeated ? "repeated" : "" },
    rowHeader({ scope: "row" }, opener({ class: "op", title: op }, op, op, rest[0] ?? "all backends", checks), rest[0]),
    groups.flatMap((group) => group.dtypes.map((dtype, position) => cell(group, dtype, position))),
  );
}

function addRows() {
  const body = matrix.tBodies[0];
  const start = body.rows.length;
  const { rows } = layout;
  body.append(...rows.slice(start, start + ROWS_AT_ONCE).map((row, offset) => rowView(row, rows[start + offset - 1])));
  byId("more").hidden = body.rows.length === rows.length;
}

function showGapHits() {
  const words = searchWords();
  const hits = Array.from(words.length ? document.querySelectorAll("#gaps li") : [])
    .filter((item) => words.every((word) => item.textContent.toLowerCase().includes(word)))
    .map((item) => `${item.textContent} on ${item.closest("details").dataset.backend}`);
  const rest = hits.length > 12 ? ` and ${hits.length - 12} more` : "";
  byId("gap-hits").textContent = `No case tests ${hits.slice(0, 12).join(", ")}${rest}.`;
  byId("gap-hits").hidden = !hits.length;
}

function draw() {
  const view = VIEWS[form.elements.view.value];
  const wanted = names.state.indexOf(form.elements.state.value);
  // The status chooses rows and never hides a cell's checks, or a failed cell could turn green.
  const rows = sortedGroups(chosenChecks(), view.row)
    .map(([, checks]) => checks)
    .filter((checks) => wanted < 0 || checks.some((check) => columns.state[check] === wanted));
  const checks = rows.flat();
  const groups = sortedGroups(checks, view.group).map(([key, own]) => ({
    key,
    name: groupName(view.group, own[0]),
    dtypes: Array.from(new Set(own.map((check) => columns.dtype[check]))).sort((a, b) => a - b),
  }));
  layout = { view, rows, groups, wanted };

  matrix.replaceChildren(header(layout), element("tbody"));
  addRows();
  matrix.querySelector("tbody button")?.setAttribute("tabindex", "0");
  matrix.hidden = !rows.length;
  byId("nothing").hidden = rows.length > 0;
  byId("scroller").scrollTop = 0;
  const ops = new Set(rows.map((row) => columns.op[row[0]])).size;
  byId("shown").textContent = `${counted(ops, "op")}, ${counted(checks.length, "check")}`;
  showGapHits();
}

// The address holds the filters, so that a view can be sent to someone.
function filtersChanged() {
  draw();
  const chosen = new URLSearchParams(Array.from(new FormData(form)).filter(([, value]) => value));
  try {
    history.replaceState(null, "", `#${chosen}`);
  } catch {
    // A sandboxed frame may not change its address; the filters work all the same.
  }
}

function readAddress() {
  const chosen = new URLSearchParams(location.hash.slice(1));
  for (const control of form.querySelectorAll("[name]")) {
    control.value = chosen.get(control.name) ?? "";
    if (control.selectedIndex < 0) control.selectedIndex = 0;
  }
  draw();
}

// The nearest button in a direction, passing over cells that are not declared.
function neighbour(cell, key) {
  const row = cell.parentElement;
  const body = matrix.tBodies[0];
  if (key === "ArrowDown" && row.sectionRowIndex >= body.rows.length - 2) addRows();
  const across = Array.from(row.cells);
  const down = () => Array.from(body.rows, (other) => other.cells[cell.cellIndex]);
  const candidates = {
    ArrowRight: () => across.slice(cell.cellIndex + 1),
    ArrowLeft: () => across.slice(0, cell.cellIndex).reverse(),
    ArrowDown: () => down().slice(row.sectionRowIndex + 1),
    ArrowUp: () => down().slice(0, row.sectionRowIndex).reverse(),
    Home: () => across,
    End: () => across.reverse(),
  }[key]?.();
  return candidates && [...candidates, cell].find((other) => other.firstChild).querySelector("button");
}

matrix.addEventListener("keydown", (event) => {
  const next = !event.altKey && !event.metaKey && neighbour(event.target.closest("td, th"), event.key);
  if (!next) return;
  event.preventDefault();
  next.focus();
});
// The whole matrix is one stop for the Tab key.
matrix.addEventListener("focusin", (event) => {
  matrix.querySelector('[tabindex="0"]').tabIndex = -1;
  event.target.tabIndex = 0;
});
matrix.addEventListener("click", (event) => {
  if (checksOfButton.has(event.target)) openDetail(...checksOfButton.get(event.target));
});

form.addEventListener("input", filtersChanged);
form.addEventListener("submit", (event) => event.preventDefault());
// The event comes before the controls are cleared.
form.addEventListener("reset", () => setTimeout(filtersChanged));
addEventListener("hashchange", () => location.hash.includes("=") && readAddress());
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || dialog.open || event.target === form.elements.search) return;
  event.preventDefault();
  form.elements.search.focus();
});

for (const chip of document.querySelectorAll("[data-filter]")) {
  form.elements.state.append(new Option(stateName(chip.dataset.filter), chip.dataset.filter));
  chip.addEventListener("click", () => {
    form.elements.state.value = chip.dataset.filter;
    filtersChanged();
    byId("matrix-section").scrollIntoView();
    form.elements.state.focus();
  });
}
for (const name of FILTERS) form.elements[name].append(...names[name].map((text) => new Option(text, text)));

readAddress();
byId("more").addEventListener("click", addRows);
const nearTheEnd = { root: byId("scroller"), rootMargin: "400px" };
new IntersectionObserver((seen) => seen.at(-1).isIntersecting && addRows(), nearTheEnd).observe(byId("more"));
