"""Fixtures for testing clients: a Source and a scripted reviewer of their own for each test."""

import pytest

from askonce import Retry
from askonce.server.embedded import EmbeddedServer
from askonce.testing import Sandbox
from tests.support.lossy_proxy import LossyProxy
from tests.support.server import unique

QUICK = Retry(first_pause=0.005, max_pause=0.05)


@pytest.fixture(scope="module")
def embedded(tmp_path_factory):
    with EmbeddedServer(tmp_path_factory.mktemp("data"), {"ASKONCE_CALLBACK_ALLOW": "127.0.0.1"}) as server:
        yield server


@pytest.fixture
def box(embedded, monkeypatch):
    with Sandbox(embedded, unique("source"), unique("reviewer") + "@example.com") as sandbox:
        monkeypatch.setenv("ASKONCE_URL", sandbox.url)
        monkeypatch.setenv("ASKONCE_KEY", sandbox.key)
        yield sandbox


@pytest.fixture
def proxy(embedded):
    with LossyProxy(embedded.url) as proxy:
        yield proxy
