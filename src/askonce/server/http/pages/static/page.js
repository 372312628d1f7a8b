// What every page gains from a script: local times, copy buttons, narrow tables and confirmations. None of it is needed.
"use strict";

const UNITS = [["day", 86400], ["hour", 3600], ["minute", 60]];
const RELATIVE_FOR_SECONDS = 30 * 86400;
const localTime = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
const fullTime = new Intl.DateTimeFormat(undefined, { dateStyle: "full", timeStyle: "long" });
const relativeTime = new Intl.RelativeTimeFormat("en", { style: "short" });

function relative(moment) {
  const seconds = (moment - Date.now()) / 1000;
  if (Math.abs(seconds) > RELATIVE_FOR_SECONDS) return localTime.format(moment);
  const [unit, size] = UNITS.find(([, size]) => Math.abs(seconds) >= size) ?? [];
  if (!unit) return seconds > 5 ? "in under a minute" : "just now";
  // A week that has just begun is 7 days, but a deadline must not seem much further off than it is.
  return relativeTime.format(Math.trunc(seconds / size + (seconds > 0 ? 0.1 : 0)), unit).replace(".", "");
}

function enhance(root) {
  for (const time of root.querySelectorAll("time[data-style]")) {
    const moment = new Date(time.dateTime);
    const text = time.dataset.style === "relative" ? relative(moment) : localTime.format(moment);
    if (time.textContent !== text) time.textContent = text;
    time.title = fullTime.format(moment);
  }
  for (const button of root.querySelectorAll("[data-copy]")) button.hidden = !navigator.clipboard;
  for (const table of root.querySelectorAll(".table:not(.labelled)")) {
    const headings = [...table.querySelectorAll("thead tr > *")].map((heading) => heading.textContent);
    for (const cell of table.querySelectorAll("tbody td:not([colspan])")) {
      if (headings[cell.cellIndex]) cell.dataset.label = headings[cell.cellIndex];
    }
    table.classList.add("labelled");
  }
  for (const part of root.querySelectorAll("[data-needs-script]")) part.hidden = false;
}

document.addEventListener("click", async ({ target }) => {
  if (!target.matches("[data-copy]")) return;
  await navigator.clipboard.writeText(target.parentElement.querySelector("code").textContent);
  target.textContent = "Copied";
  setTimeout(() => (target.textContent = "Copy"), 2000);
});

// A second click would abandon the answer to the first, and any cookie in it.
const DOUBLE_CLICK_MS = 3000;
let sent = {};
addEventListener("pageshow", () => (sent = {}));

document.addEventListener("submit", (event) => {
  const { target: form, submitter, timeStamp } = event;
  if (form.method !== "post" || submitter?.formMethod === "dialog") return;
  const isRepeat = sent.form === form && timeStamp - sent.timeStamp < DOUBLE_CLICK_MS;
  const question = submitter?.dataset.confirm ?? form.dataset.confirm;
  if (isRepeat || (question && !confirm(question))) event.preventDefault();
  else sent = { form, timeStamp };
});

enhance(document);
setInterval(() => enhance(document), 15000);
