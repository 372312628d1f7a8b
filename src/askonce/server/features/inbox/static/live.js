// Keeps a page up to date by polling. A page's own script says what to ask for and what to do with the answer.
"use strict";

const PAUSE_MS = 2000;
const HIDDEN_PAUSE_MS = 30000;
const GIVE_UP_MS = 15000;
// A slow answer stretches the pause, so that open tabs never take much of a busy server's time.
const PAUSE_PER_ANSWER = 20;

const byId = (id) => document.getElementById(id);
// Each part as the server sent it, before times were made local and details were opened.
const asSent = new Map();
const stateOf = (part) => part.dataset.state ?? part.outerHTML;
for (const part of document.querySelectorAll("[data-live][data-state]")) asSent.set(part.id, stateOf(part));

// Puts in the parts of `fresh` that differ, keeping the reader's focus and what they had opened.
function swap(fresh, carryOver = () => {}) {
  document.title = fresh.title;
  for (const part of fresh.querySelectorAll("[data-live]")) {
    if (asSent.get(part.id) === stateOf(part)) continue;
    asSent.set(part.id, stateOf(part));
    const old = byId(part.id);
    const focused = old.contains(document.activeElement) ? document.activeElement : null;
    const opened = [...old.querySelectorAll("details")].map((details) => details.open);
    part.querySelectorAll("details").forEach((details, index) => (details.open ||= opened[index]));
    enhance(part);
    old.replaceWith(part);
    carryOver(old, part);
    if (focused) refocus(focused, part);
  }
}

// Never onto a button: a key pressed for the old content must not answer the new.
function refocus(old, part) {
  const alike = (other) => other.tagName === old.tagName && other.href === old.href && other.name === old.name;
  const twin = [...part.querySelectorAll("a, summary, textarea, input")].find(alike);
  twin?.focus({ preventScroll: true });
  if (twin && typeof old.selectionStart === "number") twin.setSelectionRange(old.selectionStart, old.selectionEnd);
}

// `address(hold)` gives the URL to poll. With `holds`, the server may keep a poll until something happens.
// Returns a function that polls again at once.
function keepLive({ address, apply, holds = false }) {
  let timer, request, failures = 0, stopped = false;

  async function poll(hold, signal) {
    const started = performance.now();
    const response = await fetch(address(hold), { redirect: "manual", signal });
    if (response.type === "opaqueredirect" || response.status === 404) {
      stopped = true;
      if (response.status === 404) location.replace(location.pathname);
      else byId("signed-out").hidden = false;
      return 0;
    }
    if (!response.ok) throw new Error(`status ${response.status}`);
    const spent = performance.now() - started;
    if (response.status === 200) apply(new DOMParser().parseFromString(await response.text(), "text/html"));
    if (hold) return response.status === 200 ? PAUSE_MS / 4 : 0;
    return Math.min(Math.max(PAUSE_MS, spent * PAUSE_PER_ANSWER), HIDDEN_PAUSE_MS);
  }

  // A browser has six connections to a server, so of all its tabs only one holds a poll open.
  function pollInTurn(signal) {
    if (!holds || document.hidden || !navigator.locks) return poll(false, signal);
    return navigator.locks.request("askonce-poll", { ifAvailable: true }, (lock) => poll(Boolean(lock), signal));
  }

  async function again() {
    clearTimeout(timer);
    request?.abort();
    if (stopped) return;
    const mine = (request = new AbortController());
    const patience = setTimeout(() => mine.abort(), GIVE_UP_MS);
    let pause;
    try {
      pause = await pollInTurn(mine.signal);
      failures = 0;
    } catch {
      if (request === mine) pause = Math.min(500 * 2 ** ++failures, GIVE_UP_MS);
    }
    clearTimeout(patience);
    if (request !== mine) return;
    byId("offline").hidden = failures < 2;
    timer = setTimeout(again, document.hidden ? HIDDEN_PAUSE_MS : pause);
  }

  document.addEventListener("visibilitychange", () => document.hidden || again());
  addEventListener("online", again);
  timer = setTimeout(again, holds ? 0 : PAUSE_MS);
  return again;
}
