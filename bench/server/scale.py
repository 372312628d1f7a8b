"""A database of 1,000,000 Actions and keys beside one of 10,000. A tenth of each is open."""

import time
from contextlib import closing
from functools import partial

from askonce.db import Database
from bench import wrk
from bench.server.fill import SAMPLE, fill
from bench.server.rig import Rig
from bench.server.timing import median_ms, page_reader
from tests.support.server import data

EXPIRED_KEYS = 200_000


def main(options):
    for engine in options.engines:
        with Rig() as rig:
            small, large = (_filled(rig, engine, size) for size in (SAMPLE, options.actions))
            print(f"\n{engine}, {SAMPLE:,} and {options.actions:,} Actions")
            compare_reads(small, large)
            compare_creates(small, large, options)
            creates_while_purging(large, options)


def _filled(rig, engine, size):
    askonce = rig.askonce(rig.database_url(engine))
    sources = [askonce.source, *(askonce.server.source() for _ in range(4))]
    fill(askonce, sources, size)
    return askonce


def compare_reads(small, large):
    reads = [_reads(askonce) for askonce in (small, large)]
    for name in reads[0]:
        few, many = (median_ms(calls[name]) for calls in reads)
        print(f"  {name:28} {few:7.1f} ms {many:7.1f} ms {many / few:5.1f}x")


def _reads(askonce):
    page, source = page_reader(askonce, askonce.person), askonce.source
    action = data(source.get("/v1/source/actions", status="open", limit=1))[0]
    pages = {
        "inbox": "/",
        "all open": "/?view=open",
        "outcome unknown": "/?view=unknown",
        "history": "/?view=history",
        "one Source, none match": f"/?view=history&result=expired&source={source.id}",
        "history, none match": "/?view=history&result=cancelled",
        "one priority": "/?view=open&priority=high",
        "one Source": f"/?view=open&source={source.id}",
        "Action page": f"/actions/{action['id']}",
        "search, common word": "/?view=history&search=billing",
        "search, one old match": "/?view=history&search=build+1234+to",
        "search open, no match": "/?view=open&search=zebra",
        "search history, no match": "/?view=history&search=zebra",
    }
    lists = {
        "API list": {},
        "API list, open": {"status": "open"},
        "API list, none match": {"status": "expired"},
        "API list, dedupe key": {"dedupe_key": action["dedupe_key"]},
        "API search, no match": {"search": "zebra"},
    }
    bystanders_page = page_reader(askonce, askonce.server.person())
    admin_page = page_reader(askonce, askonce.server.person("--admin"))
    return {
        "Source page and chart": partial(admin_page, f"/admin/sources/{source.id}"),
        "waiting for me, no match": partial(bystanders_page, "/"),
        "Action page, no match": partial(bystanders_page, pages["Action page"]),
        **{name: partial(page, path) for name, path in pages.items()},
        **{
            name: lambda query=query: data(source.get("/v1/source/actions", **query))
            for name, query in lists.items()
        },
    }


def compare_creates(small, large, options):
    runs = {askonce: (askonce.creates(), askonce.port) for askonce in (small, large)}
    results = wrk.interleaved(runs, connections=64, seconds=options.seconds, rounds=options.rounds)
    print(f"  creates, small: {results[small]}\n  creates, large: {results[large]}")
    print(f"  large / small: {results[large].rate / results[small].rate:.0%}")


def creates_while_purging(askonce, options):
    askonce.server.stop()
    some = f"SELECT id FROM idempotency_keys ORDER BY expires_at_ms LIMIT {EXPIRED_KEYS}"
    with closing(Database(askonce.database_url)) as database:
        database.transact(
            lambda tx: tx.execute(f"UPDATE idempotency_keys SET expires_at_ms = 1 WHERE id IN ({some})")
        )
        askonce.server.start()  # The purge runs at start-up.
        time.sleep(1)
        result = wrk.run(askonce.creates(), port=askonce.port, connections=64, seconds=2 * options.seconds)
        [(left,)] = database.read(
            lambda db: db.execute("SELECT count(*) FROM idempotency_keys WHERE expires_at_ms = 1")
        )
    print(f"  creates while purging ({EXPIRED_KEYS - left:,} of {EXPIRED_KEYS:,} keys gone): {result}")
