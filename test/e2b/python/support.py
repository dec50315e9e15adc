"""What the tests share, other than fixtures."""

import json
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import httpx
from e2b import CommandHandle, Sandbox, SandboxNotFoundException, SandboxState
from pyqwest import SyncHTTPTransport
from pyqwest.httpx import PyqwestTransport

PATIENCE = 300
"""Seconds that tell a hang from a slow machine."""

HOUR = 3600
"""Seconds that no test outlasts."""

SCHEME = "http" if "E2B_SANDBOX_URL" in os.environ else "https"

web = httpx.Client(transport=PyqwestTransport(SyncHTTPTransport(tls_include_system_certs=True)), timeout=PATIENCE)
"""A client that knows nothing of E2B. Like a browser, it takes each name below localhost for loopback."""


def output(sandbox: Sandbox, command: str) -> str:
    """Runs a command that must succeed, and returns its stdout."""
    return sandbox.commands.run(command, timeout=PATIENCE).stdout


def start(sandbox: Sandbox, command: str, envs: dict[str, str] | None = None) -> CommandHandle:
    """Starts a command with an open stdin and no time limit."""
    return sandbox.commands.run(command, background=True, stdin=True, envs=envs, timeout=0)


def read_until(handle: CommandHandle, text: str) -> str:
    """Reads a command's stdout or terminal until the text has come, and returns all that it read."""
    read = ""
    for stdout, _, terminal in handle:
        read += stdout or (terminal or b"").decode(errors="replace")
        if text in read:
            return read
    raise AssertionError(f"the command ended before {text!r}, after {read!r}")


def poll_until(what: str, happened: Callable[[], object]) -> None:
    """Waits for a condition that has no event to wait on."""
    deadline = time.monotonic() + PATIENCE
    while not happened():
        assert time.monotonic() < deadline, f"still waiting until {what}"
        time.sleep(0.1)


def state(sandbox: Sandbox) -> SandboxState | None:
    """Returns a sandbox's state, or None if it is gone."""
    try:
        return sandbox.get_info().state
    except SandboxNotFoundException:
        return None


@contextmanager
def ends_in(sandbox: Sandbox, seconds: int) -> Iterator[None]:
    """Checks that the block gives the sandbox a deadline of so many seconds from some moment within the block."""
    began = time.time()
    yield
    ended = time.time()
    assert began - 1 <= sandbox.get_info().end_at.timestamp() - seconds <= ended + 1


def visit(sandbox: Sandbox, port: int, path: str, token: str | None) -> httpx.Response:
    """Gets a page from a sandbox's port."""
    headers = {} if token is None else {"E2B-Traffic-Access-Token": token}
    return web.get(f"{SCHEME}://{sandbox.get_host(port)}{path}", headers=headers)


def serve_home(sandbox: Sandbox, port: int) -> None:
    """Serves the user's home on a port, with a file /page that holds the sandbox's ID."""
    sandbox.files.write("page", sandbox.sandbox_id)
    server = start(sandbox, f"python3 -u -m http.server --bind 127.0.0.1 {port} 2>/dev/null")
    read_until(server, "Serving HTTP")
    server.disconnect()


def waxvm(*args: str) -> str:
    """Runs the operator's command in the tests' project, and returns its stdout."""
    return subprocess.run(["waxvm", *args], check=True, text=True, stdout=subprocess.PIPE).stdout.strip()


def session_of(sandbox: Sandbox, field: str) -> str:
    """Returns a field of the session that the operator sees for a sandbox."""
    [session] = [found for found in json.loads(waxvm("ls", "--json")) if found["id"] == sandbox.sandbox_id]
    return str(session[field])
