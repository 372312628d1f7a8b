"""Two servers of one database, and a real provider that ends a grant whose refresh token is used twice."""

import asyncio
from types import SimpleNamespace

import pytest

from askonce.server.core import admin_log
from askonce.server.core.callers import OPERATOR
from askonce.server.embedded import EmbeddedServer
from askonce.server.features.accounts import rechecks
from tests.server.features.accounts import provider
from tests.server.features.accounts.test_commands import Operator
from tests.server.features.accounts.test_single_sign_on import arrive
from tests.server.features.passkeys import steps as passkeys
from tests.support.accounts import DAY, is_signed_in, new_link, sign_in, update_user, use_link, works, write
from tests.support.groups import go_away, quorum
from tests.support.pages import Visitor, text_of
from tests.support.passkeys import new_passkey
from tests.support.programs import eventually, free_port
from tests.support.server import Caller, data, message, new_person, refusal, unique

RECHECK = 16 * 60


@pytest.fixture(scope="module")
def site(new_database_url, tmp_path_factory):
    port, folder = free_port(), tmp_path_factory.mktemp("data")
    settings = provider.settings(port, ASKONCE_DATABASE_URL=new_database_url())
    with (
        EmbeddedServer(folder, settings) as first,
        EmbeddedServer(folder, settings) as second,
        provider.running(port, first),
    ):

        def wait(seconds):
            for server in (first, second):
                server.advance_clock(seconds)

        yield SimpleNamespace(
            server=first, wait=wait, control=lambda **asked: provider.control(port, **asked)
        )


@pytest.fixture
def server(site):
    yield site.server
    site.control(down=[])
    # Or every later test would wait while these people were asked about.
    sql(site.server, "UPDATE people SET sealed_refresh_token = NULL, recheck_at_ms = NULL")


def sql(server, statement, *values):
    return server.service.database.transact(lambda tx: tx.execute(statement, *values))


def connect(server, person, browser=None, **claims):
    return arrive(server, browser, sub=person.id, email=person.email, **claims)[0]


def about(admin, person):
    return data(admin.get(f"/v1/admin/users/{person.id}"))


def recheck(site, admin, person):
    before = about(admin, person)["vouched_until"]
    site.wait(RECHECK)
    assert eventually(lambda: about(admin, person)["vouched_until"] != before)


def following(admin):
    """A new group, which follows a value of its own name."""
    name = unique("team")
    return data(write(admin, "POST", "groups", {"name": name, "follows": name}), 201)["name"]


def logged(server, person):
    rows = sql(server, "SELECT type FROM admin_log WHERE data LIKE ? ORDER BY id", f"%{person.email}%")
    return [kind for (kind,) in rows]


def test_removal_at_the_provider_stops_every_way_in_until_they_are_back(site, server, admin):
    person, invited = new_person(server, is_admin=True), new_person(server)
    browser = connect(server, person, use_link(server, person.invite_url))
    seen_links, device = (new_link(person, invited), new_link(admin, person)), new_passkey(server, person)
    added = data(
        write(person, "POST", "users", {"email": f"{unique('bot')}@example.com", "with_token": True}), 201
    )
    seen_token = Caller(server.url, added["token"])
    for _ in range(2):
        recheck(site, admin, person)
    assert about(admin, person)["is_rechecked"]
    assert (site.control()[person.id], works(person), works(seen_token)) == (2, True, True)

    site.control(sub=person.id, claims=None)
    recheck(site, admin, person)
    refused = person.get("/v1/me")
    assert (refused.status_code, refused.json()["error"]["details"]) == (401, {"cause": "not_vouched_for"})
    assert not is_signed_in(browser)
    assert "with single sign-on" in text_of(sign_in(Visitor(server), person.email))
    assert "with single sign-on" in text_of(passkeys.sign_in(server, device)[1])
    assert [Visitor(server).get(link).status_code for link in seen_links] == [404, 404]
    assert "the admin who made this token" in message(seen_token.get("/v1/me"))
    assert "Refused by the provider" in text_of(Visitor(server, admin).get(f"/admin/people/{person.id}"))

    connect(server, person)
    assert (works(person), works(seen_token), is_signed_in(browser)) == (True, True, False)
    assert is_signed_in(passkeys.sign_in(server, device)[0])
    assert {"user.no_longer_vouched_for", "user.vouched_for_again"} <= set(logged(server, person))


def test_without_a_refresh_token_the_last_sign_in_holds_for_a_week_whatever_the_clock_does(
    site, server, admin, person, caplog
):
    connect(server, person, online=1)
    assert f"no refresh token for {person.id}" in caplog.text
    assert "Not re-checked" in text_of(Visitor(server, admin).get(f"/admin/people/{person.id}"))
    site.wait(7 * DAY - 60)
    assert works(person)
    site.wait(120)
    assert not works(person)
    assert eventually(lambda: about(admin, person)["lapse"] == "unconfirmed")
    site.wait(-DAY)
    assert (works(person), works(admin)) == (False, True)
    site.wait(DAY)
    assert is_signed_in(use_link(server, new_link(admin, person)))


def test_a_provider_that_is_down_stops_nobody_at_first_and_its_return_needs_no_sign_in(
    site, server, admin, person, caplog
):
    connect(server, person)
    site.control(down=["/token"])
    site.wait(RECHECK)
    assert eventually(lambda: "Single sign-on failed" in caplog.text)
    assert works(person)
    caplog.clear()
    site.wait(7 * DAY)
    assert eventually(lambda: "Single sign-on failed" in caplog.text and about(admin, person)["lapse"])
    assert not works(person)
    site.control(down=[])
    recheck(site, admin, person)
    assert works(person)


def test_someone_whom_an_earlier_release_connected_gets_the_whole_grace(site, server, admin, person):
    connect(server, person, online=1)
    sql(server, "UPDATE people SET vouched_until_ms = NULL WHERE id = ?", person.id)
    site.wait(30 * DAY)
    assert eventually(lambda: about(admin, person)["vouched_until"])
    assert works(person)
    site.wait(7 * DAY + 1)
    assert not works(person)


def test_a_first_sign_in_is_fresh_enough_to_add_a_passkey(server, person):
    passkeys.add(server, connect(server, person))
    assert [one["added_after"] for one in data(person.get("/v1/me/passkeys"))] == ["sso"]


def test_a_stand_in_stops_with_a_refusal(site, server, admin, source, person):
    connect(server, person)
    data(go_away(server, person, stand_in := new_person(server), until=DAY))
    first, second = (source.ask(assignee_email=person.email) for _ in range(2))
    data(stand_in.decide(first, "approve"))
    site.control(sub=person.id, claims=None)
    recheck(site, admin, person)
    assert refusal(stand_in.decide(second, "approve")) == (403, "FORBIDDEN")


def test_votes_unused_approvals_and_keys_stop_counting_with_a_refusal(site, server, admin, source, person):
    connect(server, person)
    new_passkey(server, person)
    other = new_person(server)
    approved, untried, half = source.ask(), source.ask(), source.ask(approval_policy=quorum(2))
    for action in (approved, untried, half):
        data(person.decide(action, "approve"))
    site.control(sub=person.id, claims=None)
    recheck(site, admin, person)
    assert source.claim(source.read(approved)).json()["error"]["details"]["state"] == "lapsed"
    assert data(other.decide(source.read(half), "approve"))["status"] == "open"
    assert "no longer vouches" in message(admin.get("/v1/admin/reviewer-keys", people=person.email))
    connect(server, person)
    assert data(person.decide(source.read(half), "approve"))["verdict"] == "approved"
    assert [source.claim(one).status_code for one in (approved, untried)] == [409, 201]


def test_with_single_sign_on_turned_off_only_those_who_had_lapsed_stay_out(tmp_path):
    with EmbeddedServer(tmp_path) as server:
        kept, lapsed = new_person(server), new_person(server)
        sql(server, "UPDATE people SET vouched_until_ms = ? WHERE id = ?", 2**42, kept.id)
        sql(server, "UPDATE people SET vouched_until_ms = 0 WHERE id = ?", lapsed.id)
        server.advance_clock(1)
        assert eventually(lambda: data(kept.get("/v1/me"))["vouched_until"] is None)
        assert not works(lapsed)


def test_an_admin_whom_the_provider_has_refused_is_not_the_one_who_is_left(tmp_path):
    with EmbeddedServer(tmp_path) as server:
        staying, gone = (new_person(server, is_admin=True) for _ in range(2))
        sql(server, "UPDATE people SET password_hash = 'x'")
        sql(server, "UPDATE people SET vouched_until_ms = 0, is_disowned = 1 WHERE id = ?", gone.id)
        assert "last admin" in message(update_user(staying, staying, is_admin=False))
        data(update_user(staying, gone, is_active=False))


def test_a_restored_copy_spends_no_refresh_token_until_it_is_resumed(site, server, admin, person):
    def note(kind):
        vault = server.service.vault
        server.service.database.transact(
            lambda tx: admin_log.add(tx, vault, OPERATOR.actor, kind, {}, tx.now_ms())
        )

    connect(server, person)
    note(admin_log.HELD)
    site.wait(RECHECK)
    asyncio.run(rechecks.ask_again(server.service))
    assert person.id not in site.control()
    note(admin_log.RESUMED)
    recheck(site, admin, person)


def test_a_group_follows_the_claim_and_open_questions_follow_the_group(site, server, admin, source):
    group, (one, other) = following(admin), (new_person(server), new_person(server))
    for person in (one, other):
        connect(server, person, groups=group)
    action = source.ask(reviewer_emails=[f"group:{group}"], approval_policy=quorum(2))
    data(one.decide(action, "approve"))

    site.control(sub=one.id, claims={"groups": ["elsewhere"]})
    recheck(site, admin, one)
    assert (about(admin, one)["groups"], about(admin, other)["groups"]) == ([], [group])
    assert data(other.decide(action, "approve"))["status"] == "open"
    assert logged(server, one).count("group.updated") == 2
    connect(server, other)
    assert about(admin, other)["groups"] == []


def test_userinfo_that_is_down_takes_nobody_out_of_a_group_and_loses_no_token(
    site, server, admin, person, caplog
):
    group = following(admin)
    connect(server, person, groups=group)
    before, token = about(admin, person), "SELECT sealed_refresh_token FROM people WHERE id = ?"
    old = sql(server, token, person.id)
    site.control(down=["/me"])
    site.wait(RECHECK)
    assert eventually(lambda: sql(server, token, person.id) != old)
    assert about(admin, person) == before
    site.control(down=[])
    recheck(site, admin, person)
    assert (about(admin, person)["groups"], works(person)) == ([group], True)
    use_link(server, new_link(admin, person))
    assert about(admin, person)["groups"] == []


def test_a_group_is_edited_by_hand_only_once_it_has_stopped_following(server, admin, person):
    operator, browser, name = Operator(server), Visitor(server, admin), unique("team")
    connect(server, person, groups=f"/{name}")
    operator.says("add-group", name, admin.email)
    path = f"/admin/groups/{name}"
    asking = browser.submit(path, f"{path}/follow", follows=f" /{name} ")
    assert "Replace its members" in text_of(asking)
    page = text_of(browser.submit(asking, f"{path}/follow"))
    assert (person.email in page, about(admin, admin)["groups"]) == (True, [])

    refused = write(admin, "PATCH", f"groups/{name}", {"add": [admin.email]})
    assert (refusal(refused), "stop following" in message(refused)) == ((409, "INVALID_STATE"), True)
    assert "cannot be named" in operator.fails("add-group", unique("team"), admin.email, "--follows", "x")
    group = operator.gets("update-group", name, "--stop-following", "--add", admin.email)
    connect(server, person)
    assert (group["follows"], len(group["members"]), about(admin, person)["groups"]) == (None, 2, [name])
