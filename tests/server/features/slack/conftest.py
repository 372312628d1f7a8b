import pytest

from askonce.server.embedded import EmbeddedServer
from tests.support.slack.server import StandIn
from tests.support.slack.team import Team


@pytest.fixture(scope="module", autouse=True)
def no_proxy():
    """Slack's SDK would send its requests for loopback to one."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(scope="module")
def slack(new_database_url):
    """One for each engine, since together their tests would pass Slack's rate limits."""
    with StandIn(patience=10) as running:
        yield running


@pytest.fixture(scope="module")
def variables(slack):
    return {"ASKONCE_SLACK_API_URL": slack.api_url}


@pytest.fixture(scope="module")
def team(server, slack):
    return Team(server, slack).connect()


@pytest.fixture
def alone(tmp_path):
    """A server and a stand-in that are not connected yet."""
    with StandIn(patience=10) as slack:
        variables = {"ASKONCE_DATA": str(tmp_path / "data"), "ASKONCE_SLACK_API_URL": slack.api_url}
        with EmbeddedServer(tmp_path / "data", variables) as server:
            team = Team(server, slack)
            team.variables = variables
            yield team
