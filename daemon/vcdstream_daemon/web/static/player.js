// The feed and the reference side by side. The feed leads, and the reference keeps in step.

import { sendRequest, buildUrl } from "./api.js";
import * as format from "./format.js";
import { h } from "./ui.js";

const DRIFT_SECONDS = 0.25;

function createVideoPane(caption, address, attributes) {
  const video = h("video", { src: address, playsinline: true, preload: "auto", ...attributes });
  const note = h("p", "Preparing…");
  const frame = h("div.screen", video, note);
  video.addEventListener("loadeddata", () => (note.textContent = video.videoWidth ? "" : "♪ Sound only"));
  video.onerror = () => {
    if (!video.src) return;
    // A media element does not say why, so ask again.
    sendRequest(address, { headers: { Range: "bytes=0-0" } }).then(
      () => (note.textContent = "This browser cannot play H.264."),
      (error) => (note.textContent = error.message));
  };
  return { video, frame, element: h("figure", frame, h("figcaption.faint.small", caption)) };
}

/** `evidence` gives the airing's place in its clip. The reference's video starts where the airing does. */
export function createPlayer(airing, { start, end }) {
  const left = createVideoPane(`Feed: ${airing.source}`, buildUrl(`airings/${airing.id}/clip`), { id: "feed" });
  const right = createVideoPane(`Reference: ${airing.reference}`, buildUrl(`airings/${airing.id}/reference`), { id: "reference" });
  const [feed, reference] = [left.video, right.video];
  const { speed, region } = airing.transform;
  const outline = h("polygon");
  const overlay = h("svg", { "aria-hidden": "true" }, outline);
  left.frame.append(overlay);
  reference.muted = true;
  const differences = (airing.differences ?? []).filter(({ region }) => region);
  const differenceOutlines = differences.map(() => h("polygon.difference"));
  const differenceOverlay = h("svg", { "aria-hidden": "true" }, differenceOutlines);
  right.frame.append(differenceOverlay);
  reference.addEventListener("loadedmetadata", () => {
    const { videoWidth: width, videoHeight: height } = reference;
    differenceOverlay.setAttribute("viewBox", `0 0 ${width} ${height}`);
    differences.forEach(({ region }, index) => differenceOutlines[index].setAttribute("points", region.map(([x, y]) => `${x * width},${y * height}`).join(" ")));
  });

  const togglePlayback = () => (feed.paused ? feed.play().catch(() => {}) : feed.pause());
  const play = h("button.play", { onclick: togglePlayback, disabled: true }, "Play");
  const seek = h("input", { type: "range", step: "any", value: 0, "aria-label": "Position", oninput: () => (feed.currentTime = seek.value) });
  const [matched, time] = [h("i", { title: "The airing" }), h("span.faint.tight", format.formatPosition(0))];
  const hear = h("button", "Sound: feed");
  hear.onclick = () => {
    [feed.muted, reference.muted] = [reference.muted, feed.muted];
    hear.textContent = `Sound: ${feed.muted ? "reference" : "feed"}`;
  };

  function synchronizeReference() {
    const now = feed.currentTime;
    const inside = now >= start - 0.05 && now <= end;
    seek.value = now;
    time.textContent = format.formatPosition(now);
    play.textContent = feed.paused ? "Play" : "Pause";
    overlay.style.opacity = inside ? 1 : 0;
    reference.style.opacity = inside ? 1 : 0.3;
    if (!reference.duration || reference.seeking) return;
    const due = Math.min(Math.max(0, now - start) * speed, reference.duration);
    const position = airing.reference_start + due;
    differences.forEach(({ reference_start, reference_end }, index) => {
      differenceOutlines[index].style.opacity = inside && position >= reference_start && position <= reference_end ? 1 : 0;
    });
    const behind = due - reference.currentTime;
    const running = inside && !feed.paused && !feed.seeking && due < reference.duration - 0.05;
    if (Math.abs(behind) > (running ? DRIFT_SECONDS : 0.03)) reference.currentTime = due;
    // A little faster or slower closes a small gap without a jump.
    else reference.playbackRate = speed * (Math.abs(behind) > 0.02 ? 1 + Math.sign(behind) * 0.1 : 1);
    if (!running) reference.pause();
    else if (reference.paused && !reference.ended) reference.play().catch(() => {});
  }
  const timer = setInterval(synchronizeReference, 50);

  feed.addEventListener("loadedmetadata", () => {
    const { videoWidth: width, videoHeight: height, duration } = feed;
    const clampFraction = (share) => Math.min(Math.max(share, 0.004), 0.996);
    if (region && width) {
      overlay.setAttribute("viewBox", `0 0 ${width} ${height}`);
      outline.setAttribute("points", region.map(([x, y]) => `${clampFraction(x) * width},${clampFraction(y) * height}`).join(" "));
    }
    const share = (seconds) => `${(100 * Math.min(Math.max(seconds, 0), duration)) / duration}%`;
    Object.assign(matched.style, { left: share(start), right: share(duration - end) });
    seek.max = duration;
    play.disabled = false;
    // Open on the middle of the first picture difference, so that it is visible before playback.
    const [first] = differences;
    const offset = first ? ((first.reference_start + first.reference_end) / 2 - airing.reference_start) / speed : 0.1;
    feed.currentTime = Math.max(0, start + offset);
  });
  left.frame.onclick = right.frame.onclick = togglePlayback;

  return {
    element: h("div.stack", h("div.pair", left.element, right.element), h("div.row", play, h("div.seek.grow", seek, matched), time, hear)),
    toggle: togglePlayback,
    close() {
      clearInterval(timer);
      for (const video of [feed, reference]) {
        video.removeAttribute("src");
        video.load();
      }
    },
  };
}
