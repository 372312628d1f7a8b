// Making and using passkeys. The options come from ceremonies.py, and the results go back to it as JSON text.
"use strict";

const passkeys = (() => {
  const bytes = (text) => Uint8Array.from(atob(text.replace(/-/g, "+").replace(/_/g, "/")), (one) => one.charCodeAt(0));
  const text = (buffer) =>
    btoa(String.fromCharCode(...new Uint8Array(buffer))).replace(/\+/g, "-").replace(/\//g, "_").replace(/=/g, "");
  const withIds = (list) => list.map((one) => ({ ...one, id: bytes(one.id) }));

  const REASONS = {
    NotAllowedError: "No passkey was used. You cancelled, it took too long, or this device has none for this address.",
    InvalidStateError: "This device already has one of your passkeys. Use another device or a security key.",
    ConstraintError: "This device cannot check who you are. Give it a screen lock or a PIN, or use another.",
  };

  // This page's address at the origin where passkeys work, or null if it is already there.
  const elsewhere = ({ origin }) => (origin === location.origin ? null : origin + location.pathname + location.search);

  // Rejects with an error whose message is fit to show.
  async function ask(verb, options, decoded) {
    if (elsewhere(options)) throw new Error(`Passkeys work only at ${options.origin}. Open this page there.`);
    if (!window.PublicKeyCredential) throw new Error("This browser cannot use passkeys. Open the page in another.");
    try {
      return await navigator.credentials[verb]({ publicKey: { ...options, challenge: bytes(options.challenge), ...decoded } });
    } catch (error) {
      throw new Error(REASONS[error.name] ?? `The browser could not use a passkey: ${error.message}`);
    }
  }

  async function get(options) {
    const { id, response } = await ask("get", options, { allowCredentials: withIds(options.allowCredentials) });
    return JSON.stringify({
      credential_id: id,
      authenticator_data: text(response.authenticatorData),
      client_data_json: text(response.clientDataJSON),
      signature: text(response.signature),
    });
  }

  async function create(options) {
    const user = { ...options.user, id: bytes(options.user.id) };
    const { id, response } = await ask("create", options, { user, excludeCredentials: withIds(options.excludeCredentials) });
    return JSON.stringify({
      credential_id: id,
      client_data_json: text(response.clientDataJSON),
      attestation_object: text(response.attestationObject),
    });
  }

  // A form with the `ask` part of parts.html gets its passkey's answer, and is then sent.
  for (const part of document.querySelectorAll("[data-passkey]")) {
    const options = JSON.parse(part.dataset.passkey);
    const [form, button, problem] = [part.closest("form"), part.querySelector("button"), part.querySelector("[role=alert]")];
    if (elsewhere(options)) {
      const note = part.querySelector("[data-elsewhere]");
      note.querySelector("a").href = elsewhere(options);
      note.hidden = false;
      continue;
    }
    button.hidden = false;
    form.addEventListener("submit", async (event) => {
      if (event.submitter !== button) return;
      event.preventDefault();
      event.stopPropagation();
      // The first admin's address is known only once it is typed.
      const email = options.user?.name === "" && form.elements.email;
      if (email && !email.reportValidity()) return;
      const named = email ? { user: { ...options.user, name: email.value.trim(), displayName: email.value.trim() } } : {};
      problem.hidden = button.disabled = true;
      try {
        form.elements.passkey.value = await (options.user ? create({ ...options, ...named }) : get(options));
        form.submit();
      } catch (error) {
        problem.textContent = error.message;
        problem.hidden = button.disabled = false;
      }
    });
    addEventListener("pageshow", () => {
      button.disabled = false;
      form.elements.passkey.value = "";
    });
  }

  return { get, create, elsewhere };
})();
