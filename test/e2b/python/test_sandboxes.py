"""Creating, finding, timing and killing sandboxes."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

import pytest
from e2b import (
    Sandbox,
    SandboxException,
    SandboxNotFoundException,
    SandboxNotRunningException,
    SandboxQuery,
    SandboxState,
)

from support import HOUR, ends_in, output, poll_until, session_of, start, state, waxvm

AWKWARD = {"a&b c%20é": "d=e&f g%20é"}


@pytest.fixture(scope="module")
def pair() -> Iterator[tuple[Sandbox, Sandbox]]:
    """An older sandbox that is paused, and a newer one that is running."""
    with Sandbox.create(timeout=HOUR, metadata={"set": "pair", "age": "older", **AWKWARD}) as older:
        older.pause()
        with Sandbox.create(
            timeout=HOUR, metadata={"set": "pair", "age": "newer"}, cpu_count=1, memory_mb=384
        ) as newer:
            yield older, newer


@pytest.fixture
def running(pair: tuple[Sandbox, Sandbox]) -> Sandbox:
    return pair[1]


def listed(query: SandboxQuery) -> list[str]:
    return [info.sandbox_id for info in Sandbox.list(query).next_items()]


def test_a_sandbox_is_a_session(running: Sandbox) -> None:
    running.files.write("/tmp/shared", "by both")
    assert waxvm("exec", session_of(running, "name"), "--", "cat", "/tmp/shared") == "by both"


def test_info_describes_the_sandbox(running: Sandbox) -> None:
    info = Sandbox.get_info(running.sandbox_id)
    assert (info.sandbox_id, info.state) == (running.sandbox_id, SandboxState.RUNNING)
    assert info.metadata == {"set": "pair", "age": "newer"}
    assert (info.cpu_count, info.memory_mb) == (1, 384)
    assert info.started_at < datetime.now(UTC) < info.end_at
    assert output(running, "nproc") == "1\n"


def test_connect_reaches_the_same_sandbox(running: Sandbox) -> None:
    running.files.write("note", "from the first client")
    second = Sandbox.connect(running.sandbox_id)
    assert second.is_running()
    assert output(second, "cat note") == "from the first client"


def test_list_filters(pair: tuple[Sandbox, Sandbox]) -> None:
    older, newer = (sandbox.sandbox_id for sandbox in pair)
    assert listed(SandboxQuery(metadata={"set": "pair"})) == [newer, older]
    assert listed(SandboxQuery(metadata={"set": "pair", "age": "newer"})) == [newer]
    assert listed(SandboxQuery(metadata=AWKWARD)) == [older]
    assert listed(SandboxQuery(metadata={"set": "another"})) == []
    assert listed(SandboxQuery(state=[SandboxState.PAUSED])) == [older]
    assert listed(SandboxQuery(state=[SandboxState.RUNNING])) == [newer]
    assert listed(SandboxQuery(template=pair[0].get_info().template_id)) == [newer, older]
    assert listed(SandboxQuery(template="desktop")) == []
    assert listed(SandboxQuery(started_after=pair[0].get_info().started_at + timedelta(milliseconds=1))) == [newer]


def test_list_has_pages(pair: tuple[Sandbox, Sandbox]) -> None:
    pages = Sandbox.list(limit=1, order="asc")
    for sandbox in pair:
        assert pages.has_next
        assert [info.sandbox_id for info in pages.next_items()] == [sandbox.sandbox_id]
    assert not pages.has_next


def test_set_timeout_moves_the_deadline_both_ways(running: Sandbox) -> None:
    for seconds in (3 * HOUR, HOUR):
        with ends_in(running, seconds):
            running.set_timeout(seconds)


def test_connect_only_extends_the_deadline(running: Sandbox) -> None:
    with ends_in(running, 4 * HOUR):
        running.connect(timeout=4 * HOUR)
        running.connect(timeout=HOUR)


def test_metrics_follow_the_guest(running: Sandbox) -> None:
    before = running.get_metrics()[-1]
    assert before.cpu_count == 1
    assert 0 <= before.cpu_used_pct <= 100
    assert 0 < before.mem_used < before.mem_total <= 384 << 20
    output(running, "fallocate -l 64M large && sync")
    poll_until("the file counts", lambda: running.get_metrics()[-1].disk_used > before.disk_used + (60 << 20))
    assert running.get_metrics(end=before.timestamp - timedelta(hours=1)) == []


def test_a_sandbox_is_killed_at_its_deadline() -> None:
    with Sandbox.create(timeout=2) as sandbox:
        poll_until("the sandbox is gone", lambda: state(sandbox) is None)
        assert not sandbox.is_running()


def test_kill_ends_everything() -> None:
    with Sandbox.create() as sandbox:
        waiting = start(sandbox, "sleep infinity")
        assert sandbox.kill()
        with pytest.raises(SandboxException):
            waiting.wait()
        assert not sandbox.kill()
        assert not sandbox.is_running()
        assert sandbox.sandbox_id not in listed(SandboxQuery())
        with pytest.raises(SandboxNotRunningException):
            output(sandbox, "true")
        with pytest.raises(SandboxNotFoundException):
            sandbox.connect()
        with pytest.raises(SandboxNotFoundException):
            sandbox.set_timeout(HOUR)
