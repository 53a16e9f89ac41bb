// The panel that a cell or a failure opens to: its checks, their probes, and all that a record says.

const dialog = byId("detail");
const ITEMS_AT_ONCE = 40;
const ABRIDGED = "So much failed in this run that the script and error map of this record are only in results.jsonl.";
const WRONG = ["crashed", "failed", "known", "switched_off"];
// Reasons are gathered from this many checks at most, since each may mean unpacking a chunk.
const MOST_EXPLAINED = 200;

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

const short = (number) => (number >= 1e-3 && number < 1e5 ? String(Number(number.toPrecision(3))) : number.toExponential(1));

// An error in ULP, to two digits.
function ulps(number) {
  if (number >= 1e5) return number.toExponential(1);
  return number > 0 && number < 0.01 ? "<0.01" : String(Number(number.toPrecision(2)));
}

const percentage = (share) => (share > 0 && share < 0.001 ? "<0.1%" : `${Number((100 * share).toFixed(1))}%`);

// What went wrong, in a word or two.
function symptomText(record) {
  const share = shareOf(record);
  if (record.symptom === "nonfinite") return /nan/i.test(record.worst?.actual ?? "nan") ? "NaN" : "infinite";
  if (share > 1) return share === Infinity ? "far over the tolerance" : `${short(share)} times the tolerance`;
  return record.symptom === "value" ? "wrong value" : record.symptom.replace("_", " ");
}

// The first record if it went wrong, and otherwise the largest share of the tolerance that any used.
function usage(records) {
  if (WRONG.includes(records[0]?.status)) return element("span", { class: "usage wrong" }, symptomText(records[0]));
  const shares = records.filter((record) => record.status === "passed" && record.used !== null).map(shareOf);
  if (!shares.length) return element("span", { class: "usage" });
  const share = shares.reduce((most, each) => Math.max(most, each));
  const fill = element("span", { style: `width: ${100 * Math.min(share, 1)}%` });
  const meter = element("span", { class: "meter", "aria-hidden": "true" }, fill);
  return element("span", { class: "usage quiet" }, `${percentage(share)} of tolerance`, meter);
}

const resolutionText = (resolution) =>
  resolution > 0 && `sees a relative error of ${short(resolution)} in one ordinary element`;

function accuracyText({ name, worst, rms, level, term }) {
  const error = worst ? `${ulps(worst)} ULP worst, ${ulps(rms)} RMS` : "exact";
  const met = level ? `meets the level "${level}"` : "did not pass";
  return `${name}: ${error}; ${met}${worst && term ? `; largest term: ${term}` : ""}`;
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

// The page may have been sent alone, so the file comes from the page itself.
function download({ script, file, data }) {
  if (!script) return null;
  const href = `data:text/x-python;charset=utf-8,${encodeURIComponent(script.toWellFormed())}`;
  const link = element("a", { class: "button", href, download: file || "reproduce.py" }, "Download the script");
  const where = file && element("span", { class: "quiet" }, "Beside this page: ", element("code", {}, `reproduce/${file}`));
  const tensors = data && element("span", {}, "It needs ", element("a", { href: `reproduce/${data}`, download: data }, data), " in its folder.");
  return element("p", { class: "download" }, link, where, tensors);
}

function facts(record) {
  const { worst, wrong, strength } = record;
  const excused = Object.entries(record.excused ?? {}).map(([why, count]) => `; ${count} excused (${why})`);
  const override = ({ source, reason, values }) => {
    const settings = Object.entries(values ?? {}).map(([name, value]) => `${name} = ${value}`);
    return ["Tolerance override", `${settings.join(", ")} (${source})${reason?.trim() ? `: ${reason}` : ""}`];
  };
  const rows = [
    ["Worst element", worst?.index && `${worst.name ?? ""} ${worst.index}`],
    ["Expected", worst?.expected],
    ["Actual", worst?.actual],
    ["Allowed error", worst?.allowed],
    ["Wrong", wrong && `${wrong.count} of ${counted(wrong.of, "element")}`],
    ["Symptom", record.symptom],
    ["Judged", record.judged !== null && counted(record.judged, "element") + excused.join("")],
    ["Accuracy", record.accuracy.map(accuracyText).join("\n")],
    ["Resolution", resolutionText(record.resolution)],
    ["Strength", strength?.planted && `saw ${strength.seen} of ${counted(strength.planted, "planted fault")}`],
    ...(strength?.survivors ?? []).map((fault) => ["Not seen", String(fault)]),
    ["Truth", record.oracle],
    ["Proof of route", record.proof],
    ...record.notes.map((note) => ["Note", String(note)]),
    ...record.overrides.map(override),
    ["Ran", record.seconds > 0 && `on ${record.device} in ${Number(record.seconds.toPrecision(2))} s`],
  ];
  const pair = ([name, value]) => [element("dt", {}, name), element("dd", {}, value)];
  return element("dl", {}, rows.filter(([, value]) => value).flatMap(pair));
}

const entryOf = (id) => Array.from(document.querySelectorAll("#faults .fault")).find((node) => node.dataset.fault === id);

// A known record's message starts with its entry's reason, which the top of the panel gives once.
function messageOf({ message, fault }) {
  const reason = (fault && entryOf(fault)?.querySelector(".reason").textContent) || "";
  return message.startsWith(reason) ? message.slice(reason.length).trimStart() : message;
}

// Whose faults these are, and what goes wrong.
async function knownFaults(checks) {
  const ids = new Set();
  for (const check of checks.slice(0, MOST_EXPLAINED)) {
    for (const { fault } of await recordsOf(check)) if (entryOf(fault)) ids.add(fault);
  }
  const item = (id) =>
    element(
      "div",
      { class: "known-fault banner known" },
      element("p", {}, element("strong", {}, `A known fault of ${faults[id]}.`), " It does not fail the run."),
      element("p", {}, entryOf(id).querySelector(".reason").textContent),
      entryOf(id).querySelector(".evidence")?.cloneNode(true),
      element("p", { class: "quiet" }, "Its entry is ", element("code", {}, id), entryOf(id).querySelector(".wide") && `: ${marks.switched_off.meaning}`, "."),
    );
  return ids.size > 0 && element("div", {}, Array.from(ids).slice(0, 10).map(item));
}

function recordView(record, open) {
  const name = record.variant ? `${record.probe} (${record.variant})` : record.probe;
  const message = messageOf(record);
  const why = record.status === "passed" ? "" : message.slice(0, 200);
  const summary = [
    badge(record.status),
    element("span", { class: "title" }, element("code", {}, name), element("span", { class: "quiet" }, ` ${why}`)),
    usage([record]),
  ];
  const content = () => [
    message && element("pre", { class: `message ${record.status}`, tabindex: "0" }, message),
    errorMap(record.error_map),
    download(record),
    record.abridged && element("p", { class: "quiet" }, ABRIDGED),
    codeBlock("Command", record.command, "wrapped"),
    facts(record),
    codeBlock("Script", record.script),
    codeBlock("Traced program", record.program),
  ];
  return disclosure("record", summary, content, open);
}

// `first` is the place of the record to open, if the check is to be open.
async function checkView(check, first) {
  const own = await recordsOf(check);
  const records = first > 0 ? [own[first], ...own.toSpliced(first, 1)] : own;
  const state = nameOf("state", check);
  const resolution = state === "passed" && resolutionText(records[0].resolution);
  const summary = [
    badge(tally([check]).state),
    element(
      "span",
      { class: "title" },
      element("strong", {}, `${nameOf("backend", check)} ${nameOf("place", check)}`),
      element("br"),
      element("span", { class: "quiet" }, nameOf("case", check), resolution && ` · ${resolution}`),
    ),
    usage(state === "passed" || WRONG.includes(state) ? records : []),
  ];
  const content = () => {
    if (!records.length) return element("p", { class: "quiet" }, `${marks[state].name}: ${marks[state].meaning}.`);
    const list = element("div");
    fillList(list, records, (record, place) => recordView(record, place === 0));
    return list;
  };
  return disclosure("check", summary, content, first !== undefined);
}

// What was not judged among these checks, and why.
async function reasons(checks, state) {
  const found = [];
  for (const check of checks.filter((check) => columns.caveat[check]).slice(0, MOST_EXPLAINED)) {
    const own = (await recordsOf(check)).filter((record) => record.unjudged || record.status === "not_run");
    const whole = { status: nameOf("state", check), message: "", probe: "base" };
    const parts = whole.status === "passed" ? own : [own.find((record) => record.status === whole.status) ?? whole];
    for (const { status, message, probe, variant } of parts) {
      const part = probe === "base" ? variant : `probe ${probe}`;
      const what = `${nameOf("backend", check)} ${nameOf("place", check)}${part ? ` (${part})` : ""}`;
      found.push({ status, message, what, where: nameOf("case", check) });
    }
  }
  if (!found.length) return null;
  const item = (own) =>
    element(
      "li",
      {},
      "In ",
      element("strong", {}, some(own.map((each) => each.where), 4)),
      ", ",
      element("strong", {}, some(own.map((each) => each.what), 4)),
      ` was not judged (${marks[own[0].status].name})`,
      own[0].message ? [":", element("pre", {}, own[0].message)] : `: ${marks[own[0].status].meaning}.`,
    );
  const groups = Array.from(groupBy(found, (each) => `${each.status} ${each.message}`).values());
  const lead = state === "passed_in_part" && element("p", {}, `All that was judged was right, but ${marks[state].meaning}.`);
  return element("div", { class: "reasons banner inconclusive" }, lead, element("ul", {}, groups.slice(0, 10).map(item)));
}

// The checks that an address names, the most telling first.
function checksToShow(which) {
  if ("failure" in which) return failures[which.failure - 1]?.checks ?? [];
  const named = Object.keys(which).filter((name) => Object.hasOwn(columns, name) && name in names);
  const own = named.length ? chosenChecks().filter((check) => named.every((name) => nameOf(name, check) === which[name])) : [];
  const keys = ["state", "order", "route", "dynamic", "dtype"];
  return own.toSorted((a, b) => keys.reduce((sign, key) => sign || columns[key][a] - columns[key][b], 0));
}

function showPanel(which) {
  const checks = checksToShow(which);
  const asked = "failure" in which ? `failure ${which.failure}` : Object.values(which).join(", ");
  byId("not-here").textContent = `The link asks for ${asked}, which this report does not have among the checks shown.`;
  byId("not-here").hidden = checks.length > 0 || !asked;
  if (!checks.length) return dialog.close();
  const failure = failures[which.failure - 1];
  const { state, words } = tally(checks);
  const backends = some(checks.map((check) => nameOf("backend", check)), 4);
  byId("detail-title").replaceChildren(mark(state), ` ${nameOf("op", checks[0])} on ${backends}`);
  const also = failure?.elsewhere ? `; also on ${failure.elsewhere}` : "";
  const place = failure ? `One failure in ${counted(checks.length, "check")}${also}` : `${marks[state].name}: ${words}`;
  const body = element("div", { id: "detail-body" }, element("p", { id: "detail-place", class: "quiet" }, place));
  byId("detail-body").replaceWith(body);
  const fill = async () => {
    const why = !WRONG.includes(state) && (await reasons(checks, state));
    const list = element("div");
    body.append(why || (await knownFaults(checks)) || "", list);
    await fillList(list, checks, (check, position) => checkView(check, position || why ? undefined : (failure?.record ?? 0)));
  };
  fill().catch((error) => body.append(element("p", { class: "banner failed" }, `These records could not be read: ${error}`)));
  if (!dialog.open) dialog.showModal();
  dialog.scrollTop = 0;
}

// The dialog's children fill it, so a press that reaches the dialog itself is on the backdrop, or on its scrollbar.
dialog.addEventListener("mousedown", (event) => event.target === dialog && event.offsetX < 0 && dialog.close());
