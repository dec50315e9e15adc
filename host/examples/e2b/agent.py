from e2b import CommandExitException, Sandbox


def run_tool(sandbox: Sandbox, tool_use_id: str, script: str) -> str:
    """Runs a model's script at most once, and returns what the model should hear."""
    try:
        result = sandbox.commands.run(script, envs={"WAXVM_CALL_ID": tool_use_id})
    except CommandExitException as failed:
        return f"exit status {failed.exit_code}: {failed.stdout}{failed.stderr}"
    return result.stdout + result.stderr


sandbox = Sandbox.create(timeout=600)
sandbox.files.write("answer.py", "print(6 * 7)")
print(run_tool(sandbox, "use-1", "python answer.py | tee -a log"), end="")
print(run_tool(sandbox, "use-2", "cat nothing"), end="")
sandbox.pause()

sandbox = Sandbox.connect(sandbox.sandbox_id)
print(run_tool(sandbox, "use-1", "python answer.py | tee -a log"), end="")
print("the log has", sandbox.files.read("log").split())
sandbox.kill()
