// The log of airings, with filters, live updates and the keyboard.

import { getJson, live } from "./api.js";
import { createDetailPanel } from "./detail.js";
import * as format from "./format.js";
import { makeSelectable, createEmptyState, createField, setChildren, withErrorDisplay, h, createHeading, keepLatestResponse, createSelect, createTable, getFormValues } from "./ui.js";

const EXTENTS = { "": "Any", full: "Full", partial: "Partial", fragment: "Fragment" };
const REVIEWS = { "": "Any", none: "Not reviewed", confirmed: "Confirmed", rejected: "Rejected" };
const MOST_LIVE_ROWS = 500;

function createFilterForm() {
  const given = Object.fromEntries(new URLSearchParams(location.search));
  const createInput = (name, more) => h("input", { name, value: given[name], ...more });
  const [sources, references] = [h("datalist", { id: "sources" }), h("datalist", { id: "references" })];
  const setSuggestions = (list, names) => setChildren(list, names.map((value) => h("option", { value })));
  const suggestReferences = (search) => getJson("references", { search }).then(({ items }) => setSuggestions(references, items.map(({ id }) => id)), () => {});
  getJson("sources").then(({ items }) => setSuggestions(sources, items.map(({ name }) => name)), () => {});
  const completeReference = (event) => suggestReferences(event.target.value);
  return h("form.fields",
    createField("Source", createInput("source", { list: "sources", placeholder: "Any" })),
    createField("Reference", createInput("reference", { list: "references", placeholder: "Any", onfocus: completeReference, oninput: completeReference })),
    createField("From", createInput("from", { type: "date" })),
    createField("To", createInput("to", { type: "date" })),
    createField("Extent", createSelect("extent", EXTENTS, given.extent)),
    createField("Review", createSelect("review", REVIEWS, given.review)),
    sources, references);
}

export function showPage(main, status) {
  const form = createFilterForm();
  const [problem, list] = [h("div.stack"), h("div.card")];
  let airings = [];
  let cursor = null;
  let chosen = location.hash.slice(1);

  const panel = createDetailPanel((found) => {
    airings = airings.map((airing) => (airing.id === found.id ? { ...airing, ...found } : airing));
    renderTable();
  });
  const keys = h("p.faint.small.wide", h("kbd", "J"), " ", h("kbd", "K"), " move · ", h("kbd", "Space"), " plays");
  setChildren(main, createHeading("Airings", `Newest first. Times are in ${status.timezone}.`, keys), form, problem, h("div.split", list, panel.element));

  const getQuery = () => Object.fromEntries(Object.entries(getFormValues(form)).map(([name, value]) => [name, value.trim()]).filter(([, value]) => value));

  function createRow(airing) {
    const moment = airing.started_at ?? airing.logged_at;
    return makeSelectable(h(`tr.${airing.review ?? ""}`, { "aria-current": airing.id === chosen && "true" },
      h("td.tight", h("div", format.formatTime(moment)), h("div.faint.small", format.formatDate(moment))),
      h("td", h("div.name", airing.reference), h("div.faint.small.address", airing.source)),
      h("td.tight.wide", format.formatDuration(airing.source_end - airing.source_start)),
      h("td", format.createBadges(airing))), () => {
      selectAiring(airing.id);
      panel.element.scrollIntoView({ block: "nearest" });
    });
  }

  function renderTable() {
    const more = cursor && h("button.more", { onclick: () => load(cursor) }, "Show older airings");
    if (airings.length) setChildren(list, createTable(["Time", "Reference and source", "Length?", "Result"], airings.map(createRow)), more);
    else if (cursor) setChildren(list, createEmptyState("None among the latest", "Older airings may match."), more);
    else if (Object.keys(getQuery()).length) setChildren(list, createEmptyState("No airing matches", "Try a longer period or fewer filters.", h("a", { href: "/airings" }, "Clear the filters")));
    else if (status.references) setChildren(list, createEmptyState("Nothing has aired yet", "Airings appear here within seconds, with no need to reload."));
    else setChildren(list, createEmptyState("Nothing has aired yet", "The library is empty, so there is nothing to look for.", h("a.button", { href: "/library" }, "Add a clip")));
  }

  function selectAiring(id) {
    chosen = id;
    history.replaceState(null, "", `#${id}`);
    panel.open(id);
    renderTable();
  }

  const load = withErrorDisplay(keepLatestResponse((after) => getJson("airings", { ...getQuery(), cursor: after }), (page, after) => {
    airings = after ? [...airings, ...page.items] : page.items;
    cursor = page.cursor;
    if (!chosen && airings.length) selectAiring(airings[0].id);
    else renderTable();
  }), problem);

  // The server applies the filters, so an event only prompts a look at the first page.
  let due;
  const catchUp = withErrorDisplay(async () => {
    due = null;
    const asked = JSON.stringify(getQuery());
    const { items } = await getJson("airings", getQuery());
    if (asked !== JSON.stringify(getQuery())) return;
    const fresh = new Set(items.map(({ id }) => id));
    const older = airings.filter(({ id }) => !fresh.has(id));
    if (older.length === airings.length || airings.length > MOST_LIVE_ROWS) return load();
    airings = [...items, ...older];
    renderTable();
  }, problem);
  const scheduleRefresh = () => (due ??= setTimeout(catchUp, 300));
  live.addEventListener("record", ({ detail: record }) => {
    if (record.merged_into || record.withdrawn) airings = airings.filter(({ id }) => id !== record.id);
    scheduleRefresh();
  });
  live.addEventListener("open", scheduleRefresh);

  form.onchange = form.onsubmit = (event) => {
    event.preventDefault();
    history.replaceState(null, "", `?${new URLSearchParams(getQuery())}${location.hash}`);
    load();
  };

  function moveSelection(step) {
    const next = airings[airings.findIndex(({ id }) => id === chosen) + step];
    if (next) selectAiring(next.id);
    else if (step > 0 && cursor) load(cursor);
    list.querySelector("[aria-current]")?.scrollIntoView({ block: "nearest" });
  }
  const actions = {
    j: () => moveSelection(1),
    k: () => moveSelection(-1),
    c: () => panel.review("confirmed"),
    r: () => panel.review("rejected"),
    u: () => panel.review(null),
    " ": panel.toggle,
  };
  document.onkeydown = (event) => {
    const action = actions[event.key.toLowerCase()];
    const busy = event.target.closest(event.key === " " ? "form, button, a" : "form");
    if (!action || busy || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  };

  if (chosen) panel.open(chosen);
  load();
}
