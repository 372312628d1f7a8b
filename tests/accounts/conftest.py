import pytest
from argon2 import PasswordHasher, profiles

from askonce.server import passwords
from askonce.server.embedded import EmbeddedServer
from tests.server.conftest import admin, person, server, source, variables  # noqa: F401


@pytest.fixture(autouse=True)
def cheap_hashes(monkeypatch):
    """Still Argon2, for a thousandth of the work. The first-start test checks the real cost."""
    monkeypatch.setattr(passwords, "_hasher", PasswordHasher.from_parameters(profiles.CHEAPEST))


@pytest.fixture
def empty_server(database_url, tmp_path):
    """For a test that must know everyone who has an account."""
    with EmbeddedServer(tmp_path / "data", {"ASKONCE_DATABASE_URL": database_url}) as started:
        yield started
