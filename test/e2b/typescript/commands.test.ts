// Running commands.
import assert from "node:assert/strict";
import { test } from "node:test";
import { AuthenticationError, CommandExitError, InvalidArgumentError, Sandbox, TimeoutError } from "e2b";
import { hour, output, pollUntil, share, start, startUntil, Transcript } from "./support.ts";

const sandbox = share(await Sandbox.create({ timeoutMs: hour, envs: { OF_SANDBOX: "shared" } }));

test("streams stay apart", async () => {
  const [stdout, stderr] = [new Transcript(), new Transcript()];
  const result = await sandbox.commands.run("echo out é; echo err >&2", { onStdout: stdout.add, onStderr: stderr.add });
  assert.deepEqual([result.stdout, result.stderr, result.exitCode], ["out é\n", "err\n", 0]);
  assert.deepEqual([stdout.text, stderr.text], [result.stdout, result.stderr]);
});

test("a failure has its code and output", async () => {
  await assert.rejects(output(sandbox, "echo out; echo why >&2; exit 7"), { exitCode: 7, stdout: "out\n", stderr: "why\n" });
});

test("user and directory", async () => {
  const show = "echo $(id -un) $PWD";
  assert.equal(await output(sandbox, show), "user /home/user\n");
  assert.equal((await sandbox.commands.run(show, { user: "root", cwd: "/etc" })).stdout, "root /etc\n");
  await assert.rejects(sandbox.commands.run(show, { user: "stranger" }), AuthenticationError);
  await assert.rejects(sandbox.commands.run(show, { cwd: "/missing" }), InvalidArgumentError);
});

test("a command's variables override the sandbox's", async () => {
  const show = "echo $OF_SANDBOX/$OF_COMMAND";
  assert.equal((await sandbox.commands.run(show, { envs: { OF_SANDBOX: "mine", OF_COMMAND: "too" } })).stdout, "mine/too\n");
  assert.equal(await output(sandbox, show), "shared/\n");
});

test("large output is whole", async () => {
  const want = Array.from({ length: 1_000_000 }, (_, n) => `${n + 1}\n`).join("");
  assert((await output(sandbox, "seq 1000000")) === want);
});

test("input, by requests and by a stream", async () => {
  const cat = await start(sandbox, "cat");
  await cat.sendStdin("first\n");
  const input = sandbox.commands.streamInput(cat.pid);
  await input.send("second\n");
  await input.send(Buffer.from("third\n"));
  await input.close();
  await cat.closeStdin();
  assert.equal((await cat.wait()).stdout, "first\nsecond\nthird\n");
});

test("list and kill", async () => {
  const script = "echo $$; sleep infinity";
  const waiting = await startUntil(sandbox, script, "\n");
  assert.equal(waiting.stdout, `${waiting.pid}\n`);
  const found = (await sandbox.commands.list()).map(({ pid, cmd, args }) => ({ pid, cmd, args }));
  assert.deepEqual(found, [{ pid: waiting.pid, cmd: "/bin/bash", args: ["-l", "-c", script] }]);
  assert(await waiting.kill());
  await assert.rejects(waiting.wait(), CommandExitError);
  assert.deepEqual(await sandbox.commands.list(), []);
  assert(!(await sandbox.commands.kill(waiting.pid)));
});

test("a timeout kills the command", async () => {
  await assert.rejects(sandbox.commands.run("sleep 1000", { timeoutMs: 2000 }), TimeoutError);
  await pollUntil("the command is gone", async () => (await output(sandbox, "pgrep -fx 'sleep 1000'; true")) === "");
});
