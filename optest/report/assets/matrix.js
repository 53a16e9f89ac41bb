// The matrix, its filters and its keys. Rows are built as they are scrolled to.

const ROWS_AT_ONCE = 50;
const LEAST_CELL_WIDTH = 28;
const FILTERS = ["backend", "dtype", "route", "order", "dynamic"];
// For each way of laying out the matrix: the columns of the data that name a row, a group of columns, and a column.
const VIEWS = {
  "": { row: ["op", "backend"], group: ["table"], column: "dtype" },
  dtype: { row: ["op", "backend", "table"], group: [], column: "dtype" },
  order: { row: ["op", "backend"], group: ["dynamic", "route"], column: "order" },
  backend: { row: ["op"], group: ["backend"], column: "dtype" },
};

const form = byId("filters");
const matrix = byId("matrix");
const panelOfButton = new WeakMap();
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

function chosenChecks(deselected = form.elements.deselected?.checked || form.elements.state.value === "deselected") {
  let checks = deselected ? allChecks : allChecks.filter((check) => columns.state[check] !== DESELECTED);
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

function setFilters(view) {
  for (const control of form.querySelectorAll("[name]")) {
    const value = view.get(control.name) ?? "";
    if (control.type === "checkbox") control.checked = Boolean(value);
    else if (control.value !== value) control.value = value;
    if (control.selectedIndex < 0) control.selectedIndex = 0;
  }
}

// One cell for all of a row's names, so that they stay in sight if the matrix scrolls sideways.
function rowHeader(attributes, op, rest) {
  const content = element("div", {}, op, rest && element("span", { class: "backend" }, rest));
  return element("th", { class: "name", ...attributes }, content);
}

function header({ view, groups, folded }) {
  const corner = rowHeader({ scope: "col", rowspan: 2 }, "op", view.row.slice(1).join(", "));
  const titles = groups.map(({ name, places }) =>
    element("th", { scope: "colgroup", colspan: places.length, class: "first" }, element("span", {}, name)),
  );
  const labels = view.column === "dtype" ? names.shortDtype : names.order.map((name) => name.replace("gradient", "order 1"));
  const title = (place, position) => element("th", { scope: "col", class: position ? "" : "first" }, !folded && labels[place]);
  const places = groups.flatMap((group) => group.places.map(title));
  return element("thead", {}, element("tr", { class: "groups" }, corner, titles), element("tr", { class: "places" }, places));
}

// The button opens the checks that agree with `check` in these columns.
function opener(attributes, text, keys, check) {
  const button = element("button", { type: "button", tabindex: "-1", ...attributes }, text);
  panelOfButton.set(button, Object.fromEntries(keys.map((name) => [name, nameOf(name, check)])));
  return button;
}

function rowView(checks, previous) {
  const { view, groups, wanted, folded } = layout;
  const [op, ...rest] = view.row.map((name) => nameOf(name, checks[0]));
  const repeated = previous && columns.op[previous[0]] === columns.op[checks[0]];
  const keys = folded ? view.group : [...view.group, view.column];
  const cells = groupBy(checks, (check) => keyOf(keys, check));
  const cell = (group, place, position) => {
    const own = cells.get(folded ? group.key : group.key * names[view.column].length + place);
    const box = element("td", { class: position ? "" : "first" });
    if (!own) return box;
    const { state, words } = tally(own);
    const where = [op, ...rest, group.name, !folded && names[view.column][place]].filter(Boolean).join(", ");
    const label = `${where}: ${marks[state].name}, ${words}`;
    const faded = wanted >= 0 && !own.some((check) => columns.state[check] === wanted);
    const attributes = { class: `mark ${state}${faded ? " faded" : ""}`, "aria-label": label, title: label };
    box.append(opener(attributes, marks[state].glyph, [...view.row, ...keys], own[0]));
    return box;
  };
  return element(
    "tr",
    { class: repeated ? "repeated" : "" },
    rowHeader({ scope: "row" }, opener({ class: "op" }, op, view.row, checks[0]), rest.join(", ")),
    groups.flatMap((group) => group.places.map((place, position) => cell(group, place, position))),
  );
}

function addRows() {
  const body = matrix.tBodies[0];
  const start = body.rows.length;
  const { rows } = layout;
  body.append(...rows.slice(start, start + ROWS_AT_ONCE).map((row, offset) => rowView(row, rows[start + offset - 1])));
  byId("more").hidden = body.rows.length === rows.length;
}

// What has no row is found too: broken cases, hand-written tests and gaps.
function showOtherHits() {
  const words = searchWords();
  const hits = Array.from(words.length ? document.querySelectorAll("[data-find]") : []).filter((item) =>
    words.every((word) => item.textContent.toLowerCase().includes(word)),
  );
  const line = ([kind, items]) => {
    const link = element("a", { "data-section": items[0].closest("section").id }, some(items.map((item) => item.textContent), 12));
    return element("p", {}, `${kind}: `, link);
  };
  const lines = Array.from(groupBy(hits, (item) => item.closest("[data-kind]").dataset.kind), line);
  byId("other-hits").replaceChildren(...lines);
  byId("other-hits").hidden = !hits.length;
}

const urgency = (checks) => checks.reduce((worst, check) => Math.min(worst, columns.state[check]), PASSED);

function draw() {
  const view = VIEWS[form.elements.view.value];
  const wanted = names.state.indexOf(form.elements.state.value);
  // The status chooses rows and never hides a cell's checks, or a failed cell could turn green.
  const rows = sortedGroups(chosenChecks(), view.row)
    .map(([, checks]) => [urgency(checks), checks])
    .sort(([a], [b]) => a - b)
    .map(([, checks]) => checks)
    .filter((checks) => wanted < 0 || checks.some((check) => columns.state[check] === wanted));
  const checks = rows.flat();
  const groups = sortedGroups(checks, view.group).map(([key, own]) => ({
    key,
    name: groupName(view.group, own[0]),
    places: Array.from(new Set(own.map((check) => columns[view.column][check]))).sort((a, b) => a - b),
  }));
  matrix.hidden = !rows.length;
  const lay = (folded) => {
    layout = { view, rows, wanted, folded, groups: groups.map((group) => (folded ? { ...group, places: [0] } : group)) };
    matrix.classList.toggle("folded", folded);
    matrix.replaceChildren(header(layout), element("tbody"));
    addRows();
  };
  // Where the columns do not fit the screen, each group becomes one.
  const tooWide = (width) => view.group.length > 0 && width > byId("scroller").clientWidth;
  lay(tooWide(LEAST_CELL_WIDTH * groups.flatMap((group) => group.places).length));
  if (!layout.folded && tooWide(matrix.offsetWidth)) lay(true);
  byId("folded").hidden = !layout.folded;
  byId("folded-what").textContent = `${view.column}s`;

  matrix.querySelector("tbody button")?.setAttribute("tabindex", "0");
  byId("nothing").hidden = rows.length > 0;
  const leftOut = rows.length || wanted >= 0 ? [] : chosenChecks(true);
  const hint = ` ${counted(leftOut.length, "deselected check")} would: this run left them out. Tick "Show deselected" to see them.`;
  byId("nothing").textContent = `No check matches.${leftOut.length ? hint : ""}`;
  byId("scroller").scrollTop = 0;
  const all = allChecks.filter((check) => columns.state[check] !== DESELECTED).length;
  const hits = wanted < 0 ? checks : checks.filter((check) => columns.state[check] === wanted);
  const selected = hits.filter((check) => columns.state[check] !== DESELECTED).length;
  const more = hits.length > selected ? `, and ${(hits.length - selected).toLocaleString("en")} deselected` : "";
  byId("shown").textContent = (selected < all ? `${selected.toLocaleString("en")} of ` : "") + counted(all, "check") + more;
  showOtherHits();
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
  if (panelOfButton.has(event.target)) openPanel(panelOfButton.get(event.target));
});

// A phone also resizes as it scrolls, but only in height.
let drawnWidth = innerWidth;
addEventListener("resize", () => {
  if (innerWidth !== drawnWidth) draw();
  drawnWidth = innerWidth;
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || dialog.open || event.target === form.elements.search) return;
  event.preventDefault();
  form.elements.search.focus();
});

for (const { dataset } of document.querySelectorAll("[data-filter]")) {
  form.elements.state.append(new Option(marks[dataset.filter].name, dataset.filter));
}
for (const name of FILTERS) form.elements[name].append(...names[name].map((text) => new Option(text, text)));

byId("more").addEventListener("click", addRows);
const nearTheEnd = { root: byId("scroller"), rootMargin: "400px" };
new IntersectionObserver((seen) => seen.at(-1).isIntersecting && addRows(), nearTheEnd).observe(byId("more"));
