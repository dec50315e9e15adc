"""What outlives a restart of the daemon. offerRestarts, in ../prepare_test.go, does the stopping and starting."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

import pytest
from e2b import Sandbox, SandboxState

from support import HOUR, output, poll_until, read_until, serve_home, start, state, visit, web

CONTROL = 3


def ask(request: str) -> None:
    os.write(CONTROL, f"{request}\n".encode())
    assert os.read(CONTROL, 100) == b"done\n"


@contextmanager
def daemon_stopped(signal: str) -> Iterator[None]:
    ask(signal)
    try:
        yield
    finally:
        ask("start")


@pytest.fixture(scope="module")
def served() -> Iterator[Sandbox]:
    with Sandbox.create(timeout=HOUR, metadata={"kept": "yes"}, envs={"KEPT": "yes"}) as sandbox:
        serve_home(sandbox, 8000)
        yield sandbox


@pytest.mark.parametrize("signal", ["SIGTERM", "SIGKILL"])
def test_a_sandbox_goes_on_with_its_commands_and_tokens(served: Sandbox, signal: str) -> None:
    served.set_timeout(2 * HOUR)
    info, url = served.get_info(), served.download_url("page", use_signature_expiration=HOUR)
    once = {"WAXVM_CALL_ID": signal}
    random = served.commands.run("cat /proc/sys/kernel/random/uuid", envs=once).stdout
    waiting = start(served, 'echo before; read -r word; echo "$word"')
    read_until(waiting, "before\n")

    with daemon_stopped(signal):
        pass

    # The client still has the tokens that the first daemon gave it.
    assert served.get_info() == info
    assert output(served, "echo $KEPT") == "yes\n"
    assert waiting.pid in [process.pid for process in served.commands.list()]
    served.commands.send_stdin(waiting.pid, "after\n")
    assert served.commands.connect(waiting.pid).wait().stdout == "before\nafter\n"
    assert served.commands.run("cat /proc/sys/kernel/random/uuid", envs=once).stdout == random
    assert web.get(url).text == served.sandbox_id
    assert visit(served, 8000, "/page", served.traffic_access_token).text == served.sandbox_id


def test_deadlines_that_pass_during_and_after_a_restart() -> None:
    with (
        Sandbox.create(timeout=HOUR) as killed,
        Sandbox.create(timeout=HOUR, lifecycle={"on_timeout": "pause"}) as paused,
    ):
        boot = output(paused, "cat /proc/sys/kernel/random/boot_id")
        paused.set_timeout(10)
        killed.set_timeout(3)
        passed = time.time() + 3
        with daemon_stopped("SIGKILL"):
            poll_until("the first deadline has passed", lambda: time.time() > passed)
        poll_until("the first sandbox is gone", lambda: state(killed) is None)
        poll_until("the second sandbox is paused", lambda: state(paused) == SandboxState.PAUSED)

        with daemon_stopped("SIGTERM"):
            pass
        assert state(paused) == SandboxState.PAUSED
        assert output(paused.connect(), "cat /proc/sys/kernel/random/boot_id") == boot
