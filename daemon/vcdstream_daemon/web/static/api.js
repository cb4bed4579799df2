// Everything that talks to the monitor.

const UNREACHABLE = "The monitor does not answer. Is it running?";

export function buildUrl(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  return `/api/v1/${path}${given.length ? `?${new URLSearchParams(given)}` : ""}`;
}

function createError(status, text) {
  if (status === 401) location.reload();
  try {
    return Object.assign(new Error(JSON.parse(text).detail), { status });
  } catch {
    return new Error(`The monitor answered with error ${status}.`);
  }
}

export async function sendRequest(address, options) {
  const response = await fetch(address, options).catch(() => {
    throw new Error(UNREACHABLE);
  });
  if (!response.ok) throw createError(response.status, await response.text());
  return response;
}

export const getJson = async (path, query) => (await sendRequest(buildUrl(path, query))).json();

export async function sendJson(method, path, body) {
  const headers = { "Content-Type": "application/json" };
  const response = await sendRequest(buildUrl(path), { method, headers, body: JSON.stringify(body) });
  return response.status === 204 ? null : response.json();
}

/** Send a file as the body, calling `progress` with the share that has gone. */
export function uploadFile(method, address, file, progress) {
  return new Promise((resolve, reject) => {
    const call = new XMLHttpRequest();
    call.open(method, address);
    call.upload.onprogress = (event) => progress(event.loaded / event.total);
    call.onerror = () => reject(new Error(UNREACHABLE));
    call.onload = () => {
      if (call.status < 300) resolve(JSON.parse(call.responseText));
      else reject(createError(call.status, call.responseText));
    };
    call.send(file);
  });
}

/** Emits "record" for each live event, "open" whenever some may have been missed, and "lost". */
export const live = new EventTarget();

export function subscribeToEvents() {
  let stream;
  const connectStream = () => {
    stream?.close();
    // A browser has six connections for a host, so hidden tabs give theirs up.
    if (document.hidden) return;
    stream = new EventSource(buildUrl("events"));
    stream.onopen = () => live.dispatchEvent(new Event("open"));
    stream.onmessage = ({ data }) => live.dispatchEvent(new CustomEvent("record", { detail: JSON.parse(data) }));
    stream.onerror = () => {
      stream.close();
      live.dispatchEvent(new Event("lost"));
      setTimeout(connectStream, 2000);
    };
  };
  document.addEventListener("visibilitychange", connectStream);
  connectStream();
}
