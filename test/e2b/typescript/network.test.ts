// Network rules. The project's ceiling has api and files, but not outside.
import assert from "node:assert/strict";
import { test } from "node:test";
import { ALL_TRAFFIC, Sandbox } from "e2b";
import { create, output, waxvm } from "./support.ts";

const names = ["api.example.com", "files.example.com", "outside.example.com"] as const;
const [api, files, outside] = names;

/** Has the operator send all the names to the server on loopback, so that only the rules keep a sandbox from one. */
function routeToUpstream(sandbox: Sandbox): void {
  const sessions: { id: string; name: string }[] = JSON.parse(waxvm("ls", "--json"));
  const session = sessions.find(({ id }) => id === sandbox.sandboxId);
  assert(session);
  const routes = names.map((name) => `--connect-to=${name}:443=${process.env.UPSTREAM_ADDRESS}`);
  waxvm("update", session.name, `--upstream-ca=${process.env.UPSTREAM_CA}`, ...routes);
}

/** Returns the names that a sandbox can reach. The server answers with the name that it was asked for. */
async function reachable(sandbox: Sandbox): Promise<string[]> {
  return (await output(sandbox, names.map((name) => `curl -fs https://${name}; echo`).join("; "))).match(/\S+/g) ?? [];
}

test("the default is the ceiling, and updates replace it", async (t) => {
  const sandbox = await create(t);
  routeToUpstream(sandbox);
  assert.deepEqual(await reachable(sandbox), [api, files]);
  await sandbox.updateNetwork({ allowOut: [files], denyOut: [ALL_TRAFFIC] });
  assert.deepEqual(await reachable(sandbox), [files]);
  await assert.rejects(sandbox.updateNetwork({ allowOut: [api, outside], denyOut: [ALL_TRAFFIC] }), /403.*outside\.example\.com/);
  assert.deepEqual((await sandbox.getInfo()).network?.allowOut, [files]);
  await sandbox.updateNetwork({ allowInternetAccess: false });
  assert.deepEqual(await reachable(sandbox), []);
});

test("without internet access, only the listed names are left", async (t) => {
  const sandbox = await create(t, { allowInternetAccess: false, network: { allowOut: [api] } });
  routeToUpstream(sandbox);
  assert.deepEqual(await reachable(sandbox), [api]);
});

test("create refuses a name outside the ceiling", async () => {
  await assert.rejects(Sandbox.create({ network: { allowOut: [outside], denyOut: [ALL_TRAFFIC] } }), /403.*outside\.example\.com/);
  assert.deepEqual(await Sandbox.list().nextItems(), []);
});
