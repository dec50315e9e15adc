// What waxvm can't honour is refused by name, and never ignored.
import assert from "node:assert/strict";
import { test } from "node:test";
import { ALL_TRAFFIC, AuthenticationError, Sandbox, Template, Volume } from "e2b";

// For each request, a pattern of what its refusal must name.
const requests: [string, () => Promise<unknown>][] = [
  ["192.0.2.1", () => Sandbox.create({ network: { allowOut: ["192.0.2.1"], denyOut: [ALL_TRAFFIC] } })],
  ["192.0.2.0/24", () => Sandbox.create({ network: { denyOut: ["192.0.2.0/24"] } })],
  ["rules", () => Sandbox.create({ network: { rules: { "api.example.com": [{ transform: { headers: { a: "b" } } }] } } })],
  ["egressProxy", () => Sandbox.create({ network: { egressProxy: { address: "proxy.example.com:1080" } } })],
  ["mcp", () => Sandbox.create({ mcp: { duckduckgo: {} } })],
  ["volumeMounts", () => Sandbox.create({ volumeMounts: { "/data": "data" } })],
  ["volume", () => Volume.create("data")],
  ["aws", () => Template.build(Template().fromAWSRegistry("image", { accessKeyId: "a", secretAccessKey: "b", region: "c" }), "mine")],
];

for (const [named, send] of requests) {
  test(`a refusal names ${named}`, async () => {
    await assert.rejects(send, { message: new RegExp(`^(400|501): .*${named}`, "i") });
    assert.deepEqual(await Sandbox.list().nextItems(), []);
  });
}

test("an unknown template", async () => {
  await assert.rejects(Sandbox.create("no-such-thing"), /404.*no-such-thing/);
});

test("a wrong key", async () => {
  await assert.rejects(Sandbox.create({ apiKey: `e2b_${"0".repeat(40)}` }), AuthenticationError);
});
