"""The setting for which ways of signing in are allowed, and servers on which passkeys cannot work."""

import asyncio
import re
from urllib.parse import urlsplit

import pytest

from askonce.protocol.errors import Refusal
from askonce.protocol.people import UpdateUser
from askonce.server.app import require_fit_to_serve
from askonce.server.core import credentials, relying_party
from askonce.server.core.context import Context
from askonce.server.core.settings import Settings, SetupError
from askonce.server.embedded import EmbeddedServer
from askonce.server.features.accounts.operations import people, single_sign_on
from askonce.server.features.accounts.rules.single_sign_on import ProviderIdentity
from askonce.server.features.sources.welcome import welcome
from tests.server.features.accounts import provider
from tests.server.features.accounts.test_single_sign_on import arrive, callback_for
from tests.server.features.passkeys.steps import PAGE, add, join, sign_in
from tests.support import accounts
from tests.support.accounts import PASSWORD, is_signed_in, new_link, use_link, works
from tests.support.pages import Visitor, hidden_fields, new_session, text_of
from tests.support.passkeys import new_passkey
from tests.support.programs import free_port
from tests.support.server import data, new_person

OIDC = {"ASKONCE_OIDC_ISSUER": "http://127.0.0.1:9", "ASKONCE_OIDC_CLIENT_ID": "askonce"}


def setup_path(server):
    return re.search(r"/setup/\w+", asyncio.run(welcome(server.service)))[0]


def moved(browser, server):
    again = Visitor(server)
    again.cookies.update(browser.cookies)
    return again


@pytest.mark.parametrize(
    ("ways", "others", "cause"),
    [
        ("pasword", {}, "some of password"),
        (",", {}, "some of password"),
        ("sso", {}, "needs ASKONCE_OIDC_ISSUER"),
        ("password", OIDC, "leaves out sso"),
        ("passkey", {"ASKONCE_PUBLIC_URL": "https://10.0.0.5"}, "host name"),
    ],
)
def test_a_setting_that_cannot_work_is_refused_by_cause(tmp_path, ways, others, cause):
    with pytest.raises(SetupError, match=cause):
        Settings.load({"ASKONCE_DATA": str(tmp_path), "ASKONCE_SIGN_IN": ways, **others})


def test_with_passwords_off_no_form_link_or_old_session_takes_one(tmp_path):
    with EmbeddedServer(tmp_path) as server:
        admin, person = new_person(server, is_admin=True), new_person(server)
        by_password, (by_passkey, _) = use_link(server, admin.invite_url), join(server, person.invite_url)
        use_link(server, new_person(server, is_admin=True).invite_url)
        from_before_ways_were_recorded = Visitor(server, person)
    with EmbeddedServer(tmp_path, {"ASKONCE_SIGN_IN": " Passkeys "}) as server:
        with pytest.raises(SetupError, match="lock every admin out"):
            require_fit_to_serve(server.service)
        link = new_link(admin.at(server.url), admin)
        require_fit_to_serve(server.service)
        browsers = (by_password, from_before_ways_were_recorded, by_passkey)
        assert [is_signed_in(moved(one, server)) for one in browsers] == [False, False, True]
        browser = Visitor(server)
        for path in ("/sign-in", urlsplit(link).path):
            page = browser.get(path)
            assert 'type="password"' not in page.text
            sent = hidden_fields(page) | {"email": admin.email, "password": PASSWORD}
            assert "password is turned off" in text_of(browser.post(path, data=sent))
        assert not is_signed_in(browser)
        join(server, link)
        require_fit_to_serve(server.service)
        with pytest.raises(Refusal, match="last admin"):  # The second has only a password.
            server.operate(people.update, admin.id, UpdateUser(is_admin=False))


@pytest.mark.parametrize("ways", ["", "passkey"])
def test_the_first_admin_needs_no_password(tmp_path, ways):
    with EmbeddedServer(tmp_path, {"ASKONCE_SIGN_IN": ways}) as server:
        require_fit_to_serve(server.service)
        path = setup_path(server)
        if ways:
            path = Visitor(server).submit(path, path, email="first@example.com").url.path
        browser, _ = join(server, path, email="first@example.com")
        assert browser.get("/admin/people").status_code == 200
        assert asyncio.run(welcome(server.service)) == ""


def test_with_single_sign_on_only_a_passkey_can_be_added_but_opens_nothing(tmp_path):
    settings = provider.settings(port := free_port())
    with EmbeddedServer(tmp_path, settings) as server:
        person = new_person(server)
        use_link(server, person.invite_url)
        # An old cookie cannot connect an identity, with which to come back fresh.
        hashed = credentials.hash_of(new_session(server, person)[1])
        caller = server.service.database.read(lambda db: credentials.callers(db, [hashed]))[hashed]
        old = Context(server.service, caller)
        identity = ProviderIdentity(server.service.settings.issuer, "thief", "", "", None)
        with pytest.raises(Refusal, match="Sign in again"):
            server.operate(lambda _: single_sign_on.sign_in(old, server.service.settings.provider, identity))
    with (
        EmbeddedServer(tmp_path, settings | {"ASKONCE_SIGN_IN": "sso"}) as server,
        provider.running(port, server),
    ):

        def through_link(path, **claims):
            browser = Visitor(server)
            browser.event_hooks["request"] = [
                lambda it: it.url.path == "/sign-in/oidc" and setattr(it, "url", it.url.join(f"{path}/oidc"))
            ]
            browser.get(callback_for(browser, **claims))
            return browser

        path = setup_path(server)
        invite = Visitor(server).submit(path, path, email="first@example.com")
        assert 'name="passkey"' not in invite.text
        first = through_link(invite.url.path, sub="first", email="first@example.com")
        add(server, first)
        assert "through an invite" in text_of(first.get(PAGE))
        sent = hidden_fields(first.get("/account")) | {"passkey": "{}"}
        assert "passkey is turned off" in text_of(first.post("/sign-in/passkey", data=sent))

        assert not is_signed_in(Visitor(server, person))
        refused = person.at(server.url).get("/v1/me").json()["error"]
        assert (refused["details"], "not connected" in refused["message"]) == (
            {"cause": "not_vouched_for"},
            True,
        )
        with pytest.raises(Refusal, match="not connected"):
            server.service.database.read(
                lambda db: credentials.acting_as(db, server.service.settings, person.id)
            )
        assert "Not connected" in text_of(first.get(f"/admin/people/{person.id}"))
        assert "never connected" in text_of(arrive(server, sub=person.id, email=person.email)[1])

        def reset():
            path = urlsplit(server.operate(people.make_link, person.id).read(dict)["url"]).path
            browser = through_link(path, sub=person.id, email=person.email)
            assert (is_signed_in(browser), Visitor(server).get(path).status_code) == (True, 404)
            return browser

        stolen = reset()
        new_passkey(server, person)
        owner = reset()  # This time they are connected already.
        assert (is_signed_in(stolen), "No passkeys" in text_of(owner.get(PAGE))) == (False, True)

        invited = new_person(server)
        assert not works(invited)
        arrive(server, sub=invited.id, email=invited.email)
        assert works(invited)


def test_a_changed_address_is_explained_wherever_it_is_met(tmp_path, caplog):
    with EmbeddedServer(tmp_path, {"ASKONCE_PUBLIC_URL": "https://old.example.com"}) as server:
        device = new_passkey(server, person := new_person(server))
    with EmbeddedServer(tmp_path) as server:
        require_fit_to_serve(server.service)
        assert "made for old.example.com" in caplog.text
        browser, page = sign_in(server, device)
        assert (is_signed_in(browser), "made at old.example.com" in text_of(page)) == (False, True)
        assert "made for old.example.com" in text_of(Visitor(server, person).get(PAGE))
        assert not data(person.at(server.url).get("/v1/me/passkeys"))[0]["is_usable"]


def test_without_the_extra_the_server_runs_and_names_it(tmp_path, monkeypatch):
    monkeypatch.setattr(relying_party, "_HAS_LIBRARY", False)
    with EmbeddedServer(tmp_path) as server:
        browser = use_link(server, (person := new_person(server)).invite_url)
        assert "askonce[passkeys]" in text_of(browser.get(PAGE))
        assert "passkey" not in text_of(Visitor(server).get("/sign-in"))
        new_passkey(server, person)
        assert "askonce[passkeys]" in text_of(Visitor(server).get("/sign-in"))
        assert accounts.sign_in(Visitor(server), person.email).url.path == "/"
    with pytest.raises(SetupError, match=r"askonce\[passkeys\]"):
        Settings.load({"ASKONCE_DATA": str(tmp_path), "ASKONCE_SIGN_IN": "passkey"})
