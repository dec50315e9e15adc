// Pausing, resuming, snapshots and forks.
import assert from "node:assert/strict";
import { test } from "node:test";
import { Sandbox, SandboxError } from "e2b";
import { create, endsIn, hour, output, pollUntil, share, start, state } from "./support.ts";

// Each test leaves this sandbox running.
const original = share(await Sandbox.create({ timeoutMs: hour, lifecycle: { onTimeout: "pause" } }));

/** Starts a process that holds a word in its memory, and returns its PID. */
async function remember(sandbox: Sandbox, word: string): Promise<number> {
  const handle = await start(sandbox, `word=${word}; read -r; echo $word`);
  await handle.disconnect();
  return handle.pid;
}

/** Ends a process that remember has started, and returns its word. */
async function recall(sandbox: Sandbox, pid: number): Promise<string> {
  const handle = await sandbox.commands.connect(pid);
  await handle.sendStdin("\n");
  return (await handle.wait()).stdout.trim();
}

test("resume keeps processes", async () => {
  const pid = await remember(original, "paused");
  assert(await original.pause());
  assert(!(await original.pause()));
  assert.equal(await state(original), "paused");
  await endsIn(original, 2 * hour, () => Sandbox.connect(original.sandboxId, { timeoutMs: 2 * hour }));
  assert.equal(await recall(original, pid), "paused");
});

test("a resume by reboot keeps only files", async () => {
  const bootID = "cat /proc/sys/kernel/random/boot_id";
  const boot = await output(original, `${bootID} | tee boot`);
  assert(await original.pause());
  await original.connect({ timeoutMs: hour, onResume: "reboot" });
  assert.equal(await original.files.read("boot"), boot);
  assert.notEqual(await output(original, bootID), boot);
});

test("the deadline pauses, and only connect resumes", async () => {
  const pid = await remember(original, "timed");
  await original.setTimeout(1000);
  await pollUntil("the sandbox is paused", async () => (await state(original)) === "paused");
  assert(!(await original.isRunning()));
  await assert.rejects(output(original, "true"), SandboxError);
  assert.equal(await state(original), "paused");
  await original.connect({ timeoutMs: hour });
  assert.equal(await recall(original, pid), "timed");
});

test("auto-resume follows a read", async (t) => {
  const sandbox = await create(t, { lifecycle: { onTimeout: "pause", autoResume: true } });
  await sandbox.files.write("note", "kept");
  assert(await sandbox.pause());
  assert.equal(await sandbox.files.read("note"), "kept");
  assert.equal(await state(sandbox), "running");
});

test("a snapshot is a template, by its name", async (t) => {
  await original.files.write("note", "before");
  const pid = await remember(original, "snapped");
  const { snapshotId } = await original.createSnapshot({ name: "ready" });
  await original.files.write("note", "after");
  assert.deepEqual((await original.listSnapshots().nextItems()).map((found) => found.snapshotId), [snapshotId]);
  const copy = await create(t, { template: "ready" });
  assert.equal(await copy.files.read("note"), "before");
  assert.equal(await recall(copy, pid), "snapped");
  assert(await Sandbox.deleteSnapshot(snapshotId));
  assert.deepEqual(await Sandbox.listSnapshots().nextItems(), []);
  assert.equal(await copy.files.read("note"), "before");
});

test("a fork starts alike and then differs", async (t) => {
  await original.files.write("note", "original");
  const pid = await remember(original, "forked");
  const [fork, ...others] = await original.fork({ timeoutMs: hour });
  assert(fork instanceof Sandbox, String(fork));
  t.after(() => fork.kill());
  assert.deepEqual(others, []);
  assert.equal(await output(fork, "cat note; echo changed >note"), "original");
  assert.equal(await original.files.read("note"), "original");
  assert.deepEqual([await recall(fork, pid), await recall(original, pid)], ["forked", "forked"]);
});
