// One call to the server, under the same key and retry rules as the Python SDK.
import { ApiError, Unavailable, Unreadable } from "./errors.js";

const MAX_REQUEST_BYTES = 512 * 1024;

export const DEFAULT_RETRY = { attempts: 6, maxSeconds: 60, firstPause: 0.25, maxPause: 5 };

export const now = () => performance.now() / 1000;

export function backoff({ firstPause, maxPause }, pausesSoFar) {
  return Math.min(maxPause, firstPause * 2 ** pausesSoFar) * (1 - Math.random() / 2);
}

export function sleep(seconds, signal) {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const abort = () => {
      clearTimeout(timer);
      reject(signal.reason);
    };
    const timer = setTimeout(() => {
      signal?.removeEventListener("abort", abort);
      resolve();
    }, seconds * 1000);
    signal?.addEventListener("abort", abort, { once: true });
  });
}

/** Resolves to the response's `data`. A write's key is chosen here, once, outside the loop. */
export async function call({ url, key, timeout, retry }, method, path, options = {}) {
  const { body, signal, heldSeconds = 0, attempts = retry.attempts } = options;
  const idempotencyKey = method === "GET" ? undefined : String(options.key ?? "").trim() || crypto.randomUUID();
  const headers = new Headers({ Authorization: `Bearer ${key}` });
  if (idempotencyKey) {
    // Header values are bytes. As UTF-8, a key is the same key in every client.
    headers.set("Idempotency-Key", String.fromCharCode(...new TextEncoder().encode(idempotencyKey)));
    headers.set("Content-Type", "application/json");
  }
  if (options.keyTtl) headers.set("Idempotency-Key-TTL", String(options.keyTtl));
  const request = { method, headers, body: body && encode(body), redirect: "manual" };

  const giveUpAt = now() + retry.maxSeconds;
  for (let tries = 1; ; tries++) {
    const limit = AbortSignal.timeout(Math.ceil((timeout + heldSeconds) * 1000));
    const result = await tryOnce(url + path, { ...request, signal: AbortSignal.any([limit, signal ?? limit]) });
    if (result.data) return result.data;
    signal?.throwIfAborted();
    if (result.refusal) throw new ApiError(result.refusal.message, result.refusal.code, result.refusal.details);
    if (result.unreadable) {
      const message = `${url} did not answer as an askonce server does (HTTP ${result.unreadable}).`;
      throw new Unreadable(message, idempotencyKey, result.unreadable);
    }
    const pause = backoff(retry, tries - 1) + (result.retryAfter ?? 0);
    if (tries >= attempts || now() + pause > giveUpAt) {
      throw new Unavailable(`No answer from ${url}: ${result.problem}`, idempotencyKey);
    }
    await sleep(pause, signal);
  }
}

async function tryOnce(url, request) {
  let response, text;
  try {
    response = await fetch(url, request);
    text = await response.text();
  } catch (error) {
    return { problem: error.cause?.message || error.cause?.code || error.message };
  }
  const { data, error } = parse(text);
  if (response.status === 429 || response.status >= 500) {
    const problem = error?.message ?? `HTTP ${response.status}, not in askonce's form`;
    return { problem, retryAfter: retryAfter(response.headers.get("Retry-After") ?? "") };
  }
  // An Action and an outcome, which are all that this client reads, both have these.
  if (response.ok && typeof data?.id === "string" && typeof data.status === "string") return { data };
  return error?.code ? { refusal: error } : { unreadable: response.status };
}

function parse(text) {
  try {
    return JSON.parse(text) ?? {};
  } catch {
    return {};
  }
}

function retryAfter(value) {
  return /^\d+$/.test(value) ? Number(value) : Math.max(0, (Date.parse(value) - Date.now()) / 1000 || 0);
}

function encode(body) {
  const json = JSON.stringify(body, (name, value) => {
    // JSON.stringify would quietly write null or {}, and the reviewer would approve that.
    if ((typeof value === "number" && !Number.isFinite(value)) || value instanceof Map || value instanceof Set) {
      throw new ApiError(`${name}: ${value} cannot be sent as JSON.`, "VALIDATION_ERROR");
    }
    return value;
  });
  const bytes = new TextEncoder().encode(json);
  if (bytes.length > MAX_REQUEST_BYTES) {
    const message = `The request is ${bytes.length} bytes and the limit is ${MAX_REQUEST_BYTES}.`;
    throw new ApiError(message, "PAYLOAD_TOO_LARGE");
  }
  return bytes;
}
