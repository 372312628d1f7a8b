import pytest

from askonce.server.embedded import EmbeddedServer
from tests.support.postgres import Postgres
from tests.support.server import ServerProcess, new_person, new_source


@pytest.fixture(scope="session")
def prepare():
    """Gives a `ServerProcess`, not yet started, that has a `live` Source and an admin as its `reviewer`.

    The accounts are made in this process, which is far cheaper than `askonce admin`.
    """

    def prepare(folder, *arguments, program=None, **variables):
        process = ServerProcess(folder / "data", *arguments, **variables)
        process.program = program or process.program
        with EmbeddedServer(folder / "data", variables) as server:
            process.live = new_source(server).at(process.url)
            process.reviewer = new_person(server, is_admin=True).at(process.url)
        return process

    return prepare


@pytest.fixture
def own_postgres():
    """One that the test may stop."""
    with Postgres() as server:
        yield server
