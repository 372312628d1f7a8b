// Run by tests/client/test_watches.py, which provides the server.
import assert from "node:assert/strict";
import { test } from "node:test";

import { Client } from "askonce";

const client = new Client();

test("work under a Watch is reported, and runs whatever becomes of the report", async () => {
  const { watches } = client;
  const failing = watches.run("sync", { cron_expression: "0 2 * * *" }, () => Promise.reject(new Error("no disk")));
  await assert.rejects(failing, /no disk/);
  assert.deepEqual((await watches.list()).map((one) => [one.status, one.timezone]), [["down", "Asia/Tokyo"]]);
  assert.equal(await watches.run("sync", {}, () => 7), 7);
  assert.equal(await watches.run("sync", { cron_expression: "never" }, () => 8), 8);
  const history = await watches.history("sync");
  assert.deepEqual(history.map((run) => run.result), ["failed", "success", "failed"]);
  assert.match(history[0].output, /five fields/);
  assert.match(history[2].output, /no disk/);
  const away = new Client({ url: "http://127.0.0.1:9", retry: { attempts: 1 } });
  assert.equal(await away.watches.run("sync", {}, () => 9), 9);

  const made = await watches.create({ name: "backup", interval_seconds: 3600 });
  assert.equal((await watches.heartbeat({ name: "backup", signal: "fail" })).incident_kind, "failed");
  for (const [step, status] of [["skip", "healthy"], ["pause", "paused"], ["resume", "healthy"]]) {
    assert.equal((await watches[step](made)).status, status);
  }
  assert.equal((await watches.update(made.id, { priority: "high" })).priority, "high");
  assert.notEqual((await watches.rotateToken(made)).heartbeat_url, made.heartbeat_url);
  await watches.archive("backup");
  await assert.rejects(watches.get("backup"), { code: "NOT_FOUND" });
});

test("a Run gathers its questions", async () => {
  const run = await client.runs.start({ external_id: "task 7", agent_name: "triage", title: "Fix 7" });
  await client.create({ title: "Ship?", run_id: run.id });
  assert.equal((await client.runs.progress("task 7", { stage: "build" })).action_count, 1);
  await client.runs.complete(run, "failed", { reasonCode: "tests" });
  assert.deepEqual(await client.runs.list(), [await client.runs.get(run.id)]);
  assert.deepEqual(await client.runs.list({ before: run }), []);
});

test("a start that was lost is sent again while the work runs", async (t) => {
  t.mock.method(globalThis, "fetch", () => Promise.reject(new Error("away")), { times: 3 });
  const { watches } = new Client({ retry: { firstPause: 0.01 } });
  await watches.run("late", {}, async () => {
    for (let tries = 0; !(await watches.list()).some((one) => one.name === "late" && one.running); tries++) {
      assert.ok(tries < 500);
      await new Promise((resolve) => setTimeout(resolve, 10));
    }
  });
  assert.deepEqual((await watches.history("late")).map((run) => run.result), ["success"]);
});
