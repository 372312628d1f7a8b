"""Holding a specimen to the record of what it once answered."""

import json

import msgspec

from askonce.client.audit import verify_export
from askonce.protocol.receipts import KeySet
from tests.ops.support import opened
from tests.support.pages import Visitor
from tests.support.server import OPTIONS, Caller, data, refusal

KEY_SET_PATH = "/.well-known/actionbox-receipt-keys.json"
PASSWORD = "a long phrase for the specimen"
GATE = {"title": "Deploy", "options": OPTIONS, "gate": {"key": "deploy-1"}, "subject": {"digest": "sha256:0"}}
# The upgrade adds this to an approval that could have run finished work again.
WITHDRAWN = "action.approval_withdrawn"
GATE_KEY = {"Idempotency-Key": "deploy-1", "Idempotency-Key-TTL": str(90 * 24 * 3600)}


def check(folder, variables, record):
    """The database answers as it did, and its secrets work."""
    with opened(folder, variables, record["made_at_ms"]) as server:
        source, admin = Caller(server.url, record["source"]), Caller(server.url, record["admin"])
        data(admin.post("/v1/admin/resume", key="resume"))
        for path, answer in record["answers"].items():
            now = admin.get(path).json()
            if path.endswith("/events"):
                now["data"] = [event for event in now["data"] if event["type"] != WITHDRAWN]
            assert within(now, answer) == answer, path
        assert within(audit(admin), record["audit"]) == record["audit"]

        keys = msgspec.json.decode(admin.get(KEY_SET_PATH).content, type=KeySet)
        assert verify_export(admin.get("/v1/admin/audit").content.splitlines(), keys).faults == []

        replayed = data(source.post("/v1/actions", GATE, headers=GATE_KEY), 201)
        assert within(replayed, record["gate"]) == record["gate"] | {"idempotent_replay": True}
        assert refusal(source.claim(record["gate"], "another-worker")) == (409, "ALREADY_CLAIMED")
        sealed = data(admin.post("/v1/admin/sources", {"name": "sealed"}, key="sealed"), 201)
        assert sealed["live_key"] == record["sealed_live_key"]
        assert data(Caller(server.url, record["test_key"]).get("/v1/whoami"))["environment"] == "test"
        assert sign_in(server, record["reviewer_email"], PASSWORD)
        with browser(server) as visitor:
            assert "invited as an admin" in visitor.get(f"/invite/{record['invite']}").text


def audit(admin):
    """The export, less the entries that a restore or the upgrade adds, and the kinds that 0.1.0 left out."""
    entries = map(json.loads, admin.get("/v1/admin/audit").content.splitlines())
    added = ("database.", "chain.", WITHDRAWN, "action.created", "action.updated")
    return [entry for entry in entries if not entry["type"].startswith(added)]


def browser(server):
    """The public URL is HTTPS, so cookies are marked secure. This sends them over plain HTTP too."""

    def unmark(_response):
        for cookie in visitor.cookies.jar:
            cookie.secure = False

    visitor = Visitor(server)
    visitor.event_hooks = {"response": [unmark]}
    return visitor


def sign_in(server, email, password):
    """Whether that lets the person in."""
    with browser(server) as visitor:
        visitor.submit("/sign-in", "/sign-in", email=email, password=password)
        return visitor.get("/account").url.path == "/account"


def within(now, then):
    """`now` without the fields that `then` lacks: a later version may add fields."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {name: within(value, then[name]) for name, value in now.items() if name in then}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(within, now, then))
    return now
