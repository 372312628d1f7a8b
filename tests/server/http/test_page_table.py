"""What holds for every page, proved from the table so that a new page is covered by being listed."""

import re
from urllib.parse import parse_qs, urlsplit

import pytest

from askonce.db import UnavailableError
from askonce.server.core.callers import ADMINS, AUDITORS
from askonce.server.embedded import EmbeddedServer
from askonce.server.http.pages.request import local_path
from tests.server.features.inbox.samples import path_of
from tests.support.pages import Visitor, end_sessions, hidden_fields, text_of
from tests.support.server import new_person
from tests.support.tables import PAGES

SIGNED_IN = [page for page in PAGES if not page.is_public]
FORMS = [page for page in PAGES if page.method == "POST"]


def send(client, page, fields=None, **headers):
    path = re.sub(r"{\w+}", "x", page.path)
    fields = fields if page.method == "POST" else None
    return client.request(page.method, path, data=fields, headers=headers, follow_redirects=False)


def tokens_of(client):
    return hidden_fields(client.get("/account"))


def test_only_the_ways_in_are_public_and_everything_under_admin_is_for_admins():
    for page in PAGES:
        section = page.path.split("/")[1]
        assert page.is_public == (section in ("sign-in", "invite", "setup")), page
        assert section != "admin" or page.roles <= AUDITORS, page


def test_every_page_sends_whoever_has_no_live_session_to_sign_in(server, source, admin):
    revoked = Visitor(server, gone := new_person(server, is_admin=True))
    fields = tokens_of(revoked)
    end_sessions(server, gone)
    strangers = [Visitor(server), revoked]
    invite = admin.invite_url.rpartition("/")[2]
    for secret in (source.secret, source.test.secret, admin.secret, invite, "ask_ses_unknown"):
        strangers.append(stranger := Visitor(server))
        stranger.cookies.set("askonce_session", secret)
        stranger.headers["Authorization"] = f"Bearer {secret}"
    for page in SIGNED_IN:
        for stranger in strangers:
            response = send(stranger, page, fields)
            assert response.status_code == 303, page
            assert response.headers["location"].startswith("/sign-in?next=/"), page


def test_every_admin_page_refuses_a_reviewer(visitor):
    fields = tokens_of(visitor)
    pages = [page for page in PAGES if page.roles == ADMINS]
    assert pages
    for page in pages:
        response = send(visitor, page, fields)
        assert (response.status_code, "for admins" in response.text) == (403, True), page


def test_every_form_refuses_a_missing_or_foreign_token_and_another_site(server, admin, visitor):
    client = Visitor(server, admin)
    own, foreign, signed_out = (
        tokens_of(client),
        tokens_of(visitor),
        hidden_fields(Visitor(server).get("/sign-in")),
    )
    for page in FORMS:
        for response in (
            send(client, page, {"_key": "k"}),
            send(client, page, foreign),
            send(client, page, signed_out),
            send(client, page, own | {"_csrf": "é"}),
            send(client, page, own, **{"Sec-Fetch-Site": "same-site"}),
            *([send(Visitor(server), page, signed_out)] if page.is_public else []),
        ):
            assert (response.status_code, "another site" in response.text) == (403, True), page


def test_every_signed_in_form_needs_an_idempotency_key(server, admin):
    client = Visitor(server, admin)
    fields = tokens_of(client) | {"_key": ""}
    for page in FORMS:
        if page.needs_key:
            assert send(client, page, fields).status_code == 400, page


def test_every_page_answers_an_admin_with_the_security_headers_and_no_server_error(server):
    for page in PAGES:
        client = Visitor(server, new_person(server, is_admin=True))
        response = send(client, page, tokens_of(client))
        assert response.status_code < 500, page
        assert "default-src 'none'" in response.headers["content-security-policy"]
        assert "unsafe" not in response.headers["content-security-policy"]
        assert response.headers["cache-control"] == "no-store"


def test_a_link_survives_sign_in(server):
    response = Visitor(server).get("/actions/act_1?since=2&a=%2F")
    assert parse_qs(urlsplit(str(response.url)).query)["next"] == ["/actions/act_1?since=2&a=%2F"]
    assert hidden_fields(response)["next"] == "/actions/act_1?since=2&a=%2F"


def test_a_form_sent_after_its_session_ended_leads_back_to_its_page(server, source, person, visitor):
    path = path_of(action := source.ask())
    page = visitor.get(path)
    end_sessions(server, person)
    sent_away = visitor.submit(page, path, answer="approve")
    assert (hidden_fields(sent_away)["next"], "nothing was recorded" in sent_away.text) == (path, True)
    assert "nothing was recorded" not in visitor.get(path).text
    assert source.read(action)["status"] == "open"


@pytest.mark.parametrize(
    "path", ["//example.com", "/\\example.com", "/\t/example.com", "https://example.com", "/a\n", ""]
)
def test_a_redirect_never_leaves_the_server(path):
    assert local_path(path) == "/"


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (b"reason=a%00b", 422, "NUL"),
        (b"reason=%ff", 422, "UTF-8"),
        (b"a=1&" * 5000, 422, "at most 3000 fields"),
        (b"a=" + b"x" * 600_000, 413, "512 KiB"),
    ],
    ids=["nul", "bytes", "many", "large"],
)
def test_a_bad_form_is_refused_by_name(visitor, body, status, words):
    response = visitor.post("/actions/x", content=body)
    assert (response.status_code, words in text_of(response)) == (status, True)


def test_a_database_outage_is_a_page_and_signs_nobody_out(server, visitor, monkeypatch):
    def fail(query):
        raise UnavailableError("down")

    with monkeypatch.context() as patch:
        patch.setattr(server.service.database, "read", fail)
        response = visitor.get("/")
    assert (response.status_code, response.headers["retry-after"]) == (503, "1")
    assert "cannot reach its database" in text_of(response)
    assert visitor.get("/").url.path == "/"


def test_static_files_are_cached_only_under_their_version(visitor):
    addresses = re.findall(r'(?:href|src)="(/static/[^"]+)"', visitor.get("/").text)
    assert len(addresses) > 3
    for address in addresses:
        assert "immutable" in visitor.get(address).headers["cache-control"]
        assert visitor.get(address + "0").headers["cache-control"] == "no-cache"
    assert visitor.get("/static/..%2Fvisit.py").status_code == 404


def test_cookies_are_secure_and_tied_to_the_host_behind_https(tmp_path):
    with EmbeddedServer(tmp_path, {"ASKONCE_PUBLIC_URL": "https://ask.example.com"}) as server:
        cookie = Visitor(server).get("/sign-in").headers["set-cookie"]
    assert cookie.startswith("__Host-askonce_")
    assert {"HttpOnly", "Secure", "SameSite=lax", "Path=/"} <= set(cookie.split("; "))


def test_a_wrong_address_is_a_page_for_a_browser_and_json_for_a_program(visitor):
    as_browser = {"Accept": "text/html,*/*"}
    page = visitor.get("/no/such/page", headers=as_browser)
    assert (page.status_code, "no page at this address" in text_of(page)) == (404, True)
    for response in (visitor.get("/no/such/page"), visitor.get("/v1/none", headers=as_browser)):
        assert response.json()["error"]["code"] == "NOT_FOUND"
