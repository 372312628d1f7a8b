import pytest


@pytest.fixture(scope="session")
def new_database_url(tmp_path_factory):
    """What a browser does is the same on either engine."""
    return lambda: f"sqlite:///{tmp_path_factory.mktemp('sqlite')}/test.db"
