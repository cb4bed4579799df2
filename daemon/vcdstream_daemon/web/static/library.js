// The library: uploads, the list of references, and the dialog that edits one.

import { getJson, sendJson, uploadFile, buildUrl } from "./api.js";
import * as format from "./format.js";
import { makeSelectable, createDropZone, createEmptyState, setChildren, withErrorDisplay, h, createHeading, keepLatestResponse, createTable, showToast, createUploadCard } from "./ui.js";

const OUTCOMES = { added: "Added", replaced: "Replaced", unchanged: "Already in the library", updated: "Updated" };
const getReferencePath = (id) => `references/${encodeURIComponent(id)}`;

/** Rows of two inputs that can be added and taken away. */
function createPairEditor(title, labels, given, adding) {
  const rows = h("div.stack.entries");
  const add = (pair = ["", ""]) => {
    const inputs = labels.map((label, n) => h("input", { placeholder: label, "aria-label": label, value: pair[n] }));
    const createRow = h("div.entry", inputs, h("button.quiet", { type: "button", "aria-label": "Take away", onclick: () => createRow.remove() }, "✕"));
    rows.append(createRow);
    return inputs[0];
  };
  given.forEach((pair) => add(pair));
  const button = h("button.quiet", { type: "button", onclick: () => add().focus() }, `+ ${adding}`);
  return {
    element: h("div", h("div.row", h("h3.grow", title), button), rows),
    read: () => [...rows.children].map((row) => [...row.querySelectorAll("input")].map((input) => input.value.trim())).filter((pair) => pair.some(Boolean)),
  };
}

function openEditDialog(reference, changed) {
  const { id } = reference;
  const metadata = createPairEditor("Metadata", ["Name", "Value"], Object.entries(reference.metadata), "Add a field");
  const excluded = createPairEditor("Excluded from alerts", ["From", "To"], reference.excluded.map((span) => span.map(format.formatPosition)), "Add a stretch");
  const problem = h("div.stack");
  const createAction = (action, done) => withErrorDisplay(async () => {
    if (await action() === false) return;
    dialog.close();
    showToast(done);
    changed();
  }, problem);

  const save = createAction(() => {
    const fields = metadata.read();
    if (new Set(fields.map(([name]) => name)).size < fields.length) throw new Error("Two fields have the same name.");
    const spans = excluded.read().map((span) => span.map(format.parsePosition));
    return sendJson("PATCH", getReferencePath(id), { metadata: Object.fromEntries(fields), excluded: spans });
  }, `Saved ${id}.`);
  const remove = createAction(() => confirm(`Remove ${id} from the library? Its past airings stay.`) && sendJson("DELETE", getReferencePath(id)), `Removed ${id}.`);
  const video = h("video", { src: buildUrl(`previews/${encodeURIComponent(id)}`), controls: true, playsinline: true, onerror: () => video.remove() });

  const dialog = h("dialog", { onclose: () => dialog.remove(), "aria-label": id },
    h("form.stack", { onsubmit: (event) => (event.preventDefault(), save()) },
      h("div.row", h("h2.grow", { tabindex: -1, autofocus: true, style: { outline: "none" } }, id), h("a", { href: `/airings?${new URLSearchParams({ reference: id })}` }, "Airings")),
      video, metadata.element, excluded.element, problem,
      h("div.row",
        h("button.bad", { type: "button", onclick: remove }, "Remove"),
        h("span.grow"),
        h("button", { type: "button", onclick: () => dialog.close() }, "Cancel"),
        h("button.primary", "Save"))));
  document.body.append(dialog);
  dialog.showModal();
}

export function showPage(main, status) {
  const search = h("input", { type: "search", placeholder: "Search", "aria-label": "Search", oninput: () => load() });
  const [problem, uploads, list] = [h("div.stack"), h("div.stack"), h("div.card")];
  let references = [];
  let queue = Promise.resolve();

  const row = (reference) => makeSelectable(h("tr",
    h("td", h("div.name", reference.id), h("div.faint.small.address", Object.entries(reference.metadata).map((pair) => pair.join(": ")).join(" · "))),
    h("td.tight", format.formatDuration(reference.seconds)),
    h("td.wide", format.formatMedia(reference.media)),
    h("td.wide", reference.excluded.map((span) => format.formatInterval(...span)).join(", ") || "–"),
    h("td.tight.wide", format.formatDate(reference.added_at)),
    h("td.accent", "Edit")), () => openEditDialog(reference, load));

  const load = withErrorDisplay(keepLatestResponse((cursor) => getJson("references", { search: search.value, cursor }), (page, cursor) => {
    references = cursor ? [...references, ...page.items] : page.items;
    const more = page.cursor && h("button.more", { onclick: () => load(page.cursor) }, `Show more of ${page.total.toLocaleString()}`);
    if (references.length) setChildren(list, createTable(["Reference", "Length", "Has?", "Excluded?", "Added?", ""], references.map(row)), more);
    else if (search.value) setChildren(list, createEmptyState("No reference matches", "The search looks in ids and metadata."));
    else setChildren(list, createEmptyState("The library is empty", "Upload the adverts, trailers or jingles that you want found. They are searched for within seconds."));
  }), problem);

  async function add(file, card, replace) {
    const id = file.name.replace(/(.)\.[^.]*$/, "$1");
    try {
      card.check();
      const { outcome, twins, warnings, reference } = await uploadFile("PUT", buildUrl(getReferencePath(id), { filename: file.name, replace }), file, card.progress);
      const trims = reference.trimmed.map(([reason, start, end]) => `trimmed ${reason} (${format.formatInterval(start, end)})`);
      const problems = twins.length ? [...warnings, `it matches ${twins.join(", ")} throughout, and may be the same clip`] : warnings;
      card.end([OUTCOMES[outcome], ...trims, ...problems].join("; "), problems.length ? "warn" : "good");
      await load();
    } catch (error) {
      const retryWithReplace = () => (card.element.remove(), enqueueUpload(file, true));
      if (error.status === 409 && error.message.includes("replace")) card.end(`Another clip has the id ${id}.`, "warn", h("button", { onclick: retryWithReplace }, "Replace it"));
      else card.end(error.message, "bad");
    }
  }

  function enqueueUpload(file, replace = false) {
    const card = createUploadCard(file, "Fingerprinting…", status.max_upload_bytes);
    uploads.append(card.element);
    queue = queue.then(() => add(file, card, replace));
  }

  const zone = createDropZone("Drop clips here, or choose files", "Video or sound. A file's name becomes its id.", true, (files) => files.forEach((file) => enqueueUpload(file)));
  setChildren(main, createHeading("Library", "The clips that are searched for.", search), zone, uploads, problem, list);
  load();
}
