"""Filling a database quickly, through the server's own rules and store but without HTTP."""

import random
import uuid
from contextlib import closing

import msgspec

from askonce.db import Database
from askonce.protocol.decoding import convert
from askonce.protocol.requests import CreateAction, Decide
from askonce.server.core import credentials, idempotency_keys
from askonce.server.core.idempotency_keys import KeyRecord
from askonce.server.core.ids import new_id
from askonce.server.features.actions.rules import asking, deciding
from askonce.server.features.actions.rules.views import action_view
from askonce.server.features.actions.store import actions
from tests.support.server import OPTIONS

BATCH = 2000
DAY_MS = 24 * 3600 * 1000
SERVICES = ("api", "billing", "checkout", "search", "mailer", "ledger", "gateway", "reports")


def fill(askonce, sources, count):
    """`count` Actions over the last 30 days, each with a live key. A tenth are open, the rest approved."""
    choices = random.Random(count)
    with closing(Database(askonce.database_url)) as database:
        hashes = [credentials.hash_of(caller.secret) for caller in (askonce.person, *sources)]
        person, *askers = map(database.read(lambda db: credentials.callers(db, hashes)).get, hashes)
        now_ms = database.read(lambda db: db.now_ms())
        for start in range(0, count, BATCH):
            changes, keys = [], []
            for number in range(start, min(start + BATCH, count)):
                at_ms = now_ms - 30 * DAY_MS * (count - number) // count
                asker = choices.choice(askers)
                opened = asking.open_action(
                    new_id("act", at_ms), _request(choices, number), asker, list, at_ms
                )
                changes.append(opened)
                if number % 10:
                    answer = Decide(1, opened.after.fingerprint, "approve")
                    changes += deciding.decide(
                        opened.after, answer, person, asker.source.policy, list, at_ms + 9000
                    )
                reply = msgspec.json.encode(action_view(opened.after, asker, askonce.server.url))
                keys.append(
                    KeyRecord(uuid.uuid4().hex, "0" * 40, now_ms + DAY_MS, 201, opened.after.id, 0, 0, reply)
                )
            database.transact(lambda tx, changes=changes, keys=keys: _save(tx, changes, keys))
        if database.sqlite_path is None:
            with closing(database.connect(writes=True)) as connection:
                # What autovacuum would have done over those days.
                connection.execute("VACUUM ANALYZE")
                connection.execute("CHECKPOINT")


def _request(choices, number):
    service = choices.choice(SERVICES)
    fields = {
        "title": f"Deploy {service} build {number} to production?",
        "dedupe_key": f"{service}-{number}",
        "priority": choices.choices(["low", "normal", "high", "urgent"], [10, 80, 9, 1])[0],
        "subject": {"image": f"{service}@sha256:{choices.randbytes(32).hex()}"},
        "options": OPTIONS,
    }
    return convert(fields, CreateAction)


def _save(tx, changes, keys):
    actions.save(tx, changes)
    idempotency_keys.save(tx, keys)
