from types import SimpleNamespace

import pytest

from askonce import Client
from askonce.server.features.receipts import store
from tests.support.reviewers import Reviewer, keys_file
from tests.support.sandbox import QUICK, embedded, proxy  # noqa: F401
from tests.support.server import new_source


@pytest.fixture(scope="module")
def team(embedded, tmp_path_factory):  # noqa: F811
    """Ana, with two passkeys, and Ben are trusted. The operator has put a passkey in Ana's account."""
    ana, ben = Reviewer(embedded), Reviewer(embedded, algorithm="EdDSA")
    anas_phone, operator = Reviewer(embedded, ana.person), Reviewer(embedded, ana.person)
    keys = keys_file(tmp_path_factory.mktemp("keys") / "reviewers.json", ana, anas_phone, ben)
    service = embedded.service
    server_key = service.database.transact(lambda tx: store.newest(tx, service.vault))
    return SimpleNamespace(**locals())


@pytest.fixture
def source(embedded, tmp_path, monkeypatch):  # noqa: F811
    source = new_source(embedded)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ASKONCE_URL", embedded.url)
    monkeypatch.setenv("ASKONCE_KEY", source.secret)
    return source


@pytest.fixture
def pinned(source, team, proxy):  # noqa: F811
    with Client(proxy.url, reviewer_keys=team.keys, retry=QUICK) as client:
        yield client
