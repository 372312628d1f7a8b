// Showing a file to reviewers: within the request if it fits, and as an attachment if not.
import { ApiError } from "./errors.js";
import { call } from "./http.js";

const MAX_ATTACHMENT_BYTES = 32 * 1024 * 1024;
const PIECE_BYTES = 256 * 1024;
// It leaves some of a request for its other fields.
const DEFAULT_ROOM = 448 * 1024;

/** Resolves to the context block for a text, given as a string or as bytes. */
export async function show(endpoint, content, { title, kind = "code", language, room = DEFAULT_ROOM, signal } = {}) {
  const bytes = typeof content === "string" ? new TextEncoder().encode(content) : content;
  const name = title || "The file";
  if (!(bytes instanceof Uint8Array)) {
    throw new ApiError("content: give a string, a Buffer or a Uint8Array.", "VALIDATION_ERROR");
  }
  if (bytes.length > MAX_ATTACHMENT_BYTES) {
    const advice = "Show a summary, and --pin the whole, which puts its digest in the subject.";
    throw new ApiError(`${name} is over 32 MiB, the most that can be attached. ${advice}`, "PAYLOAD_TOO_LARGE");
  }
  if (bytes.includes(0)) {
    throw new ApiError(`${name} is binary or UTF-16; show it as UTF-8 text, or --pin it.`, "VALIDATION_ERROR");
  }
  const text = bytes.length <= Math.max(room, 0) ? decoded(bytes) : undefined;
  if (text !== undefined && (!bytes.length || new TextEncoder().encode(JSON.stringify(text)).length <= room)) {
    return { type: kind, content: text, title, language };
  }
  const file = await upload(endpoint, bytes, signal);
  return { type: "attachment", ...file, title, language: kind === "diff" ? "diff" : language };
}

/** Nothing if a byte is not UTF-8. It must not vanish from a review, and an attachment's page shows it. */
function decoded(bytes) {
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch {
    return undefined;
  }
}

/** The first request sends nothing, since the server may have some or all of it already. */
async function upload(endpoint, bytes, signal) {
  const hash = new Uint8Array(await crypto.subtle.digest("SHA-256", bytes));
  const hex = Array.from(hash, (byte) => byte.toString(16).padStart(2, "0")).join("");
  const file = { digest: `sha256:${hex}`, size: bytes.length };
  for (let body = file; ; ) {
    const { status, received } = await call(endpoint, "POST", "/v1/attachments", { body, signal });
    if (status === "stored") return file;
    body = { ...file, offset: received, data: base64(bytes.subarray(received, received + PIECE_BYTES)) };
  }
}

function base64(bytes) {
  let binary = "";
  for (let at = 0; at < bytes.length; at += 8192) binary += String.fromCharCode.apply(null, bytes.subarray(at, at + 8192));
  return btoa(binary);
}
