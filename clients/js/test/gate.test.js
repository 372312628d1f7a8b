// Run by tests/client/test_javascript.py against a real server, whose reviewer goes by a title's first word.
import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import * as askonce from "askonce";

const retry = { firstPause: 0.002, maxPause: 0.02 };
const client = new askonce.Client({ retry });
const never = () => assert.fail("the work ran");
const build = (number) => [{ title: `Approve ${number}?`, dedupe_key: "prod", sequence: number }, `build-${number}`];

test("of five workers whose answers are lost, one does the work", async () => {
  const lossy = new askonce.Client({ url: process.env.LOSSY_URL, retry });
  const work = () => lossy.gate({ title: "Approve once?", subject: { build: 42 } }, "once", (a) => a.subject.build);
  const results = await Promise.all(Array.from({ length: 5 }, () => work().catch((error) => error.name)));
  assert.deepEqual(results.filter((one) => one !== "AlreadyDone" && one !== "RunningElsewhere"), [42]);
  assert.equal((await client.status("once")).state, "done");
});

test("a failure is recorded without its text, and needs a new attempt", async () => {
  const input = { title: "Approve a failure?" };
  const fail = (approval) => {
    approval.note = "card \0 declined";
    throw new RangeError("sk_live_secret");
  };
  await assert.rejects(client.gate(input, "fails", fail), RangeError);
  const { action, downstream_key } = await client.status("fails");
  assert.deepEqual([action.outcome.reason_code, JSON.stringify(action).includes("sk_live")], ["RangeError", false]);
  await assert.rejects(client.gate(input, "fails", never), askonce.FailedEarlier);
  await assert.rejects(client.gate(input, "fails", never, { attempt: 3 }), { code: "ATTEMPT_REFUSED" });
  assert.equal(await client.gate(input, "fails", (a) => a.downstreamKey, { attempt: 2 }), downstream_key);
});

test("work that hands its approval back runs again, and nobody is asked again", async () => {
  class Paused extends Error {}
  const gate = (work) => client.gate({ title: "Approve a pause?" }, "pauses", work, { releaseOn: Paused });
  await assert.rejects(gate(() => Promise.reject(new Paused())), Paused);
  const { state, action } = await client.status("pauses");
  assert.deepEqual([state, action.outcome], ["approved", null]);
  await gate((approval) => (approval.isReleased = true));
  assert.equal(await gate((approval) => approval.action.id), action.id);
  await assert.rejects(gate(never), askonce.AlreadyDone);
});

test("reviewers' keys are never ignored", async (context) => {
  context.after(() => delete process.env.ASKONCE_REVIEWER_KEYS);
  const input = { title: "Approve unchecked?" };
  for (process.env.ASKONCE_REVIEWER_KEYS of ["reviewers.json", ""]) {
    await assert.rejects(client.gate(input, "pinned", never), /cannot check reviewers' signatures/);
    await assert.rejects(client.ask(input), /cannot check reviewers' signatures/);
    await assert.rejects(client.wait("act_1"), /cannot check reviewers' signatures/);
  }
  await assert.rejects(client.status("pinned"), { code: "NOT_FOUND" });
});

test("only an approval that stands runs", async () => {
  await assert.rejects(client.gate({ title: "Reject?" }, "no", never), askonce.Rejected);
  await assert.rejects(client.gate({ title: "Slow?" }, "slow", never, { timeout: 0 }), askonce.StillOpen);
  await assert.rejects(client.gate({ title: "Other?" }, "slow", never), { code: "IDEMPOTENCY_KEY_REUSED" });
  const { action } = await client.request({ title: "Approve a slip?" }, "slip");
  await client.revoke(await client.wait(action));
  await assert.rejects(client.gate({ title: "Approve a slip?" }, "slip", never), askonce.Revoked);
});

test("builds run one at a time, and an older one never after a newer", async () => {
  let second;
  const order = [];
  await client.gate(...build(2), async () => {
    await client.wait((await client.request(...build(3))).action);
    await new Promise((behind) => {
      second = client.gate(...build(3), () => order.push(3), { onWait: (gate) => gate.waiting_behind && behind() });
    });
    order.push(2);
  });
  await second;
  assert.deepEqual(order, [2, 3]);
  await assert.rejects(client.gate(...build(1), never), askonce.Superseded);
});

test("the lease is renewed, and aborted work reports nothing", async () => {
  const input = { title: "Approve slow work?" };
  async function work({ action }) {
    const until = action.execution.lease_expires_at;
    while ((await client.get(action)).execution.lease_expires_at === until) await sleep(20);
    AbortSignal.abort().throwIfAborted();
  }
  await assert.rejects(client.gate(input, "lease", work, { leaseSeconds: 1 }), { name: "AbortError" });
  await assert.rejects(client.gate(input, "lease", never, { attempt: 2 }), (error) =>
    ["RunningElsewhere", "OutcomeUnknown"].includes(error.name),
  );
});

test("an inner gate's AlreadyDone does not pass for the outer one's", async () => {
  const inner = () => client.gate({ title: "Approve inner?" }, "inner", () => {});
  await inner();
  await assert.rejects(client.gate({ title: "Approve outer?" }, "outer", inner), /cut short/);
});

test("mistakes are refused before anybody is asked", async () => {
  const input = { title: "Mistake?" };
  for (const key of [undefined, "", "k\n"]) await assert.rejects(client.gate(input, key, never), /key/);
  await assert.rejects(client.gate(input, "k", async function* () {}), TypeError);
  await assert.rejects(client.gate(input, "k", never, { timeout: "1h" }), /timeout/);
  await assert.rejects(new askonce.Client({ key: process.env.TEST_KEY }).gate(input, "k", never), /allowTest/);
  await assert.rejects(client.status("k"), { code: "NOT_FOUND" });
});

async function standIn(context, answer, options) {
  const server = createServer(answer).listen(0, "127.0.0.1");
  await once(server, "listening");
  context.after(() => server.close().closeAllConnections());
  return new askonce.Client({ url: `http://127.0.0.1:${server.address().port}`, ...options });
}

test("a try's time-out fires in optimised code, whose garbage is collected", { timeout: 20_000 }, async (context) => {
  const silent = await standIn(context, () => setTimeout(globalThis.gc, 10), { timeout: 0.2, retry: { attempts: 1 } });
  const { fetch } = globalThis;
  const quick = async () => ({ ok: true, status: 200, text: async () => '{"data": {"id": "a", "status": "open"}}' });
  for (let round = 0; round < 3; round++) {
    globalThis.fetch = quick;
    for (let calls = 0; calls < 1500; calls++) await silent.get("act_1");
    globalThis.fetch = fetch;
    await assert.rejects(silent.get("act_1"), askonce.Unavailable);
  }
});

test("a gate's time-out outlasts the usual retries, and cuts a long pause short", { timeout: 20_000 }, async (context) => {
  let tries = 0;
  const answer = (_, response) => response.writeHead(503, { "Retry-After": ++tries > 1 ? "3600" : "0" }).end();
  const busy = await standIn(context, answer, { retry: { ...retry, attempts: 1 } });
  await assert.rejects(busy.gate({ title: "Busy?" }, "k", never, { timeout: 1 }), askonce.Unavailable);
  assert.ok(tries > 1);
});
