import pytest

from askonce import Client
from tests.support.rules import rule
from tests.support.sandbox import QUICK, box, embedded, proxy  # noqa: F401
from tests.support.server import data, new_person

RULES = [
    rule("reading", 'decision_class in ["lookup", "Read", "git_status"]', "approve"),
    rule("no deleting", 'decision_class == "delete"', "reject", reason="Archive it instead."),
]


@pytest.fixture(scope="module")
def admin(embedded):  # noqa: F811
    return new_person(embedded, is_admin=True)


@pytest.fixture(autouse=True)
def rules(box, admin):  # noqa: F811
    path = f"/v1/admin/sources/{box.client.whoami().id}/rules"
    data(admin.request("PUT", path, {"text": "".join(RULES)}, key=path))


@pytest.fixture
def client(box, proxy):  # noqa: F811
    with Client(proxy.url, box.key, retry=QUICK) as client:
        yield client
