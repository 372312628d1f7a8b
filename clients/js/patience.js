// A caller's time-out, which holds both ways: no call outlasts it, and no outage ends it early.
import { Unavailable, Unreadable } from "./errors.js";
import { backoff, call, invalid, now, sleep } from "./http.js";

// Under the 30 seconds after which many load balancers drop a silent connection.
const POLL_SECONDS = 25;
// What a try that starts just before the time-out still gets for its answer.
const LAST_TRY_SECONDS = 2;

/** With no `timeout` it waits for ever, and with 0 it takes a single look, with the usual retries. */
export class Patience {
  #endpoint;
  #seconds;
  #giveUpAt;
  #signal;

  constructor(endpoint, { timeout, signal }) {
    this.#seconds = timeout ?? Infinity;
    if (typeof this.#seconds !== "number" || Number.isNaN(timeout)) throw invalid("timeout: give a number of seconds.");
    this.#endpoint = endpoint;
    this.#giveUpAt = now() + this.#seconds;
    this.#signal = signal;
  }

  get left() {
    return Math.max(0, this.#giveUpAt - now());
  }

  /** With no time-out this has only the usual retries, or a mistyped address would hang for ever. */
  send(send) {
    return this.#seconds === Infinity ? send(this.#endpoint) : this.#insist(send, 0);
  }

  /** One answer, however long the server is away. With `hold`, the server answers when there is news. */
  poll(path, query, { hold }) {
    const look = (endpoint, held) =>
      call(endpoint, "GET", path, { query: { ...query, wait_seconds: held }, signal: this.#signal });
    return this.#insist(look, hold ? POLL_SECONDS : 0);
  }

  /** After a held look that brought no news. A server that is shutting down holds nothing. */
  async pace(since) {
    if (now() - since < 0.5) await sleep(Math.min(this.#endpoint.retry.firstPause, this.left), this.#signal);
  }

  /**
   * An unreadable success ends it at once. Any other unreadable answer is borne for `retry.maxSeconds`, since
   * some gateways say 404 while the server behind them restarts.
   */
  async #insist(send, holdSeconds) {
    if (this.#seconds <= 0) return send(this.#endpoint, 0);
    const { retry } = this.#endpoint;
    let lastAway = now();
    for (let failures = 0; ; failures++) {
      const held = Math.ceil(Math.min(holdSeconds, this.left));
      const timeout = Math.min(this.#endpoint.timeout, Math.max(this.left - held, LAST_TRY_SECONDS));
      try {
        return await send({ ...this.#endpoint, timeout, retry: { ...retry, attempts: 1 } }, held);
      } catch (error) {
        if (!(error instanceof Unavailable) || !this.left) throw error;
        if (!(error instanceof Unreadable)) lastAway = now();
        else if (error.details.status < 300 || now() >= lastAway + retry.maxSeconds) throw error;
        await sleep(Math.min(backoff(retry, failures) + error.retryAfter, this.left), this.#signal);
      }
    }
  }
}
