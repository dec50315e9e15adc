// What waxvm adds to E2B's commands: no output is lost, and a command with an ID runs at most once.
import assert from "node:assert/strict";
import { test } from "node:test";
import { NotFoundError, Sandbox } from "e2b";
import { hour, output, pollUntil, share, start, startUntil } from "./support.ts";

const sandbox = share(await Sandbox.create({ timeoutMs: hour }));

test("connect gives what was written while nobody listened", async () => {
  const first = await startUntil(sandbox, "echo before; read -r; seq 20000; touch written; read -r; echo after", "before\n");
  await first.disconnect();
  await first.sendStdin("\n");
  await pollUntil("the output is written", () => sandbox.files.exists("written"));
  const second = await sandbox.commands.connect(first.pid);
  await second.sendStdin("\n");
  const numbers = Array.from({ length: 20000 }, (_, n) => `${n + 1}\n`).join("");
  assert.equal((await second.wait()).stdout, `before\n${numbers}after\n`);
});

test("connect gives the result of a command that has ended", async () => {
  const first = await start(sandbox, "read -r; echo out; echo err >&2; exit 3");
  await first.disconnect();
  await first.sendStdin("\n");
  await pollUntil("the command has ended", async () => (await sandbox.commands.list()).length === 0);
  const second = await sandbox.commands.connect(first.pid);
  await assert.rejects(second.wait(), { exitCode: 3, stdout: "out\n", stderr: "err\n" });
});

test("connect refuses an unknown PID", async () => {
  await assert.rejects(sandbox.commands.connect(999999), NotFoundError);
});

test("a repeat of an ID replays the result", async () => {
  const run = () => sandbox.commands.run("echo ran >>replays; cat replays; exit 5", { envs: { WAXVM_CALL_ID: "replayed" } });
  await assert.rejects(run, { exitCode: 5, stdout: "ran\n" });
  await assert.rejects(run, { exitCode: 5, stdout: "ran\n" });
  assert.equal(await sandbox.files.read("replays"), "ran\n");
});

test("repeats at the same time run once", async () => {
  await output(sandbox, "mkfifo gate");
  const handles = await Promise.all([1, 2, 3].map(() => start(sandbox, "echo ran >>races; cat gate", { WAXVM_CALL_ID: "raced" })));
  await output(sandbox, "echo open >gate");
  for (const handle of handles) {
    assert.equal((await handle.wait()).stdout, "open\n");
  }
  assert.equal(await sandbox.files.read("races"), "ran\n");
});

test("an ID is for one command", async () => {
  const envs = { WAXVM_CALL_ID: "taken" };
  await sandbox.commands.run("true", { envs });
  await assert.rejects(sandbox.commands.run("touch ran", { envs }), /taken/);
  assert(!(await sandbox.files.exists("ran")));
});
