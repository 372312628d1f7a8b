"""Tables that name a subject instead of an Action, large fields stored once, and who may decide as rows.

0.1.0 does not look at the schema's version once it has started, so this also shuts it out. Each of its
requests, and its purge, reads `credentials.hash`; its timers write `actions.voters`; and its outbox and its
retention read `deliveries.action_id`. None of these columns is left.
"""

import json
import re
from collections.abc import Iterator

from askonce.db import Columns, Connection, Row

_ADD = """
    -- First, so that 0.1.0's writes queue up here. If one deadlocks with what follows, it has waited longer,
    -- and so is the one that PostgreSQL ends.
    ALTER TABLE credentials RENAME COLUMN hash TO secret_hash;

    DROP INDEX actions_by_status;
    DROP INDEX actions_by_source;

    -- The record that a reply tells of. A packed reply is compressed, and refers to that record's parts.
    ALTER TABLE idempotency_keys ADD COLUMN subject_id $key;
    ALTER TABLE idempotency_keys ADD COLUMN is_packed $int NOT NULL DEFAULT 0;

    -- The large fields of a record's documents, each under its SHA-256.
    CREATE TABLE parts (
        owner_id $key NOT NULL,
        digest $key NOT NULL,
        expires_at_ms $int NOT NULL,
        body $blob NOT NULL,
        PRIMARY KEY (owner_id, digest)
    ) $strict;
    CREATE INDEX parts_by_expiry ON parts (expires_at_ms);

    -- Copies of an Action's lists of people, for finding what someone may see or decide.
    CREATE TABLE action_people (
        -- They go in the same statement as their Action, which is never seen without its list of readers.
        action_id $key NOT NULL REFERENCES actions (id) ON DELETE CASCADE,
        list $key NOT NULL,
        name $key NOT NULL,
        PRIMARY KEY (action_id, list, name)
    ) $strict;

    -- Each message moves its lane's time on. The further ahead of the clock it is, the fewer more may go.
    CREATE TABLE paced_lanes (lane $key PRIMARY KEY, busy_until_ms $int NOT NULL) $strict;
    INSERT INTO paced_lanes SELECT id, busy_until_ms FROM destinations;
    ALTER TABLE destinations DROP COLUMN busy_until_ms;

    -- The outbox, and afterwards the log. A row holds no URL and no text: it is composed when it is sent.
    CREATE TABLE outbox (
        id $key PRIMARY KEY,
        -- The receiver. Each lane is served by itself, and its name begins with its channel's.
        lane $key NOT NULL,
        kind TEXT NOT NULL,
        subject_id $key,
        recipient_id $key,
        -- Whatever else the channel needs to compose it.
        note TEXT,
        status $key NOT NULL CHECK (status IN ('pending', 'sent', 'skipped', 'failed')),
        attempts $int NOT NULL,
        detail TEXT,
        -- When to try next. During an attempt it is the end of the lease, and so identifies the attempt.
        due_at_ms $int,
        retry_until_ms $int NOT NULL,
        created_at_ms $int NOT NULL,
        updated_at_ms $int NOT NULL,
        CHECK ((status = 'pending') = (due_at_ms IS NOT NULL))
    ) $strict;
    ALTER TABLE deliveries RENAME TO old_deliveries;
    INSERT INTO outbox SELECT
        id, lane, kind, action_id, destination_id, event_id || ' ' || callback_index,
        status, attempts, detail, due_at_ms, retry_until_ms, created_at_ms, updated_at_ms
    FROM old_deliveries;
    DROP TABLE old_deliveries;
    ALTER TABLE outbox RENAME TO deliveries;
    CREATE INDEX deliveries_by_lane ON deliveries (lane, due_at_ms) WHERE due_at_ms IS NOT NULL;
    CREATE INDEX deliveries_by_status ON deliveries (status, id);
    CREATE INDEX deliveries_by_subject ON deliveries (subject_id);
    CREATE INDEX deliveries_by_recipient ON deliveries (recipient_id, id) WHERE recipient_id IS NOT NULL;
"""
_DROP = """
    ALTER TABLE actions DROP COLUMN named_people;
    ALTER TABLE actions DROP COLUMN voters;
    ALTER TABLE actions DROP COLUMN requesters;
    -- After `id` comes what lists filter on, so that even a search that finds nothing reads only the index.
    CREATE INDEX actions_by_status ON actions (environment, status, id, priority, search_text);
    CREATE INDEX actions_by_source ON actions (source_id, environment, status, id, priority, search_text);
"""
_PAGE = 2000
_LISTED = Columns(action_id=str, list=str, name=str)
_SUBJECT = Columns(wanted=str, found=str)
# Each reply of 0.1.0 that tells of an Action names it in its first fields.
_ACTION_ID = re.compile(rb"act_[0-9a-f]{30}")


def migrate(tx: Connection) -> None:
    tx.execute_script(_ADD)
    for rows in _pages(tx, "id, is_restricted, named_people, voters, requesters FROM actions"):
        listed = {entry for row in rows for entry in _listed(tx, *row)}
        tx.execute_batch("INSERT INTO action_people SELECT * FROM batch", _LISTED, sorted(listed))
    for rows in _pages(tx, "id, substr(data, 1, 200) FROM idempotency_keys"):
        subjects = [
            (key_id, found[0].decode()) for key_id, head in rows if (found := _ACTION_ID.search(head))
        ]
        sql = "UPDATE idempotency_keys SET subject_id = found FROM batch WHERE id = wanted"
        tx.execute_batch(sql, _SUBJECT, subjects)
    tx.execute_script(_DROP)


def _listed(
    tx: Connection, action_id: str, is_restricted: int, named: str, voters: str, requesters: str
) -> Iterator[Row]:
    lists = {
        "named": named.split(),
        "readers": named.split() * is_restricted,
        "voters": voters.split(),
        "requesters": requesters.split("\n")[1:-1],
    }
    if len(lists["requesters"]) > 1:  # Or it may be one name with a line break in it.
        [(content,)] = tx.execute("SELECT content FROM actions WHERE id = ?", action_id)
        lists["requesters"] = json.loads(content)["requested_by"]
    return ((action_id, which, name) for which, names in lists.items() for name in names)


def _pages(tx: Connection, selected: str) -> Iterator[list[Row]]:
    after_id = ""
    while rows := tx.execute(f"SELECT {selected} WHERE id > ? ORDER BY id LIMIT {_PAGE}", after_id):
        yield rows
        after_id = rows[-1][0]
