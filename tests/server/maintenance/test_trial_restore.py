"""A restored copy sends nothing, and says what works again, until an admin resumes."""

import json
from types import SimpleNamespace

import pytest

from askonce.server.core import credentials
from tests.ops.support import admin, opened, succeeds
from tests.support.pages import Visitor, text_of
from tests.support.programs import eventually
from tests.support.receiver import Receiver
from tests.support.rules import refund, rule, set_rules
from tests.support.server import data, new_person, new_source
from tests.support.watches import Job


@pytest.fixture(scope="module")
def then(tmp_path_factory):
    """A backup with a webhook pending, a session, a Watch and a grant."""
    folder = tmp_path_factory.mktemp("then")
    with Receiver() as receiver:
        with opened(folder, {}) as server:
            source, person = new_source(server), new_person(server, is_admin=True)
            data(person.decide(source.ask(callback_url=f"{receiver.url}/hook"), "approve"))
            job = Job(source)
            data(set_rules(person, source, rule("refunds", "true", "ask", grants=True)))
            data(person.decide(refund(source, 1), "approve", grant_seconds=3600))
            assert refund(source, 2)["verdict"] == "approved"
            session = server.service.database.transact(
                lambda tx: credentials.issue(tx, "session", person.id, tx.now_ms())
            )
            succeeds(admin("backup", folder / "backup", ASKONCE_DATA=folder))
        yield SimpleNamespace(
            backup=folder / "backup",
            source=source,
            person=person,
            session=session,
            job=job,
            receiver=receiver,
        )


def test_a_restore_lists_what_works_and_holds_deliveries_until_the_command(then, database_url, tmp_path):
    settings = {"ASKONCE_DATA": tmp_path, "ASKONCE_DATABASE_URL": database_url}
    said = succeeds(admin("restore", then.backup, **settings)).stdout
    for secret in (then.source.secret, then.source.test.secret, then.person.secret, then.person.invite_url):
        assert (f"…{secret[-4:]}" in said, secret in said) == (True, False)
    assert (then.person.email in said, "askonce admin resume" in said) == (True, True)

    token = then.job.url.rpartition("/")[2]
    assert (f"heartbeat URL {token[:9]}…" in said, token in said) == (True, False)

    then.receiver.received.clear()
    with opened(tmp_path, {"ASKONCE_DATABASE_URL": database_url}, sends=True) as server:
        browser = Visitor(server)
        browser.cookies.set("__Host-askonce_session", then.session)
        assert browser.get("/account").url.path == "/sign-in"
        assert refund(then.source.at(server.url), 3)["status"] == "open"
        assert admin("resume", **settings).exit_code == 1  # Nobody says yes.
        state = data(then.person.at(server.url).get("/v1/admin/restore"))
        assert (state["is_held"], state["deliveries_waiting"], then.receiver.received) == (True, 1, [])

        assert not json.loads(succeeds(admin("resume", "--yes", "--json", **settings)).stdout)["is_held"]
        eventually(lambda: then.receiver.received)
        assert "Nothing is held" in succeeds(admin("resume", **settings)).stdout


def test_a_copy_of_a_held_copy_is_held_and_can_be_resumed_on_a_page(then, tmp_path):
    succeeds(admin("restore", then.backup, ASKONCE_DATA=tmp_path / "first"))
    succeeds(admin("backup", tmp_path / "again", ASKONCE_DATA=tmp_path / "first"))
    succeeds(admin("restore", tmp_path / "again", ASKONCE_DATA=tmp_path / "second"))
    with opened(tmp_path / "second", {"ASKONCE_PUBLIC_URL": ""}) as server:
        browser = Visitor(server, then.person)
        assert f"{then.source.name}: {then.job.name}" in text_of(page := browser.get("/admin/restore"))
        assert "Nothing is held" in text_of(browser.submit(page, "/admin/restore"))
