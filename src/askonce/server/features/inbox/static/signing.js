// Has a passkey sign an answer before its form is sent. The server works out what is signed, from that form.
"use strict";

(() => {
  const UNREACHABLE = "The server could not be reached. Try again.";
  const CHANGED = "This Action changed while you were signing. Read it again.";
  // The form and the entries that may now go out. Sending them again needs no second prompt.
  let ready = {};
  let isBusy = false;

  function say(text, style = "") {
    const note = byId("signing");
    note.textContent = text;
    note.className = `notice ${style}`;
    note.hidden = !text;
  }

  // An empty answer, as for a rejection or an ended session, leaves it to the form itself.
  async function signatureFor(address, entries) {
    const response = await fetch(address, { method: "POST", body: entries, redirect: "manual" }).catch(() => null);
    if (!response || response.status >= 500) throw new Error(UNREACHABLE);
    const { options, problem } = response.ok ? await response.json() : {};
    if (problem) throw new Error(problem);
    if (!options) return "";
    say("Waiting for your passkey…");
    return passkeys.get(options);
  }

  async function sign(form, field, submitter, entries) {
    isBusy = form.inert = true;
    try {
      field.value = await signatureFor(field.dataset.challenge, entries);
      if (!form.isConnected) throw new Error(CHANGED);
      say("");
      ready = { form, entries: String(entries) };
      form.requestSubmit(submitter);
    } catch (error) {
      say(`Your answer was not sent. ${error.message}`, "warn");
    }
    isBusy = form.inert = false;
    if (form.isConnected) submitter?.focus();
  }

  // Before page.js and drafts.js, which are to see only a form that really goes out.
  addEventListener(
    "submit",
    (event) => {
      const { target: form, submitter } = event;
      const field = form.querySelector("[data-challenge]");
      if (!field) return;
      const entries = new URLSearchParams(new FormData(form, submitter));
      entries.delete(field.name);
      if (ready.form === form && ready.entries === String(entries)) return;
      event.preventDefault();
      event.stopPropagation();
      if (!isBusy) sign(form, field, submitter, entries);
    },
    true,
  );
})();
