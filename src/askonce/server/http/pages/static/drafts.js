// What is typed into a form outlives a reload, Back and a fresh sign-in, in this tab only, until it is sent.
"use strict";

const drafts = (() => {
  const NOTE = `<p class="row notice warn restored">What is marked here is what you typed earlier. It has not been sent.
    <button type="reset" class="small">Discard</button></p>`;
  const reader = document.body.dataset.reader;
  const all = JSON.parse(sessionStorage.getItem("drafts")) ?? {};
  const save = () => sessionStorage.setItem("drafts", JSON.stringify(all));

  const isTick = (control) => control.matches("[type=radio], [type=checkbox]");
  const controlsOf = (form) =>
    form.querySelectorAll(":is(input, textarea, select)[name]:not([type=hidden], [data-private], [readonly])");
  const hidden = (form, name) => form.elements.namedItem(name)?.value;
  const formsIn = (root) => [...root.querySelectorAll("form")].filter((form) => hidden(form, "_form"));
  const nameOf = (form) => `${reader} ${hidden(form, "_form")}`;
  // A stamp changes with its question, so that an entry never passes to another one under the same name.
  const slotOf = (control) => `${control.name} ${hidden(control.form, `stamp.${control.name}`)}`;

  document.addEventListener("input", ({ target }) => {
    const form = target.form;
    if (!reader || !form || !hidden(form, "_form") || ![...controlsOf(form)].includes(target)) return;
    const alike = [...controlsOf(form)].filter((control) => control.name === target.name);
    const values = alike.filter((control) => !isTick(control) || control.checked).map((control) => control.value);
    const draft = (all[nameOf(form)] ??= { path: location.pathname, reader, entries: {} });
    draft.entries[slotOf(target)] = { values, label: hidden(form, `label.${target.name}`) };
    draft.isSent = false;
    save();
  });

  // On the window, so that page.js has had its chance to stop the form.
  addEventListener("submit", ({ target, defaultPrevented, submitter }) => {
    if (defaultPrevented || submitter?.formMethod === "dialog" || !all[nameOf(target)]) return;
    all[nameOf(target)].isSent = true;
    save();
  });

  document.addEventListener("reset", ({ target }) => {
    delete all[nameOf(target)];
    save();
    target.querySelector(".restored")?.remove();
    for (const field of target.querySelectorAll(".is-draft")) field.classList.remove("is-draft");
  });

  // Returns the controls that it has changed.
  function restore(root) {
    return formsIn(root).flatMap((form) => [...controlsOf(form)]).filter((control) => {
      const values = all[nameOf(control.form)]?.entries[slotOf(control)]?.values;
      if (!values) return false;
      const [property, typed] = isTick(control) ? ["checked", values.includes(control.value)] : ["value", values[0]];
      const differs = control[property] !== typed;
      control[property] = typed;
      return differs;
    });
  }

  // The label and the text of each entry on this page whose field has gone.
  function homeless() {
    const slots = new Set(formsIn(document).flatMap((form) => [...controlsOf(form)].map((one) => nameOf(form) + slotOf(one))));
    return Object.entries(all)
      .filter(([, draft]) => draft.path === location.pathname && draft.reader === reader && !draft.isSent)
      .flatMap(([name, draft]) => Object.entries(draft.entries).filter(([slot]) => !slots.has(name + slot)))
      .map(([, { label, values }]) => [label, values[0]])
      .filter(([label, text]) => label && text.trim());
  }

  // The page after a form says whether it was taken. Back from the browser's own error page, it was not.
  const wasRefused =
    document.querySelector("[data-unsent]") ||
    new URLSearchParams(location.search).has("unsent") ||
    performance.getEntriesByType("navigation")[0]?.type === "back_forward";
  for (const [name, draft] of Object.entries(all)) {
    if (draft.isSent && !wasRefused) delete all[name];
    draft.isSent = false;
  }
  save();

  // It must not pass for what is saved.
  const restored = restore(document);
  for (const control of restored) control.closest(".field, .check")?.classList.add("is-draft");
  for (const form of new Set(restored.map((control) => control.form))) form.insertAdjacentHTML("afterbegin", NOTE);

  return { restore, homeless };
})();
