"""Running commands."""

import pytest
from e2b import (
    AuthenticationException,
    CommandExitException,
    InvalidArgumentException,
    Sandbox,
    TimeoutException,
)

from support import output, poll_until, read_until, start


def test_streams_stay_apart(sandbox: Sandbox) -> None:
    stdout: list[str] = []
    stderr: list[str] = []
    result = sandbox.commands.run("echo out é; echo err >&2", on_stdout=stdout.append, on_stderr=stderr.append)
    assert (result.stdout, result.stderr, result.exit_code) == ("out é\n", "err\n", 0)
    assert ("".join(stdout), "".join(stderr)) == (result.stdout, result.stderr)


def test_a_failure_has_its_code_and_output(sandbox: Sandbox) -> None:
    with pytest.raises(CommandExitException) as failure:
        sandbox.commands.run("echo out; echo why >&2; exit 7")
    assert (failure.value.exit_code, failure.value.stdout, failure.value.stderr) == (7, "out\n", "why\n")


def test_defaults(sandbox: Sandbox) -> None:
    assert output(sandbox, "echo $(id -un) $(id -gn) $PWD $HOME $(umask)") == "user user /home/user /home/user 0022\n"
    assert output(sandbox, "cat; echo stdin is closed") == "stdin is closed\n"


def test_user_and_directory(sandbox: Sandbox) -> None:
    assert sandbox.commands.run("echo $(id -un) $PWD", user="root").stdout == "root /root\n"
    assert sandbox.commands.run("pwd", cwd="/etc").stdout == "/etc\n"
    with pytest.raises(AuthenticationException, match="stranger"):
        sandbox.commands.run("true", user="stranger")
    with pytest.raises(InvalidArgumentException, match="/missing"):
        sandbox.commands.run("true", cwd="/missing")


def test_a_commands_variables_override_the_sandboxs(sandbox: Sandbox) -> None:
    show = "echo $OF_SANDBOX/$OF_COMMAND"
    assert sandbox.commands.run(show, envs={"OF_SANDBOX": "mine", "OF_COMMAND": "too"}).stdout == "mine/too\n"
    assert output(sandbox, show) == "shared/\n"


def test_large_output_is_whole(sandbox: Sandbox) -> None:
    assert output(sandbox, "seq 1000000").split() == [str(n) for n in range(1, 1000001)]


def test_input(sandbox: Sandbox) -> None:
    cat = start(sandbox, "cat")
    cat.send_stdin("first\n")
    read_until(cat, "first\n")
    sandbox.commands.stream_input(cat.pid, ["second\n", b"third\n"])
    cat.close_stdin()
    assert cat.wait().stdout == "first\nsecond\nthird\n"


def test_list_and_kill(sandbox: Sandbox) -> None:
    script = "echo $$; sleep infinity"
    waiting = sandbox.commands.run(script, background=True, envs={"MARK": "here"}, cwd="/tmp")
    assert read_until(waiting, "\n") == f"{waiting.pid}\n"
    [found] = sandbox.commands.list()
    assert (found.pid, found.cmd, found.args) == (waiting.pid, "/bin/bash", ["-l", "-c", script])
    assert (found.envs, found.cwd) == ({"MARK": "here"}, "/tmp")

    assert waiting.kill()
    with pytest.raises(CommandExitException):
        waiting.wait()
    assert sandbox.commands.list() == []
    assert not waiting.kill()


def test_a_timeout_kills_the_command(sandbox: Sandbox) -> None:
    with pytest.raises(TimeoutException):
        sandbox.commands.run("sleep 1000", timeout=2)
    poll_until("the command is gone", lambda: output(sandbox, "pgrep -fx 'sleep 1000'; true") == "")


def test_a_background_process_outlives_its_command(sandbox: Sandbox) -> None:
    pid = output(sandbox, "nohup sleep 2000 &>/dev/null & echo $!").strip()
    assert output(sandbox, f"kill {pid} && echo it was alive") == "it was alive\n"
