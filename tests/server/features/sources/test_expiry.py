"""Keys and tokens that expire, and their last use."""

from datetime import datetime, timedelta

from askonce.server.embedded import EmbeddedServer
from tests.server.features.accounts.test_commands import Operator
from tests.support.accounts import DAY, works, write
from tests.support.pages import Visitor, text_of
from tests.support.programs import eventually
from tests.support.server import Caller, data, message, new_person, new_source, unique


def live_keys(admin, source_id):
    return [key for key in data(admin.get(f"/v1/admin/sources/{source_id}"))["keys"] if key["kind"] == "live"]


def lifetime(key):
    made, end = key["created_at"], key["expires_at"]
    return end and datetime.fromisoformat(end) - datetime.fromisoformat(made)


def expiring(admin, owner_id):
    return [one["kind"] for one in data(admin.get("/v1/admin/expiring")) if one["owner_id"] == owner_id]


def test_a_key_is_warned_of_then_says_that_it_expired_and_stays_so(server, admin, caplog):
    name = unique("source")
    added = data(write(admin, "POST", "sources", {"name": name, "keys_expire_in": 90 * DAY}))
    source = Caller(server.url, added["live_key"])
    server.advance_clock(75 * DAY)
    assert expiring(admin, added["id"]) == []
    server.advance_clock(2 * DAY)
    assert eventually(lambda: expiring(admin, added["id"])) == ["live", "test"]
    assert eventually(lambda: f"The live key of {name}" in caplog.text)
    browser = Visitor(server, admin)
    assert f"The live key of {name} expires" in text_of(browser.get("/admin/sources"))
    assert "Rotate it under Admin, Sources" in text_of(browser.get("/account"))
    assert "expires soon" in text_of(browser.get(f"/admin/sources/{added['id']}"))
    assert name in Operator(server).says("list-expiring")
    assert works(source)

    server.advance_clock(14 * DAY)
    for refused in (source.create(), source.get("/v1/whoami")):
        assert (refused.status_code, refused.json()["error"]["details"]) == (401, {"cause": "expired"})
        assert "This key expired at" in message(refused)
    marked = "SELECT 1 FROM credentials WHERE source_id = ? AND state = 'expired'"
    assert eventually(lambda: server.service.database.read(lambda db: db.execute(marked, added["id"])))
    server.advance_clock(-30 * DAY)
    assert (works(source), live_keys(admin, added["id"])) == (False, [])
    server.advance_clock(30 * DAY)


def test_a_rotation_keeps_the_lifetime_unless_told_and_ends_the_warning(server, admin, source):
    def rotate(**fields):
        browser, path = Visitor(server, admin), f"/admin/sources/{source.id}"
        assert "New live key" in text_of(browser.fill(path, f"{path}/rotate", **fields))
        return lifetime(live_keys(admin, source.id)[0])

    assert rotate() is None
    assert rotate(expires_in=30 * DAY) == timedelta(30)
    server.advance_clock(25 * DAY)
    assert eventually(lambda: expiring(admin, source.id))
    assert rotate() == timedelta(30)
    assert [key["state"] for key in live_keys(admin, source.id)] == ["current", "replaced"]
    assert expiring(admin, source.id) == []
    assert rotate(expires_in="never") is None
    for options, days in ((["--days", "3650"], timedelta(3650)), (["--no-expiry"], None)):
        Operator(server).says("rotate-key", source.id, *options)
        assert lifetime(live_keys(admin, source.id)[0]) == days


def test_an_expired_token_says_where_to_get_another(server, admin):
    body = {"email": unique("a") + "@example.com", "token_expires_in": 60}
    assert "needs `with_token`" in message(write(admin, "POST", "users", body))
    person = Caller(server.url, data(write(admin, "POST", "users", body | {"with_token": True}))["token"])
    assert works(person)
    server.advance_clock(61)
    assert "Make a new one under Account, Tokens" in message(person.get("/v1/me"))


def test_a_use_is_stored_behind_the_requests_and_when_the_server_stops(tmp_path, database_url):
    settings = {"ASKONCE_DATABASE_URL": database_url}
    with EmbeddedServer(tmp_path, settings) as server:
        admin, source = new_person(server, is_admin=True), new_source(server)
        source.ask()
    with EmbeddedServer(tmp_path, settings) as server:
        admin = admin.at(server.url)
        keys = data(admin.get(f"/v1/admin/sources/{source.id}"))["keys"]
        assert {key["kind"]: bool(key["last_used_at"]) for key in keys} == {"live": True, "test": False}
        server.advance_clock(1)
        assert eventually(lambda: data(admin.get("/v1/me/tokens"))[0]["last_used_at"])
        assert "last used" in text_of(Visitor(server, admin).get("/account/tokens"))


def test_an_auditor_who_decides_is_told_that_an_auditor_only_reads(server, source):
    refused = new_person(server, is_auditor=True).decide(source.ask(), "approve")
    assert (refused.status_code, message(refused).partition(".")[0]) == (403, "An auditor only reads")
