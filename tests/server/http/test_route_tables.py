"""Every route, tried by every kind of caller, and every write, tried with a key that is already spent.

Who is meant, and what is exempt, is stated here or in a feature's `access.py`, never read from the tables.
"""

import re
from fnmatch import fnmatch
from pathlib import Path
from runpy import run_path

import pytest

from askonce.server.embedded import EmbeddedServer
from tests.support.accounts import PASSWORD, update_user, write
from tests.support.pages import Visitor, hidden_fields, new_session
from tests.support.server import data, http, new_person, new_source, unique
from tests.support.tables import ADMIN, ANYONE, KEYS, PAGES, PEOPLE, ROUTES

# The first pattern that matches counts. A route that matches none fails the test.
API_IS_FOR = {
    "* /v1/admin/*": ADMIN,
    "GET /metrics": ADMIN,
    "* /v1/me": PEOPLE,
    "* /v1/me/*": PEOPLE,
    "GET /v1/actions/*": PEOPLE,
    "POST /v1/actions/*/decision": PEOPLE | {"test"},
    "POST /v1/actions/*/outcome": PEOPLE | KEYS,
    "GET /v1/whoami": PEOPLE | KEYS,
    "GET /v1/source/*": KEYS,
    "POST /v1/actions": KEYS,
    "PATCH /v1/actions/*": KEYS,
    "POST /v1/actions/*/resolve": KEYS,
    "POST /v1/actions/*/cancel": KEYS,
    "POST /v1/actions/*/execution": KEYS,
    "POST /v1/integrations/alertmanager": KEYS,
    "POST /mcp": KEYS,
    "GET /health": ANYONE,
    "GET /ready": ANYONE,
    "GET /openapi.json": ANYONE,
    "GET /.well-known/actionbox-receipt-keys.json": ANYONE,
}
PAGES_ARE_FOR = {
    "* /admin*": ADMIN,
    "* /sign-in*": ANYONE,
    "* /invite/*": ANYONE,
    "* /setup/*": ANYONE,
    "* *": PEOPLE,
}
# Besides reading whatever a reviewer can. Every other write must turn an auditor away.
AUDITORS_MAY = [
    *("* /sign-out", "* /account", "* /account/other-names", "* /account/sign-out-elsewhere"),
    *("* /account/tokens*", "* /account/notifications*", "* /v1/me/tokens*", "* /v1/me/destinations*"),
    *("* /v1/me/other-names", "GET /admin", "GET /admin/audit*", "GET /v1/admin/audit*"),
    *(f"GET /v1/admin/{what}" for what in ("users", "groups", "sources", "sources/*/rules")),
    *(f"GET /v1/admin/{what}" for what in ("users/{user_id}", "groups/{name}", "sources/{source_id}")),
]
OUTSIDE_THE_TABLE = ["POST /mcp", "GET /metrics", "GET /openapi.json"]
TAKE_NO_KEY = {
    "POST /v1/actions/{action_id}/execution",
    "POST /sign-in",
    "POST /invite/{secret}",
    "POST /setup/{secret}",
}

_BOUND = {"action_version": 1, "fingerprint": "sha256:" + "0" * 64}
_DESTINATION = {"url": "json://127.0.0.1:9/never-added"}
# Just enough for each write to get as far as its key.
BODIES = {
    "POST /v1/actions": {"title": "Ship?"},
    "PATCH /v1/actions/*": {"title": "Ship?"},
    "*/decision": _BOUND,
    "*/outcome": {"status": "success", **_BOUND},
    "*/alertmanager": {"groupKey": "g", "status": "firing", "alerts": [{"labels": {"alertname": "Down"}}]},
    "POST */destinations": _DESTINATION,
    "POST /account/notifications": _DESTINATION,
    "PUT */personal-services": {"allowed": []},
    "POST */sources": {"name": "n"},
    "POST */keys": {"environment": "live"},
    "POST /v1/admin/users": {"email": "a@example.com"},
    "POST /admin/people": {"email": "a@example.com"},
    "POST /admin/sources/*/rotate": {"secret": "live", "overlap_seconds": "0"},
    "POST /admin/sources/*": {"everyone": "on", "required_approvals": "1"},
    "POST /account": {"current_password": PASSWORD, "password": PASSWORD},
    "POST /actions/*": {"outcome": "success", **_BOUND},
    "* *": {},
}
for stated in map(run_path, sorted(map(str, Path(__file__).parents[1].glob("features/*/access.py")))):
    API_IS_FOR = stated.get("API_IS_FOR", {}) | API_IS_FOR
    PAGES_ARE_FOR = stated.get("PAGES_ARE_FOR", {}) | PAGES_ARE_FOR
    BODIES = stated.get("BODIES", {}) | BODIES
    TAKE_NO_KEY |= stated.get("TAKE_NO_KEY", set())
    AUDITORS_MAY += stated.get("AUDITORS_MAY", [])


def look_up(table, name):
    return next(value for pattern, value in table.items() if fnmatch(name, pattern))


def whom_it_is_for(table, name):
    if (meant := look_up(table, name)) is ANYONE:
        return meant
    only_reads = name.startswith("GET") and "reviewer" in meant and name != "GET /account/away"
    return meant | {"auditor"} if only_reads or any(fnmatch(name, one) for one in AUDITORS_MAY) else meant


def names(routes):
    return [f"{route.method} {route.path}" for route in routes]


def filled(name, **ids):
    method, path = name.split()
    return method, re.sub(r"{(\w+)}", lambda found: ids.get(found[1], "unknown"), path)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """No SQL differs by route, so one engine is enough."""
    with EmbeddedServer(tmp_path_factory.mktemp("data")) as server:
        yield server


@pytest.fixture
def secrets(server, admin, person, source):
    """Every kind of secret, by name."""
    gone, demoted = new_person(server, is_admin=True), new_person(server, is_admin=True)
    expired, revoked = new_source(server), new_source(server)
    auditor = new_person(server, is_auditor=True)
    found = {
        "live": source.secret,
        "test": source.test.secret,
        "reviewer": person.secret,
        "admin": admin.secret,
        "reviewer session": new_session(server, person)[1],
        "admin session": new_session(server, admin)[1],
        "auditor": auditor.secret,
        "auditor session": new_session(server, auditor)[1],
        "none": "",
        "made up": "ask_usr_" + "0" * 48,
        "admin's invite": admin.invite_url.rpartition("/")[2],
        "webhook secret": source.webhook_secret,
        "expired key": expired.secret,
        "revoked key": revoked.secret,
        "deactivated admin": gone.secret,
        "deactivated admin session": new_session(server, gone)[1],
        "demoted admin": demoted.secret,
        "demoted admin session": new_session(server, demoted)[1],
    }
    data(update_user(admin, gone, is_active=False))
    data(update_user(admin, demoted, is_admin=False))
    data(write(admin, "POST", f"sources/{expired.id}/keys", {"environment": "live", "overlap_seconds": 0}))
    key_id = data(admin.get(f"/v1/admin/sources/{revoked.id}"))["keys"][0]["id"]
    data(write(admin, "DELETE", f"sources/{revoked.id}/keys/{key_id}"))
    return found


def test_each_api_route_admits_exactly_the_callers_that_it_is_for(server, secrets):
    wrong = []
    for name in names(ROUTES) + OUTSIDE_THE_TABLE:
        (method, path), meant = filled(name), whom_it_is_for(API_IS_FOR, name)
        for kind, secret in secrets.items():
            # An admin's cookie rides along, and must count for nothing. With this query no operation runs.
            headers = {"Cookie": f"askonce_session={secrets['admin session']}"}
            headers |= {"Authorization": f"Bearer {secret}"} if secret else {}
            answer = http().request(method, f"{server.url}{path}?no_such_field=1", headers=headers)
            role = "reviewer" if kind == "demoted admin" else kind
            refused_with = (
                None
                if meant is ANYONE or role in meant
                else 403
                if role in {*KEYS, *PEOPLE, "auditor"}
                else 401
            )
            if answer.is_server_error or refused_with != {401: 401, 403: 403}.get(answer.status_code):
                wrong.append((name, kind, answer.status_code))
    assert wrong == []


def test_each_page_admits_exactly_the_callers_that_it_is_for(server, secrets):
    roles = {"reviewer session": "reviewer", "demoted admin session": "reviewer", "admin session": "admin"}
    roles["auditor session"] = "auditor"
    wrong = []
    for kind, secret in secrets.items():
        browser = Visitor(server)
        browser.cookies.set("askonce_session", secret, domain="127.0.0.1")
        browser.headers["Authorization"] = f"Bearer {secrets['admin']}"  # It must count for nothing.
        # A good CSRF token, so that only who calls is at issue. With no key, no signed-in form is acted on.
        form = {"_csrf": hidden_fields(browser.get("/account"))["_csrf"]}
        for name in names(PAGES):
            (method, path), meant = filled(name), whom_it_is_for(PAGES_ARE_FOR, name)
            answer = browser.request(method, path, data=form, follow_redirects=False)
            is_sent_away = answer.headers.get("location", "").startswith("/sign-in")
            got = "sign in" if is_sent_away else "forbidden" if answer.status_code == 403 else "admitted"
            is_meant = meant is ANYONE or roles.get(kind) in meant
            expected = "admitted" if is_meant else "forbidden" if kind in roles else "sign in"
            if answer.is_server_error or got != expected:
                wrong.append((name, kind, answer.status_code))
    assert wrong == []


def test_each_api_write_honours_a_key_and_an_admins_requires_one(server, admin, source):
    data(source.create(key="spent", title=unique("first use")))
    data(admin.post("/v1/admin/sources", {"name": unique("first use")}, key="spent"))
    writes = [name for name in names(ROUTES) if not name.startswith("GET") and name not in TAKE_NO_KEY]
    assert len(writes) > 20
    wrong = []
    for name in writes:
        meant, body = look_up(API_IS_FOR, name), look_up(BODIES, name)
        caller = admin if "admin" in meant else source
        reused = caller.request(*filled(name), body, key="spent")
        if "IDEMPOTENCY_KEY_REUSED" not in reused.text:
            wrong.append((name, reused.text))
        if meant == ADMIN and "IDEMPOTENCY_KEY_REQUIRED" not in caller.request(*filled(name), body).text:
            wrong.append((name, "runs with no key"))
    assert wrong == []


def test_each_signed_in_form_requires_and_honours_a_key(server, admin, source):
    browser, action = Visitor(server, admin), source.ask()
    spent = hidden_fields(browser.get("/account"))
    assert browser.post("/account/tokens", data=spent | {"label": "first use"}).status_code == 200
    forms = [name for name in names(PAGES) if name.startswith("POST") and name not in TAKE_NO_KEY]
    assert len(forms) > 10
    wrong = []
    for name in forms:
        _, path = filled(name, action_id=action["id"], source_id=source.id, user_id=admin.id)
        fields = spent | look_up(BODIES, name)
        without, reused = browser.post(path, data=fields | {"_key": ""}), browser.post(path, data=fields)
        if (without.status_code, reused.status_code) != (400, 409) or "already sent" not in reused.text:
            wrong.append((name, without.status_code, reused.status_code))
    assert wrong == []
