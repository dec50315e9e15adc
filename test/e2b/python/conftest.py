from collections.abc import Iterator

import pytest
from e2b import Sandbox

pytest.register_assert_rewrite("support")

from support import HOUR  # noqa: E402


@pytest.fixture(scope="module")
def sandbox() -> Iterator[Sandbox]:
    """A sandbox that a file's tests share, so none of them may pause or kill it."""
    with Sandbox.create(timeout=HOUR, envs={"OF_SANDBOX": "shared"}) as shared:
        yield shared


@pytest.fixture
def folder(sandbox: Sandbox, request: pytest.FixtureRequest) -> str:
    """An empty directory of the test's own, in the shared sandbox."""
    path = f"/home/user/{request.node.name}"
    assert sandbox.files.make_dir(path)
    return path
