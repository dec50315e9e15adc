"""What waxvm adds to E2B's commands: no output is lost, and a command with an ID runs at most once."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from e2b import CommandExitException, NotFoundException, Sandbox, SandboxException

from support import output, poll_until, read_until, start


def test_connect_gives_what_was_written_while_nobody_listened(sandbox: Sandbox, folder: str) -> None:
    first = start(sandbox, f"echo before; read -r; seq 20000; touch {folder}/written; read -r; echo after")
    read_until(first, "before\n")
    first.disconnect()
    first.send_stdin("\n")
    poll_until("the output is written", lambda: sandbox.files.exists(f"{folder}/written"))
    second = sandbox.commands.connect(first.pid)
    second.send_stdin("\n")
    assert second.wait().stdout.split() == ["before", *map(str, range(1, 20001)), "after"]


def test_connect_gives_the_result_of_a_command_that_has_ended(sandbox: Sandbox) -> None:
    first = start(sandbox, "read -r; echo out; echo err >&2; exit 3")
    first.disconnect()
    first.send_stdin("\n")
    poll_until("the command has ended", lambda: sandbox.commands.list() == [])
    with pytest.raises(CommandExitException) as failure:
        Sandbox.connect(sandbox.sandbox_id).commands.connect(first.pid).wait()
    assert (failure.value.exit_code, failure.value.stdout, failure.value.stderr) == (3, "out\n", "err\n")


def test_two_clients_each_get_everything(sandbox: Sandbox) -> None:
    first = start(sandbox, "echo before; read -r; echo after")
    read_until(first, "before\n")
    second = sandbox.commands.connect(first.pid)
    first.send_stdin("\n")
    assert first.wait().stdout == second.wait().stdout == "before\nafter\n"


def test_connect_refuses_an_unknown_pid(sandbox: Sandbox) -> None:
    with pytest.raises(NotFoundException):
        sandbox.commands.connect(999999)


def test_a_repeat_of_an_id_replays_the_result(sandbox: Sandbox, folder: str) -> None:
    script = f"echo ran >>{folder}/runs; cat {folder}/runs; echo err >&2; exit 5"
    for _ in range(2):
        with pytest.raises(CommandExitException) as failure:
            sandbox.commands.run(script, envs={"WAXVM_CALL_ID": "replayed"})
        assert (failure.value.exit_code, failure.value.stdout, failure.value.stderr) == (5, "ran\n", "err\n")
    assert sandbox.files.read(f"{folder}/runs") == "ran\n"


def test_repeats_at_the_same_time_run_once(sandbox: Sandbox, folder: str) -> None:
    output(sandbox, f"mkfifo {folder}/gate")
    script = f"echo ran >>{folder}/runs; cat {folder}/gate"
    with ThreadPoolExecutor() as pool:
        handles = list(pool.map(lambda _: start(sandbox, script, {"WAXVM_CALL_ID": "raced"}), range(4)))
    assert len({handle.pid for handle in handles}) == 1
    output(sandbox, f"echo open >{folder}/gate")
    assert [handle.wait().stdout for handle in handles] == ["open\n"] * 4
    assert sandbox.files.read(f"{folder}/runs") == "ran\n"


def test_an_id_is_for_one_command(sandbox: Sandbox, folder: str) -> None:
    sandbox.commands.run("true", envs={"WAXVM_CALL_ID": "taken"})
    with pytest.raises(SandboxException, match="taken"):
        sandbox.commands.run(f"touch {folder}/ran", envs={"WAXVM_CALL_ID": "taken"})
    assert not sandbox.files.exists(f"{folder}/ran")


def test_without_an_id_a_repeat_runs_again(sandbox: Sandbox, folder: str) -> None:
    script = f"echo ran >>{folder}/runs; cat {folder}/runs"
    assert [output(sandbox, script), output(sandbox, script)] == ["ran\n", "ran\nran\n"]
