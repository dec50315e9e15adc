// Template.build: steps, the start command, tags and failures.
import assert from "node:assert/strict";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { BuildError, Sandbox, Template, waitForFile } from "e2b";
import { create, output, pollUntil, waxvm } from "./support.ts";

const registry = process.env.REGISTRY ?? "";
const debian = `${registry}/debian:slim`;
const size = { cpuCount: 1, memoryMB: 256 };
waxvm("project", "update", "team", "--registry", registry);

test("a Dockerfile becomes a template, whose start command is running", async (t) => {
  const context = mkdtempSync(join(tmpdir(), "context-"));
  t.after(() => rmSync(context, { recursive: true }));
  mkdirSync(join(context, "src"));
  writeFileSync(join(context, "src/code"), "code\n");
  const dockerfile = `FROM ${debian}\nWORKDIR /app\nENV GREETING="hello there"\nRUN echo built | tee built\n`;
  const template = Template({ fileContextPath: context })
    .fromDockerfile(dockerfile)
    .copy("src", ".", { forceUpload: true, resolveSymlinks: true, gzip: false })
    .setStartCmd("echo $$ >/tmp/pid; exec sleep infinity", waitForFile("/tmp/pid"));
  const log: string[] = [];
  const { buildId } = await Template.build(template, "app", { ...size, tags: ["v1"], onBuildLogs: (entry) => log.push(entry.message) });
  assert.match(log.join("\n"), /RUN echo built.*\n\s*built\n/s);

  const sandbox = await create(t, { template: "app:v1" });
  assert.equal(await output(sandbox, 'cat code built "/proc/$(cat /tmp/pid)/comm"; echo "$GREETING, $(whoami)"'), "code\nbuilt\nsleep\nhello there, user\n");

  assert.deepEqual(await Template.assignTags("app:v1", "stable"), { buildId, tags: ["stable"] });
  await Template.removeTags("app", "v1");
  assert.deepEqual((await Template.getTags("app")).map(({ tag }) => tag), ["stable"]);
  assert(await Sandbox.deleteSnapshot("app"));
  assert(!(await Template.exists("app")));
  assert.equal(await output(sandbox, "cat built"), "built\n");
});

test("a build in the background reports the step that fails", async () => {
  const build = await Template.buildInBackground(Template().fromImage(debian).runCmd("true").runCmd("whoami", { user: "nobody-here" }), "broken", size);
  assert.equal((await Template.getBuildStatus(build)).status, "building");
  await pollUntil("the build has ended", async () => (await Template.getBuildStatus(build)).status !== "building");
  const { status, reason } = await Template.getBuildStatus(build);
  assert.deepEqual([status, reason?.step], ["error", "2"]);
  assert.match(reason?.message ?? "", /RUN whoami nobody-here.*unknown user/s);
});

test("a registry that the project doesn't list", async () => {
  await assert.rejects(Template.build(Template().fromImage("ubuntu:22.04"), "pulled"), (error) => {
    assert(error instanceof BuildError);
    assert.match(error.message, /may not pull from "docker.io".*--registry/);
    return true;
  });
});
