// Usage: node client.js SERVER [ARG...]
//
// Lends the official MCP client to the Go tests. It prints a line of JSON about the server, and then one
// for each {id, tool, arguments} on stdin, as that ends. A bare {id} cancels the call. Anything on the
// server's stdout that is not the protocol makes it fail. A call's first progress is printed as {progressOf: id}.
const { createInterface } = require("node:readline");
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { StdioClientTransport } = require("@modelcontextprotocol/sdk/client/stdio.js");

const print = value => console.log(JSON.stringify(value));

async function main([command, ...args]) {
  const client = new Client({ name: "waxvm-test", version: "1" });
  client.onerror = error => {
    if (/unknown (message ID|token)/.test(error.message)) return; // a server may answer a canceled call, or tell of its progress
    console.error(error);
    process.exitCode = 1;
  };
  const transport = new StdioClientTransport({ command, args, env: process.env });
  await client.connect(transport);
  print({ pid: transport.pid, instructions: client.getInstructions(), ...(await client.listTools()) });

  const calls = new Map();
  for await (const line of createInterface({ input: process.stdin })) {
    const { id, tool, arguments: input } = JSON.parse(line);
    if (!tool) {
      calls.get(id).abort();
      continue;
    }
    calls.set(id, new AbortController());
    let reports = 0;
    const onprogress = () => reports++ || print({ progressOf: id });
    client
      .callTool({ name: tool, arguments: input }, undefined, { signal: calls.get(id).signal, timeout: 300_000, onprogress })
      .then(result => print({ id, ...result }), error => print({ id, refusal: String(error) }));
  }
  await client.close();
}

main(process.argv.slice(2));
