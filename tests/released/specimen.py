"""A small database with every kind of row, and a record of what it must go on answering.

At a release, `python -m tests.released.specimen` freezes one in a folder named after the version. The tests
of backup and move fill one with today's code.
"""

import gzip
import json
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from askonce import Client, StillOpen
from tests.ops.support import admin as askonce_admin
from tests.ops.support import opened, succeeds
from tests.released.record import GATE, GATE_KEY, KEY_SET_PATH, PASSWORD, audit, browser, sign_in
from tests.support.postgres import Postgres
from tests.support.programs import eventually
from tests.support.receiver import Receiver
from tests.support.server import OPTIONS, data, new_person, new_source, unique

DAY = 24 * 3600
# The first of January 2100. Until then nothing in a frozen database expires, not even during a migration,
# so the tests give the same result in any year.
FROZEN_AT_MS = 4_102_444_800_000
# Below the ports that the system hands out, so that it is free for the tests to listen on.
FROZEN_PORT = 18642


def make(folder, variables, *, at_ms=None, port=0):
    """Fill a new database, and return the record. Its receivers are at `port` on loopback."""
    started_ms = time.time_ns() // 1_000_000
    with Receiver(port=port) as receiver, opened(folder, variables, at_ms, sends=True) as server:
        source, admin, reviewer = new_source(server), new_person(server, is_admin=True), new_person(server)
        _deliver(source, admin, reviewer, receiver)
        record = _ask(source, admin, reviewer) | _manage(server, source, admin, reviewer)
        record["gates"] = _gate(server, source, reviewer)
        record["replays"] = _use_keys(source, admin, reviewer)
        server.advance_clock(2)
        record |= _leave_pending(source, admin, reviewer, receiver)
    made_at_ms = (at_ms or started_ms) + (time.time_ns() // 1_000_000 - started_ms) + 2000
    with opened(folder, variables, made_at_ms) as server:
        admin = admin.at(server.url)
        record["answers"] = {path: admin.get(path).json() for path in _paths(admin, reviewer)}
        record["audit"] = audit(admin)
    assert not [path for path, answer in record["answers"].items() if "error" in answer]
    assert record["audit"]
    return record | {"made_at_ms": made_at_ms, "port": receiver.port}


def _deliver(source, admin, reviewer, receiver):
    """A webhook and a notification that arrived, and a test message that failed."""
    _as_admin(admin, "PUT", "/v1/admin/personal-services", {"allowed": ["slack"]})
    destination = _add_destination(admin, source, receiver)
    receiver.answers = [500]
    _as_admin(admin, "POST", f"/v1/admin/destinations/{destination['id']}/test")
    eventually(lambda: _deliveries(admin, "failed"))
    action = source.ask(title="Rejected", callback_url=f"{receiver.url}/arrived")
    eventually(lambda: _deliveries(admin, "sent"))
    data(reviewer.decide(action, "reject", reason="Not on a Friday"))
    eventually(lambda: not _deliveries(admin, "pending"))
    _as_admin(admin, "DELETE", f"/v1/admin/destinations/{destination['id']}")


def _ask(source, admin, reviewer):
    source.test.ask(title="In the test environment")
    source.ask(
        title="Zürich 東京 🚀 'quoted' \\ \"too\"", description="a\r\nb", metadata={"n": 1.5, "x": None}
    )
    source.ask(interaction={"type": "text", "label": "Why?"}, priority="urgent", expires_in=7 * DAY)
    source.ask(visibility="restricted", reviewer_emails=[admin.email], requested_by=reviewer.email)
    source.ask(title="Expired", expires_in=1)
    source.ask(title="Large", description="A long plan. " * 1000, key="large")
    data(source.act(source.ask(title="Closed by its Source"), "resolve"))
    for percent in (90, 95, 95):
        context = [{"type": "logs", "content": f"/var is {percent}% full"}]
        merged = source.ask(dedupe_key="disk", title=f"Disk at {percent}%", context=context)
    half_voted = source.ask(reviewer_emails=[admin.email, reviewer.email], approval_policy={"mode": "all"})
    data(admin.decide(half_voted, "approve"))

    gate = data(source.post("/v1/actions", GATE, headers=GATE_KEY))
    approved = source.ask(title="Approved", subject={"refund": 4200})
    for action in (gate, approved):
        data(reviewer.decide(action, "approve"))
    data(source.claim(gate))
    data(source.report(gate, worker_id="worker-1", duration_ms=1200))
    return {"gate": gate, "approved": approved, "merged_id": merged["id"], "half_voted": half_voted}


def _gate(server, source, reviewer):
    """A gate in each state, as the SDK and the command leave them. Gives each key's last Action."""
    asked = {}

    def ask(key, answer=None, **fields):
        with suppress(StillOpen), client.gate(f"Gate {key}", key=key, timeout=0, on_wait=keep, **fields):
            raise AssertionError("Nobody has approved it.")
        asked[key] = source.read(asked.pop(None))
        if answer:
            data(reviewer.decide(asked[key], answer))
        return asked[key]

    def keep(action):
        asked[None] = {"id": action.id}

    def run(key, *, fails=False, **fields):
        ask(key, "approve", **fields)
        with suppress(ZeroDivisionError), client.gate(f"Gate {key}", key=key, **fields) as approval:
            asked[key]["downstream_key"] = approval.downstream_key
            if fails:
                raise ZeroDivisionError
        return approval.downstream_key

    with Client(server.url, source.secret) as client:
        ask("open")
        ask("approved", "approve")
        ask("rejected", "reject")
        data(source.claim(ask("running", "approve"), lease_seconds=DAY))
        data(source.claim(ask("unknown", "approve"), lease_seconds=1))
        ask("superseded", dedupe_key="production")
        run("superseding", dedupe_key="production")
        run("finished")
        run("failed", fails=True)
        run("finished-at-second-attempt", fails=True)
        run("finished-at-second-attempt", attempt=2)
        downstream_key = run("approved-at-second-attempt", fails=True)
        ask("approved-at-second-attempt", "approve", attempt=2)["downstream_key"] = downstream_key
        run("asked-twice")

    # The same gate over plain HTTP, with an idempotency key of the caller's own.
    body = {"title": "Gate asked-twice", "options": OPTIONS, "gate": {"key": "asked-twice"}}
    if (again := source.post("/v1/actions", body, key="asked-twice")).status_code == 201:
        data(reviewer.decide(data(again), "approve"))

    command = ["gate", "Gate command", "--key", "command", "--timeout", "0", "--json", "--", "true"]
    program = ["env", f"ASKONCE_URL={server.url}", f"ASKONCE_KEY={source.secret}", sys.executable]
    waited = subprocess.run([*program, "-m", "askonce", *command], capture_output=True)
    asked["command"] = json.loads(waited.stdout)["action"]
    data(reviewer.decide(asked["command"], "approve"))
    subprocess.run([*program, "-m", "askonce", *command], capture_output=True, check=True)
    return asked


def _use_keys(source, admin, reviewer):
    """Keyed requests of every kind, each with its first response. Their Actions have changed since."""
    replays = []

    def send(name, method, path, body):
        caller = {"source": source, "admin": admin, "reviewer": reviewer}[name]
        response = caller.request(method, path, body, key=(key := unique("key")))
        request = {"method": method, "path": path, "body": body, "key": key}
        replays.append({"caller": name, "request": request, "status": response.status_code})
        replays[-1]["data"] = data(response)
        return data(response)

    question = {"title": "Keyed", "options": OPTIONS, "dedupe_key": "keyed", "subject": {"build": 1}}
    path = f"/v1/actions/{send('source', 'POST', '/v1/actions', question)['id']}"
    send("source", "POST", "/v1/actions", question)
    send("source", "POST", "/v1/actions", question | {"subject": {"build": 2}})
    action = send("source", "PATCH", path, {"description": "Edited", "metadata": {"job": 7}})
    seen = {name: action[name] for name in ("action_version", "fingerprint")}
    send("reviewer", "POST", f"{path}/decision", seen | {"option_id": "approve"})
    send("source", "POST", f"{path}/outcome", seen | {"status": "success"})
    unwanted = source.ask(title="Cancelled")
    send("source", "POST", f"/v1/actions/{unwanted['id']}/cancel", {"reason": "Overtaken"})
    send("admin", "POST", "/v1/admin/users", {"email": "invited@example.com"})
    send("admin", "POST", f"/v1/admin/sources/{source.id}/keys", {"environment": "live"})
    send("admin", "POST", f"/v1/admin/sources/{source.id}/webhook-secrets", {})
    return replays


def _manage(server, source, admin, reviewer):
    _as_admin(admin, "POST", "/v1/admin/receipt-keys")
    leaver = new_person(server)
    _as_admin(admin, "PATCH", f"/v1/admin/users/{leaver.id}", {"is_active": False})
    invite = f"/invite/{reviewer.invite_url.rpartition('/')[2]}"
    with browser(server) as visitor:
        visitor.submit(invite, invite, password=PASSWORD).raise_for_status()
        cookies = dict(visitor.cookies)
    assert not sign_in(server, reviewer.email, "a wrong guess")
    sealed = data(admin.post("/v1/admin/sources", {"name": "sealed"}, key="sealed"))
    return {
        "source": source.secret,
        "test_key": source.test.secret,
        "webhook_secret": source.webhook_secret,
        "admin": admin.secret,
        "invite": admin.invite_url.rpartition("/")[2],
        "reviewer": reviewer.secret,
        "reviewer_email": reviewer.email,
        "cookies": cookies,
        "leaver": leaver.secret,
        "sealed_live_key": sealed["live_key"],
    }


def _leave_pending(source, admin, reviewer, receiver):
    """A webhook and a notification whose receiver is down."""
    receiver.answers = [503] * 100
    closed = source.ask(title="Called back late", callback_url=f"{receiver.url}/late")
    data(reviewer.decide(closed, "approve"))
    _add_destination(admin, source, receiver)
    untold = source.ask(title="Told late")
    eventually(lambda: sum(bool(one["detail"]) for one in _deliveries(admin, "pending")) == 2)
    return {"called_back_id": closed["id"], "untold_id": untold["id"]}


def _paths(admin, reviewer):
    yield from ("/v1/me/actions", "/v1/me/actions?environment=test", "/v1/me/actions?search=disk")
    yield from (f"/v1/me/actions?execution={state}" for state in ("running", "outcome_unknown"))
    yield from (f"/v1/actions/{action['id']}/events" for action in data(admin.get("/v1/me/actions")))
    for listed in ("sources", "users", f"users/{reviewer.id}/tokens", "destinations", "deliveries"):
        yield f"/v1/admin/{listed}"
    yield from ("/v1/admin/personal-services", KEY_SET_PATH)


def _add_destination(admin, source, receiver):
    body = {"url": f"json://{receiver.address}/told", "source_id": source.id}
    return _as_admin(admin, "POST", "/v1/admin/destinations", body)


def _deliveries(admin, status):
    return data(admin.get("/v1/admin/deliveries", status=status))


def _as_admin(admin, method, path, body=None):
    return data(admin.request(method, path, body, key=unique("key")))


def _empty_tables(folder):
    with closing(sqlite3.connect(folder / "askonce.db")) as db:
        names = [name for (name,) in db.execute("SELECT name FROM sqlite_schema WHERE type = 'table'")]
        return [name for name in names if not db.execute(f"SELECT 1 FROM {name}").fetchone()]


def _on_sqlite(scratch):
    """The backup is of the same database, so they share a record."""
    record = make(scratch, {}, at_ms=FROZEN_AT_MS, port=FROZEN_PORT)
    assert not (empty := _empty_tables(scratch)), f"Add a row to {empty}, in {__file__}."
    with patch.object(time, "time_ns", lambda: record["made_at_ms"] * 1_000_000):
        succeeds(askonce_admin("backup", scratch / "backup", ASKONCE_DATA=scratch))
    with closing(sqlite3.connect(scratch / "askonce.db")) as db:
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return {
        "sqlite.db": (scratch / "askonce.db").read_bytes(),
        "sqlite.backup": (scratch / "backup").read_bytes(),
        "sqlite.json": json.dumps(record).encode(),
    }


def _on_postgresql(scratch):
    with Postgres() as postgres:
        url = postgres.new_database()
        record = make(scratch, {"ASKONCE_DATABASE_URL": url}, at_ms=FROZEN_AT_MS, port=FROZEN_PORT)
        dump = subprocess.check_output([postgres.bin / "pg_dump", "--no-owner", url])
    # Older releases of psql do not know these two commands.
    lines = [line for line in dump.splitlines(True) if not line.startswith((b"\\restrict", b"\\unrestrict"))]
    return {"postgresql.sql": b"".join(lines), "postgresql.json": json.dumps(record).encode()}


if __name__ == "__main__":
    kept = Path(__file__).with_name(version("askonce"))
    if kept.exists():
        sys.exit(f"{kept} is released, and is never made again.")
    with TemporaryDirectory() as folder:
        files = _on_sqlite(Path(folder)) | _on_postgresql(Path(folder))
        kept.mkdir()
        shutil.copy(Path(folder, "secret.key"), kept)
    for name, content in files.items():
        (kept / f"{name}.gz").write_bytes(gzip.compress(content))
    print(f"Kept {kept}. Add its files and migrations to SHA256SUMS.")
