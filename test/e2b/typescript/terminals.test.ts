// Terminals. A terminal echoes its input, so each test waits for text that only the shell can have made.
import assert from "node:assert/strict";
import { test } from "node:test";
import { CommandExitError, Sandbox } from "e2b";
import { hour, share, Transcript } from "./support.ts";

const sandbox = share(await Sandbox.create({ timeoutMs: hour }));

async function openShell() {
  const screen = new Transcript();
  const shell = await sandbox.pty.create({ rows: 24, cols: 80, cwd: "/tmp", envs: { MARK: "here" }, onData: screen.add, timeoutMs: 0 });
  await screen.until("$ ");
  return { shell, screen, type: (text: string) => sandbox.pty.sendInput(shell.pid, Buffer.from(text)) };
}

test("a shell has its settings, and can be resized and killed", async () => {
  const { shell, screen, type } = await openShell();
  await type("echo $USER $PWD $MARK $TERM $(stty size) $((6*7))\n");
  assert.match(await screen.until(" 42\r\n"), /user \/tmp here xterm-256color 24 80 42/);
  await sandbox.pty.resize(shell.pid, { rows: 50, cols: 132 });
  await type("echo $(stty size) $((6*7))\n");
  assert.match(await screen.until(" 42\r\n"), /50 132 42/);
  assert(await sandbox.pty.kill(shell.pid));
  await assert.rejects(shell.wait(), CommandExitError);
  assert(!(await sandbox.pty.kill(shell.pid)));
});

test("control-C interrupts the foreground", async () => {
  const { shell, screen, type } = await openShell();
  await type("(echo $((6*7)); exec sleep infinity)\n");
  await screen.until("42\r\n");
  await type("\x03");
  await screen.until("$ ");
  await type("exit\n");
  await assert.rejects(shell.wait(), { exitCode: 130 });
});

test("connect continues a shell and repeats its output", async () => {
  const { shell, screen, type } = await openShell();
  await type("n=6; echo first $((n*7))\n");
  await screen.until("first 42");
  await shell.disconnect();
  const second = new Transcript();
  const again = await sandbox.pty.connect(shell.pid, { onData: second.add });
  await type("echo second $((n*8)); exit\n");
  await again.wait();
  assert.match(second.text, /first 42.*second 48/s);
});
