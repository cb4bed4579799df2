// The parts that pages are made of. Strings only ever become text nodes, never markup.

const SVG = new Set(["svg", "polygon"]);

/** An element: h("a.button", { href }, "text", child). Children that are false or null are left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else if (name === "style") Object.assign(element.style, value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  return setChildren(element, ...children);
}

export function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

export const createBadge = (text, tone = "faint") => h(`span.badge.${tone}`, text);
export const createNotice = (text, tone = "bad") => h(`p.notice.${tone}`, { role: tone === "bad" && "alert" }, text);
export const createEmptyState = (title, text, ...more) => h("div.empty", h("h2", title), h("p", text), more);
export const createField = (label, input) => h("label.field", h("span", label), input);
export const createHeading = (title, text, ...more) => h("div.row", h("div.grow", h("h1", title), h("p.faint", text)), more);
export const getFormValues = (form) => Object.fromEntries(new FormData(form));

export function createSelect(name, choices, chosen) {
  const options = Object.entries(choices).map(([value, label]) => h("option", { value, selected: value === chosen }, label));
  return h("select", { name }, options);
}

/** A table. A heading that ends in "?" is of a column that phones do without. */
export function createTable(headings, rows) {
  const cells = headings.map((text) => h(text.endsWith("?") ? "th.wide" : "th", text.replace("?", "")));
  return h("table", h("thead", h("tr", cells)), h("tbody", rows));
}

export function makeSelectable(row, choose) {
  row.tabIndex = 0;
  row.onclick = choose;
  row.onkeydown = (event) => event.key === "Enter" && (event.preventDefault(), choose());
  return row;
}

export function showToast(text, tone = "good") {
  const line = createNotice(text, tone);
  document.querySelector("#toasts").append(line);
  setTimeout(() => line.remove(), tone === "bad" ? 9000 : 5000);
}

/** Wrap an action so that its failure is shown in `place`, or else in a toast. */
export function withErrorDisplay(action, place) {
  return async (...given) => {
    try {
      await action(...given);
      place?.replaceChildren();
    } catch (error) {
      if (place) setChildren(place, createNotice(error.message));
      else showToast(error.message, "bad");
    }
  };
}

/** Wrap a load so that an answer is dropped when a later one has been asked for. */
export function keepLatestResponse(load, show) {
  let asked = 0;
  return async (...given) => {
    const turn = ++asked;
    const answer = await load(...given);
    if (turn === asked) show(answer, ...given);
  };
}

export function createDropZone(title, hint, multiple, take) {
  const input = h("input", { type: "file", multiple });
  const zone = h("label.drop", input, h("strong", title), h("span.faint", hint));
  input.onchange = () => {
    take([...input.files]);
    input.value = "";
  };
  zone.ondragover = (event) => {
    event.preventDefault();
    zone.classList.add("over");
  };
  zone.ondragleave = () => zone.classList.remove("over");
  zone.ondrop = (event) => {
    event.preventDefault();
    zone.classList.remove("over");
    take([...event.dataTransfer.files]);
  };
  return zone;
}

/** A card for one upload: a bar while it is sent and worked on, then whatever `end` is given. */
export function createUploadCard(file, working, limit) {
  const bar = h("progress", { value: 0, "aria-label": file.name });
  const state = h("span.faint", "Waiting");
  const line = h("div.row", h("span.name.grow", file.name), state);
  const element = h("div.card.padded", line, bar);
  return {
    element,
    check() {
      if (file.size > limit) throw new Error(`The file is larger than the limit of ${limit / 1e9} GB.`);
    },
    progress(share) {
      state.textContent = share < 1 ? `Uploading, ${Math.floor(share * 100)}%` : working;
      if (share < 1) bar.value = share;
      else bar.removeAttribute("value");
    },
    end(text, tone, ...more) {
      setChildren(element, h("div.row", h("span.name.grow", file.name), h(`span.address.${tone}`, text.replace(`${file.name}: `, "")), more));
    },
  };
}
