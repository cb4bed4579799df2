// The frame around every page: the theme, the live connection, and the choice of page.

import { getJson, subscribeToEvents, live } from "./api.js";
import { setTimeZone } from "./format.js";
import { createEmptyState, setChildren, h } from "./ui.js";

const LIMITED_TOKEN_PAGES = ["/airings", "/reports"];

const root = document.documentElement;
const main = document.querySelector("main");

root.dataset.theme = localStorage.theme ?? "";
document.querySelector("#theme").onclick = () => {
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = localStorage.theme = dark ? "light" : "dark";
};

const connection = document.querySelector("#connection");
live.addEventListener("open", () => Object.assign(connection, { textContent: "Live", className: "badge good" }));
live.addEventListener("lost", () => Object.assign(connection, { textContent: "Offline", className: "badge bad" }));

const link = document.querySelector(`nav a[href="${location.pathname}"]`);
link.setAttribute("aria-current", "page");
document.title = `${link.textContent} · vcdstream`;

try {
  const [page, status] = await Promise.all([import(`./${link.textContent.toLowerCase()}.js`), getJson("status")]);
  setTimeZone(status.timezone);
  root.toggleAttribute("data-limited", status.limited);
  if (status.limited) for (const item of document.querySelectorAll("nav a")) if (!LIMITED_TOKEN_PAGES.includes(item.pathname)) item.remove();
  if (link.isConnected) page.showPage(main, status);
  else location.replace(LIMITED_TOKEN_PAGES[0]);
} catch (error) {
  const retry = h("button", { onclick: () => location.reload() }, "Try again");
  setChildren(main, h("div.card", createEmptyState("This page cannot be shown", error.message, retry)));
}
subscribeToEvents();
