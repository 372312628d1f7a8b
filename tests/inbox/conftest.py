"""The server's own fixtures, and ways to visit its pages."""

import pytest

from tests.server.conftest import admin, person, server, source, variables
from tests.support.browser import browse, chromium
from tests.support.pages import Visitor

__all__ = ["admin", "browse", "chromium", "person", "server", "source", "variables"]


@pytest.fixture
def visitor(server, person):
    with Visitor(server, person) as client:
        yield client
