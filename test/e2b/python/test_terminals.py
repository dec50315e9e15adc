"""Terminals. A terminal echoes its input, so each test waits for text that only the shell can have made."""

from collections.abc import Iterator

import pytest
from e2b import CommandExitException, CommandHandle, PtySize, Sandbox

from support import read_until


@pytest.fixture
def shell(sandbox: Sandbox) -> Iterator[CommandHandle]:
    handle = sandbox.pty.create(PtySize(rows=24, cols=80), cwd="/tmp", envs={"MARK": "here"}, timeout=0)
    read_until(handle, "$ ")
    yield handle
    handle.kill()


def test_a_shell_has_its_settings(sandbox: Sandbox, shell: CommandHandle) -> None:
    sandbox.pty.send_stdin(shell.pid, b"echo $USER $PWD $MARK $TERM $(stty size) $((6*7))\n")
    assert "user /tmp here xterm-256color 24 80 42" in read_until(shell, " 42\r\n")


def test_resize(sandbox: Sandbox, shell: CommandHandle) -> None:
    sandbox.pty.resize(shell.pid, PtySize(rows=50, cols=132))
    sandbox.pty.send_stdin(shell.pid, b"echo $(stty size) $((6*7))\n")
    assert "50 132 42" in read_until(shell, " 42\r\n")


def test_control_c_interrupts_the_foreground(sandbox: Sandbox, shell: CommandHandle) -> None:
    sandbox.pty.send_stdin(shell.pid, b"(echo $((6*7)); exec sleep infinity)\n")
    read_until(shell, "42\r\n")
    sandbox.pty.send_stdin(shell.pid, b"\x03")
    read_until(shell, "$ ")
    sandbox.pty.send_stdin(shell.pid, b"exit\n")
    with pytest.raises(CommandExitException) as failure:
        shell.wait()
    assert failure.value.exit_code == 130


def test_connect_continues_a_shell_and_repeats_its_output(sandbox: Sandbox, shell: CommandHandle) -> None:
    sandbox.pty.send_stdin(shell.pid, b"n=6; echo first $((n*7))\n")
    read_until(shell, "first 42")
    shell.disconnect()
    again = sandbox.pty.connect(shell.pid)
    sandbox.pty.send_stdin(shell.pid, b"echo second $((n*8)); exit\n")
    assert "first 42" in read_until(again, "second 48")
    assert again.wait().exit_code == 0


def test_kill(sandbox: Sandbox, shell: CommandHandle) -> None:
    assert sandbox.pty.kill(shell.pid)
    with pytest.raises(CommandExitException):
        shell.wait()
    assert not sandbox.pty.kill(shell.pid)
