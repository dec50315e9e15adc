"""What waxvm can't honour is refused by name, and never ignored."""

from collections.abc import Callable

import pytest
from e2b import (
    ALL_TRAFFIC,
    AuthenticationException,
    BuildException,
    Sandbox,
    SandboxException,
    Template,
    Volume,
    VolumeException,
)

# For each request, a pattern of what its refusal must name.
REQUESTS: list[tuple[str, Callable[[], object]]] = [
    ("192.0.2.1", lambda: Sandbox.create(network={"allow_out": ["192.0.2.1"], "deny_out": [ALL_TRAFFIC]})),
    ("192.0.2.0/24", lambda: Sandbox.create(network={"deny_out": ["192.0.2.0/24"]})),
    ("rules", lambda: Sandbox.create(network={"rules": {"api.example.com": [{"transform": {"headers": {"a": "b"}}}]}})),
    ("egressProxy", lambda: Sandbox.create(network={"egress_proxy": {"address": "proxy.example.com:1080"}})),
    ("dnsServers", lambda: Sandbox.create(network={"dns_servers": ["192.0.2.53"]})),
    ("iam", lambda: Sandbox.create(iam={"tokens": {"t": {"audience": "a", "token_type": "JWT-SVID"}}})),
    ("mcp", lambda: Sandbox.create(mcp={"duckduckgo": {}})),
    ("volume", lambda: Sandbox.create(volume_mounts={"/data": "data"})),
    ("volume", lambda: Volume.create("data")),
    ("aws", lambda: Template.build(Template().from_aws_registry("image", "key", "secret", "region"), "mine")),
]


@pytest.mark.parametrize(("named", "send"), REQUESTS, ids=[named for named, _ in REQUESTS])
def test_a_refusal_names_the_thing(named: str, send: Callable[[], object]) -> None:
    with pytest.raises((SandboxException, VolumeException, BuildException), match=f"(?i)^(400|501): .*{named}"):
        send()
    assert Sandbox.list().next_items() == []


def test_an_unknown_template() -> None:
    with pytest.raises(SandboxException, match=r"404.*no-such-thing"):
        Sandbox.create("no-such-thing")


def test_a_wrong_key() -> None:
    with pytest.raises(AuthenticationException):
        Sandbox.create(api_key="e2b_" + "0" * 40)


def test_an_update_is_refused_as_a_whole() -> None:
    with Sandbox.create(allow_internet_access=False) as sandbox:
        before = sandbox.get_info()
        with pytest.raises(SandboxException, match=r"^(400|501): .*192\.0\.2\.1"):
            sandbox.update_network({"allow_out": ["api.example.com", "192.0.2.1"], "deny_out": [ALL_TRAFFIC]})
        assert sandbox.get_info() == before
