// The lists: live updates, search as you type, and keys.
"use strict";

const TYPING_MS = 200;
const filters = byId("filters");
const refresh = keepLive({
  address: () => `/live${location.search || "?"}&seen=${byId("entries").dataset.seen}`,
  apply: swap,
});

let typing;
filters.querySelector("button").hidden = true;
filters.addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(() => {
    const chosen = [...new FormData(filters)].filter(([, value]) => value);
    history.replaceState(null, "", `/?${new URLSearchParams(chosen)}`);
    byId("entries").dataset.seen = "";
    asSent.delete("entries");
    refresh();
  }, TYPING_MS);
});

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select")) return;
  const entries = [...document.querySelectorAll(".entry")];
  const at = entries.indexOf(event.target);
  const step = { j: 1, k: -1, ...(at >= 0 && { ArrowDown: 1, ArrowUp: -1 }) }[event.key];
  const next = event.key === "/" ? filters.elements.search : step && entries[at + step];
  if (!next) return;
  event.preventDefault();
  next.focus();
});
