// Search one uploaded file for the library's clips.

import { uploadFile, buildUrl } from "./api.js";
import * as format from "./format.js";
import { createDropZone, setChildren, h, createHeading, createNotice, createTable, createUploadCard } from "./ui.js";

const createRow = (airing) => h("tr",
  h("td",
    h("div.name", airing.reference),
    h("div.faint.small", [format.formatMedia(airing.media), format.describeTransform(airing.transform), ...airing.alternatives.map((id) => `or ${id}`)].filter(Boolean).join(" · "))),
  h("td", format.formatInterval(airing.source_start, airing.source_end)),
  h("td.wide", format.formatInterval(airing.reference_start, airing.reference_end)),
  h("td.wide", format.formatPercent(airing.coverage)),
  h("td.wide", airing.score.toFixed(2)),
  h("td", format.createBadges(airing)));

export function showPage(main, status) {
  const results = h("div.stack");

  async function checkFile(file) {
    const card = createUploadCard(file, "Searching…", status.max_upload_bytes);
    const result = h("div.stack", card.element);
    results.prepend(result);
    try {
      card.check();
      const { items, problem, verdict } = await uploadFile("POST", buildUrl("checks", { filename: file.name }), file, card.progress);
      const found = items.length === 1 ? "1 copy found" : `${items.length} copies found`;
      card.end(items.length ? found : "No copy found", items.length ? "accent" : "faint", format.createVerdictBadge(verdict));
      const createMatch = (match) => h("div", h("div.name", match.reference), h("div.faint.small", format.describeMatch(match)));
      if (verdict.matches.length) result.append(h("div.card.padded.stack", verdict.matches.map(createMatch)));
      const headings = ["Reference", "In the file", "In the reference?", "Coverage?", "Score?", "Result"];
      if (problem) result.append(createNotice(`Only a part of the file was searched: ${problem}`, "warn"));
      if (items.length) result.append(h("div.card", createTable(headings, items.map(createRow))));
    } catch (error) {
      card.end(error.message, "bad");
    }
  }

  setChildren(main,
    createHeading("Check a file", "Search one recording for the library's clips. Nothing is kept or logged."),
    !status.references && createNotice(["The library is empty, so nothing can be found yet. ", h("a", { href: "/library" }, "Add a clip")], "warn"),
    createDropZone("Drop a recording here, or choose one", `Video or sound, up to ${status.max_upload_bytes / 1e9} GB.`, false, (files) => files.forEach(checkFile)),
    results);
}
