// The Action page: shows changes as they happen, and keeps what the reader has typed.
//
// New content never brings a new binding with it. The form goes on naming the version that the reader was
// reading, which the server refuses, until they say that they have read the changes. The difference is
// always from the last version that they said so of, however many changes or refusals have come since.
"use strict";

const shown = () => byId("heading").dataset;
let read = { ...shown() };

// So that a reload, or a visit elsewhere, does not pass for having read a change.
const place = `read ${document.body.dataset.reader} ${location.pathname}`;
const remember = () => sessionStorage.setItem(place, JSON.stringify(read));

function bindForm() {
  const { version, fingerprint, content, since } = read;
  const binding = { action_version: version, fingerprint, content_fingerprint: content, since };
  for (const field of document.querySelectorAll(":is(.decision, .bound) > [type=hidden]")) {
    if (Object.hasOwn(binding, field.name)) field.value = binding[field.name];
  }
}

function showUnsent() {
  const told = [...document.querySelectorAll("main > .unsent code")].map((code) => code.textContent);
  const entries = drafts.homeless().filter(([, text]) => !told.includes(text));
  const box = byId("unsent-box").content.firstElementChild.cloneNode(true);
  const blank = box.removeChild(box.lastElementChild);
  for (const [label, text] of entries) {
    const entry = box.appendChild(blank.cloneNode(true));
    entry.querySelector(".label").textContent = label;
    entry.querySelector("code").textContent = text;
    entry.querySelector("button").ariaLabel += label;
  }
  enhance(box);
  byId("unsent").replaceChildren(...(entries.length ? [box] : []));
}

const pollAfresh = keepLive({
  holds: true,
  address(hold) {
    const address = new URL(shown().poll, location);
    const asked = { seen: shown().seen, digest: shown().digest, shown: shown().revision, since: read.since };
    if (hold) asked.hold = "";
    for (const [name, value] of Object.entries(asked)) address.searchParams.set(name, value);
    return address;
  },
  apply(fresh) {
    const before = shown().revision;
    swap(fresh, (old, part) => {
      drafts.restore(part);
      if (part.id !== "panel") return;
      showUnsent();
      // "Your vote is recorded" may no longer be so.
      if (old.dataset.state.startsWith("voted")) document.querySelector(".ok[data-passing]")?.remove();
    });
    bindForm();
    if (shown().revision === before) return;
    byId("just-changed").hidden = false;
    remember();
  },
});

document.addEventListener("click", ({ target }) => {
  if (target.matches("#just-changed a")) byId("just-changed").hidden = true;
  if (target.id !== "accept") return;
  read = { ...shown(), since: shown().version };
  bindForm();
  remember();
  pollAfresh(); // The poll under way would compare the next change with the old version.
  for (const part of document.querySelectorAll("#just-changed, #unread, [data-passing]")) part.hidden = true;
  byId("changes").classList.add("is-read");
  byId("changes").focus({ preventScroll: true });
  target.parentElement.remove();
});

document.querySelector(".action").addEventListener("input", remember);
const earlier = JSON.parse(sessionStorage.getItem(place));
if (!document.querySelector(".decision")) {
  sessionStorage.removeItem(place);
} else if (byId("unread")) {
  remember();
} else if (earlier && Number(earlier.since) < Number(read.revision)) {
  // Go on as if the page had stayed open through the change.
  read = earlier;
  bindForm();
  Object.assign(shown(), { seen: 0, revision: 0 });
  asSent.clear();
}
showUnsent();
