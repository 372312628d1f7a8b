// The Action page: shows changes as they happen, and keeps what the reader has typed.
//
// New content never brings a new binding with it. The form goes on naming the version that the reader was
// reading, which the server refuses, until they say that they have read the changes.
"use strict";

const shown = () => byId("heading").dataset;
let read = { ...shown() };

function bindForm() {
  const form = document.querySelector(".decision");
  if (!form) return;
  form.elements.action_version.value = read.version;
  form.elements.fingerprint.value = read.fingerprint;
}

const typedIn = (part) => [...part.querySelectorAll("textarea, input:not([type=hidden])")];
const isTicked = (input) => input.matches("[type=radio], [type=checkbox]");
// The stamp changes with the question, so that an entry never passes to another one under the same name.
const stampOf = (input) => input.form?.elements[`stamp.${input.name}`]?.value;
const slotOf = (input) => [input.name, stampOf(input), isTicked(input) && input.value].join();
const draftOf = (part) => typedIn(part).map((input) => [slotOf(input), isTicked(input) ? input.checked : input.value]);

function restore(draft, part) {
  const kept = new Map(draft);
  for (const input of typedIn(part)) {
    if (kept.has(slotOf(input))) input[isTicked(input) ? "checked" : "value"] = kept.get(slotOf(input));
  }
  if (byId("unsent")?.value) byId("unsent").closest(".unsent").hidden = false;
}

const pollAfresh = keepLive({
  holds: true,
  address: (hold) =>
    `${shown().address}/live?seen=${shown().seen}&shown=${shown().revision}&since=${read.version}${hold ? "&hold" : ""}`,
  apply(fresh) {
    const before = shown().revision;
    swap(fresh, (old, part) => part.id === "panel" && restore(draftOf(old), part));
    bindForm();
    if (shown().revision !== before) byId("just-changed").hidden = false;
  },
});

document.addEventListener("click", ({ target }) => {
  if (target.matches("#just-changed a")) byId("just-changed").hidden = true;
  if (target.id !== "accept") return;
  read = { ...shown() };
  bindForm();
  saveDraft();
  pollAfresh(); // The poll under way would compare the next change with the old version.
  for (const id of ["just-changed", "unread"]) byId(id)?.setAttribute("hidden", "");
  byId("changes").classList.add("is-read");
  byId("changes").focus({ preventScroll: true });
  target.parentElement.remove();
});

// A draft outlives a reload or a fresh sign-in, in this tab only.
const draftName = `draft ${shown().reader} ${shown().address}`;
const saveDraft = () => sessionStorage.setItem(draftName, JSON.stringify({ read, typed: draftOf(byId("panel")) }));
byId("answer").addEventListener("input", saveDraft);
if (!document.querySelector("#panel form")) sessionStorage.removeItem(draftName);

const draft = JSON.parse(sessionStorage.getItem(draftName));
if (draft) {
  restore(draft.typed, byId("panel"));
  if (draft.read.revision !== read.revision && !byId("unread")) {
    // It was written for other content. Go on as if the page had stayed open through the change.
    read = draft.read;
    bindForm();
    Object.assign(shown(), { seen: 0, revision: read.revision });
    asSent.clear();
  }
  saveDraft();
}
