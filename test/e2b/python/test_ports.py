"""Reaching a server in a sandbox."""

from collections.abc import Iterator

import pytest
from e2b import Sandbox

from support import HOUR, serve_home, visit, waxvm


@pytest.fixture
def public_previews() -> Iterator[None]:
    waxvm("project", "update", "team", "--public-previews")
    yield
    waxvm("project", "update", "team", "--public-previews=false")


def test_a_port_needs_the_sandboxs_token(sandbox: Sandbox) -> None:
    serve_home(sandbox, 8000)
    assert visit(sandbox, 8000, "/page", sandbox.traffic_access_token).text == sandbox.sandbox_id
    assert visit(sandbox, 8000, "/missing", sandbox.traffic_access_token).status_code == 404
    assert visit(sandbox, 8000, "/page", None).status_code == 403
    assert visit(sandbox, 8000, "/page", "wrong").status_code == 403
    connected = Sandbox.connect(sandbox.sandbox_id)
    assert visit(connected, 8000, "/page", connected.traffic_access_token).text == sandbox.sandbox_id


def test_a_port_on_which_nothing_listens(sandbox: Sandbox) -> None:
    assert visit(sandbox, 8001, "/", sandbox.traffic_access_token).status_code == 502


@pytest.mark.usefixtures("public_previews")
def test_a_project_can_allow_public_ports() -> None:
    with Sandbox.create(timeout=HOUR) as public:
        serve_home(public, 8000)
        assert visit(public, 8000, "/page", None).text == public.sandbox_id
        waxvm("project", "update", "team", "--public-previews=false")
        assert visit(public, 8000, "/page", None).status_code == 403


@pytest.mark.usefixtures("public_previews")
def test_a_sandbox_can_decline_public_ports(sandbox: Sandbox) -> None:
    with Sandbox.create(timeout=HOUR, network={"allow_public_traffic": False}) as private:
        serve_home(private, 8000)
        assert visit(private, 8000, "/page", None).status_code == 403
        assert visit(private, 8000, "/page", sandbox.traffic_access_token).status_code == 403
        assert visit(private, 8000, "/page", private.traffic_access_token).text == private.sandbox_id
