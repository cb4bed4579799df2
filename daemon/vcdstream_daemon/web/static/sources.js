// Each source's latest picture, health and timeline.

import { getJson, live, buildUrl } from "./api.js";
import * as format from "./format.js";
import { createBadge, createEmptyState, setChildren, withErrorDisplay, h, createHeading, keepLatestResponse, createNotice, createSelect } from "./ui.js";

const PERIODS = { "0.25": "Last 15 minutes", "1.0": "Last hour", "6.0": "Last 6 hours", "24.0": "Last day", "168.0": "Last week" };
const LEGEND = { searched: "Watched", airing: "Airing", gap: "Not watched", unhealthy: "Black, frozen or silent" };
const TONES = { up: "good", down: "bad", connecting: "warn" };
const REFRESH_MS = 3000;

function createTimeline({ since, until, searched, gaps, unhealthy, airings, tags, more }) {
  const [from, to] = [Date.parse(since), Date.parse(until)];
  const createBar = (selector, { started_at, ended_at }, text, href) => {
    const [start, end] = [Math.max(from, Date.parse(started_at)), Math.min(to, Date.parse(ended_at))];
    const style = { left: `${((start - from) / (to - from)) * 100}%`, width: `${((end - start) / (to - from)) * 100}%` };
    return h(selector, { style, href, title: `${text}, ${format.formatTime(started_at)} to ${format.formatTime(ended_at)}` });
  };
  const label = to - from > 12 * 3600e3 ? format.formatWeekday : format.formatShortTime;
  const lost = gaps.reduce((sum, gap) => sum + Date.parse(gap.ended_at) - Date.parse(gap.started_at), 0) / 1000;
  return [
    h("div.timeline",
      searched.map((each) => createBar("span.searched", each, "Watched")),
      unhealthy.map((each) => createBar("span.unhealthy", each, each.label)),
      gaps.map((each) => createBar("span.gap", each, `Not watched: ${each.label}`)),
      tags.map((each) => createBar("span.tag", each, each.label)),
      airings.map((each) => createBar("a.airing", each, each.label, `/airings#${each.id}`))),
    h("div.axis.faint.small", [0, 1, 2, 3].map((n) => h("span", label(from + ((to - from) * n) / 4))), h("span", "now")),
    h("p.small",
      more ? `The latest ${format.formatCount(airings.length, "airing")}` : format.formatCount(airings.length, "airing"),
      gaps.length > 0 && h("span.bad", ` · ${format.formatDuration(lost)} not watched`),
      airings.length > 0 && h("span.faint", ` · last: ${airings[0].label} at ${format.formatTime(airings[0].started_at)}`)),
  ];
}

/** One source's card. Only cards that are on screen ask for their picture and timeline. */
function createSourceCard(name, period) {
  const picture = h("img", { alt: `The latest picture of ${name}`, hidden: true });
  const blank = h("p");
  const [health, address, history] = [h("div.row"), h("p.faint.small.address"), h("div.stack")];
  const element = h("section.card.padded.source", h("div.screen", blank, picture), h("div.stack", health, address, history));
  const path = encodeURIComponent(name);
  const load = keepLatestResponse(() => getJson(`timelines/${path}`, { hours: period.value }), (found) => setChildren(history, createTimeline(found)));
  let visible = false;
  let source;

  function refreshCard() {
    if (!visible) return;
    picture.hidden = !source.has_picture;
    if (source.has_picture) picture.src = buildUrl(`pictures/${path}`, { at: Date.now() });
    load().catch(() => {}); // The page says so when the monitor is away.
  }
  new IntersectionObserver((entries) => {
    visible = entries.at(-1).isIntersecting;
    refreshCard();
  }).observe(element);

  function updateCard(now) {
    source = now;
    blank.textContent = now.has_picture ? "" : now.state === "up" ? "No picture" : "No signal";
    setChildren(health,
      h("h2", name),
      createBadge(now.state, TONES[now.state]),
      now.conditions.map((condition) => createBadge(condition, "warn")),
      now.lag > 5 && createBadge(`${format.formatDuration(now.lag)} behind`, "warn"),
      h("span.grow"),
      h("a", { href: `/airings?${new URLSearchParams({ source: name })}` }, "Airings"));
    setChildren(address, [now.url, now.detail].filter(Boolean).join(" · "));
    refreshCard();
  }
  return { element, update: updateCard };
}

export function showPage(main) {
  const period = createSelect("period", PERIODS, localStorage.period ?? "0.25");
  period.ariaLabel = "Period";
  const [problem, hint, list, notes] = [h("div.stack"), h("div.stack"), h("div.stack"), h("div.faint.small")];
  const legend = h("p.row.legend.faint.small", Object.entries(LEGEND).map(([kind, text]) => h("span", h(`i.${kind}`), text)));
  const cards = new Map();
  setChildren(main, createHeading("Sources", "What is being watched, and what aired there.", period), problem, hint, list, legend, notes);

  const refresh = withErrorDisplay(async () => {
    const [{ items }, status] = await Promise.all([getJson("sources"), getJson("status")]);
    for (const { name } of items) if (!cards.has(name)) cards.set(name, createSourceCard(name, period));
    items.forEach((source) => cards.get(source.name).update(source));
    const elements = items.map(({ name }) => cards.get(name).element);
    if (!items.length) {
      const how = ["Add a stream with ", h("code", "vcdstream sources add NAME=URL"), ", and it appears here."];
      setChildren(list, h("div.card", createEmptyState("No live sources", how)));
    } else if (elements.length !== list.children.length || elements.some((each, n) => each !== list.children[n])) {
      setChildren(list, elements);
    }
    legend.hidden = period.hidden = !items.length;
    const add = h("a", { href: "/library" }, "Add a clip");
    setChildren(hint, !status.references && createNotice(["The library is empty, so nothing can be found yet. ", add], "warn"));
    setChildren(notes, Object.entries(status.notes).map(([topic, { text }]) => h("p", h("strong", topic), ` ${text}`)));
  }, problem);

  period.onchange = () => {
    localStorage.period = period.value;
    refresh();
  };
  live.addEventListener("open", refresh);
  setInterval(() => document.hidden || refresh(), REFRESH_MS);
  refresh();
}
