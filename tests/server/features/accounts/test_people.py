import re
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest

from tests.support.accounts import (
    DAY,
    NEW_PASSWORD,
    PASSWORD,
    is_signed_in,
    new_link,
    sign_in,
    update_user,
    use_link,
    works,
    write,
)
from tests.support.pages import Html, Visitor, text_of
from tests.support.server import Caller, data, http, message, new_person, refusal, unique


def test_an_address_is_one_account_however_it_is_typed(admin):
    name = unique("On.Call+ask")
    added = data(write(admin, "POST", "users", {"email": f" {name}@Example.COM\n"}), 201)
    assert set(added) == {"id", "invite_url", "idempotent_replay"}
    email = f"{name.lower()}@example.com"
    assert data(admin.get(f"/v1/admin/users/{email.upper()}"))["id"] == added["id"]
    assert email in [user["email"] for user in data(admin.get("/v1/admin/users"))]
    assert refusal(write(admin, "POST", "users", {"email": email})) == (409, "ALREADY_EXISTS")


@pytest.mark.parametrize(
    "email", [" ", "nobody", "a@", "a@b@c", "a b@c.d", "A <a@b.c>", "a@b.c,d@e.f", "a\u200b@b.c", "a@b..c"]
)
def test_what_is_not_an_address_is_refused(admin, email):
    answer = write(admin, "POST", "users", {"email": email})
    assert refusal(answer) == (422, "VALIDATION_ERROR")
    assert message(answer).startswith("email:")


def test_a_scanner_that_fetches_a_link_changes_nothing(server, admin, person):
    def fetch(url):
        before = (
            admin.get("/v1/admin/audit", format="csv").text,
            data(admin.get(f"/v1/admin/users/{person.id}")),
        )
        for method in ("GET", "HEAD", "GET"):
            assert http().request(method, url).status_code == 200
        assert before == (
            admin.get("/v1/admin/audit", format="csv").text,
            data(admin.get(f"/v1/admin/users/{person.id}")),
        )
        http().cookies.clear()

    fetch(person.invite_url)
    browser = use_link(server, person.invite_url)
    fetch(reset := new_link(admin, person))
    assert is_signed_in(browser)
    assert works(person)
    assert is_signed_in(use_link(server, reset, NEW_PASSWORD))


def test_a_link_works_once_even_when_several_use_it_together(server, person):
    browsers = [Visitor(server) for _ in range(4)]
    pages = {browser: browser.get(person.invite_url) for browser in browsers}
    path = urlsplit(person.invite_url).path
    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(lambda one: one.submit(pages[one], path, password=PASSWORD), browsers))
    assert sorted(answer.status_code for answer in answers) == [200, 404, 404, 404]
    assert sum(map(is_signed_in, browsers)) == 1


def test_a_poor_password_is_refused_and_keeps_the_link(server, person):
    browser, path = Visitor(server), urlsplit(person.invite_url).path
    poor = {"short": "at least 12", "a" * 20: "too easy", person.email: "too easy", "abcdef" * 50: "over 256"}
    for password, reason in poor.items():
        answer = browser.submit(path, path, password=password)
        assert answer.status_code == 422
        assert reason in Html(answer.text).problems["password"]
    assert is_signed_in(use_link(server, person.invite_url))


def test_links_expire_and_a_new_one_replaces_the_last(server, admin, person):
    def opens(url):
        return Visitor(server).get(url).status_code == 200

    invite = new_link(admin, person)
    assert not opens(person.invite_url)
    server.advance_clock(7 * DAY - 600)
    assert opens(invite)
    server.advance_clock(600)
    assert not opens(invite)

    use_link(server, new_link(admin, person))
    reset = new_link(admin, person)
    server.advance_clock(DAY)
    assert not opens(reset)


def test_no_other_credential_serves_as_a_link(server, person, source):
    browser = Visitor(server)
    for path in (f"/invite/{person.secret}", f"/invite/{source.secret}", f"/setup/{person.invite_url[-56:]}"):
        assert browser.get(path).status_code == 404


def test_a_reset_ends_every_other_way_in_and_an_invite_keeps_the_token(server, admin, person):
    before = use_link(server, person.invite_url)
    assert works(person)
    after = use_link(server, new_link(admin, person), NEW_PASSWORD)
    assert (is_signed_in(before), works(person), is_signed_in(after)) == (False, False, True)
    assert sign_in(Visitor(server), person.email).status_code == 401


def test_deactivation_ends_everything_at_once_and_reactivation_brings_back_only_the_password(
    server, admin, person, source
):
    browser, action = use_link(server, person.invite_url), source.ask()
    link = new_link(admin, person)
    assert works(person)

    assert data(update_user(admin, person, is_active=False))["is_active"] is False
    assert refusal(person.decide(action, "approve")) == (401, "UNAUTHORIZED")
    assert sign_in(Visitor(server), person.email).status_code == 401
    assert refusal(write(admin, "POST", f"users/{person.id}/links")) == (409, "INVALID_STATE")
    assert (is_signed_in(browser), works(person), browser.get(link).status_code) == (False, False, 404)

    data(update_user(admin, person, is_active=True))
    assert (is_signed_in(browser), works(person), browser.get(link).status_code) == (False, False, 404)
    assert sign_in(browser, person.email).url.path == "/"


@pytest.mark.parametrize("change", [{"is_admin": False}, {"is_active": False}])
def test_a_former_admin_cannot_come_back_through_what_they_made_for_others(server, admin, change):
    leaving = new_person(server, is_admin=True)
    body = {"email": unique("spare") + "@example.com", "is_admin": True, "with_token": True}
    spare = data(write(leaving, "POST", "users", body))
    data(update_user(admin, leaving, **change))
    assert leaving.get("/v1/admin/users").status_code in (401, 403)
    assert Visitor(server).get(spare["invite_url"]).status_code == 404
    assert not works(Caller(server.url, spare["token"]))


def test_saving_a_name_on_a_stale_page_does_not_undo_a_demotion(server, admin):
    leaving, browser = new_person(server, is_admin=True), Visitor(server, admin)
    page = browser.get(path := f"/admin/people/{leaving.id}")
    data(update_user(admin, leaving, is_admin=False))
    browser.submit(page, path, display_name="On call", role="admin")
    user = data(admin.get(f"/v1/admin/users/{leaving.id}"))
    assert (user["display_name"], user["is_admin"]) == ("On call", False)
    browser.submit(path, path, display_name="On call", role="admin")
    assert data(admin.get(f"/v1/admin/users/{leaving.id}"))["is_admin"]


def test_the_last_admin_who_can_sign_in_stays(empty_server):
    first = new_person(empty_server, is_admin=True)
    assert refusal(update_user(first, first, is_admin=False)) == (409, "INVALID_STATE")
    use_link(empty_server, first.invite_url)
    second = new_person(empty_server, is_admin=True)
    assert "last admin" in message(update_user(second, first, is_active=False))
    use_link(empty_server, second.invite_url)

    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(lambda one: update_user(one, one, is_admin=False), (first, second)))
    assert sorted(answer.status_code for answer in answers) == [200, 409]


def test_a_personal_token_is_made_once_shown_once_and_expires(server, person, source):
    browser = Visitor(server, person)
    form = browser.get("/account/tokens")
    pages = [browser.submit(form, "/account/tokens", label="laptop", expires_in=str(DAY)) for _ in range(2)]
    [secret] = {re.search(r"ask_usr_\w{48}", page.text)[0] for page in pages}
    assert secret not in browser.get("/account/tokens").text
    listed = data(person.get("/v1/me/tokens"))
    assert [(one["label"], one["last_four"]) for one in listed] == [
        ("laptop", secret[-4:]),
        ("", person.secret[-4:]),
    ]

    token = Caller(server.url, secret)
    assert data(token.decide(source.ask(), "approve"))["resolved_by"] == person.id
    server.advance_clock(DAY)
    assert (works(token), works(person)) == (False, True)


def test_a_token_is_revoked_by_its_owner_or_an_admin_and_by_nobody_else(server, admin, person):
    other = new_person(server)
    [own], [others] = data(person.get("/v1/me/tokens")), data(admin.get(f"/v1/admin/users/{other.id}/tokens"))
    assert refusal(person.request("DELETE", f"/v1/me/tokens/{others['id']}")) == (404, "NOT_FOUND")
    assert works(other)
    data(person.request("DELETE", f"/v1/me/tokens/{own['id']}"))
    data(write(admin, "DELETE", f"users/{other.id}/tokens/{others['id']}"))
    assert (works(person), works(other)) == (False, False)


def test_an_invite_that_has_ended_says_so_and_a_new_link_mends_it(server, admin):
    browser, leaving = Visitor(server, admin), new_person(server, is_admin=True)
    orphan = data(write(leaving, "POST", "users", {"email": (email := unique("new") + "@example.com")}))["id"]
    late = new_person(server).id

    def has_ended(user_id):
        told = "cannot choose a password" in text_of(browser.get(f"/admin/people/{user_id}"))
        assert told == (data(admin.get(f"/v1/admin/users/{user_id}"))["link_expires_at"] is None)
        return told

    warning = browser.fill(path := f"/admin/people/{leaving.id}", path, role="reviewer")
    assert f"will stop working for: {email}" in text_of(warning)
    assert not has_ended(orphan)
    browser.submit(warning, path)
    assert (has_ended(orphan), has_ended(late)) == (True, False)
    server.advance_clock(7 * DAY)
    assert has_ended(late)
    assert "Invite ended" in text_of(browser.get("/admin/people"))
    browser.submit(f"/admin/people/{late}", f"/admin/people/{late}/link")
    assert not has_ended(late)


def test_people_add_their_other_names_and_only_an_admin_removes_one(server, admin, person):
    def names():
        return data(person.get("/v1/me"))["other_names"]

    Visitor(server, person).fill(
        "/account", "/account/other-names", other_names=" Octo-Cat, Build Bot;octo-cat,"
    )
    assert names() == ["build bot", "octo-cat"]
    browser = Visitor(server, admin)
    stale = browser.get(path := f"/admin/people/{person.id}")
    data(person.post("/v1/me/other-names", {"other_names": ["CI@Example.com"]}))
    assert names() == ["build bot", "ci@example.com", "octo-cat"]
    assert '"to":["build bot","ci@example.com","octo-cat"]' in admin.get("/v1/admin/audit").text

    assert "was changed while" in text_of(browser.fill(stale, path, other_names="octo-cat"))
    browser.fill(path, path, other_names="octo-cat")
    assert names() == ["octo-cat"]
    for bad in ([admin.id], ["a\u200bb"], ["a, b"], [f"name-{number}" for number in range(20)]):
        assert message(person.post("/v1/me/other-names", {"other_names": bad})).startswith("other_names:")
    assert data(update_user(admin, person, other_names=[]))["other_names"] == []


def test_a_request_under_another_name_bars_its_owner(admin, person, source):
    data(update_user(admin, person, other_names=["octo-cat"]))
    action = source.ask(requested_by="Octo-Cat")
    assert refusal(person.decide(action, "approve")) == (403, "FORBIDDEN")
    data(admin.decide(action, "approve"))
