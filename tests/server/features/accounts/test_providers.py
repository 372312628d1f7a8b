"""The providers that teams use, each as its own documentation describes it."""

import time
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from askonce.protocol.groups import AddGroup
from askonce.server.embedded import EmbeddedServer
from askonce.server.features.groups import operations as groups
from tests.server.features.accounts.stand_in import BASIC, POST, SECRET, StandIn
from tests.support.accounts import is_signed_in, use_link
from tests.support.pages import Visitor, text_of
from tests.support.server import new_person, unique

TENANT = "aaaabbbb-0000-cccc-1111-dddd2222eeee"
UNVERIFIED = "did not give a verified email address"


@pytest.fixture
def trusting(tmp_path):
    """`trusting(…)` starts a stand-in, and a server that lets example.com sign up through it."""
    with ExitStack() as stack:

        def start(*arguments, suffix="", secret=SECRET, **options):
            provider = stack.enter_context(StandIn(*arguments, **options))
            settings = {
                "ASKONCE_OIDC_ISSUER": provider.setting + suffix,
                "ASKONCE_OIDC_CLIENT_ID": "askonce",
                "ASKONCE_OIDC_CLIENT_SECRET": secret,
                "ASKONCE_OIDC_SIGNUP_DOMAINS": "example.com,gmail.com",
            }
            server = stack.enter_context(EmbeddedServer(tmp_path, settings))

            def arrive(path="/sign-in/oidc", browser=None, **claims):
                """Whom the browser is then signed in as, or else what its page says."""
                provider.claims, browser = {"sub": unique("subject"), **claims}, browser or Visitor(server)
                page = browser.get(path)
                if page.is_success and is_signed_in(browser):
                    return text_of(browser.get("/account")).partition("Email")[2].split()[0]
                return text_of(page)

            return SimpleNamespace(server=server, provider=provider, arrive=arrive)

        yield start


@pytest.mark.parametrize("tenant", [TENANT, "example.onmicrosoft.com"])
def test_entra_id_vouches_through_xms_edov_or_for_a_members_sign_in_name(trusting, tenant):
    site = trusting(f"/{tenant}/v2.0", issuer=f"{{}}/{TENANT}/v2.0")

    def arrive(**claims):
        return site.arrive(tid=TENANT, **claims)

    guest = {"idp": "https://sts.windows.net/9188040d-6c67-4c5b-b112-36a304b66dad/"}
    assert arrive(email="a@example.com", xms_edov=True, preferred_username="x@example.com") == "a@example.com"
    assert arrive(email="b@example.com", xms_edov=True, **guest) == "b@example.com"
    assert arrive(preferred_username="C@example.com") == "c@example.com"
    assert arrive(email="boss@example.com", preferred_username="d@example.com") == "d@example.com"
    assert UNVERIFIED in arrive(email="e@example.com", preferred_username="e@example.com", xms_edov=False)
    assert UNVERIFIED in arrive(email="e@example.com", preferred_username="e@example.com", **guest)
    assert "could not confirm" in arrive(
        email="e@example.com", xms_edov=True, iss=f"{site.provider.url}/other/v2.0"
    )


def test_entra_ids_issuer_for_every_tenant_is_refused_with_the_fix(trusting):
    assert "your tenant's id" in trusting("/common/v2.0", issuer="{}/{tenantid}/v2.0").arrive()


def test_authentik_verifies_no_address_so_people_come_by_their_link_or_session(trusting):
    site = trusting("/application/o/askonce/")
    invited, settled = new_person(site.server), new_person(site.server)
    told = {"sub": "1", "email": invited.email, "email_verified": False}
    assert "Open your invite link" in site.arrive(**told)
    assert UNVERIFIED in site.arrive(email="new@example.com", email_verified=False)

    assert (
        f'href="{invited.invite_url.removeprefix(site.server.url)}/oidc"'
        in Visitor(site.server).get(invited.invite_url).text
    )
    assert "but the provider named" in site.arrive(
        f"{invited.invite_url}/oidc", **told | {"email": settled.email}
    )
    assert site.arrive(f"{invited.invite_url}/oidc", **told) == invited.email
    assert site.arrive(**told) == invited.email
    assert "This link has ended" in site.arrive(f"{invited.invite_url}/oidc", **told | {"sub": "2"})

    own, told = use_link(site.server, settled.invite_url), told | {"sub": "3", "email": settled.email}
    site.provider.claims = told
    own.get("/sign-in/oidc", headers={"Sec-Fetch-Site": "cross-site"})
    assert UNVERIFIED in site.arrive(**told)
    site.arrive(browser=own, **told)
    assert site.arrive(**told) == settled.email


def test_joining_by_link_takes_the_persons_own_click_and_says_which_account_joined(trusting):
    site = trusting("/realm")
    invited, admin, browser = (
        new_person(site.server),
        new_person(site.server, is_admin=True),
        Visitor(site.server),
    )
    site.provider.claims = {"sub": "1", "email": "other@example.org", "email_verified": True}
    browser.get(f"{invited.invite_url}/oidc", headers={"Sec-Fetch-Site": "cross-site"})
    assert not is_signed_in(browser)
    assert "as other@example.org." in text_of(browser.get(f"{invited.invite_url}/oidc"))
    assert '"email_at_provider":"other@example.org"' in admin.get("/v1/admin/audit").text


def test_google_vouches_only_for_gmail_and_for_the_domains_that_it_hosts(trusting):
    site = trusting("", issuer="https://accounts.google.com")
    invited = new_person(site.server)
    for email in (invited.email, "stranger@example.com"):
        assert "personal Google account" in site.arrive(email=email, email_verified=True)
    assert "personal Google account" in site.arrive(
        f"{invited.invite_url}/oidc", email=invited.email, email_verified=True
    )
    assert site.arrive(email=invited.email, email_verified=True, hd="example.com") == invited.email
    assert site.arrive(email="a@gmail.com", email_verified=True, iss="accounts.google.com") == "a@gmail.com"


@pytest.mark.parametrize(
    ("offers", "takes", "tried"),
    [
        ([POST], [POST], [POST, POST]),
        ([BASIC, POST], [POST], [BASIC, POST, POST]),
        ([], [BASIC], [BASIC, BASIC]),
    ],
)
def test_the_secret_goes_the_way_that_the_provider_takes_it(trusting, offers, takes, tried):
    site = trusting("/realm", offers=offers, takes=takes)
    for email in ("a@example.com", "b@example.com"):
        assert site.arrive(email=email, email_verified=True) == email
    assert site.provider.tried == tried


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        ({"secret": "expired"}, "client id or secret"),
        ({"suffix": "/typo"}, "ASKONCE_OIDC_ISSUER (status 404)"),
    ],
)
def test_a_mistake_in_the_settings_is_named(trusting, mistake, cause):
    assert cause in trusting("/realm", **mistake).arrive(email="a@example.com", email_verified=True)


def test_keycloak_lets_in_someone_who_may_have_no_offline_token(trusting):
    site = trusting("/realms/staff")
    site.provider.refuses_offline = True
    assert site.arrive(email="a@example.com", email_verified=True) == "a@example.com"
    assert site.provider.asked["scope"] == "openid email profile"


def test_a_fresh_sign_in_needs_the_providers_word_that_it_was_one(trusting):
    site, fresh = trusting("/oauth2"), "/sign-in/oidc?fresh=1"
    person = {"email": "a@example.com", "email_verified": True}
    for stale in ({}, {"auth_time": int(time.time()) - 3600}):
        assert "did not show that you signed in just now" in site.arrive(fresh, **person, **stale)
    assert site.arrive(fresh, **person, auth_time=int(time.time())) == "a@example.com"
    assert site.provider.asked["prompt"] == "login"


def test_entra_id_groups_are_ids_and_an_overage_gives_none(trusting, caplog):
    site, finance = trusting(f"/{TENANT}/v2.0"), "0760b6cf-0000-4a14-91b3-4b78e0739963"
    site.server.operate(groups.add, AddGroup("finance", follows=finance))
    member = {"sub": "1", "tid": TENANT, "preferred_username": "a@example.com"}
    for claims, count in (({"groups": [finance]}, 1), ({"_claim_names": {"groups": "src1"}}, 0)):
        assert site.arrive(**member, **claims) == "a@example.com"
        assert len(site.server.operate(groups.get, "finance").members) == count
    assert "has too many" in caplog.text
    assert "prompt" not in site.provider.asked
