// Times, sizes and airings as people read them. Clock times are in the monitor's time zone.

import { createBadge } from "./ui.js";

let timeZone;
export const setTimeZone = (zone) => (timeZone = zone);

const formats = new Map();
function formatTimestamp(moment, options) {
  const name = JSON.stringify(options);
  if (!formats.has(name)) formats.set(name, new Intl.DateTimeFormat(undefined, { timeZone, hourCycle: "h23", ...options }));
  return formats.get(name).format(new Date(moment));
}

export const formatDate = (moment) => formatTimestamp(moment, { day: "numeric", month: "short", year: "numeric" });
export const formatTime = (moment) => formatTimestamp(moment, { timeStyle: "medium" });
export const formatShortTime = (moment) => formatTimestamp(moment, { timeStyle: "short" });
export const formatWeekday = (moment) => formatTimestamp(moment, { weekday: "short", hour: "2-digit", minute: "2-digit" });
export const formatPercent = (share) => `${Math.round(share * 100)}%`;
export const formatCount = (number, noun) => `${number.toLocaleString()} ${noun}${number === 1 ? "" : "s"}`;
export const formatMedia = (kinds) => kinds.map((kind) => (kind === "video" ? "picture" : "sound")).join(" and ");
export const formatInterval = (start, end) => `${formatPosition(start)} – ${formatPosition(end)}`;

export function formatDuration(seconds) {
  if (seconds < 99.95) return `${+seconds.toFixed(1)} s`;
  return seconds < 5400 ? `${+(seconds / 60).toFixed(1)} min` : `${+(seconds / 3600).toFixed(1)} h`;
}

/** Seconds into a clip, as 1:02.5 or 1:01:02.5. */
export function formatPosition(seconds) {
  const tenths = Math.round(Math.max(0, seconds) * 10);
  const [hours, minutes] = [Math.floor(tenths / 36000), Math.floor(tenths / 600) % 60];
  const rest = ((tenths % 600) / 10).toFixed(1).padStart(4, "0");
  return hours ? `${hours}:${String(minutes).padStart(2, "0")}:${rest}` : `${minutes}:${rest}`;
}

/** The reverse of `formatPosition`. Plain seconds and a decimal comma work too. */
export function parsePosition(text) {
  const plain = text.trim().replace(",", ".");
  if (!/^(\d+:){0,2}\d+(\.\d+)?$/.test(plain)) throw new Error(`"${text}" is not a time. Write it as 12.5 or 1:02.`);
  return plain.split(":").reduce((total, part) => total * 60 + Number(part), 0);
}

export function describeTransform({ speed, pitch, mirrored, rotation }) {
  const all = [Math.abs(speed - 1) > 0.015 && `${speed.toFixed(2)}× speed`, Math.abs(pitch) >= 0.5 && `${pitch > 0 ? "+" : ""}${pitch.toFixed(1)} semitones`, mirrored && "mirrored", rotation && `turned ${rotation}°`];
  return all.filter(Boolean).join(", ");
}

export function describeMatch(match) {
  return [
    `${formatDuration(match.file_seconds)}: ${formatPercent(match.file_share)} of the file, ${formatPercent(match.reference_share)} of the reference`,
    formatMedia(match.media),
    ...Object.values(match.metadata),
    !match.meets_policy && "below the policy",
  ].filter(Boolean).join(" · ");
}

export function createVerdictBadge({ outcome }) {
  return createBadge(...{ matched: ["Matched", "accent"], clean: ["Clean", "good"], failed: ["Failed", "bad"] }[outcome]);
}

export function createBadges({ event, extent, review, differences, alternatives }) {
  const [name, tone] = { full: ["Full", "good"], partial: ["Partial", "warn"], fragment: ["Fragment", "faint"] }[extent];
  return [
    event === "end" ? createBadge(name, tone) : createBadge("On air", "accent"),
    differences?.length > 0 && createBadge("Altered", "warn"),
    alternatives?.length > 0 && createBadge("Undecided", "warn"),
    review === "confirmed" && createBadge("Confirmed", "accent"),
    review === "rejected" && createBadge("Rejected", "bad"),
  ];
}
