// Reaching a server in a sandbox.
import assert from "node:assert/strict";
import { test } from "node:test";
import { create, serveHome, visit, waxvm } from "./support.ts";

test("a port needs the sandbox's token", async (t) => {
  const sandbox = await create(t);
  await serveHome(sandbox, 8000);
  assert.equal(await visit(sandbox, 8000, "/page", sandbox.trafficAccessToken), sandbox.sandboxId);
  assert.equal(await visit(sandbox, 8000, "/page"), 403);
  assert.equal(await visit(sandbox, 8000, "/page", "wrong"), 403);
  assert.equal(await visit(sandbox, 8001, "/", sandbox.trafficAccessToken), 502);
});

test("a project can allow public ports, and a sandbox can decline them", async (t) => {
  waxvm("project", "update", "team", "--public-previews");
  t.after(() => waxvm("project", "update", "team", "--public-previews=false"));
  const open = await create(t);
  const closed = await create(t, { network: { allowPublicTraffic: false } });
  await Promise.all([serveHome(open, 8000), serveHome(closed, 8000)]);
  assert.equal(await visit(open, 8000, "/page"), open.sandboxId);
  assert.equal(await visit(closed, 8000, "/page"), 403);
  assert.equal(await visit(closed, 8000, "/page", open.trafficAccessToken), 403);
  assert.equal(await visit(closed, 8000, "/page", closed.trafficAccessToken), closed.sandboxId);
});
