import sys
from urllib.parse import urlencode

import httpx2
import pytest

from askonce.extras import MissingExtraError
from askonce.server.core.settings import Settings, SetupError
from askonce.server.embedded import EmbeddedServer
from askonce.server.features.accounts import oidc
from tests.server.features.accounts import provider
from tests.support.accounts import DAY, is_signed_in, new_link, update_user, use_link
from tests.support.pages import Visitor, text_of
from tests.support.programs import free_port
from tests.support.server import data, new_person, unique


@pytest.fixture(scope="module")
def servers(new_database_url, tmp_path_factory):
    """One with the default settings, and one that is a public client and lets a domain sign up."""
    port = free_port()
    default = provider.settings(port, ASKONCE_DATABASE_URL=new_database_url())
    welcoming = default | {
        "ASKONCE_DATABASE_URL": new_database_url(),
        "ASKONCE_OIDC_CLIENT_ID": "public",
        "ASKONCE_OIDC_CLIENT_SECRET": "",
        "ASKONCE_OIDC_SIGNUP_DOMAINS": "@Example.com, example.org",
    }
    with (
        EmbeddedServer(tmp_path_factory.mktemp("data"), default) as first,
        EmbeddedServer(tmp_path_factory.mktemp("data"), welcoming) as second,
        provider.running(port, first, second),
    ):
        yield first, second


@pytest.fixture
def server(servers):
    return servers[0]


def callback_for(browser, *, tamper=None, **claims):
    """Sign in at the provider, and stop at the address to which it sends the browser back."""
    departure = browser.get("/sign-in/oidc?next=/account/tokens", follow_redirects=False)
    login = browser.get(httpx2.URL(departure.headers["location"]).copy_merge_params(tamper or {}))
    done = browser.post(login.url, data={"login": urlencode(claims)}, follow_redirects=False)
    return browser.get(done.headers["location"], follow_redirects=False).headers["location"]


def arrive(server, browser=None, **claims):
    browser = browser or Visitor(server)
    return browser, browser.get(callback_for(browser, **claims))


def assert_refused(server, reason, **claims):
    browser, page = arrive(server, **claims)
    assert reason in text_of(page)
    assert not is_signed_in(browser)


def test_an_invited_person_arrives_at_their_page_and_is_then_known_by_subject(server, person):
    browser, page = arrive(server, sub=person.id, email=person.email.upper())
    assert page.url.path == "/account/tokens"
    assert browser.get(person.invite_url).status_code == 404
    renamed, _ = arrive(server, sub=person.id, email="renamed@example.com")
    assert person.email in text_of(renamed.get("/account"))
    server.advance_clock(DAY)
    assert not is_signed_in(browser)


def test_nobody_signs_up_by_default(server):
    assert_refused(server, "has no account here", sub=unique("s"), email="stranger@example.com")


def test_an_address_that_is_unverified_or_only_looks_alike_opens_nothing(server):
    server.add_user("kiosk@example.com")
    for claims in ({"email": "kiosk@example.com", "unverified": 1}, {"email": "\u212aiosk@example.com"}, {}):
        assert_refused(server, "did not give a verified email", sub=unique("s"), **claims)


def test_a_reassigned_address_takes_no_account_over_until_an_admin_resets_it(server, admin, person):
    arrive(server, sub=(first := unique("s")), email=person.email)
    assert_refused(server, "belongs to another account", sub=unique("s"), email=person.email)
    use_link(server, new_link(admin, person))
    assert_refused(server, "has a password", sub=first, email=person.email)


def test_an_account_with_a_password_is_connected_only_from_its_own_session(server, person):
    own, claims = use_link(server, person.invite_url), {"sub": person.id, "email": person.email}
    assert_refused(server, "has a password", **claims)
    assert arrive(server, Visitor(server, new_person(server)), **claims)[1].status_code == 403
    arrive(server, own, **claims)
    assert "Connected" in text_of(own.get("/account"))
    assert is_signed_in(arrive(server, **claims)[0])


def test_connecting_never_turns_into_signing_in_as_someone_else(server, person):
    other, browser = new_person(server), Visitor(server, person)
    assert arrive(server, browser, sub=other.id, email=other.email)[1].status_code == 403
    assert person.email in text_of(browser.get("/account"))
    assert Visitor(server).get(other.invite_url).status_code == 200


def test_a_deactivated_person_stays_out(server, admin, person):
    never_came = new_person(server)
    arrive(server, sub=person.id, email=person.email)
    for one in (person, never_came):
        data(update_user(admin, one, is_active=False))
        assert_refused(server, "deactivated", sub=one.id, email=one.email)
    assert not data(admin.get(f"/v1/admin/users/{never_came.id}"))["has_single_sign_on"]


def test_a_callback_works_only_once_and_only_in_the_browser_that_began(server, person):
    browser, other, copy = Visitor(server), Visitor(server), Visitor(server)
    callback = callback_for(browser, sub=person.id, email=person.email)
    copy.cookies.update(browser.cookies)
    assert "began in another browser" in text_of(other.get(callback))
    other.get("/sign-in/oidc", follow_redirects=False)
    assert "began in another browser" in text_of(other.get(callback))
    browser.get(callback)
    assert "could not confirm" in text_of(copy.get(callback))
    assert [is_signed_in(one) for one in (browser, other, copy)] == [True, False, False]


@pytest.mark.parametrize(
    ("tamper", "cause"), [({"nonce": "other"}, "nonce"), ({"code_challenge": "A" * 43}, "invalid_grant")]
)
def test_a_code_made_for_another_nonce_or_verifier_is_refused(server, person, caplog, tamper, cause):
    assert_refused(server, "could not confirm", tamper=tamper, sub=person.id, email=person.email)
    assert cause in caplog.text


def test_cancelling_at_the_provider_leads_back_to_the_sign_in_page(server):
    assert_refused(server, "you cancelled")


def test_a_listed_domain_signs_up_as_reviewers(servers):
    server = servers[1]
    browser, _ = arrive(server, sub=unique("s"), email="new@example.com", name="Release manager")
    assert "Release manager" in text_of(browser.get("/account"))
    assert browser.get("/admin").status_code == 403
    for email in ("a@mail.example.com", "a@example.com.example.net", "a@notexample.com"):
        assert_refused(server, "has no account here", sub=unique("s"), email=email)


def test_a_provider_that_is_down_leaves_passwords_working(tmp_path):
    with EmbeddedServer(tmp_path, provider.settings(free_port())) as server:
        assert is_signed_in(use_link(server, new_person(server).invite_url))
        page = Visitor(server).get("/sign-in/oidc")
        assert (page.status_code, 'name="password"' in page.text) == (503, True)


def test_wrong_settings_and_a_missing_extra_stop_the_start(tmp_path, monkeypatch):
    def check(**changed):
        oidc.check(Settings.load(provider.settings(1, ASKONCE_DATA=str(tmp_path), **changed)))

    with pytest.raises(SetupError, match="needs both"):
        check(ASKONCE_OIDC_CLIENT_ID="")
    with pytest.raises(SetupError, match="https://"):
        check(ASKONCE_OIDC_ISSUER="http://id.example.com")
    monkeypatch.setitem(sys.modules, "authlib.integrations.starlette_client", None)
    with pytest.raises(MissingExtraError, match=r"askonce\[oidc\]"):
        check()
