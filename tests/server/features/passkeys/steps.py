"""Using passkeys on the pages, with the software authenticator in place of the browser's script."""

import json
from urllib.parse import urlsplit

from tests.support.pages import Visitor, hidden_fields
from tests.support.passkeys import Authenticator, party_of

PAGE = "/account/passkeys"


def answer(browser, path, action, ceremony, **fields):
    page = browser.get(path)
    said = json.dumps(ceremony(hidden_fields(page, action)["challenge"]))
    return browser.submit(page, action, passkey=said, **fields)


def add(server, browser, path=PAGE, *, device=None, **fields):
    """A new authenticator, and the page that came of adding its passkey at `path`."""
    device = device or Authenticator(*party_of(server))
    return device, answer(browser, path, path, device.create, **fields)


def join(server, url, **fields):
    """A browser that has made a passkey through this link, and the authenticator."""
    device, page = add(server, browser := Visitor(server), urlsplit(url).path, **fields)
    assert page.url.path == "/", page.text
    return browser, device


def sign_in(server, device, browser=None):
    browser = browser or Visitor(server)
    return browser, answer(browser, "/sign-in?again=1", "/sign-in/passkey", device.get)
