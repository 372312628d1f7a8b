"""A small database with every kind of row, and a record of what it must go on answering.

`python -m tests.ops.specimen` keeps one for this version in `databases/`. Once a version is released, its
files there are never made again: every later version has to open them.
"""

import json
import re
import time
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import AsyncMock, patch

from askonce.protocol.admin import AddToken
from askonce.protocol.errors import Refusal
from askonce.protocol.receipts import KEY_SET_PATH
from askonce.server.embedded import EmbeddedServer
from askonce.server.maintenance.backups import back_up
from askonce.server.operations import sessions, tokens
from askonce.server.operations.status import VERSION
from askonce.server.settings import Settings
from askonce.server.store import admin_log, catalog, schema, sources
from askonce.server.workers import outbox
from chaos.history import History
from chaos.network import receiver
from tests.support.programs import eventually
from tests.support.server import OPTIONS, Caller, data, new_person, new_source, refusal, unique

KEPT = Path(__file__).with_name("databases")
PASSWORD = "a long phrase for the specimen"
SETTINGS = {"ASKONCE_PUBLIC_URL": "https://ask.example.com", "ASKONCE_CALLBACK_ALLOW": "127.0.0.1"}
GATE = {"title": "Deploy", "options": OPTIONS, "gate": {"key": "deploy-1"}, "subject": {"digest": "sha256:0"}}
_GATE_KEY = {"Idempotency-Key": "deploy-1", "Idempotency-Key-TTL": str(90 * 24 * 3600)}


@contextmanager
def opened(folder, variables, at_ms=None):
    """A server that sends nothing, since the specimen's receivers are gone. Its clock starts at `at_ms`."""
    server = EmbeddedServer(folder, SETTINGS | variables)
    if at_ms:
        server.service.database.clock_offset_ms = at_ms - int(time.time() * 1000)
    with patch.object(outbox, "run", AsyncMock()), server:
        yield server


def make(folder, variables):
    """Fill a new database, and return the record."""
    with EmbeddedServer(folder, SETTINGS | variables) as server:
        source, admin, reviewer = new_source(server), new_person(server, is_admin=True), new_person(server)
        with receiver(History(), source.webhook_secret) as receiver_url:
            _deliver(source, admin, reviewer, receiver_url)
    with opened(folder, variables) as server:
        source, admin, reviewer = (caller.at(server.url) for caller in (source, admin, reviewer))
        source.test = source.test.at(server.url)
        record = _ask(server, source, admin, reviewer, receiver_url) | _manage(
            server, source, admin, reviewer
        )
        record["answers"] = {path: admin.get(path).json() for path in _paths(source, admin, reviewer)}
        record["audit"] = _audit(admin)
        tables = catalog.tables()
        read = server.service.database.read
        empty = [
            one.name for one in tables if not read(lambda db, t=one: db.execute(f"SELECT 1 FROM {t.name}"))
        ]
        assert not empty, f"The specimen needs a row in {empty}: add one in {__file__}."
        assert not [path for path, answer in record["answers"].items() if "error" in answer]
        made_at_ms = read(lambda db: db.now_ms())
    return record | {"made_at_ms": made_at_ms, "migrations": migration_hashes()}


def check(folder, variables, record):
    """The database answers as it did, its secrets work, and it goes on from where it was."""
    with opened(folder, variables, record["made_at_ms"]) as server:
        source, admin, reviewer = (
            Caller(server.url, record[name]) for name in ("source", "admin", "reviewer")
        )
        for path, answer in record["answers"].items():
            assert _within(admin.get(path).json(), answer) == answer, path
        assert _within(_audit(admin), record["audit"]) == record["audit"]

        replayed = data(source.post("/v1/actions", GATE, headers=_GATE_KEY), 201)
        assert _within(replayed, record["gate"]) == record["gate"] | {"idempotent_replay": True}
        assert refusal(source.claim(record["gate"], "another-worker")) == (409, "ALREADY_CLAIMED")
        sealed = data(admin.post("/v1/admin/sources", {"name": "sealed"}, key="sealed"), 201)
        assert sealed["live_key"] == record["sealed_live_key"]
        assert data(Caller(server.url, record["test_key"]).get("/v1/whoami"))["environment"] == "test"
        assert server.operate(_sign_in, record["reviewer_email"], PASSWORD).secret
        assert server.operate(sessions.read_invite, record["invite"]).person.is_admin
        signing = server.service.database.read(
            lambda db: sources.webhook_secrets(
                db, server.service.vault, record["gate"]["source_id"], db.now_ms()
            )
        )
        assert record["webhook_secret"] in signing

        merged = source.ask(dedupe_key="disk", title="Disk at 95%")
        assert (merged["id"], merged["occurrence_count"]) == (record["merged_id"], 4)
        decided = data(reviewer.decide(record["half_voted"], "approve"))
        assert decided["status"] == "resolved"
        assert decided["receipt"]


def migration_hashes():
    statements = (re.sub(r"--.*|\s+", "", script) for script in schema.migrations())
    return [sha256(text.encode()).hexdigest()[:16] for text in statements]


def _deliver(source, admin, reviewer, receiver_url):
    """A webhook and a notification that arrived, and a test message that failed."""
    url = receiver_url.replace("http", "json")
    _as_admin(admin, "PUT", "/v1/admin/personal-services", {"allowed": ["slack"]})
    _as_admin(admin, "POST", "/v1/admin/destinations", {"url": url, "source_id": source.id})
    refusing = _as_admin(admin, "POST", "/v1/admin/destinations", {"url": f"{url}?method=put"})
    _as_admin(admin, "POST", f"/v1/admin/destinations/{refusing['id']}/test")
    eventually(lambda: data(admin.get("/v1/admin/deliveries", status="failed")))
    _as_admin(admin, "DELETE", f"/v1/admin/destinations/{refusing['id']}")
    action = source.ask(callback_url=receiver_url)
    eventually(lambda: data(admin.get("/v1/admin/deliveries", status="sent")))
    data(reviewer.decide(action, "reject", reason="Not on a Friday"))
    eventually(lambda: not data(admin.get("/v1/admin/deliveries", status="pending")))


def _ask(server, source, admin, reviewer, receiver_url):
    source.test.ask(title="In the test environment")
    source.ask(
        title="Zürich 東京 🚀 'quoted' \\ \"too\"", description="a\r\nb", metadata={"n": 1.5, "x": None}
    )
    source.ask(interaction={"type": "text", "label": "Why?"}, priority="urgent", expires_in=7 * 24 * 3600)
    source.ask(visibility="restricted", reviewer_emails=[admin.email], requested_by=reviewer.email)
    data(source.act(source.ask(callback_url=receiver_url), "cancel", reason="Overtaken"))
    data(source.act(source.ask(), "resolve"))
    for title in ("Disk at 90%", "Disk at 95%", "Disk at 95%"):
        merged = source.ask(dedupe_key="disk", title=title)
    half_voted = source.ask(reviewer_emails=[admin.email, reviewer.email], approval_policy={"mode": "all"})
    data(admin.decide(half_voted, "approve"))

    gate = data(source.post("/v1/actions", GATE, headers=_GATE_KEY))
    running, unknown = source.ask(), source.ask()
    for action, seconds in ((gate, 60), (running, 24 * 3600), (unknown, 1)):
        data(reviewer.decide(action, "approve"))
        data(source.claim(action, lease_seconds=seconds))
    data(source.report(gate, worker_id="worker-1", duration_ms=1200))
    source.ask(expires_in=1)
    server.advance_clock(2)
    return {"gate": gate, "merged_id": merged["id"], "half_voted": half_voted}


def _manage(server, source, admin, reviewer):
    _as_admin(admin, "POST", "/v1/admin/receipt-keys")
    _as_admin(admin, "POST", f"/v1/admin/sources/{source.id}/keys", {"environment": "live"})
    _as_admin(admin, "POST", f"/v1/admin/sources/{source.id}/webhook-secrets")
    _as_admin(admin, "PATCH", f"/v1/admin/users/{new_person(server).id}", {"is_active": False})
    server.operate(sessions.accept_invite, reviewer.invite_url.rpartition("/")[2], PASSWORD)
    server.operate(tokens.add_for, reviewer.id, AddToken("laptop", expires_in=3600))
    with suppress(Refusal):
        server.operate(_sign_in, reviewer.email, "a wrong guess")
    sealed = data(admin.post("/v1/admin/sources", {"name": "sealed"}, key="sealed"))
    return {
        "source": source.secret,
        "test_key": source.test.secret,
        "webhook_secret": source.webhook_secret,
        "admin": admin.secret,
        "invite": admin.invite_url.rpartition("/")[2],
        "reviewer": reviewer.secret,
        "reviewer_email": reviewer.email,
        "sealed_live_key": sealed["live_key"],
    }


def _paths(source, admin, reviewer):
    yield from ("/v1/me/actions", "/v1/me/actions?environment=test", "/v1/me/actions?search=disk")
    yield from (f"/v1/actions/{action['id']}/events" for action in data(admin.get("/v1/me/actions")))
    for listed in ("sources", "users", f"users/{reviewer.id}/tokens", "destinations", "deliveries"):
        yield f"/v1/admin/{listed}"
    yield from ("/v1/admin/personal-services", KEY_SET_PATH)


def _audit(admin):
    entries = map(json.loads, admin.get("/v1/admin/audit").content.splitlines())
    return [entry for entry in entries if entry["type"] != admin_log.RESTORED]


def _as_admin(admin, method, path, body=None):
    return data(admin.request(method, path, body, key=unique("key")))


def _sign_in(context, email, password):
    return sessions.sign_in(context, email, password, address="127.0.0.1", browser_mark="")


def _within(now, then):
    """`now` without the fields that `then` lacks: a later version may add fields."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {name: _within(value, then[name]) for name, value in now.items() if name in then}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(_within, now, then))
    return now


if __name__ == "__main__":
    KEPT.mkdir(exist_ok=True)
    backup = KEPT / f"{VERSION}.backup"
    with TemporaryDirectory() as scratch:
        made = make(Path(scratch), {})
        backup.unlink(missing_ok=True)
        back_up(Settings.load({"ASKONCE_DATA": scratch}), backup, lambda *_: None)
    backup.chmod(0o644)
    backup.with_suffix(".json").write_text(json.dumps(made) + "\n")
    print(f"Kept {backup} and its record.")
