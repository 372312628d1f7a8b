"""The account and admin flows in Chromium, at a phone's width."""

import re

import pytest
from playwright.sync_api import expect

from askonce.server.embedded import EmbeddedServer
from askonce.server.features.sources.welcome import welcome
from tests.server.features.accounts import provider
from tests.support.accounts import NEW_PASSWORD, PASSWORD, works
from tests.support.browser import browse, chromium, serious_findings  # noqa: F401
from tests.support.programs import free_port
from tests.support.server import Caller, data, refusal

PHONE = {"viewport": {"width": 390, "height": 800}}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    port = free_port()
    with (
        EmbeddedServer(tmp_path_factory.mktemp("data"), provider.settings(port)) as server,
        provider.running(port, server),
    ):
        yield server


@pytest.fixture
def phone(browse):  # noqa: F811
    def new_tab(person=None, **options):
        page = browse(person, **PHONE, **options)
        page.on("dialog", lambda question: question.accept())
        return page

    return new_tab


def press(page, name):
    with page.expect_navigation():
        page.get_by_role("button", name=name, exact=True).first.click()


def follow(page, *names):
    for name in names:
        with page.expect_navigation():
            page.get_by_role("link", name=name, exact=True).click()


def shown_secret(page):
    return page.locator(".secret code").first.inner_text()


def assert_usable(page):
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert serious_findings(page) == []


def test_the_first_admin_invites_resets_and_deactivates_a_reviewer(server, phone):
    boss, reviewer = phone(), phone(java_script_enabled=False)
    boss.goto(re.search(r"http\S+/setup/\S+", server.operate(lambda context: welcome(context.service)))[0])
    assert_usable(boss)
    boss.get_by_label("Email").fill("admin@example.com")
    boss.get_by_label("Password").fill(PASSWORD)
    press(boss, "Create account")

    follow(boss, "Admin", "People")
    boss.get_by_label("Email").fill("reviewer@example.com")
    press(boss, "Invite")
    assert_usable(boss)
    reviewer.goto(shown_secret(boss))
    reviewer.get_by_label("Password").fill(PASSWORD)
    press(reviewer, "Set password and sign in")
    follow(reviewer, "Account")
    press(reviewer, "Sign out")
    reviewer.get_by_label("Email").fill("Reviewer@example.com")
    reviewer.get_by_label("Password").fill(PASSWORD)
    press(reviewer, "Sign in")

    follow(boss, "reviewer@example.com")
    press(boss, "Make a reset link")
    assert_usable(boss)
    reviewer.goto(shown_secret(boss))
    reviewer.get_by_label("Password").fill(NEW_PASSWORD)
    press(reviewer, "Set password and sign in")
    follow(reviewer, "Account", "Tokens")
    press(reviewer, "Make token")
    token = Caller(server.url, shown_secret(reviewer))
    assert works(token)

    press(boss, "Deactivate")
    assert_usable(boss)
    press(boss, "Deactivate")
    follow(reviewer, "Inbox")
    expect(reviewer.get_by_role("heading", name="Sign in")).to_be_visible()
    assert not works(token)

    follow(boss, "People", "admin@example.com")
    for _asked_first in range(2):
        press(boss, "Deactivate")
    expect(boss.get_by_role("alert")).to_contain_text("last admin")
    follow(boss, "Account")
    assert_usable(boss)


def test_an_admin_adds_a_source_sets_its_policy_rotates_a_key_and_exports(server, phone, admin, person):
    page = phone(admin)
    page.goto("/admin")
    page.get_by_label("New Source").fill("<b>refunds</b>")
    press(page, "Add Source")
    old = Caller(server.url, shown_secret(page))
    page.reload()
    assert shown_secret(page) == old.secret

    page.get_by_label("Everyone").uncheck()
    page.get_by_label(person.email).check()
    page.get_by_label("Required approvals").fill("2")
    press(page, "Save")
    expect(page.locator(".problem")).to_contain_text("2 must approve")
    expect(page.get_by_label(person.email)).to_be_checked()
    page.get_by_label("Required approvals").fill("1")
    press(page, "Save")
    action = old.ask(title="Refund order 7?")
    assert refusal(admin.decide(action, "approve")) == (403, "FORBIDDEN")
    data(person.decide(action, "approve"))

    page.get_by_label("The old one stops").select_option(label="At once")
    press(page, "Rotate")
    new = Caller(server.url, shown_secret(page))
    assert (works(old), works(new)) == (False, True)
    expect(page.get_by_role("heading", level=1)).to_have_text("<b>refunds</b>")
    expect(page.get_by_role("img", name=re.compile(r"Questions by day; .*: 1$"))).to_be_visible()
    assert_usable(page)
    press(page, "Revoke")
    assert not works(new)

    follow(page, "Audit")
    press(page, "Rotate")
    assert_usable(page)
    press(page, "Withdraw")
    expect(page.get_by_text("The key is withdrawn.")).to_be_visible()
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").click()
    assert re.search(f"{person.email}.*Refund order 7", download.value.path().read_text())


def test_a_link_to_an_action_survives_single_sign_on(phone, person, source):
    page, action = phone(), source.ask(title="Restart the queue?")
    page.goto(action["review_url"])
    assert_usable(page)
    follow(page, "Continue with Example ID")
    page.get_by_label("Login").fill(f"sub={person.id}&email={person.email}")
    press(page, "Continue")
    expect(page.get_by_role("heading", name="Restart the queue?")).to_be_visible()
