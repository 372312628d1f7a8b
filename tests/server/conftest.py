"""A module shares one server for each engine. Each test gets its own Source and people."""

import pytest

from askonce.server.embedded import EmbeddedServer
from tests.support.server import new_person, new_source


@pytest.fixture(scope="module")
def variables():
    """Override in a module to change the server's settings."""
    return {}


@pytest.fixture(scope="module")
def server(new_database_url, tmp_path_factory, variables):
    settings = {"ASKONCE_DATABASE_URL": new_database_url(), **variables}
    with EmbeddedServer(tmp_path_factory.mktemp("data"), settings) as server:
        yield server


@pytest.fixture
def source(server):
    return new_source(server)


@pytest.fixture
def person(server):
    return new_person(server)


@pytest.fixture
def admin(server):
    return new_person(server, is_admin=True)
