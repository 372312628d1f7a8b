import pytest

from tests.support.deliveries import Admin
from tests.support.receiver import MailServer, Receiver
from tests.support.server import new_person


@pytest.fixture(scope="module")
def variables():
    return {"ASKONCE_CALLBACK_ALLOW": "127.0.0.1"}


@pytest.fixture
def admin(server):
    """Afterwards no destination is left to hear the next test."""
    admin = Admin(**vars(new_person(server, is_admin=True)))
    yield admin
    for destination in admin.destinations():
        admin.write("DELETE", f"/v1/admin/destinations/{destination['id']}")


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture
def mail():
    with MailServer() as mail:
        yield mail
