"""LangChain's suite for sandboxes, through its adapter for E2B."""

from collections.abc import Iterator

import pytest
from deepagents.backends.protocol import SandboxBackendProtocol
from e2b import Sandbox
from langchain_e2b import E2BSandbox
from langchain_tests.integration_tests import sandboxes

from support import HOUR


class TestE2BAdapter(sandboxes.SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    def sandbox(self) -> Iterator[SandboxBackendProtocol]:
        with Sandbox.create(timeout=HOUR) as sandbox:
            yield E2BSandbox(sandbox=sandbox)
