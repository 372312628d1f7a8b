"""The whole way through in Chromium, on a phone's screen, with its virtual authenticator."""

import re

import pytest
from playwright.sync_api import expect

from askonce.server.embedded import EmbeddedServer
from askonce.server.features.sources.welcome import welcome
from tests.support.browser import overflowing, serious_findings
from tests.support.passkeys import plug_in


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with EmbeddedServer(tmp_path_factory.mktemp("data")) as server:
        yield server


def test_from_the_setup_link_to_a_second_passkey_with_no_password(server, browse):
    page = browse(viewport={"width": 390, "height": 844})
    origin = plug_in(page, server)

    def press(name):
        page.get_by_role("button", name=name, exact=True).click()

    page.goto(re.search(r"/setup/\w+", server.operate(lambda it: welcome(it.service)))[0])
    page.get_by_role("link", name=f"open this page at {origin}").click()
    page.get_by_label("Email").fill("first@example.com")
    press("Use a passkey instead")
    expect(page.get_by_text("You are the first admin")).to_be_visible()

    server.advance_clock(601)
    page.goto(f"{origin}/account/passkeys")
    page.get_by_role("link", name="Sign in again").click()
    press("Use a passkey")
    press("Add a passkey")
    expect(page.get_by_role("alert")).to_contain_text("already has one of your passkeys")
    assert (overflowing(page), serious_findings(page)) == ([], [])

    phone = page.context.new_page()
    plug_in(phone, server)
    page = phone
    page.goto(f"{origin}/account/passkeys")
    page.get_by_label("Where will it be kept?").fill("Phone")
    press("Add a passkey")
    expect(page.get_by_role("region", name="Passkeys")).to_contain_text("Phone")

    page.goto(f"{origin}/account")
    press("Sign out")
    press("Use a passkey")
    expect(page.get_by_role("link", name="Admin", exact=True)).to_be_visible()
