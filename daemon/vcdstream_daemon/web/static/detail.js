// One airing: its evidence, its facts, and the buttons that confirm or reject it.

import { getJson, sendJson, buildUrl } from "./api.js";
import * as format from "./format.js";
import { createPlayer } from "./player.js";
import { setChildren, withErrorDisplay, h, keepLatestResponse, createNotice, showToast } from "./ui.js";

const WAITING = {
  recording: "The clip is being recorded. It plays here as soon as the airing is over.",
  none: "There is no clip of this airing on this machine.",
};

function createFactList(airing) {
  const all = [
    ["Started", airing.started_at && `${format.formatDate(airing.started_at)}, ${format.formatTime(airing.started_at)}`],
    ["In the file", !airing.started_at && format.formatInterval(airing.source_start, airing.source_end)],
    ["Length", format.formatDuration(airing.source_end - airing.source_start)],
    ["In the reference", format.formatInterval(airing.reference_start, airing.reference_end)],
    ["Coverage", format.formatPercent(airing.coverage)],
    ["Score", airing.score.toFixed(2)],
    ["Matched by", format.formatMedia(airing.media)],
    ["Altered", airing.alterations.join("; ")],
    ["Changes", !airing.alterations.length && format.describeTransform(airing.transform)],
    ["In detail", airing.event === "end" && !airing.differences?.length && (airing.differences ? "the same as the reference" : "not compared")],
    ["Loudness", airing.loudness_lufs !== null && `${airing.loudness_lufs.toFixed(1)} LUFS`],
    ["Sound delay", airing.audio_offset_seconds !== null && `${airing.audio_offset_seconds.toFixed(2)} s`],
    ["Could also be", airing.alternatives.join(", ")],
    ["Found by", airing.found_by === "lookback" && "look-back"],
    ["Interrupted", airing.interrupted && "the monitor stopped during it"],
    ["Reviewed", airing.reviewed_at && `${format.formatDate(airing.reviewed_at)}, ${format.formatTime(airing.reviewed_at)}${airing.reviewed_by ? `, by ${airing.reviewed_by}` : ""}`],
    ["Note", airing.review_note],
    ["Repeats silenced", airing.silenced],
    ...Object.entries(airing.metadata),
  ];
  return all.filter(([, value]) => value).map(([name, value]) => h("div", h("dt", name), h("dd", value)));
}

function describeReview({ review, silences, restored }) {
  const back = restored ? ` ${format.formatCount(restored, "silenced airing")} restored.` : "";
  if (review === "confirmed") return `Confirmed. Its clip is kept.${back}`;
  if (review !== "rejected") return `Undone.${back}`;
  return `Rejected, and left out of reports.${silences ? " The same evidence will not alert again." : ""}`;
}

/** `changed` is called with the airing whenever it has been fetched anew. */
export function createDetailPanel(changed) {
  const [title, stage, actions, list] = [h("div.row"), h("div"), h("div.row.actions"), h("dl.facts")];
  const element = h("section.card.padded.stack.detail", { hidden: true, "aria-label": "The chosen airing" }, title, stage, list, actions);
  const canReview = !document.documentElement.hasAttribute("data-limited");
  let airing, playing, staged, timer, chosen;

  const review = withErrorDisplay(async (verdict) => {
    if (!canReview) return;
    if (airing?.id !== chosen) return; // Never judge an airing that is not the one on show.
    const { id } = airing;
    const answer = await (verdict ? sendJson("PUT", `airings/${id}/review`, { review: verdict }) : sendJson("DELETE", `airings/${id}/review`));
    showToast(describeReview(answer));
    changed({ id, review: answer.review });
    if (chosen === id) await openAiring(id);
  });

  const chooseVersion = withErrorDisplay(async (id, reference) => {
    await sendJson("PUT", `airings/${id}/version`, { reference });
    showToast(`Logged as ${reference}.`);
    if (chosen === id) await openAiring(id);
  });

  function renderPanel(found) {
    airing = found;
    chosen = found.id;
    const { id, evidence } = found;
    const createReviewButton = (verdict, text, key, tone) => h(`button.${tone}`, { onclick: () => review(verdict) }, text, h("kbd", key));
    const createDownloadLink = (path, text) => h("a.button", { href: buildUrl(`airings/${id}/${path}`), download: "" }, text);
    element.hidden = false;
    setChildren(title, h("h2", found.reference), h("span.faint.address", `on ${found.source}`), h("span.grow"), format.createBadges(found));
    setChildren(list, createFactList(found));
    setChildren(actions,
      canReview && found.review !== "confirmed" && createReviewButton("confirmed", "Confirm", "C", "good"),
      canReview && found.review !== "rejected" && createReviewButton("rejected", "Reject", "R", "bad"),
      canReview && found.review && createReviewButton(null, "Undo", "U", ""),
      canReview && found.event === "end" && found.alternatives.length > 0
        && [found.reference, ...found.alternatives].map((version) => h("button", { onclick: () => chooseVersion(id, version) }, `It was ${version}`)),
      h("span.grow"),
      evidence.state === "ready" && createDownloadLink("clip", "Save clip"),
      evidence.has_picture && createDownloadLink("picture", "Save picture"));
    if (staged !== id + evidence.state + found.reference) {
      staged = id + evidence.state + found.reference;
      playing?.close();
      playing = evidence.state === "ready" ? createPlayer(found, evidence) : null;
      setChildren(stage, playing?.element ?? createNotice(WAITING[evidence.state], "faint"));
    }
    if (evidence.state === "recording" || found.event !== "end") timer = setTimeout(() => openAiring(id), 1000);
    changed(found);
  }

  const load = withErrorDisplay(keepLatestResponse((id) => getJson(`airings/${encodeURIComponent(id)}`), renderPanel));
  function openAiring(id) {
    chosen = id;
    clearTimeout(timer);
    return load(id);
  }
  return { element, open: openAiring, review, toggle: () => playing?.toggle() };
}
