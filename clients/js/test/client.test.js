// Run by tests/client/test_javascript.py against a real server. Behind LOSSY_URL, the first three answers to
// every request are lost after the server has committed.
import assert from "node:assert/strict";
import { test } from "node:test";
import { inspect } from "node:util";

import { Client, NotAnswered, Rejected, StillOpen, Superseded, Unavailable } from "askonce";

const retry = { firstPause: 0.002, maxPause: 0.02 };
const client = new Client({ retry });
const lossy = (attempts) => new Client({ url: process.env.LOSSY_URL, retry: { ...retry, attempts } });

test("a key asks once, and cannot be used for something else", async () => {
  const first = await client.create({ title: "Once?" }, "clé-鍵");
  const again = await client.create({ title: "Once?" }, "clé-鍵");
  assert.deepEqual([again.id, first.idempotent_replay, again.idempotent_replay], [first.id, false, true]);
  await assert.rejects(client.create({ title: "Twice?" }, "clé-鍵"), { code: "IDEMPOTENCY_KEY_REUSED" });
});

test("asking and reporting survive lost answers", async () => {
  const action = await lossy(6).ask({ title: "Approve through losses?", subject: { build: 42 } });
  assert.deepEqual([action.response.value, action.subject], ["approve", { build: 42 }]);
  const outcome = await lossy(6).outcome(action, "success", { duration_ms: 5 });
  assert.equal((await client.get(action.id)).outcome.id, outcome.id);
  await assert.rejects(client.outcome(action, "failed"), { code: "OUTCOME_CONFLICT" });
});

test("a missing key is made, and a blank one is refused", async () => {
  assert.equal((await lossy(6).create({ title: "No key?" })).idempotent_replay, true);
  for (const key of ["", " \n", "\ufeffk"]) await assert.rejects(client.create({ title: "Blank key?" }, key), /key: /);
});

test("a create that gave up is resumed with its key, and a wait never gives up", async () => {
  const input = { title: "Approve later?", options: [{ id: "approve", label: "Approve" }] };
  const error = await lossy(2).create(input).catch((error) => error);
  assert.ok(error instanceof Unavailable);
  const action = await client.create(input, error.idempotencyKey);
  assert.equal(action.idempotent_replay, true);
  assert.equal((await lossy(1).wait(action)).status, "resolved");
});

test("only a person's yes resolves", async () => {
  await assert.rejects(client.ask({ title: "Reject this?" }), Rejected);
  await assert.rejects(client.ask({ title: "Reject?", interaction: { type: "boolean", label: "Sure?" } }), Rejected);
  const options = ["ship", "hold"].map((id) => ({ id, label: id }));
  const policy = { approval_policy: { mode: "any", rejection_option_id: "hold" }, reviewer_emails: [process.env.REVIEWER] };
  await assert.rejects(client.ask({ title: "Reject by policy?", options, ...policy }), Rejected);
  await assert.rejects(client.ask({ title: "Slow?" }, undefined, { timeout: 0 }), StillOpen);
  await assert.rejects(client.ask({ title: "Gone?" }, undefined, { onAsked: (a) => client.cancel(a) }), NotAnswered);
});

test("nobody waits on, or cancels, another caller's question", async () => {
  const mine = await client.create({ title: "Deploy?", dedupe_key: "prod", subject: { digest: 1 } });
  const superseded = assert.rejects(client.wait(mine), Superseded);
  const theirs = await client.create({ title: "Deploy?", dedupe_key: "prod", subject: { digest: 2 } });
  await superseded;
  await assert.rejects(client.wait(mine.id), Superseded);
  for (const named of [mine, mine.id]) await assert.rejects(client.cancel(named), { code: "ACTION_CHANGED" });
  assert.equal((await client.cancel(theirs, { reason: "Done" })).status, "cancelled");
});

test("a wait can be aborted", async () => {
  const action = await client.create({ title: "Abort?" });
  await assert.rejects(client.wait(action, { signal: AbortSignal.timeout(20) }), { name: "TimeoutError" });
});

test("bad input is refused, and the key is never shown", async () => {
  await assert.rejects(client.create({ title: "x", subject: { cents: NaN } }), /cents/);
  await assert.rejects(client.create({ title: "x", titel: "y" }), /titel/);
  await assert.rejects(client.create({ title: "x".repeat(600_000) }), { code: "PAYLOAD_TOO_LARGE" });
  await assert.rejects(client.get("../whoami"), { code: "VALIDATION_ERROR" });
  assert.throws(() => new Client({ url: "localhost:8642" }), /ASKONCE_URL/);
  assert.ok(!inspect(client, { showHidden: true }).includes(process.env.ASKONCE_KEY));
});
