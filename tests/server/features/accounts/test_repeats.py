"""Double clicks, reloads and Back, on the pages for people."""

import re
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest

from askonce.server.core import credentials
from tests.support.accounts import NEW_PASSWORD, PASSWORD, is_signed_in, new_link, sign_in, use_link
from tests.support.pages import Html, Visitor, text_of
from tests.support.server import data, new_person, unique


def setup_link(server):
    return "/setup/" + server.service.database.transact(
        lambda tx: credentials.issue(tx, "setup", None, tx.now_ms())
    )


@pytest.mark.parametrize("kind", ["invite", "reset", "setup"])
def test_a_double_click_on_a_link_signs_in(empty_server, kind):
    server, fields = empty_server, {"password": PASSWORD}
    if kind == "setup":
        path, fields["email"] = setup_link(server), "first@example.com"
    else:
        url = (person := new_person(server)).invite_url
        if kind == "reset":
            use_link(server, url, NEW_PASSWORD)
            url = new_link(new_person(server, is_admin=True), person)
        path = urlsplit(url).path
    browser, stranger = Visitor(server), Visitor(server)
    page, strangers_page = browser.get(path), stranger.get(path)
    # The browser drops the answer to the first click, and the cookies in it.
    twins = [Visitor(server) for _ in range(3)]
    for twin in twins:
        twin.cookies.update(browser.cookies)
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda twin: twin.fill(page, path, **fields), twins))
    for _ in range(2):
        assert browser.fill(page, path, **fields).url.path == "/"
    assert all(map(is_signed_in, [browser, *twins]))

    assert "This link has ended" in text_of(stranger.fill(strangers_page, path, **fields))
    assert not is_signed_in(stranger)
    assert "You are signed in as" in text_of(browser.get(path))
    browser.submit("/account", "/sign-out")
    assert "This link has ended" in text_of(browser.fill(page, path, **fields))
    assert not is_signed_in(browser)


def test_setup_names_every_problem_beside_its_field(empty_server):
    path = setup_link(empty_server)
    refused = Visitor(empty_server).fill(path, path, email="first", password="short")
    assert set(Html(refused.text).problems) == {"email", "password"}
    assert 'value="first"' in refused.text


def test_a_reset_ends_a_lock_out_in_every_browser(server, admin, person):
    use_link(server, person.invite_url)
    locked = Visitor(server)
    assert [sign_in(locked, person.email, "forgotten").status_code for _ in range(11)][-2:] == [401, 429]
    use_link(server, new_link(admin, person), NEW_PASSWORD)
    assert sign_in(locked, person.email, NEW_PASSWORD).url.path == "/"


def test_a_reload_says_that_a_secret_has_ended(server, admin, person):
    browser = Visitor(server, admin)

    def revoke(secret):
        data(admin.request("DELETE", f"/v1/me/tokens/{data(admin.get('/v1/me/tokens'))[0]['id']}"))

    for page, action, fields, end in (
        (
            "/admin/people",
            "/admin/people",
            {"email": unique("new") + "@example.com"},
            lambda secret: use_link(server, f"/invite/{secret}"),
        ),
        (own := f"/admin/people/{person.id}", f"{own}/link", {}, lambda secret: new_link(admin, person)),
        ("/account/tokens", "/account/tokens", {}, revoke),
    ):
        form = browser.get(page)
        secret = re.search(r"ask_\w{3}_\w{48}", browser.fill(form, action, **fields).text)[0]
        assert secret in browser.fill(form, action, **fields).text
        end(secret)
        reloaded = browser.fill(form, action, **fields).text
        assert (secret in reloaded, "no longer works" in reloaded) == (False, True)
