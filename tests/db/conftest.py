from contextlib import closing

import pytest

from tests.db.notes import with_notes


@pytest.fixture(params=["sqlite", "postgres", "pgbouncer"])
def database_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/test.db"
    return request.getfixturevalue(request.param).new_database()


@pytest.fixture
def database(database_url):
    with closing(with_notes(database_url)) as database:
        yield database


@pytest.fixture(params=["direct", "pooled"])
def routed(request):
    """Turns a database's direct URL into the one under test."""
    return request.getfixturevalue("pgbouncer").url if request.param == "pooled" else str
