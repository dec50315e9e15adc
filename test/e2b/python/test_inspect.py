"""Inspect's checks for sandboxes, through its adapter for E2B."""

from collections.abc import AsyncIterator

import pytest
from e2b import AuthenticationException, SandboxException
from inspect_ai.util import SandboxEnvironment
from inspect_ai.util._sandbox.self_check import *  # noqa: F403
from inspect_sandboxes.e2b._e2b import E2BSandboxEnvironment

AS_ROOT = (AssertionError, "the adapter reads and writes files as root")
NO_USER = (TypeError, "the adapter's read_file and write_file take no user")

# The checks that can't pass with E2B's own service either, each with the error that it ends in and the reason.
EXPECTED_FAILURES: dict[str, tuple[type[Exception], str]] = {
    "test_read_file_not_allowed": AS_ROOT,
    "test_write_text_file_without_permissions": AS_ROOT,
    "test_write_binary_file_without_permissions": AS_ROOT,
    "test_read_file_as_user": NO_USER,
    "test_write_file_as_user": NO_USER,
    "test_exec_permission_error": (AssertionError, "the adapter returns bash's exit code 126, and raises nothing"),
    "test_exec_as_nonexistent_user": (AuthenticationException, "the adapter passes on E2B's error for an unknown user"),
    "test_exec_large_command": (SandboxException, "the SDK sends a command as one argument, which Linux limits"),
    "test_exec_timeout_not_raised_on_fast_signal_death": (AssertionError, "E2B's exit code for a signal is -1"),
}


@pytest.fixture(scope="module")
async def environment() -> AsyncIterator[SandboxEnvironment]:
    await E2BSandboxEnvironment.task_init("self_check", None)
    environments = await E2BSandboxEnvironment.sample_init("self_check", None, {})
    yield environments["default"]
    await E2BSandboxEnvironment.task_cleanup("self_check", None, cleanup=True)


@pytest.fixture
def sandbox_env(environment: SandboxEnvironment, request: pytest.FixtureRequest) -> SandboxEnvironment:
    if request.node.name in EXPECTED_FAILURES:
        error, reason = EXPECTED_FAILURES[request.node.name]
        request.applymarker(pytest.mark.xfail(raises=error, reason=reason))
    return environment
