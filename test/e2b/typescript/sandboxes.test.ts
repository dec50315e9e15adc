// Creating, finding, timing and killing sandboxes.
import assert from "node:assert/strict";
import { test } from "node:test";
import { Sandbox, SandboxError, type SandboxListOpts, SandboxNotFoundError, SandboxNotRunningError } from "e2b";
import { create, endsIn, hour, output, pollUntil, share, start, state } from "./support.ts";

const awkward = { "a&b c%20é": "d=e&f g%20é" };
const paused = share(await Sandbox.create({ timeoutMs: hour, metadata: { set: "pair", age: "older", ...awkward } }));
await paused.pause();
const running = share(await Sandbox.create({ timeoutMs: hour, metadata: { set: "pair", age: "newer" } }));

async function listed(query: SandboxListOpts["query"]): Promise<string[]> {
  return (await Sandbox.list({ query }).nextItems()).map((info) => info.sandboxId);
}

test("info describes the sandbox", async () => {
  const info = await Sandbox.getInfo(running.sandboxId);
  assert.deepEqual([info.sandboxId, info.state], [running.sandboxId, "running"]);
  assert.deepEqual(info.metadata, { set: "pair", age: "newer" });
  assert(info.startedAt < new Date() && new Date() < info.endAt);
  assert.equal(await output(running, "nproc"), `${info.cpuCount}\n`);
});

test("connect reaches the same sandbox", async () => {
  await running.files.write("note", "from the first client");
  const second = await Sandbox.connect(running.sandboxId);
  assert(await second.isRunning());
  assert.equal(await output(second, "cat note"), "from the first client");
});

test("list filters", async () => {
  const [older, newer] = [paused.sandboxId, running.sandboxId];
  const { startedAt, templateId } = await paused.getInfo();
  assert.deepEqual(await listed({ metadata: { set: "pair" } }), [newer, older]);
  assert.deepEqual(await listed({ metadata: { set: "pair", age: "newer" } }), [newer]);
  assert.deepEqual(await listed({ metadata: awkward }), [older]);
  assert.deepEqual(await listed({ metadata: { set: "another" } }), []);
  assert.deepEqual(await listed({ state: ["paused"] }), [older]);
  assert.deepEqual(await listed({ state: ["running", "paused"] }), [newer, older]);
  assert.deepEqual(await listed({ template: templateId }), [newer, older]);
  assert.deepEqual(await listed({ template: "desktop" }), []);
  assert.deepEqual(await listed({ startedAfter: new Date(startedAt.getTime() + 1) }), [newer]);
});

test("list has pages", async () => {
  const pages = Sandbox.list({ limit: 1, order: "asc" });
  for (const sandbox of [paused, running]) {
    assert(pages.hasNext);
    assert.deepEqual((await pages.nextItems()).map((info) => info.sandboxId), [sandbox.sandboxId]);
  }
  assert(!pages.hasNext);
});

test("setTimeout moves the deadline both ways", async () => {
  for (const timeout of [3 * hour, hour]) {
    await endsIn(running, timeout, () => running.setTimeout(timeout));
  }
});

test("metrics describe the guest", async () => {
  const sample = (await running.getMetrics()).at(-1);
  const info = await running.getInfo();
  assert(sample);
  assert.equal(sample.cpuCount, info.cpuCount);
  assert(0 < sample.memUsed && sample.memUsed < sample.memTotal && sample.memTotal <= info.memoryMB * 2 ** 20);
  assert(sample.diskUsed < sample.diskTotal);
  assert(sample.timestamp.getTime() > info.startedAt.getTime() - 1000);
});

test("a sandbox is killed at its deadline", async (t) => {
  const sandbox = await create(t, { timeoutMs: 2000 });
  await pollUntil("the sandbox is gone", async () => (await state(sandbox)) === "gone");
  assert(!(await sandbox.isRunning()));
});

test("kill ends everything", async (t) => {
  const sandbox = await create(t);
  const waiting = await start(sandbox, "sleep infinity");
  assert(await sandbox.kill());
  await assert.rejects(waiting.wait(), SandboxError);
  assert(!(await sandbox.kill()));
  assert(!(await listed({})).includes(sandbox.sandboxId));
  await assert.rejects(output(sandbox, "true"), SandboxNotRunningError);
  await assert.rejects(sandbox.connect(), SandboxNotFoundError);
  await assert.rejects(sandbox.setTimeout(hour), SandboxNotFoundError);
});
