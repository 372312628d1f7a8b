// The methods are described in index.d.ts.
import { show } from "./attachments.js";
import { Listener, reply } from "./conversation.js";
import { ApiError, AskonceError, StillOpen, Superseded } from "./errors.js";
import { asking, obtain, perform } from "./gate.js";
import { DEFAULT_RETRY, call, invalid, now, requireKey } from "./http.js";
import { Patience } from "./patience.js";
import { Runs } from "./runs.js";
import { requireNoReviewerKeys, requireOneAsker, requireYes } from "./verdicts.js";
import { Watches } from "./watches.js";

export * from "./errors.js";

const APPROVE_OR_REJECT = [
  { id: "approve", label: "Approve", style: "primary" },
  { id: "reject", label: "Reject", style: "destructive" },
];

export class Client {
  #endpoint;

  constructor({ url, key, timeout = 15, retry } = {}) {
    const env = globalThis.process?.env ?? {};
    url = (url || env.ASKONCE_URL || "http://127.0.0.1:8642").trim().replace(/\/+$/, "");
    key = (key ?? env.ASKONCE_KEY ?? "").trim();
    if (!/^https?:\/\/[^@?#]+$/i.test(url) || !URL.canParse(url)) {
      throw new AskonceError("The server's URL (ASKONCE_URL) must look like https://askonce.example.com.");
    }
    if (!/^[!-~]+$/.test(key)) throw new AskonceError("There is no usable key: set ASKONCE_KEY.");
    this.#endpoint = { url, key, timeout, retry: { ...DEFAULT_RETRY, ...retry } };
    this.watches = new Watches(this.#endpoint);
    this.runs = new Runs(this.#endpoint);
  }

  async create(input, key, { keyTtl, signal } = {}) {
    return call(this.#endpoint, "POST", "/v1/actions", { body: input, key, keyTtl, signal });
  }

  async get(action, { signal } = {}) {
    return call(this.#endpoint, "GET", `/v1/source/actions/${idOf(action)}`, { signal });
  }

  async cancel(action, { reason, key, signal } = {}) {
    if (!action?.content_fingerprint) action = requireOneAsker(await this.get(action, { signal }));
    const body = { reason, content_fingerprint: action.content_fingerprint };
    return call(this.#endpoint, "POST", `/v1/actions/${idOf(action)}/cancel`, { body, key, signal });
  }

  async revoke(action, { reason, key, signal } = {}) {
    const body = { reason, content_fingerprint: action.content_fingerprint };
    return call(this.#endpoint, "POST", `/v1/actions/${idOf(action)}/revocation`, { body, key, signal });
  }

  async reply(to, text, options = {}) {
    const questionId = to.action_id && to.id;
    return reply(this.#endpoint, idOf(to.action_id ?? to), text, { ...options, questionId });
  }

  async reportControl(controlRequestId, status, { message, reasonCode, signal } = {}) {
    const path = `/v1/source/control-requests/${encodeURIComponent(controlRequestId)}/result`;
    return call(this.#endpoint, "POST", path, { body: { status, message, reason_code: reasonCode }, signal });
  }

  async outcome(action, status, details = {}, { signal } = {}) {
    return report(this.#endpoint, action, status, details, signal);
  }

  async wait(action, options = {}) {
    requireNoReviewerKeys();
    return wait(new Patience(this.#endpoint, options), action, new Listener(options));
  }

  async ask(input, key, { onAsked, ...options } = {}) {
    requireNoReviewerKeys();
    const body = input.interaction || input.options?.length ? input : { ...input, options: APPROVE_OR_REJECT };
    const patience = new Patience(this.#endpoint, options);
    const sent = { body, key: key ?? crypto.randomUUID(), keyTtl: options.keyTtl, signal: options.signal };
    const asked = await patience.send((endpoint) => call(endpoint, "POST", "/v1/actions", sent));
    await onAsked?.(asked);
    const action = await wait(patience, asked, new Listener(options));
    requireYes(action);
    return action;
  }

  async gate(input, key, work, options = {}) {
    // A generator returns before it has done anything, and would be reported done.
    if (typeof work !== "function" || /Generator/.test(work[Symbol.toStringTag])) {
      throw new TypeError("The work must be a plain or async function.");
    }
    const releaseOn = [options.releaseOn ?? []].flat();
    if (!releaseOn.every((kind) => kind?.prototype)) throw new TypeError("releaseOn: give classes of error.");
    return perform(this.#endpoint, await obtain(this.#endpoint, input, key, options), work, report, releaseOn);
  }

  async request(input, key, options = {}) {
    return new Patience(this.#endpoint, options).send(asking(this.#endpoint, input, key, options));
  }

  async show(content, options) {
    return show(this.#endpoint, content, options);
  }

  async status(key, { attempt, signal } = {}) {
    return call(this.#endpoint, "GET", "/v1/gates", { query: { key: requireKey("key", key), attempt }, signal });
  }
}

async function wait(patience, action, listener) {
  const path = `/v1/source/actions/${idOf(action)}`;
  let pin = action.content_fingerprint;
  for (;;) {
    const [started, hold] = [now(), Boolean(pin)];
    const current = await patience.poll(path, { content_fingerprint: pin, questions_seen: listener.seen }, { hold });
    if (pin ? current.content_fingerprint !== pin : current.content_version > 1) {
      throw new Superseded(`Superseded: ${current.id} now asks something else.`, current);
    }
    pin = current.content_fingerprint;
    if (current.status !== "open") return current;
    await listener.hear(patience, current);
    if (!patience.left) throw new StillOpen(`No answer yet. It stays open at ${current.review_url}`, current);
    if (hold) await patience.pace(started);
  }
}

async function report(endpoint, action, status, details, signal) {
  const body = { ...details, status, action_version: action.action_version, fingerprint: action.fingerprint };
  const key = `outcome-${idOf(action)}`;
  try {
    return await call(endpoint, "POST", `/v1/actions/${idOf(action)}/outcome`, { body, key, signal });
  } catch (error) {
    if (error.code !== "IDEMPOTENCY_KEY_REUSED") throw error;
    throw new ApiError(`${action.id} already has a different outcome.`, "OUTCOME_CONFLICT");
  }
}

function idOf(action) {
  const id = typeof action === "string" ? action.trim() : action?.id;
  if (!/^[\w-]{1,64}$/.test(id ?? "")) throw invalid("That is not an Action or its id.");
  return id;
}
