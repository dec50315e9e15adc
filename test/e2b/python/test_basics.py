"""The short test, which `make test` runs."""

from e2b import Sandbox, SandboxState

from support import HOUR, output, start, state


def test_a_sandbox_from_create_to_kill() -> None:
    with Sandbox.create(timeout=HOUR, envs={"NAME": "world"}) as sandbox:
        sandbox.files.write("/tmp/greeting", "hello")
        assert output(sandbox, 'echo "$(</tmp/greeting) $NAME" | tee /tmp/answer') == "hello world\n"
        assert sandbox.files.read("/tmp/answer") == "hello world\n"

        waiting = start(sandbox, 'read -r word; echo "got $word"')
        waiting.disconnect()
        assert sandbox.pause()
        assert state(sandbox) == SandboxState.PAUSED
        resumed = Sandbox.connect(sandbox.sandbox_id, timeout=HOUR)
        resumed.commands.send_stdin(waiting.pid, "it\n")
        assert resumed.commands.connect(waiting.pid).wait().stdout == "got it\n"

        assert sandbox.kill()
        assert state(sandbox) is None
