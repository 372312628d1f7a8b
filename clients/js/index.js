// The methods are described in index.d.ts.
import { ApiError, AskonceError, StillOpen, Superseded, Unavailable, Unreadable } from "./errors.js";
import { DEFAULT_RETRY, backoff, call, now, sleep } from "./http.js";
import { requireYes } from "./verdicts.js";

export * from "./errors.js";

// Under the 30 seconds after which many load balancers drop a silent connection.
const POLL_SECONDS = 25;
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
  }

  async create(input, key, { keyTtl, signal } = {}) {
    return call(this.#endpoint, "POST", "/v1/actions", { body: input, key, keyTtl, signal });
  }

  async get(action, { signal } = {}) {
    return call(this.#endpoint, "GET", `/v1/source/actions/${idOf(action)}`, { signal });
  }

  async cancel(action, { reason, key, signal } = {}) {
    const body = { reason, content_fingerprint: action.content_fingerprint };
    return call(this.#endpoint, "POST", `/v1/actions/${idOf(action)}/cancel`, { body, key, signal });
  }

  async outcome(action, status, details = {}, { signal } = {}) {
    const body = { ...details, status, action_version: action.action_version, fingerprint: action.fingerprint };
    const key = `outcome-${idOf(action)}`;
    try {
      return await call(this.#endpoint, "POST", `/v1/actions/${idOf(action)}/outcome`, { body, key, signal });
    } catch (error) {
      if (error.code !== "IDEMPOTENCY_KEY_REUSED") throw error;
      throw new ApiError(`${action.id} already has a different outcome.`, "OUTCOME_CONFLICT");
    }
  }

  async wait(action, { timeout = Infinity, signal } = {}) {
    const giveUpAt = now() + timeout;
    let pin = action.content_fingerprint;
    for (;;) {
      const started = now();
      const current = await this.#poll(idOf(action), pin, giveUpAt, signal);
      pin ??= current.content_fingerprint;
      if (current.content_fingerprint !== pin) {
        throw new Superseded(`Superseded: ${current.id} now asks something else.`, current);
      }
      if (current.status !== "open") return current;
      if (now() >= giveUpAt) throw new StillOpen(`No answer yet. It stays open at ${current.review_url}`, current);
      // A server that is shutting down holds nothing.
      if (now() - started < 0.5) await sleep(this.#endpoint.retry.firstPause, signal);
    }
  }

  async ask(input, key, { onAsked, ...options } = {}) {
    const question = input.interaction || input.options?.length ? input : { ...input, options: APPROVE_OR_REJECT };
    const asked = await this.create(question, key, options);
    await onAsked?.(asked);
    const action = await this.wait(asked, options);
    requireYes(action);
    return action;
  }

  /**
   * One answer from the server, however long it is away. With a pin, it answers when there is news.
   *
   * An answer that cannot be read is another matter. A success ends the wait at once. Any other is borne for
   * `retry.maxSeconds`, since some gateways say 404 while the server behind them restarts.
   */
  async #poll(id, pin, giveUpAt, signal) {
    let lastAway = now();
    for (let failures = 0; ; failures++) {
      const heldSeconds = pin ? Math.ceil(Math.max(0, Math.min(POLL_SECONDS, giveUpAt - now()))) : 0;
      const query = pin ? `?${new URLSearchParams({ wait_seconds: heldSeconds, content_fingerprint: pin })}` : "";
      // A caller with no time to wait still gets the usual retries for its one look.
      const attempts = failures || now() < giveUpAt ? 1 : undefined;
      try {
        return await call(this.#endpoint, "GET", `/v1/source/actions/${id}${query}`, { heldSeconds, attempts, signal });
      } catch (error) {
        if (!(error instanceof Unavailable) || now() >= giveUpAt) throw error;
        if (!(error instanceof Unreadable)) lastAway = now();
        else if (error.details.status < 300 || now() >= lastAway + this.#endpoint.retry.maxSeconds) throw error;
        await sleep(Math.min(backoff(this.#endpoint.retry, failures), giveUpAt - now()), signal);
      }
    }
  }
}

function idOf(action) {
  const id = typeof action === "string" ? action.trim() : action.id;
  if (!/^[\w-]{1,64}$/.test(id ?? "")) throw new ApiError("That is not an Action or its id.", "VALIDATION_ERROR");
  return id;
}
