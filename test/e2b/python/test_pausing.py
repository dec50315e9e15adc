"""Pausing, resuming, snapshots and forks."""

import subprocess
from collections.abc import Iterator

import httpx
import pytest
from e2b import Sandbox, SandboxException, SandboxState

from support import HOUR, ends_in, output, poll_until, serve_home, session_of, start, state, visit, waxvm

BOOT_ID = "cat /proc/sys/kernel/random/boot_id"


@pytest.fixture(scope="module")
def original() -> Iterator[Sandbox]:
    """A sandbox that pauses at its deadline. Each test leaves it running."""
    with Sandbox.create(timeout=HOUR, envs={"KEPT": "yes"}, lifecycle={"on_timeout": "pause"}) as sandbox:
        yield sandbox


def remember(sandbox: Sandbox, word: str) -> int:
    """Starts a process that holds a word in its memory, and returns its PID."""
    handle = start(sandbox, f"word={word}; read -r; echo $word")
    handle.disconnect()
    return int(handle.pid)


def recall(sandbox: Sandbox, pid: int) -> str:
    """Ends a process that remember has started, and returns its word."""
    sandbox.commands.send_stdin(pid, "\n")
    return sandbox.commands.connect(pid).wait().stdout.strip()


def test_resume_keeps_processes(original: Sandbox) -> None:
    pid = remember(original, "paused")
    assert original.pause()
    assert not original.pause()
    assert state(original) == SandboxState.PAUSED
    with ends_in(original, 2 * HOUR):
        resumed = Sandbox.connect(original.sandbox_id, timeout=2 * HOUR)
    assert state(original) == SandboxState.RUNNING
    assert recall(resumed, pid) == "paused"
    assert output(original, "echo $KEPT") == "yes\n"


def test_a_pause_without_memory_keeps_only_files(original: Sandbox) -> None:
    boot = output(original, f"{BOOT_ID} | tee boot")
    assert original.pause(mode="filesystem")
    original.connect(timeout=HOUR)
    assert original.files.read("boot") == boot
    assert output(original, BOOT_ID) != boot


def test_the_deadline_pauses_and_only_connect_resumes(original: Sandbox) -> None:
    pid = remember(original, "timed")
    original.set_timeout(1)
    poll_until("the sandbox is paused", lambda: state(original) == SandboxState.PAUSED)
    assert not original.is_running()
    with pytest.raises(SandboxException):
        output(original, "touch too-early")
    with pytest.raises(SandboxException):
        original.files.write("too-early", "")
    assert state(original) == SandboxState.PAUSED
    original.connect(timeout=HOUR)
    assert recall(original, pid) == "timed"
    assert not original.files.exists("too-early")


def test_a_transfer_that_a_pause_cuts_wakes_nothing(original: Sandbox) -> None:
    output(original, "truncate -s 4G huge")
    chunks = original.files.read("huge", format="stream")
    assert next(chunks)
    assert original.pause()
    with pytest.raises(httpx.TransportError):
        sum(map(len, chunks))
    assert session_of(original, "state") == "paused"
    original.connect(timeout=HOUR)


def test_the_operator_resumes_a_sandbox_by_giving_it_a_deadline(original: Sandbox) -> None:
    assert original.pause()
    name = session_of(original, "name")
    refused = subprocess.run(["waxvm", "exec", name, "--", "true"], text=True, capture_output=True)
    assert refused.returncode != 0
    assert "--deadline" in refused.stderr
    with ends_in(original, HOUR):
        waxvm("update", name, "--deadline", "1h")
    assert waxvm("exec", name, "--", "printenv", "KEPT") == "yes"
    assert state(original) == SandboxState.RUNNING


def test_auto_resume_follows_a_command_and_a_visit() -> None:
    with Sandbox.create(timeout=HOUR, lifecycle={"on_timeout": "pause", "auto_resume": True}) as sandbox:
        serve_home(sandbox, 8000)
        assert sandbox.pause()
        assert output(sandbox, "cat page") == sandbox.sandbox_id
        assert state(sandbox) == SandboxState.RUNNING
        assert sandbox.pause()
        assert visit(sandbox, 8000, "/page", sandbox.traffic_access_token).text == sandbox.sandbox_id
        assert state(sandbox) == SandboxState.RUNNING


def test_a_snapshot_is_a_template(original: Sandbox) -> None:
    original.files.write("note", "before")
    pid = remember(original, "snapped")
    snapshot = original.create_snapshot().snapshot_id
    original.files.write("note", "after")
    assert [found.snapshot_id for found in Sandbox.list_snapshots(original.sandbox_id).next_items()] == [snapshot]
    with Sandbox.create(snapshot, timeout=HOUR) as copy:
        assert copy.files.read("note") == "before"
        assert recall(copy, pid) == "snapped"
    assert recall(original, pid) == "snapped"

    assert Sandbox.delete_snapshot(snapshot)
    assert not Sandbox.delete_snapshot(snapshot)
    assert Sandbox.list_snapshots().next_items() == []


def test_forks_start_alike_and_then_differ(original: Sandbox) -> None:
    original.files.write("note", "original")
    pid = remember(original, "forked")
    first, second = original.fork(count=2, timeout=HOUR)
    assert isinstance(first, Sandbox)
    assert isinstance(second, Sandbox)
    with first, second:
        first.files.write("note", "changed")
        family = (original, first, second)
        assert [member.files.read("note") for member in family] == ["original", "changed", "original"]
        assert [recall(member, pid) for member in family] == ["forked"] * 3
        assert len({member.traffic_access_token for member in family}) == 3
        assert output(second, "echo $KEPT") == "yes\n"
