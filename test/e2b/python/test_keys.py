"""A key reaches only its own project, and its tokens end with it."""

from collections.abc import Callable
from contextlib import suppress

import pytest
from e2b import AuthenticationException, Sandbox, SandboxException, SandboxNotFoundException, ServiceBusyException

from support import HOUR, PATIENCE, output, serve_home, start, visit, waxvm, web


def new_key(project: str, name: str) -> str:
    return waxvm("key", "create", "--project", project, "--name", name, "--e2b")


def create_first(key: str) -> Sandbox:
    """Creates a project's first sandbox. The host answers 503 for as long as it builds the stock image."""
    while True:
        with suppress(ServiceBusyException):
            return Sandbox.create(api_key=key, timeout=HOUR, request_timeout=PATIENCE)


def test_another_project_sees_nothing(sandbox: Sandbox) -> None:
    waxvm("project", "create", "strangers")
    key, ours = new_key("strangers", "stranger"), sandbox.sandbox_id
    snapshot = sandbox.create_snapshot().snapshot_id
    before = sandbox.get_info()

    with create_first(key) as theirs:
        assert output(theirs, "whoami") == "user\n"
        assert [info.sandbox_id for info in Sandbox.list(api_key=key).next_items()] == [theirs.sandbox_id]
        assert [info.sandbox_id for info in Sandbox.list().next_items()] == [ours]

    attempts: list[Callable[[], object]] = [
        lambda: Sandbox.get_info(ours, api_key=key),
        lambda: Sandbox.connect(ours, api_key=key),
        lambda: Sandbox.set_timeout(ours, 1, api_key=key),
        lambda: Sandbox.pause(ours, api_key=key),
        lambda: Sandbox.fork(ours, api_key=key),
        lambda: Sandbox.create_snapshot(ours, api_key=key),
        lambda: Sandbox.get_metrics(ours, api_key=key),
        lambda: Sandbox.update_network(ours, {"allow_internet_access": False}, api_key=key),
    ]
    for attempt in attempts:
        with pytest.raises(SandboxNotFoundException):
            attempt()
    assert not Sandbox.kill(ours, api_key=key)
    assert Sandbox.list_snapshots(api_key=key).next_items() == []
    assert not Sandbox.delete_snapshot(snapshot, api_key=key)
    with pytest.raises(SandboxException, match="404"):
        Sandbox.create(snapshot, api_key=key)

    assert sandbox.get_info() == before
    assert Sandbox.delete_snapshot(snapshot)


def test_removing_a_key_ends_its_tokens(sandbox: Sandbox) -> None:
    visitor = Sandbox.connect(sandbox.sandbox_id, api_key=new_key("team", "visitor"))
    serve_home(visitor, 8000)
    url, waiting = visitor.download_url("page"), start(visitor, "sleep infinity")
    assert web.get(url).text == sandbox.sandbox_id
    assert visit(visitor, 8000, "/page", visitor.traffic_access_token).text == sandbox.sandbox_id

    waxvm("key", "rm", "visitor")

    with pytest.raises((AuthenticationException, SandboxException)):
        waiting.wait()
    attempts: list[Callable[[], object]] = [
        visitor.get_info,
        lambda: output(visitor, "true"),
        lambda: visitor.files.read("page"),
    ]
    for attempt in attempts:
        with pytest.raises(AuthenticationException):
            attempt()
    assert web.get(url).status_code == 401
    assert visit(visitor, 8000, "/page", visitor.traffic_access_token).status_code == 403

    # The sandbox, its commands and the other key's tokens go on.
    assert waiting.pid in [process.pid for process in sandbox.commands.list()]
    assert visit(sandbox, 8000, "/page", sandbox.traffic_access_token).text == sandbox.sandbox_id
