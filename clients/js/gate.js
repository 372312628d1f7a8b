// A gate: request, wait and claim before the work, a lease during it, and a report after it.
import { Listener } from "./conversation.js";
import { AlreadyDone, AskonceError, Rejected, Unavailable } from "./errors.js";
import { backoff, call, invalid, now, requireKey, sleep, toJson } from "./http.js";
import { Patience } from "./patience.js";
import { doNotRun, notUnderstood, requireNoReviewerKeys } from "./verdicts.js";

const MAX_LEASE_SECONDS = 24 * 3600;
const NEVER_SENT = ["ECONNREFUSED", "ENOTFOUND", "EAI_AGAIN", "UND_ERR_CONNECT_TIMEOUT"];

/** A function that asks. The request is copied here, so it is the same each time that it is sent. */
export function asking(endpoint, input, key, { attempt = 1, allowTest, signal }) {
  requireNoReviewerKeys();
  if (endpoint.key.startsWith("ask_test_") && !allowTest) {
    throw new AskonceError("This is a test key, which can approve its own questions. If that is meant, pass allowTest.");
  }
  const body = { ...JSON.parse(toJson(input)), gate: { key: requireKey("key", key), attempt } };
  return async (endpoint, claim) => {
    try {
      return await call(endpoint, "POST", "/v1/gates", { body: { ...body, claim }, signal });
    } catch (error) {
      const state = error.code === "ATTEMPT_REFUSED" && error.details.state;
      if (state !== "running" && state !== "outcome_unknown") throw error;
      const action = await call(endpoint, "GET", `/v1/source/actions/${error.details.action_id}`, { signal });
      throw doNotRun({ state, message: error.message, action });
    }
  };
}

/** Resolves once this worker holds the execution. */
export async function obtain(endpoint, input, key, options) {
  const { leaseSeconds = 60, onWait, signal } = options;
  if (!Number.isInteger(leaseSeconds) || leaseSeconds < 1 || leaseSeconds > MAX_LEASE_SECONDS) {
    throw invalid(`leaseSeconds: give a whole number from 1 to ${MAX_LEASE_SECONDS}.`);
  }
  const patience = new Patience(endpoint, options);
  const ask = asking(endpoint, input, key, options);
  const worker = { worker_id: crypto.randomUUID(), option_id: input.approval_option_id, lease_seconds: leaseSeconds };
  // Whoever may abort, or names an option, has something to check between asking and claiming.
  let gate = await (signal || worker.option_id ? patience.send(ask) : askAndClaim(endpoint, patience, ask, worker));
  if (gate.is_claimed && gate.state === "running") return { gate, worker };
  const listener = new Listener(options);
  for (;;) {
    gate = await waitForTurn(patience, gate, ask, onWait, listener);
    const action = requireCleared(gate, worker.option_id);
    signal?.throwIfAborted(); // For the last time: a claim that has been sent is seen through.
    try {
      action.execution = await patience.send(() => hold(persistent(endpoint), action, worker));
      return { gate, worker };
    } catch (error) {
      if (!["ALREADY_CLAIMED", "LINE_BUSY", "NOT_APPROVED"].includes(error.code)) throw error;
      gate = await look(patience, gate, { hold: false });
      // If the gate is cleared even so, it is for another option than this caller's.
      if (error.code !== "LINE_BUSY") throw new Rejected(error.message, requireCleared(gate, worker.option_id));
    }
  }
}

/** Losing the lease never stops the work: nobody else is given it, and a late report still counts. */
export async function perform(endpoint, { gate, worker }, work, report, releaseOn = []) {
  const { action } = gate;
  const approval = { action, subject: action.subject ?? {}, downstreamKey: gate.downstream_key, outcome: null };
  const interval = worker.lease_seconds / 4;
  const renewing = { ...endpoint, timeout: Math.max(interval, 5), retry: { ...endpoint.retry, maxSeconds: interval } };
  // Any other refusal means that there is an outcome, or that the key is revoked. The report will say so.
  const warn = (error) => error instanceof Unavailable && console.warn(`The lease on ${action.id} was not renewed.`);
  let renewals;
  const renew = () => (renewals = Promise.all([renewals, hold(renewing, action, worker).catch(warn)]).then(() => {}));
  const lease = setInterval(renew, interval * 1000);
  const started = now();

  async function release() {
    clearInterval(lease);
    await renewals; // One that came after the release would claim again.
    const body = { worker_id: worker.worker_id };
    try {
      await call(persistent(endpoint), "POST", `/v1/actions/${action.id}/release`, { body });
    } catch (error) {
      console.warn(`The approval was not handed back. ${error.message} See ${action.review_url}`);
    }
  }

  // Never throws: the work's own result matters more, and an unreported outcome goes to people.
  async function finish(status, reasonCode) {
    if (approval.isReleased) return release();
    const details = {
      worker_id: worker.worker_id,
      duration_ms: Math.round((now() - started) * 1000),
      reason_code: storable(approval.reasonCode ?? reasonCode, 500) || undefined,
      note: storable(approval.note, 10_000),
      rollback: Boolean(approval.rollback),
    };
    try {
      approval.outcome = await report(persistent(endpoint), action, status, details);
    } catch (error) {
      console.warn(`The outcome (${status}) was not recorded. ${error.message} See ${action.review_url}`);
    }
    clearInterval(lease);
  }

  let result;
  try {
    result = await work(approval);
  } catch (error) {
    approval.isReleased ||= releaseOn.some((kind) => error instanceof kind);
    // An error's text may hold secrets, so only its name is sent. Of aborted work nobody knows how far it got.
    if (error?.name === "AbortError" && !approval.isReleased) clearInterval(lease);
    else await finish("failed", error?.name);
    if (!(error instanceof AlreadyDone)) throw error;
    // Our caller would take it to mean that this work is done.
    throw new Error(`The work of ${action.id} was cut short by another gate's AlreadyDone.`, { cause: error });
  }
  await finish("success");
  return result;
}

/** One request, where there is an approval already. A claim that may have arrived is seen through. */
async function askAndClaim(endpoint, patience, ask, worker) {
  if (patience.left > 0 && patience.left < Infinity) {
    return patience.send((endpoint) => ask(endpoint, patience.left >= endpoint.retry.maxSeconds ? worker : undefined));
  }
  const trying = (attempts) => ({ ...endpoint, retry: { ...endpoint.retry, attempts } });
  try {
    return await ask(trying(1), worker);
  } catch (error) {
    if (!(error instanceof Unavailable)) throw error;
    if (NEVER_SENT.includes(error.cause?.code)) return ask(trying(endpoint.retry.attempts - 1));
    await sleep(Math.min(backoff(endpoint.retry, 0) + error.retryAfter, endpoint.retry.maxSeconds));
    return ask(persistent(endpoint), worker);
  }
}

async function waitForTurn(patience, gate, ask, onWait, listener) {
  while (gate.action && isWaiting(gate)) {
    await onWait?.(gate);
    await listener.hear(patience, gate.action);
    if (!patience.left) break;
    const [asked, started] = [gate.action, now()];
    gate = await look(patience, gate, { hold: true, seen: listener.seen });
    // Another waiter has left. If a third has asked again, only the server can say that it asked the same.
    if (gate.state === "abandoned" || (gate.action && gate.action.id !== asked.id)) gate = await patience.send(ask);
    else if (isWaiting(gate)) await patience.pace(started);
  }
  return gate;
}

/** The Action whose approval can be taken now. What 0.1.0 stored does not say which option means yes. */
function requireCleared(gate, optionId) {
  const isChosen = gate.state === "answered" && optionId && gate.action?.resolution_option_id === optionId;
  if (gate.action && (gate.state === "approved" || isChosen) && !gate.waiting_behind) return gate.action;
  throw doNotRun(gate);
}

/** Takes the execution, or renews its lease. */
async function hold(endpoint, action, worker) {
  const body = { ...worker, content_fingerprint: action.content_fingerprint };
  if (action.amendment) body.fingerprint = action.fingerprint;
  const execution = await call(endpoint, "POST", `/v1/actions/${action.id}/execution`, { body });
  if (execution.state !== "running") throw notUnderstood(execution.state, action);
  return execution;
}

const isWaiting = (gate) => gate.state === "pending" || Boolean(gate.waiting_behind);

const look = (patience, { key, attempt }, { hold, seen }) =>
  patience.poll("/v1/gates", { key, attempt, questions_seen: seen }, { hold });

/** Giving up on a claim or a report leaves a mystery for people, so these use all the time allowed. */
const persistent = (endpoint) => ({ ...endpoint, retry: { ...endpoint.retry, attempts: Infinity } });

/** An awkward note must not cost the outcome. */
const storable = (text, limit) => String(text ?? "").replaceAll("\0", "").slice(0, limit).toWellFormed();
