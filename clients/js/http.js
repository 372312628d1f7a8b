// One call to the server, under the same key and retry rules as the Python SDK.
import { ApiError, Unavailable, Unreadable } from "./errors.js";

const MAX_REQUEST_BYTES = 512 * 1024;

export const DEFAULT_RETRY = { attempts: 6, maxSeconds: 60, firstPause: 0.25, maxPause: 5 };

export const now = () => performance.now() / 1000;

export const invalid = (message) => new ApiError(message, "VALIDATION_ERROR");

/** An unset variable, or a file's unseen first character, must not make a second piece of work. */
export function requireKey(name, key) {
  const text = typeof key === "number" && Number.isFinite(key) ? String(key) : key;
  if (typeof text !== "string" || !text.trim()) throw invalid(`${name}: is empty, or is not text. Is a variable unset?`);
  if (text.includes("\ufeff")) throw invalid(`${name}: holds a byte order mark (U+FEFF); remove it.`);
  return text;
}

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
  const { body, signal, query = {} } = options;
  const search = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value != null)));
  const idempotencyKey = method === "GET" ? undefined : requireKey("key", options.key ?? crypto.randomUUID()).trim();
  if (body?.dedupe_key != null) requireKey("dedupe_key", body.dedupe_key);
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
    const seconds = timeout + (query.wait_seconds ?? 0);
    const result = await tryOnce(url + path + (search && `?${search}`), request, seconds, options);
    if (result.data) return result.data;
    signal?.throwIfAborted();
    if (result.refusal) throw new ApiError(result.refusal.message, result.refusal.code, result.refusal.details);
    if (result.unreadable) {
      const message = `${url} did not answer as an askonce server does (HTTP ${result.unreadable}).`;
      throw new Unreadable(message, idempotencyKey, result.unreadable);
    }
    const pause = backoff(retry, tries - 1) + (result.retryAfter ?? 0);
    if (tries >= retry.attempts || now() + pause > giveUpAt) {
      const failure = new Unavailable(`No answer from ${url}: ${result.problem}`, idempotencyKey, result.retryAfter);
      throw Object.assign(failure, { cause: result.cause });
    }
    await sleep(pause, signal);
  }
}

async function tryOnce(url, request, seconds, { signal, isList }) {
  signal?.throwIfAborted();
  // Not `AbortSignal.any`: on Node 20, the garbage collector takes the time-out from under it.
  const limit = new AbortController();
  const abort = () => limit.abort(new Error(`nothing came in ${seconds} seconds`));
  const timer = setTimeout(abort, seconds * 1000);
  signal?.addEventListener("abort", abort);
  let response, text;
  try {
    response = await fetch(url, { ...request, signal: limit.signal });
    text = await response.text();
  } catch (error) {
    return { problem: error.cause?.message || error.cause?.code || error.message, cause: error.cause };
  } finally {
    clearTimeout(timer);
    signal?.removeEventListener("abort", abort);
  }
  const { data, error } = parse(text);
  if (response.status === 429 || response.status >= 500) {
    const problem = error?.message ?? `HTTP ${response.status}, not in askonce's form`;
    return { problem, retryAfter: retryAfter(response.headers.get("Retry-After") ?? "") };
  }
  if (response.status === 204 && request.method === "DELETE") return { data: {} };
  // All that this client reads is a list, or has one or the other.
  if (response.ok && (isList ? Array.isArray(data) : typeof (data?.status ?? data?.state) === "string")) return { data };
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

export function toJson(body) {
  return JSON.stringify(body, (name, value) => {
    // JSON.stringify would quietly write null or {}, and the reviewer would approve that.
    if ((typeof value === "number" && !Number.isFinite(value)) || value instanceof Map || value instanceof Set) {
      throw invalid(`${name}: ${value} cannot be sent as JSON.`);
    }
    return value;
  });
}

function encode(body) {
  const bytes = new TextEncoder().encode(toJson(body));
  if (bytes.length > MAX_REQUEST_BYTES) {
    const message = `The request is ${bytes.length} bytes and the limit is ${MAX_REQUEST_BYTES}.`;
    throw new ApiError(message, "PAYLOAD_TOO_LARGE");
  }
  return bytes;
}
