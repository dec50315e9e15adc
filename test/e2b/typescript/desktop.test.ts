// The desktop.
import assert from "node:assert/strict";
import { test } from "node:test";
import { Sandbox } from "@e2b/desktop";
import { hour, output, patience, pollUntil, share, start, visit } from "./support.ts";

const desktop = share(await Sandbox.create({ resolution: [800, 600], timeoutMs: hour, requestTimeoutMs: patience }));

test("a screenshot has the screen's size", async () => {
  assert.deepEqual(await desktop.getScreenSize(), { width: 800, height: 600 });
  const png = Buffer.from(await desktop.screenshot());
  assert.deepEqual([png.toString("latin1", 1, 4), png.readUInt32BE(16), png.readUInt32BE(20)], ["PNG", 800, 600]);
});

test("the mouse moves", async () => {
  await desktop.moveMouse(123, 234);
  assert.deepEqual(await desktop.getCursorPosition(), { x: 123, y: 234 });
});

test("keys reach a window", async () => {
  await output(desktop, "mkfifo typed");
  await (await start(desktop, "xfce4-terminal -T Typing -x sh -c 'head -n 1 >typed'")).disconnect();
  // The window manager may still be starting, and a search fails if any window closes during it.
  const activate = "xdotool search --onlyvisible --name Typing windowactivate getwindowfocus getwindowname; true";
  await pollUntil("the window has the focus", async () => (await output(desktop, activate)) === "Typing\n");
  assert.equal(await desktop.getWindowTitle(await desktop.getCurrentWindowId()), "Typing");
  await desktop.write("hello");
  await desktop.press("enter");
  assert.equal(await output(desktop, "cat typed"), "hello\n");
});

test("the stream serves its viewer", async () => {
  await desktop.stream.start();
  assert.equal(new URL(desktop.stream.getUrl()).host, desktop.getHost(6080));
  assert.match(String(await visit(desktop, 6080, "/vnc.html", desktop.trafficAccessToken)), /noVNC/);
  await desktop.stream.stop();
});
