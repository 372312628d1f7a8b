"""How long the inbox's pages take on a large database and on large content: `python -m bench.inbox`.

It fills the data folder on first use, so pass the same `--data` again to skip that.
"""

import argparse
import random
import statistics
import threading
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from askonce.server.embedded import EmbeddedServer
from askonce.server.store import actions, people, sources
from tests.support.pages import Visitor
from tests.support.server import Caller, http, new_source

STORED, OPEN, REPEATS, TRIES = 1_000_000, 100_000, 100_000, 5

# Copies of one Action under new, older ids. `n` is the copy's number, and the lowest are the oldest.
COPY = """
    WITH RECURSIVE numbers (n) AS (SELECT CAST(? AS BIGINT) UNION ALL SELECT n + ? FROM numbers WHERE n + ? < ?)
    INSERT INTO actions ({names}) SELECT {values} FROM numbers CROSS JOIN actions WHERE id = ?
"""
NEW_ID = "'act_0' || (10000000000 + n)"
RENEWED = {
    "id": NEW_ID,
    "state": f"replace(state, id, {NEW_ID})",
    "dedupe_slot": f"CASE status WHEN 'open' THEN 'open' ELSE {NEW_ID} END",
    "search_text": "search_text || ' ' || n",
}


def fill(server):
    """Every open Action is assigned to one person, so that another's "waiting for me" finds nothing."""
    added = server.add_user("busy@example.com")
    server.add_user("idle@example.com")
    busy, askers = Caller(server.url, added.token), [new_source(server) for _ in range(5)]
    new_source(server)
    names = list(actions._ROW.types)
    copy = COPY.format(names=", ".join(names), values=", ".join(RENEWED.get(name, name) for name in names))
    priorities = ["urgent", "high", "low", *["normal"] * 7]
    for first, end in ((0, STORED - OPEN), (STORED - OPEN, STORED)):
        for offset, priority in enumerate(priorities):
            action = askers[offset % 5].ask(
                title="Deploy checkout to production?", priority=priority, assignee_email="busy@example.com"
            )
            if first == 0:
                busy.decide(action, "approve")
            values = (first + offset, len(priorities), len(priorities), end, action["id"])
            server.service.database.transact(lambda tx, values=values: tx.execute(copy, *values))
    if server.service.engine != "sqlite":
        connection = server.service.database.connect(writes=True)
        connection.execute("VACUUM ANALYZE actions")
        connection.close()


def repeated(server, source):
    """An Action with the events and counts that so many identical repeats leave."""
    source.ask(dedupe_key="alert")
    action = source.ask(dedupe_key="alert")

    def grow(tx):
        tx.execute(
            "WITH RECURSIVE numbers (n) AS (SELECT 3 UNION ALL SELECT n + 1 FROM numbers WHERE n <= ?)"
            " INSERT INTO events SELECT action_id, 1, n, type, created_at_ms, event"
            " FROM numbers CROSS JOIN events WHERE action_id = ? AND is_repeat = 1 AND sequence = 2",
            *(REPEATS, action["id"]),
        )
        for field in ("version", "occurrence_count", "event_count"):
            sql = "UPDATE actions SET state = replace(state, ?, ?) WHERE id = ?"
            tx.execute(sql, f'"{field}":2,', f'"{field}":{REPEATS + 1},', action["id"])

    server.service.database.transact(grow)
    return action


def contents():
    dice = random.Random(1)
    lines = [f"{dice.choice('+-  ')}    total_{n} = price({dice.random():.12f}) * 12" for n in range(8500)]
    paragraph = (
        "Some **bold** text, `code` and a [link](https://example.com/a), then more plain words.\n\n- item\n\n"
    )

    def block(kind, text, **more):
        return {"context": [{"type": kind, "content": text, **more}]}

    return {
        "a small Action": {},
        "a 400 KB diff": block("diff", "\n".join(lines)[:400_000]),
        "a diff of 160,000 alternating lines": block("diff", "+\n-\n" * 80_000),
        "400 KB of Python in 20 blocks": {
            "context": block("code", "\n".join(lines)[:19_900], language="python")["context"] * 20
        },
        "100 KB of Markdown": {"description": (paragraph * 1100)[:100_000]},
        "100 KB of unclosed brackets": {"description": "[a](<" * 20_000},
        "a subject of 30,000 keys": {"subject": {f"k{n}": n for n in range(30_000)}},
    }


def measure(server, name, client, path):
    """The median time of a page, and the longest that `/health` waited meanwhile."""
    times, waits, done = [], [0.0], threading.Event()

    def probe():
        while not done.wait(0.02):
            waits.append(http().get(f"{server.url}/health").elapsed.total_seconds())

    client.get(path)
    (prober := threading.Thread(target=probe)).start()
    for _ in range(TRIES):
        started = time.perf_counter()
        client.get(path).raise_for_status()
        times.append(time.perf_counter() - started)
    done.set()
    prober.join()
    print(f"{name:50} {statistics.median(times) * 1000:7.1f} ms   others waited {max(waits) * 1000:4.0f} ms")


def lists(server, busy, idle):
    known = server.service.database.read(lambda db: sorted(sources.every(db), key=lambda source: source.id))
    for name, client, path in (
        ("waiting for me, 100,000 match", busy, "/"),
        ("waiting for me, none match", idle, "/"),
        ("all open", busy, "/?view=open"),
        ("all open, a Source with none", busy, f"/?view=open&source={known[5].id}"),
        ("all open, search with no match", busy, "/?view=open&search=absent"),
        ("outcome unknown", busy, "/?view=unknown"),
        ("history", busy, "/?view=history"),
        ("history, one Source", busy, f"/?view=history&source={known[0].id}"),
        ("history, urgent", busy, "/?view=history&priority=urgent"),
        ("history, cancelled, none match", busy, "/?view=history&status=cancelled"),
        ("history, search with many matches", busy, "/?view=history&search=checkout"),
        ("history, search with no match", busy, "/?view=history&search=absent"),
        ("history, resolved, search with no match", busy, "/?view=history&status=resolved&search=absent"),
        (
            "history, one Source, search with no match",
            busy,
            f"/?view=history&source={known[0].id}&search=absent",
        ),
    ):
        measure(server, name, client, path)


def pages(server, reader):
    source = new_source(server).test
    for name, fields in contents().items():
        measure(server, name, reader, f"/actions/{source.ask(**fields)['id']}")
    measure(server, "100,000 repeats", reader, f"/actions/{repeated(server, source)['id']}")
    fields = contents()["a 400 KB diff"]
    action, block = source.ask(**fields), fields["context"][0]
    lines = block["content"].split("\n")
    random.Random(2).shuffle(lines)
    source.patch(action, context=[block | {"content": "\n".join(lines)}])
    measure(
        server, "a 400 KB diff, compared with its lines shuffled", reader, f"/actions/{action['id']}?since=1"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--database-url", default="")
    parser.add_argument("--only", choices=["fill", "lists", "pages"])
    options = parser.parse_args()
    variables = {"ASKONCE_DATABASE_URL": options.database_url}
    with TemporaryDirectory() as scratch, EmbeddedServer(options.data or Path(scratch), variables) as server:
        if not server.service.database.read(people.every):
            fill(server)
        busy, idle = (Visitor(server, person) for person in server.service.database.read(people.every))
        if options.only in (None, "lists"):
            lists(server, busy, idle)
        if options.only in (None, "pages"):
            pages(server, busy)


if __name__ == "__main__":
    main()
