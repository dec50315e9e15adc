// What the tests share.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { after, type TestContext } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { type CommandHandle, Sandbox, SandboxNotFoundError, type SandboxOpts, type SandboxState } from "e2b";

/** Milliseconds that tell a hang from a slow machine. */
export const patience = 300_000;

/** Milliseconds that no test outlasts. */
export const hour = 3_600_000;

const scheme = process.env.E2B_SANDBOX_URL ? "http" : "https";

/** Kills a sandbox when the file's tests have ended. */
export function share<S extends Sandbox>(sandbox: S): S {
  after(() => sandbox.kill());
  return sandbox;
}

/** Creates a sandbox that is killed when the test ends. */
export async function create(t: TestContext, options: SandboxOpts = {}): Promise<Sandbox> {
  const sandbox = await Sandbox.create({ timeoutMs: hour, ...options });
  t.after(() => sandbox.kill());
  return sandbox;
}

/** Runs a command that must succeed, and returns its stdout. */
export async function output(sandbox: Sandbox, command: string): Promise<string> {
  return (await sandbox.commands.run(command, { timeoutMs: patience })).stdout;
}

/** Starts a command with an open stdin and no time limit. */
export function start(sandbox: Sandbox, command: string, envs?: Record<string, string>): Promise<CommandHandle> {
  return sandbox.commands.run(command, { background: true, stdin: true, envs, timeoutMs: 0 });
}

/** A Transcript collects the output that a callback gets. */
export class Transcript {
  text = "";
  #read = 0;
  #wake = () => {};

  add = (data: string | Uint8Array): void => {
    this.text += Buffer.from(data).toString();
    this.#wake();
  };

  /** Waits until some text has come, and returns all that has come since the last wait, up to the end of that text. */
  async until(text: string): Promise<string> {
    const from = this.#read;
    while (!this.text.includes(text, from)) {
      await new Promise<void>((resolve) => (this.#wake = resolve));
    }
    this.#read = this.text.indexOf(text, from) + text.length;
    return this.text.slice(from, this.#read);
  }
}

/** Is like start, but returns once the command has printed some text. */
export async function startUntil(sandbox: Sandbox, command: string, text: string): Promise<CommandHandle> {
  const stdout = new Transcript();
  const handle = await sandbox.commands.run(command, { background: true, stdin: true, onStdout: stdout.add, timeoutMs: 0 });
  await stdout.until(text);
  return handle;
}

/** Waits for a condition that has no event to wait on. */
export async function pollUntil(what: string, happened: () => Promise<boolean>): Promise<void> {
  const deadline = Date.now() + patience;
  while (!(await happened())) {
    assert(Date.now() < deadline, `still waiting until ${what}`);
    await sleep(100);
  }
}

/** Returns a sandbox's state, or "gone". */
export async function state(sandbox: Sandbox): Promise<SandboxState | "gone"> {
  try {
    return (await sandbox.getInfo()).state;
  } catch (error) {
    if (error instanceof SandboxNotFoundError) return "gone";
    throw error;
  }
}

/** Checks that a change gives the sandbox a deadline of so many milliseconds from some moment within the change. */
export async function endsIn(sandbox: Sandbox, milliseconds: number, change: () => Promise<unknown>): Promise<void> {
  const began = Date.now();
  await change();
  const ended = Date.now();
  const from = (await sandbox.getInfo()).endAt.getTime() - milliseconds;
  assert(began - 1000 <= from && from <= ended + 1000, `the deadline counts from ${from}, not from ${began} to ${ended}`);
}

/** Makes a request as a client that knows nothing of E2B. It returns the body, or the status if that is a failure. */
export async function request(url: string, init?: RequestInit): Promise<string | number> {
  const response = await fetch(url, init);
  const body = await response.text();
  return response.ok ? body : response.status;
}

/** Gets a page from a sandbox's port, as request does. */
export function visit(sandbox: Sandbox, port: number, path: string, token?: string): Promise<string | number> {
  return request(`${scheme}://${sandbox.getHost(port)}${path}`, { headers: token ? { "E2B-Traffic-Access-Token": token } : {} });
}

/** Serves the user's home on a port, with a file /page that holds the sandbox's ID. */
export async function serveHome(sandbox: Sandbox, port: number): Promise<void> {
  await sandbox.files.write("page", sandbox.sandboxId);
  const server = await startUntil(sandbox, `python3 -u -m http.server --bind 127.0.0.1 ${port} 2>/dev/null`, "Serving HTTP");
  await server.disconnect();
}

/** Runs the operator's command in the tests' project, and returns its stdout. */
export function waxvm(...args: string[]): string {
  return execFileSync("waxvm", args, { encoding: "utf8" });
}
