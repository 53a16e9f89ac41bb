// The panel that a cell opens to: its checks, their probes, and all that a record says.

const dialog = byId("detail");
const ITEMS_AT_ONCE = 40;
const ABRIDGED = "So much failed in this run that the script and error map of this record are only in results.jsonl.";
const TROUBLE = ["crashed", "failed", "not_run", "known"];

// Content is built when it is first opened.
function disclosure(kind, summary, content, open) {
  const node = element("details", { class: kind }, element("summary", {}, summary));
  let filled = false;
  const fill = () => {
    if (!filled) node.append(element("div", { class: "inside" }, content()));
    filled = true;
  };
  node.addEventListener("toggle", fill);
  if (open) {
    node.open = true;
    fill();
  }
  return node;
}

// `build` gives an item's element, or a promise of it.
async function fillList(list, items, build, start = 0) {
  const end = start + ITEMS_AT_ONCE;
  const nodes = await Promise.all(items.slice(start, end).map((item, offset) => build(item, start + offset)));
  list.append(...nodes);
  if (start > 0) nodes[0].querySelector("summary").focus();
  if (end >= items.length) return;
  const click = () => {
    more.remove();
    fillList(list, items, build, end);
  };
  const more = element("button", { type: "button", class: "more", click }, `Show more (${items.length - end} left)`);
  list.append(more);
}

// A share that JSON cannot hold arrives as the text "inf" or "nan".
const shareOf = (record) => (typeof record.used === "string" ? Infinity : record.used);

function shareText(share) {
  if (share === Infinity) return "far over";
  if (share > 1) return `${share < 1e5 ? Number(share.toPrecision(4)) : share.toExponential(1)} times`;
  if (share > 0 && share < 0.001) return "<0.1%";
  return `${Number((100 * share).toFixed(1))}%`;
}

function usage(share) {
  if (share === null) return element("span", { class: "usage" });
  const fill = element("span");
  fill.style.width = `${100 * Math.min(share, 1)}%`;
  const meter = element("span", { class: `meter${share > 1 ? " over" : ""}`, "aria-hidden": "true" }, fill);
  return element("span", { class: "usage", title: "Share of the tolerance used" }, shareText(share), meter);
}

async function copy(button, source) {
  let copied = true;
  try {
    await navigator.clipboard.writeText(source.textContent);
  } catch {
    // A page served over plain HTTP has no clipboard API.
    getSelection().selectAllChildren(source);
    copied = document.execCommand("copy");
  }
  button.textContent = copied ? "Copied" : "Press Ctrl+C";
  setTimeout(() => (button.textContent = "Copy"), 2000);
}

function codeBlock(title, text, kind = "") {
  if (!text) return null;
  const source = element("pre", { class: kind, tabindex: "0" }, text);
  const label = `Copy the ${title.toLowerCase()}`;
  const click = () => copy(button, source);
  const button = element("button", { type: "button", "aria-label": label, "aria-live": "polite", click }, "Copy");
  return element("figure", { class: "source" }, element("figcaption", {}, title, button), source);
}

function errorMap(map) {
  if (!map?.cells?.length) return null;
  const digits = map.cells.map((row) => Array.from(String(row), Number));
  const wrong = digits.flat().filter((digit) => digit > 0).length;
  const shape = `(${(map.shape ?? []).join(", ")})`;
  const label = `Where the errors lie: ${wrong} of ${counted(digits.flat().length, "block")} beyond the tolerance`;
  const block = (digit) => {
    const node = element("span", { class: digit ? "wrong" : "" }, digit ? String(digit) : "");
    if (digit) node.style.setProperty("--heat", `${15 + 5 * digit}%`);
    return node;
  };
  const rows = digits.map((row) => element("div", {}, row.map(block)));
  const caption =
    `Shape ${shape}; the last axis runs across. A blank block is within the tolerance, ` +
    "n is up to 10ⁿ times the tolerance, and 9 is beyond that.";
  return element(
    "figure",
    { class: "map" },
    element("div", { class: "blocks", role: "img", "aria-label": label }, rows),
    element("figcaption", { class: "quiet" }, element("strong", {}, "Where the errors lie"), element("br"), caption),
  );
}

function facts(record) {
  const { worst, wrong } = record;
  const override = ({ source, reason, values }) => {
    const settings = Object.entries(values ?? {}).map(([name, value]) => `${name} = ${value}`);
    return ["Tolerance override", `${settings.join(", ")} (${source}): ${reason}`];
  };
  const rows = [
    ["Worst element", worst && `${worst.name ?? ""} ${worst.index ?? ""}`],
    ["Expected", worst?.expected],
    ["Actual", worst?.actual],
    ["Allowed error", worst?.allowed],
    ["Wrong", wrong && `${wrong.count} of ${counted(wrong.of, "element")}`],
    ["Symptom", record.symptom],
    ["Truth", record.oracle],
    ["Proof of route", record.proof],
    ...record.notes.map((note) => ["Note", String(note)]),
    ...record.overrides.map(override),
    ["Ran", record.seconds > 0 && `on ${record.device} in ${Number(record.seconds.toPrecision(2))} s`],
  ];
  const pair = ([name, value]) => [element("dt", {}, name), element("dd", {}, value)];
  return element("dl", {}, rows.filter(([, value]) => value).flatMap(pair));
}

function evidence(id) {
  const entry = Array.from(document.querySelectorAll("#faults .fault")).find((node) => node.dataset.fault === id);
  return entry?.cloneNode(true);
}

function recordView(record, open) {
  const name = record.variant ? `${record.probe} (${record.variant})` : record.probe;
  const why = record.status === "passed" ? "" : record.message.slice(0, 200);
  const summary = [
    badge(record.status),
    element("span", { class: "title" }, element("code", {}, name), element("span", { class: "quiet" }, ` ${why}`)),
    usage(shareOf(record)),
  ];
  const content = () => [
    record.message && element("pre", { class: `message ${record.status}`, tabindex: "0" }, record.message),
    record.fault && evidence(record.fault),
    errorMap(record.error_map),
    record.abridged && element("p", { class: "quiet" }, ABRIDGED),
    facts(record),
    codeBlock("Command", record.command, "wrapped"),
    codeBlock("Script", record.script),
    codeBlock("Traced program", record.program),
  ];
  return disclosure("record", summary, content, open);
}

async function checkView(check, position) {
  const records = await recordsOf(check);
  const state = nameOf("state", check);
  const shares = records.map(shareOf).filter((share) => share !== null);
  const place = ["dtype", "route", "order"].map((column) => nameOf(column, check)).join(" ");
  const summary = [
    badge(state),
    element(
      "span",
      { class: "title" },
      element("strong", {}, columns.dynamic[check] ? `${place}, dynamic` : place),
      element("br"),
      element("span", { class: "quiet" }, nameOf("case", check)),
    ),
    usage(shares.length ? shares.reduce((most, share) => Math.max(most, share)) : null),
  ];
  const content = () => {
    if (!records.length) return element("p", { class: "quiet" }, "This check is declared, but was not selected.");
    const list = element("div");
    // The first record is the one that explains the verdict; of a passed check, that is the declared inputs.
    const main = TROUBLE.includes(state) ? 0 : records.findIndex((it) => it.probe === "base" && it.status === state);
    const ordered = main > 0 ? [records[main], ...records.toSpliced(main, 1)] : records;
    fillList(list, ordered, (record, place) => recordView(record, place === 0));
    return list;
  };
  return disclosure("check", summary, content, position === 0);
}

function openDetail(title, place, checks) {
  const { state, words } = tally(checks);
  byId("detail-title").replaceChildren(mark(state), ` ${title}`);
  byId("detail-place").textContent = `${place}: ${words}`;
  // As in the list of what broke, the plainest form of the worst trouble comes first.
  const keys = ["state", "order", "dynamic", "dtype"];
  const plainestFirst = (a, b) => keys.reduce((sign, key) => sign || columns[key][a] - columns[key][b], 0);
  const list = element("div");
  const heading = element("p", { class: "heading quiet" }, element("span", {}, "Check"), "Tolerance used");
  byId("detail-body").replaceChildren(heading, list);
  fillList(list, checks.toSorted(plainestFirst), checkView).catch((error) =>
    list.append(element("p", { class: "banner failed" }, `These records could not be read: ${error}`)),
  );
  dialog.showModal();
  byId("detail-body").scrollTop = 0;
}

// The dialog's children fill it, so a press that reaches the dialog itself is on the backdrop.
dialog.addEventListener("mousedown", (event) => event.target === dialog && dialog.close());

for (const button of document.querySelectorAll("button.failure")) {
  const { op, backend } = button.dataset;
  const own = (check) => nameOf("op", check) === op && nameOf("backend", check) === backend;
  button.addEventListener("click", () => openDetail(op, backend, allChecks.filter(own)));
}
