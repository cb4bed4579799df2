// The verdicts on watched files. Selecting a match opens its airing in the player.

import { getJson, live } from "./api.js";
import { createDetailPanel } from "./detail.js";
import * as format from "./format.js";
import { createEmptyState, createField, createHeading, createSelect, createTable, getFormValues, h, keepLatestResponse, setChildren, withErrorDisplay } from "./ui.js";

const OUTCOMES = { "": "Any", matched: "Matched", clean: "Clean", failed: "Failed" };
const PAGE_SIZE = 50;
const MAX_PAGE_SIZE = 1000;
const REFRESH_DELAY_MILLISECONDS = 1000;

export function showPage(main, status) {
  const initialQuery = Object.fromEntries(new URLSearchParams(location.search));
  const form = h("form.fields",
    createField("Search", h("input", { name: "search", value: initialQuery.search, placeholder: "File, reference or metadata" })),
    createField("Verdict", createSelect("outcome", OUTCOMES, initialQuery.outcome)));
  const [errorDisplay, list] = [h("div.stack"), h("div.card")];
  const panel = createDetailPanel(() => {});
  let verdicts = [];
  let cursor = null;
  let selectedId = location.hash.slice(1);
  let refreshTimer;
  setChildren(main, createHeading("Files", `The verdict on each watched file, newest first. Times are in ${status.timezone}.`), form, errorDisplay, h("div.split.files", list, panel.element));

  const getQuery = () => Object.fromEntries(Object.entries(getFormValues(form)).filter(([, value]) => value.trim()));

  function selectAiring(id) {
    selectedId = id;
    history.replaceState(null, "", `#${id}`);
    panel.open(id).then(() => panel.element.scrollIntoView({ block: "nearest" }));
    renderTable();
  }

  function createMatch(match) {
    const createButton = (id, index) => h("button", { onclick: () => selectAiring(id), "aria-current": id === selectedId && "true" },
      match.airing_ids.length > 1 ? `Open ${index + 1}` : "Open");
    return h("div.row.match",
      h("div.grow", h("div.name", match.reference), h("div.faint.small", format.describeMatch(match))),
      match.airing_ids.map(createButton));
  }

  function createRow(verdict) {
    const separatorIndex = verdict.path.lastIndexOf("/");
    const details = [verdict.path.slice(0, separatorIndex + 1), verdict.seconds > 0 && `${format.formatDuration(verdict.seconds)} searched`];
    return h("tr",
      h("td.tight.wide", h("div", format.formatTime(verdict.finished_at)), h("div.faint.small", format.formatDate(verdict.finished_at))),
      h("td",
        h("div.name", verdict.path.slice(separatorIndex + 1)),
        h("div.faint.small.address", details.filter(Boolean).join(" · ")),
        verdict.reason && h("div.small.address", verdict.reason),
        verdict.matches.map(createMatch),
        // A verdict that an earlier release stored has no `matches`.
        verdict.airings > 0 && !verdict.matches.length
          && h("a", { href: `/airings?${new URLSearchParams({ source: verdict.source })}` }, format.formatCount(verdict.airings, "airing"))),
      h("td.tight", format.createVerdictBadge(verdict)));
  }

  function renderTable() {
    const moreButton = cursor && h("button.more", { onclick: () => loadPage(cursor) }, "Show older files");
    if (verdicts.length) setChildren(list, createTable(["Searched?", "File and matches", "Verdict"], verdicts.map(createRow)), moreButton);
    else if (Object.keys(getQuery()).length) setChildren(list, createEmptyState("No file matches", "Try fewer filters.", h("a", { href: "/files" }, "Clear the filters")));
    else if (status.references) setChildren(list, createEmptyState("No file has a verdict yet", "Files in a folder given to --watch appear here once they are searched."));
    else setChildren(list, createEmptyState("No file has a verdict yet", "Watched files wait while the library is empty.", h("a.button", { href: "/library" }, "Add a clip")));
  }

  const fetchPage = (pageCursor, limit = PAGE_SIZE) => getJson("files", { ...getQuery(), cursor: pageCursor, limit });
  const loadPage = withErrorDisplay(keepLatestResponse(fetchPage, (page, pageCursor) => {
    verdicts = pageCursor ? [...verdicts, ...page.items] : page.items;
    cursor = page.cursor;
    renderTable();
  }), errorDisplay);

  function scheduleRefresh() {
    refreshTimer ??= setTimeout(async () => {
      refreshTimer = null;
      await loadPage(null, Math.min(Math.max(verdicts.length, PAGE_SIZE), MAX_PAGE_SIZE));
    }, REFRESH_DELAY_MILLISECONDS);
  }
  live.addEventListener("record", ({ detail: record }) => record.event === "file" && scheduleRefresh());
  live.addEventListener("open", scheduleRefresh);

  form.onchange = form.onsubmit = (event) => {
    event.preventDefault();
    history.replaceState(null, "", `?${new URLSearchParams(getQuery())}${location.hash}`);
    loadPage();
  };
  document.onkeydown = (event) => {
    const action = { c: () => panel.review("confirmed"), r: () => panel.review("rejected"), u: () => panel.review(null) }[event.key.toLowerCase()];
    if (action && selectedId && !event.target.closest("form") && !(event.ctrlKey || event.metaKey || event.altKey)) action();
  };

  if (selectedId) panel.open(selectedId);
  loadPage();
}
