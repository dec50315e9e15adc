import { CommandExitError, Sandbox } from "e2b";

// Runs a model's script at most once, and returns what the model should hear.
async function runTool(sandbox: Sandbox, toolUseId: string, script: string): Promise<string> {
  try {
    const result = await sandbox.commands.run(script, { envs: { WAXVM_CALL_ID: toolUseId } });
    return result.stdout + result.stderr;
  } catch (failed) {
    if (!(failed instanceof CommandExitError)) throw failed;
    return `exit status ${failed.exitCode}: ${failed.stdout}${failed.stderr}`;
  }
}

const sandbox = await Sandbox.create({ timeoutMs: 600_000 });
await sandbox.files.write("answer.mjs", "console.log(6 * 7)");
process.stdout.write(await runTool(sandbox, "use-1", "node answer.mjs"));
process.stdout.write(await runTool(sandbox, "use-2", "cat nothing"));
await sandbox.kill();
