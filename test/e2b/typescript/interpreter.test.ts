// The code interpreter.
import assert from "node:assert/strict";
import { test } from "node:test";
import { type LineChart, Sandbox } from "@e2b/code-interpreter";
import { hour, patience, share } from "./support.ts";

const notebook = share(await Sandbox.create({ timeoutMs: hour, requestTimeoutMs: patience }));
const slow = { timeoutMs: patience };

test("state lasts from cell to cell", async () => {
  assert.deepEqual((await notebook.runCode("n = 6", slow)).results, []);
  assert.equal((await notebook.runCode("n * 7", slow)).text, "42");
});

test("output comes while the cell runs", async () => {
  await notebook.commands.run("mkfifo /tmp/gate");
  const code = "import sys; print('waiting', flush=True); print(open('/tmp/gate').read(), file=sys.stderr)";
  const { logs } = await notebook.runCode(code, { ...slow, onStdout: () => notebook.commands.run("printf opened >/tmp/gate") });
  assert.deepEqual([logs.stdout.join(""), logs.stderr.join("")], ["waiting\n", "opened\n"]);
});

test("an error has its name and value", async () => {
  const { error } = await notebook.runCode("1 / 0", slow);
  assert.deepEqual([error?.name, error?.value], ["ZeroDivisionError", "division by zero"]);
});

test("bash, with a cell's variables", async () => {
  const { logs } = await notebook.runCode("echo $((6 * N))", { ...slow, language: "bash", envs: { N: "7" } });
  assert.equal(logs.stdout.join(""), "42\n");
});

test("a chart has its picture and its data", async () => {
  const code = "import matplotlib.pyplot as plt; plt.plot([1, 2], [3, 5], label='up'); plt.title('Growth'); plt.show()";
  const [result] = (await notebook.runCode(code, slow)).results;
  assert.equal(Buffer.from(result?.png ?? "", "base64").toString("latin1", 1, 4), "PNG");
  const { type, title, elements } = result?.chart as LineChart;
  assert.deepEqual([type, title, elements], ["line", "Growth", [{ label: "up", points: [[1, 3], [2, 5]] }]]);
});

test("contexts are apart", async () => {
  const context = await notebook.createCodeContext({ cwd: "/tmp" });
  const isListed = async () => (await notebook.listCodeContexts()).some(({ id }) => id === context.id);
  assert(await isListed());
  assert.equal((await notebook.runCode("import os; own = os.getcwd(); own", { ...slow, context })).text, "/tmp");
  assert.equal((await notebook.runCode("'own' in globals()", slow)).text, "False");
  await notebook.removeCodeContext(context);
  assert(!(await isListed()));
});
