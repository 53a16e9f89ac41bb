// The data, and the few helpers that build elements. Users' text only ever becomes text nodes.

const byId = (id) => document.getElementById(id);
// A check is a position in each of the columns; `names` says what a column's numbers stand for.
const { columns, names, fields, starts, marks, failures, faults, accuracy } = JSON.parse(byId("index").textContent);
const nameOf = (column, check) => names[column][columns[column][check]];
const allChecks = Array.from(columns.state.keys());
const PASSED = names.state.indexOf("passed");
const DESELECTED = names.state.indexOf("deselected");

function element(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else node.setAttribute(name, value);
  }
  node.append(...children.flat().filter((child) => child));
  return node;
}

const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const mark = (state) => element("span", { class: `mark ${state}`, "aria-hidden": "true" }, marks[state].glyph);
const badge = (state) => element("span", { class: "badge" }, mark(state), ` ${marks[state].name}`);

function some(items, most) {
  const all = Array.from(new Set(items));
  return all.slice(0, most).join(", ") + (all.length > most ? ` and ${all.length - most} more` : "");
}

function groupBy(items, key) {
  const groups = new Map();
  for (const item of items) {
    const name = key(item);
    if (groups.has(name)) groups.get(name).push(item);
    else groups.set(name, [item]);
  }
  return groups;
}

// States are numbered worst first, so a cell's is the least of its checks'.
function tally(checks) {
  let worst = names.state.length;
  let passed = 0;
  let caveat = false;
  let off = false;
  for (const check of checks) {
    worst = Math.min(worst, columns.state[check]);
    passed += columns.state[check] === PASSED;
    caveat ||= columns.caveat[check] === 1;
    off ||= columns.off[check] === 1;
  }
  const words = `${passed.toLocaleString("en")} of ${counted(checks.length, "check")} passed`;
  const marked = { passed: caveat && "passed_in_part", known: off && "switched_off" };
  return { state: marked[names.state[worst]] || names.state[worst], words };
}

const chunkElements = document.getElementsByClassName("chunk");
const chunkCache = new Map();
const MOST_CHUNKS_KEPT = 20;

async function unpack(source) {
  if (source.type === "application/json") return JSON.parse(source.textContent);
  const bytes = Uint8Array.from(atob(source.textContent), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

// A check's records, the most telling first.
async function recordsOf(check) {
  const position = starts.findLastIndex((start) => start <= check);
  if (!chunkCache.has(position)) {
    if (chunkCache.size >= MOST_CHUNKS_KEPT) chunkCache.delete(chunkCache.keys().next().value);
    chunkCache.set(position, unpack(chunkElements[position]));
  }
  const chunk = await chunkCache.get(position);
  return chunk.checks[check - starts[position]].map((row) => {
    const record = {};
    let next = 0;
    for (const name of fields.prose) record[name] = chunk.prose[row[next++]];
    for (const name of fields.code) record[name] = chunk.code[row[next++]];
    for (const name of fields.values) record[name] = row[next++];
    record.accuracy = record.accuracy.map(([label, worst = 0, rms = 0]) => {
      const [name, level, term] = chunk.arrays[label];
      return { name, worst, rms, level, term };
    });
    return record;
  });
}

const systemIsDark = matchMedia("(prefers-color-scheme: dark)");

function useTheme(dark) {
  document.documentElement.style.colorScheme = dark ? "dark" : "light";
  byId("theme").textContent = dark ? "Light theme" : "Dark theme";
}

// A sandboxed frame has no storage, and then keeps its theme only until it is reloaded.
function chosenTheme(choice) {
  try {
    if (choice) localStorage.setItem("optest-theme", choice);
    return localStorage.getItem("optest-theme");
  } catch {
    return choice;
  }
}

const showTheme = (chosen = chosenTheme()) => useTheme(chosen ? chosen === "dark" : systemIsDark.matches);

showTheme();
systemIsDark.addEventListener("change", () => showTheme());
byId("theme").addEventListener("click", () => {
  showTheme(chosenTheme(document.documentElement.style.colorScheme === "dark" ? "light" : "dark"));
});
