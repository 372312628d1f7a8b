"""How long the Action page takes on large and awkward content."""

import random
import statistics
import threading
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from askonce.server.embedded import EmbeddedServer
from tests.support.pages import Visitor
from tests.support.server import http, new_person, new_source

REPEATS, TRIES = 100_000, 5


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
        "a subject of 15,000 keys": {"subject": {f"k{n}": n for n in range(15_000)}},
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


def pages(server, reader):
    source = new_source(server)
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


def main(options):
    print("\nsqlite, the Action page")
    with TemporaryDirectory() as scratch, EmbeddedServer(Path(scratch)) as server:
        pages(server, Visitor(server, new_person(server)))
