"""Network rules. The project's ceiling has API and FILES, but not OUTSIDE."""

import os

import pytest
from e2b import ALL_TRAFFIC, Sandbox, SandboxException

from support import HOUR, output, session_of, waxvm

API, FILES, OUTSIDE = NAMES = ("api.example.com", "files.example.com", "outside.example.com")


def route_to_upstream(sandbox: Sandbox) -> None:
    """Has the operator send all the names to the server on loopback, so that only the rules keep a sandbox from one."""
    routes = [f"--connect-to={name}:443={os.environ['UPSTREAM_ADDRESS']}" for name in NAMES]
    waxvm("update", session_of(sandbox, "name"), "--upstream-ca", os.environ["UPSTREAM_CA"], *routes)


def reachable(sandbox: Sandbox) -> list[str]:
    """Returns the names that a sandbox can reach. The server answers with the name that it was asked for."""
    return output(sandbox, "; ".join(f"curl -fs https://{name}; echo" for name in NAMES)).split()


def test_the_default_is_the_ceiling_and_updates_replace_it() -> None:
    with Sandbox.create(timeout=HOUR) as sandbox:
        route_to_upstream(sandbox)
        assert reachable(sandbox) == [API, FILES]
        sandbox.update_network({"allow_out": [FILES], "deny_out": [ALL_TRAFFIC]})
        assert reachable(sandbox) == [FILES]
        sandbox.update_network({"allow_internet_access": False})
        assert reachable(sandbox) == []
        sandbox.update_network({})
        assert reachable(sandbox) == [API, FILES]


def test_no_internet_access() -> None:
    with Sandbox.create(timeout=HOUR, allow_internet_access=False) as sandbox:
        route_to_upstream(sandbox)
        assert reachable(sandbox) == []
        assert sandbox.get_info().allow_internet_access is False


def test_a_list_of_names() -> None:
    with Sandbox.create(timeout=HOUR, network={"allow_out": [API], "deny_out": [ALL_TRAFFIC]}) as sandbox:
        route_to_upstream(sandbox)
        with pytest.raises(SandboxException, match=f"403.*{OUTSIDE}"):
            sandbox.update_network({"allow_out": [FILES, OUTSIDE], "deny_out": [ALL_TRAFFIC]})
        assert reachable(sandbox) == [API]
        network = sandbox.get_info().network or {}
        assert (network["allow_out"], network["deny_out"]) == ([API], [ALL_TRAFFIC])


def test_create_refuses_a_name_outside_the_ceiling() -> None:
    with pytest.raises(SandboxException, match=f"403.*{OUTSIDE}"):
        Sandbox.create(network={"allow_out": [OUTSIDE], "deny_out": [ALL_TRAFFIC]})
    assert Sandbox.list().next_items() == []
