"""A module shares one server for each engine. Each test gets its own Source and people."""

import pytest
from argon2 import PasswordHasher, profiles

from askonce.server.embedded import EmbeddedServer
from askonce.server.features.accounts import passwords
from tests.ops.conftest import own_postgres, prepare  # noqa: F401
from tests.support.browser import browse, chromium  # noqa: F401
from tests.support.pages import Visitor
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


@pytest.fixture
def visitor(server, person):
    with Visitor(server, person) as client:
        yield client


@pytest.fixture
def empty_server(database_url, tmp_path):
    """For a test that must know everyone who has an account."""
    with EmbeddedServer(tmp_path / "data", {"ASKONCE_DATABASE_URL": database_url}) as started:
        yield started


@pytest.fixture(autouse=True)
def cheap_hashes(monkeypatch):
    """Still Argon2, for a thousandth of the work. The first-start test checks the real cost."""
    monkeypatch.setattr(passwords, "_hasher", PasswordHasher.from_parameters(profiles.CHEAPEST))
