"""Servers of two versions on one database, and documents that one version stored and another reads."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from msgspec import inspect

from askonce.db import Database
from askonce.protocol.content import Content
from askonce.protocol.responses import Event
from askonce.protocol.sources import SourcePolicy
from askonce.server.core import schema
from askonce.server.embedded import EmbeddedServer
from askonce.server.features.actions.rules.state import ActionRecord
from askonce.server.features.runs.rules import RunRecord
from askonce.server.features.watches.rules.state import WatchRecord
from askonce.server.maintenance import catalog
from tests.ops.support import opened
from tests.support import released
from tests.support.pages import Visitor, text_of
from tests.support.programs import eventually
from tests.support.receiver import Receiver
from tests.support.server import ServerProcess, data, http, message, new_person, new_source, refusal

SHAPES = Path(__file__).with_name("stored_fields.json")
STORED = (WatchRecord, RunRecord, ActionRecord, Content, Event, SourcePolicy)
# Every worker of 0.1.0 is at work all the time, and its clock jumps once the schema is no longer its own.
EAGER = """
from askonce.cli import main
from askonce.db.connection import Connection
from askonce.server.workers import outbox, purge
purge._IDLE_SECONDS = purge._BETWEEN_SWEEPS_SECONDS = outbox._IDLE_SECONDS = 0.05
clock = Connection.send_for_now_ms
def ahead(db):
    now_ms = clock(db)()
    return lambda: now_ms + 400 * 86_400_000 * __import__("os").path.exists("upgraded")
Connection.send_for_now_ms = ahead
main()
"""


def everything(database_url):
    with closing(Database(database_url)) as database:
        return database.read(
            lambda db: {
                one.name: sorted(db.execute(f"SELECT * FROM {one.name}"), key=repr)
                for one in catalog.tables()
            }
        )


def test_each_migration_is_named_for_the_version_that_it_makes():
    numbers = sorted(
        int(path.name[:4]) for path in Path(schema.__file__).with_name("migrations").glob("[0-9]*")
    )
    assert numbers == list(range(1, len(schema.migrations()) + 1))


def test_a_server_stops_writing_and_says_why_once_the_schema_is_newer(database_url, tmp_path, monkeypatch):
    variables = {"ASKONCE_DATABASE_URL": database_url}
    with EmbeddedServer(tmp_path, variables) as old:
        source, admin = new_source(old), new_person(old, is_admin=True)
        action, visitor = source.ask(expires_in=60), Visitor(old, admin)
        later = [*schema.migrations(), "ALTER TABLE idempotency_keys RENAME COLUMN data TO body"]
        with monkeypatch.context() as patch:
            patch.setattr(schema, "migrations", lambda: later)
            with EmbeddedServer(tmp_path, variables):
                pass
        before = everything(database_url)

        old.advance_clock(61, run_timers=False)
        for answer in (
            source.create(key="a-key"),
            source.act(action, "cancel"),
            admin.post("/v1/admin/sources", {"name": "new"}, key="a-key"),
            http().get(f"{old.url}/ready"),
        ):
            assert refusal(answer) == (503, "UNAVAILABLE")
            assert f"schema version {len(later)}" in message(answer)
            assert "upgrade it too" in message(answer)
        assert source.read(action)["status"] == "open"
        with closing(visitor):
            assert "upgrade it too" in text_of(visitor.submit("/admin/sources", "/admin/sources", name="new"))
    assert everything(database_url) == before


def test_a_running_0_1_0_changes_nothing_after_the_upgrade(database_url, tmp_path):
    variables = {"ASKONCE_DATABASE_URL": database_url, "ASKONCE_CALLBACK_ALLOW": "127.0.0.1"}
    old = ServerProcess(
        tmp_path / "data", program=(*released.python(), "-c", EAGER), ASKONCE_RETENTION_DAYS="1", **variables
    )
    with old, Receiver(*[500] * 99) as receiver:
        source, admin = old.source(), old.person("--admin")
        question = source.ask(key="asked", dedupe_key="disk", expires_in=3600, reviewer_emails=[admin.email])
        data(source.act(source.ask(), "cancel"))
        data(source.act(source.ask(callback_url=receiver.url), "cancel"))
        eventually(lambda: data(admin.get("/v1/admin/deliveries"))[0]["detail"])

        # The upgrade comes in the middle of its writes, and keeps each that it has acknowledged.
        def keep_asking(number):
            asked = []
            while (answer := source.create(key=f"{number}-{len(asked)}", requested_by="carol")).is_success:
                asked.append(data(answer))
            return asked

        with ThreadPoolExecutor(4) as pool:
            askers = pool.map(keep_asking, range(4))
            eventually(lambda: len(data(source.get("/v1/source/actions"))) > 10)
            with opened(tmp_path / "data", variables) as new:
                acknowledged = [action for asked in askers for action in asked]
                assert all(source.at(new.url).read(action) for action in acknowledged)
        before = everything(database_url)
        assert len([row for row in before["action_people"] if row[2] == "carol"]) == len(acknowledged)

        (tmp_path / "upgraded").touch()
        for answer in (
            source.create(dedupe_key="disk"),
            source.act(question, "cancel"),
            admin.decide(question, "approve"),
            admin.request("PATCH", f"/v1/admin/sources/{source.id}", {"name": "renamed"}, key="k"),
        ):
            assert answer.is_server_error
        tried = ("overdue Actions could not", "in purge", "in apply_retention", "in round")
        eventually(lambda: all(sign in old.log.read_text() for sign in tried))
    assert everything(database_url) == before


def test_a_reply_that_lacks_todays_fields_is_still_replayed_and_read(server, source):
    action = source.ask(key="earlier")
    earlier = {name: value for name, value in action.items() if name not in ("priority", "idempotent_replay")}
    sql = "UPDATE idempotency_keys SET data = ? WHERE subject_id = ?"
    server.service.database.transact(lambda tx: tx.execute(sql, json.dumps(earlier).encode(), action["id"]))
    assert source.ask(key="earlier") == earlier | {"idempotent_replay": True}
    assert data(source.get("/v1/source/asked", idempotency_key="earlier")) == earlier


def stored_fields():
    """Each field of each stored document, and whether a document without it fails to decode."""
    found = {}

    def walk(kind):
        if isinstance(kind, inspect.StructType):
            found.update({f"{kind.cls.__name__}.{one.encode_name}": one.required for one in kind.fields})
            inner = [one.type for one in kind.fields]
        else:
            inner = [
                *getattr(kind, "types", ()),
                *(getattr(kind, name, None) for name in ("type", "item_type", "value_type")),
            ]
        for one in filter(None, inner):
            walk(one)

    for kind in inspect.multi_type_info(STORED):
        walk(kind)
    return found


def test_a_new_stored_field_has_a_default_and_a_migration():
    """Earlier documents lack it. Without a migration, an earlier server would go on, and erase it."""
    noted, now = json.loads(SHAPES.read_text()), stored_fields()
    kinds = {name.partition(".")[0] for name in noted["fields"]}
    required = {name for name, is_required in now.items() if is_required and name.partition(".")[0] in kinds}
    assert {name for name in required if not noted["fields"].get(name)} == set(), "Give these a default."
    assert noted["fields"].keys() <= now.keys(), "Stored documents still have these."
    if now.keys() != noted["fields"].keys():
        assert len(schema.migrations()) > noted["schema"], "Add a migration, if only an empty one."
        pytest.fail(f"Note the new fields: python -m {__spec__.name}")


if __name__ == "__main__":
    noted = {"schema": len(schema.migrations()), "fields": dict(sorted(stored_fields().items()))}
    SHAPES.write_text(json.dumps(noted, indent=1) + "\n")
