"""PostgreSQL reached directly, and through PgBouncer in transaction mode."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from bench import wrk
from bench.server.rig import Rig
from tests.support.pgbouncer import PgBouncer


def main(options):
    with Rig() as rig:
        pooler = rig.enter_context(PgBouncer(rig.postgres, sessions=10))
        urls = {"direct": rig.postgres.new_database(), "pooled": pooler.new_database()}
        servers = {name: rig.askonce(url) for name, url in urls.items()}
        runs = {name: (askonce.creates(), askonce.port) for name, askonce in servers.items()}
        for connections in (64, 1):
            print(f"\nNew Actions, {connections} connection(s)")
            timing = {"seconds": options.seconds, "rounds": options.rounds}
            for name, result in wrk.interleaved(runs, connections=connections, **timing).items():
                print(f"  {name:8}{result}")
        print("\nFrom sending a decision to one server until a long poll on another is answered, median")
        for name, askonce in servers.items():
            other = rig.process(askonce.database_url)
            seconds = [_seconds_to_wake(askonce, other, after=0.03 + n / 1000) for n in range(25)]
            print(f"  {name:8}{statistics.median(seconds) * 1000:.1f} ms")


def _seconds_to_wake(askonce, other, *, after):
    action = askonce.source.ask()
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(askonce.source.at(other.url).read, action, wait_seconds=30)
        time.sleep(after)  # Varied, so that decisions fall all over the interval of a listener that polls.
        sent_at = time.monotonic()
        askonce.person.decide(action, "approve")
        assert waiting.result()["status"] == "resolved"
        return time.monotonic() - sent_at
