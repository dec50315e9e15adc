// Files: reading and writing, directories, metadata, watching and signed URLs.
import assert from "node:assert/strict";
import { createHash, randomBytes } from "node:crypto";
import { test } from "node:test";
import { FileNotFoundError, type FilesystemEvent, InvalidArgumentError, Sandbox } from "e2b";
import { hour, output, request, share } from "./support.ts";

const sandbox = share(await Sandbox.create({ timeoutMs: hour }));
const files = sandbox.files;

test("write makes parents and replaces", async () => {
  await files.write("new/deep/a é.txt", "the longer first text");
  const { name, type, path } = await files.write("new/deep/a é.txt", "héllo");
  assert.deepEqual([name, type, path], ["a é.txt", "file", "/home/user/new/deep/a é.txt"]);
  assert.equal(await files.read(path), "héllo");
  assert.equal(await output(sandbox, "stat -c %U:%G:%a new new/deep/*"), "user:user:755\nuser:user:644\n");
});

for (const way of ["form", "stream", "gzip"]) {
  test(`large content is whole, by ${way}`, async () => {
    const content = randomBytes(5 << 20);
    const [blob, gzip] = [new Blob([content]), way === "gzip"];
    await files.write("large", way === "form" ? blob : blob.stream(), { gzip });
    assert.equal(await output(sandbox, "sha256sum <large"), `${createHash("sha256").update(content).digest("hex")}  -\n`);
    assert(content.equals(await files.read("large", { format: "bytes", gzip })));
  });
}

test("several files in one request, as another user", async () => {
  const written = await files.write([{ path: "one", data: "1" }, { path: "below/empty", data: "" }], { user: "root" });
  assert.deepEqual(written.map((info) => info.path), ["/root/one", "/root/below/empty"]);
  assert.deepEqual([await files.read("/root/one"), await files.read("/root/below/empty")], ["1", ""]);
  assert.equal((await files.getInfo("/root/one")).owner, "root");
});

test("info", async () => {
  await output(sandbox, "printf 12345 >file; chmod 640 file; touch -d @1700000000 file; ln -s file link");
  const { type, size, mode, permissions, owner, group, modifiedTime } = await files.getInfo("file");
  assert.deepEqual([type, size, mode, permissions, owner, group], ["file", 5, 0o640, "-rw-r-----", "user", "user"]);
  assert.deepEqual(modifiedTime, new Date(1700000000_000));
  assert.equal((await files.getInfo("link")).symlinkTarget, "/home/user/file");
});

test("directories", async () => {
  const below = async (depth: number) => (await files.list("/tmp/tree", { depth })).map((entry) => entry.path.replace("/tmp/tree", ""));
  assert(await files.makeDir("/tmp/tree/a/b/c"));
  assert(!(await files.makeDir("/tmp/tree/a/b")));
  assert.deepEqual(await below(2), ["/a", "/a/b"]);
  assert.equal((await files.rename("/tmp/tree/a/b", "/tmp/tree/m")).type, "dir");
  assert.deepEqual(await below(9), ["/a", "/m", "/m/c"]);
  await files.remove("/tmp/tree/m");
  assert.deepEqual(await below(9), ["/a"]);
});

test("errors", async () => {
  assert(!(await files.exists("missing")));
  await assert.rejects(files.read("missing"), FileNotFoundError);
  await assert.rejects(files.list("missing"), FileNotFoundError);
  await assert.rejects(files.watchDir("missing", () => {}), FileNotFoundError);
  await assert.rejects(files.read("/tmp"), InvalidArgumentError);
  await assert.rejects(files.write("/tmp", ""), InvalidArgumentError);
});

test("metadata stays with a file until the next write", async () => {
  const metadata = { author: "Ada L.", step: "1" };
  assert.deepEqual((await files.write("old", "", { metadata })).metadata, metadata);
  assert.deepEqual((await files.rename("old", "renamed")).metadata, metadata);
  await files.write("renamed", "", { metadata: { step: "2" } });
  assert.deepEqual((await files.getInfo("renamed")).metadata, { step: "2" });
});

/** Runs a script in a new directory that has one below it, and returns the events of a watch on that. */
async function eventsOf(directory: string, script: string, options: Parameters<typeof files.watchDir>[2]): Promise<FilesystemEvent[]> {
  await files.makeDir(`${directory}/below`);
  const events: FilesystemEvent[] = [];
  let end = () => {};
  const ended = new Promise<void>((resolve) => (end = resolve));
  const watch = await files.watchDir(directory, (event) => (event.name === "end" ? end() : void events.push(event)), options);
  await output(sandbox, `cd ${directory}; ${script}; mkdir end`);
  await ended;
  await watch.stop();
  return events;
}

test("a watch reports each kind of change", async () => {
  const events = await eventsOf("flat", "echo >a; chmod 600 a; mv a b; rm b; echo >below/unseen", {});
  assert.deepEqual(events.map(({ name, type }) => `${type} ${name}`), ["create a", "write a", "chmod a", "rename a", "create b", "remove b"]);
});

test("a recursive watch with entries", async () => {
  const write = (await eventsOf("recursive", "printf 123 >below/file", { recursive: true, includeEntry: true })).at(-1);
  assert.deepEqual([write?.type, write?.name, write?.entry?.size], ["write", "below/file", 3]);
});

test("a signed URL is for one path, one operation and a time", async () => {
  const post = (url: string, text: string) => {
    const body = new FormData();
    body.append("file", new Blob([text]));
    return request(url, { method: "POST", body });
  };
  assert.match(String(await post(await sandbox.uploadUrl("a b+first", { useSignatureExpiration: 3600 }), "signed")), /a b\+first/);
  const url = await sandbox.downloadUrl("a b+first");
  assert.equal(await request(url.replace("first", "other")), 401);
  assert.equal(await request(await sandbox.downloadUrl("a b+first", { useSignatureExpiration: -10 })), 401);
  assert.equal(await post(url, "replaced"), 401);
  assert.equal(await request(url), "signed");
});
