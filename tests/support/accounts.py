"""The steps that many account tests take."""

from urllib.parse import urlsplit

from tests.support.pages import Visitor
from tests.support.server import data, unique

PASSWORD = "correct horse battery"
NEW_PASSWORD = "another four plain words"
DAY = 24 * 3600


def write(admin, method, path, body=None):
    """An admin's write, under a key of its own."""
    return admin.request(method, f"/v1/admin/{path}", body, key=unique("key"))


def update_user(admin, person, **change):
    return write(admin, "PATCH", f"users/{person.id}", change)


def new_link(admin, person):
    return data(write(admin, "POST", f"users/{person.id}/links"), 201)["url"]


def use_link(server, url, password=PASSWORD, **fields):
    """A browser that has set a password through this link."""
    browser = Visitor(server)
    answer = browser.submit(url, urlsplit(url).path, password=password, **fields)
    assert answer.url.path == "/", answer.text
    return browser


def sign_in(browser, email, password=PASSWORD, *, address=None):
    """`address` comes as from a reverse proxy on the server's own machine."""
    if address:
        browser.headers["X-Forwarded-For"] = address
    return browser.submit("/sign-in", "/sign-in", email=email, password=password)


def is_signed_in(browser):
    return browser.get("/account").url.path == "/account"


def works(caller):
    status = caller.get("/v1/whoami").status_code
    assert status in (200, 401)
    return status == 200
