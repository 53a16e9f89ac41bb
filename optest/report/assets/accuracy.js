// The table of accuracy. It shows the checks that the matrix's filters choose, and is built as it is scrolled to.

const ACCURACY_ROW = ["op", "backend", "route"];
const accuracyTable = byId("accuracy-table");
let accuracyLayout;

const errorText = (worst, rms) => (worst ? `${ulps(worst)} / ${ulps(rms)}` : "exact");

function accuracyCell(checks, place) {
  const box = element("td", { class: place.first ? "first" : "" });
  if (!checks) return box;
  const passed = checks.filter((check) => accuracy[check][0] !== null);
  const wrong = checks.some((check) => accuracy[check][2]);
  const [worst, rms] = [0, 1].map((at) => passed.reduce((most, check) => Math.max(most, accuracy[check][at]), 0));
  const text = passed.length ? errorText(worst, rms) : "";
  const flag = wrong && element("span", { class: "wrong" }, passed.length ? " some wrong" : "wrong");
  const keys = [...ACCURACY_ROW, "dtype", "order"];
  const click = () => openPanel(Object.fromEntries(keys.map((name) => [name, nameOf(name, checks[0])])));
  // The Tab key passes these by. The matrix leads to the same checks.
  box.append(element("button", { type: "button", tabindex: "-1", class: worst ? "" : "quiet", click }, text, flag));
  return box;
}

function addAccuracyRows() {
  const { rows, places } = accuracyLayout;
  const body = accuracyTable.tBodies[0];
  for (const checks of rows.slice(body.rows.length, body.rows.length + ROWS_AT_ONCE)) {
    const [op, ...rest] = ACCURACY_ROW.map((name) => nameOf(name, checks[0]));
    const cells = groupBy(checks, (check) => keyOf(["dtype", "order"], check));
    const name = rowHeader({ scope: "row" }, element("span", { class: "op" }, op), rest.join(", "));
    body.append(element("tr", {}, name, places.map((place) => accuracyCell(cells.get(place.key), place))));
  }
  byId("accuracy-more").hidden = body.rows.length === rows.length;
}

function drawAccuracy() {
  if (!accuracyTable) return;
  const checks = chosenChecks().filter((check) => accuracy[check]);
  const groups = sortedGroups(checks, ["dtype"]).map(([, own]) => sortedGroups(own, ["dtype", "order"]));
  const places = groups.flatMap((group) => group.map(([key, own], position) => ({ key, check: own[0], first: !position })));
  accuracyLayout = { places, rows: sortedGroups(checks, ACCURACY_ROW).map(([, own]) => own) };
  const corner = rowHeader({ scope: "col", rowspan: 2 }, "op", "backend, route");
  const dtype = (group) => element("th", { scope: "colgroup", colspan: group.length, class: "first" }, nameOf("dtype", group[0][1][0]));
  const order = ({ check, first }) => element("th", { scope: "col", class: first ? "first" : "" }, nameOf("order", check));
  const head = [element("tr", {}, corner, groups.map(dtype)), element("tr", { class: "places" }, places.map(order))];
  accuracyTable.replaceChildren(element("thead", {}, head), element("tbody"));
  accuracyTable.hidden = !checks.length;
  byId("accuracy-nothing").hidden = checks.length > 0;
  byId("accuracy-scroller").scrollTop = 0;
  addAccuracyRows();
}

if (accuracyTable) {
  byId("accuracy-more").addEventListener("click", addAccuracyRows);
  const near = { root: byId("accuracy-scroller"), rootMargin: "400px" };
  new IntersectionObserver((seen) => seen.at(-1).isIntersecting && addAccuracyRows(), near).observe(byId("accuracy-more"));
}
