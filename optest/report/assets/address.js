// The address holds the whole view: filters, the open panel and the section. So Back works, and a link can be sent.

const FILTER_NAMES = Array.from(form.querySelectorAll("[name]"), (control) => control.name);
const isOfPanel = (name) => name.startsWith("open.");
const part = (view, wanted) => new URLSearchParams(Array.from(view).filter(([name]) => wanted(name))).toString();
let current = new URLSearchParams();
let drawn = null;
let opened = "";
let typing = false;

function showView(view) {
  current = view;
  const filters = part(view, (name) => FILTER_NAMES.includes(name));
  if (filters !== drawn) {
    setFilters(view);
    draw();
    drawAccuracy();
    drawn = filters;
  }
  const panel = part(view, isOfPanel);
  if (panel !== opened) {
    opened = panel;
    showPanel(Object.fromEntries(Array.from(new URLSearchParams(panel), ([name, value]) => [name.slice(5), value])));
  }
  for (const link of document.querySelectorAll("[data-section]")) link.href = `#${changed({ section: link.dataset.section })}`;
  for (const link of document.querySelectorAll("[data-failure]")) link.href = `#${changed({ "open.failure": link.dataset.failure })}`;
}

// The present filters with these changes, and no panel or section but what the changes name.
function changed(changes) {
  const view = new URLSearchParams(part(current, (name) => FILTER_NAMES.includes(name)));
  for (const [name, value] of Object.entries(changes)) view.set(name, value);
  return new URLSearchParams(Array.from(view).filter(([name, value]) => value || isOfPanel(name)));
}

function go(changes, isTyping = false) {
  const view = changed(changes);
  try {
    // A word typed letter by letter is one step back.
    history[typing && isTyping ? "replaceState" : "pushState"](null, "", `#${view}`);
  } catch {
    // A sandboxed frame may not change its address; the page works all the same.
  }
  typing = isTyping;
  showView(view);
}

// `which` names a failure, or gives a value for some of the columns.
function openPanel(which) {
  go(Object.fromEntries(Object.entries(which).map(([name, value]) => [`open.${name}`, value])));
}

function goToSection(name, changes = {}) {
  go({ ...changes, section: name });
  enter(byId(name));
}

// The Tab key then goes on from there.
function enter(section) {
  section.tabIndex = -1;
  section.focus({ preventScroll: true });
  section.scrollIntoView();
}

function readAddress() {
  typing = false;
  showView(new URLSearchParams(location.hash.slice(1)));
  const isAboutMatrix = drawn || !byId("not-here").hidden;
  const section = byId(current.get("section")) ?? (isAboutMatrix && byId("matrix-section"));
  if (section && !dialog.open) enter(section);
}

addEventListener("hashchange", readAddress);
dialog.addEventListener("close", () => opened && !dialog.open && go({}));
form.addEventListener("input", ({ target }) => {
  go({ [target.name]: target.type === "checkbox" ? (target.checked ? "shown" : "") : target.value }, target.type === "search");
});
form.addEventListener("submit", (event) => event.preventDefault());
byId("clear").addEventListener("click", () => go(Object.fromEntries(FILTER_NAMES.map((name) => [name, ""]))));
document.addEventListener("click", (event) => {
  const { section, failure, filter } = event.target.closest("[data-section], [data-failure], [data-filter]")?.dataset ?? {};
  // With a modifier, a link opens in another tab as usual.
  if (!(section ?? failure ?? filter) || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if (failure) openPanel({ failure });
  else if (section) goToSection(section);
  else goToSection("matrix-section", { state: filter });
});

readAddress();
