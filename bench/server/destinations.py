"""New Actions with no notification destination, with one, and with ten. Each run has a new server."""

import statistics
import time
from collections import defaultdict
from contextlib import closing

from askonce.db import Database
from askonce.server.outbox.store import TOPIC
from bench import wrk
from bench.server.rig import Rig
from tests.support.deliveries import Admin
from tests.support.receiver import Receiver
from tests.support.server import data

#: How many destinations, and whether each is another person's own.
_CASES = {"none": (0, False), "one": (1, False), "ten": (10, False), "ten people's": (10, True)}
_PENDING = "SELECT 1 FROM deliveries WHERE status = 'pending' LIMIT 1"


def main(options):
    for engine in options.engines:
        runs = defaultdict(list)
        with Rig() as rig, Receiver() as receiver:
            for _ in range(options.rounds):
                for name, case in _CASES.items():
                    runs[name].append(_run(rig, engine, receiver, *case, options.seconds))
        print(f"\n{engine}, 64 connections: slower by, while digests gather and with their sending added")
        alone = wrk.median([result for result, _ in runs["none"]]).rate
        for name, rounds in runs.items():
            result = wrk.median([result for result, _ in rounds])
            sending = statistics.median(seconds for _, seconds in rounds)
            slower = (f"{1 - rate / alone:4.0%}" for rate in (result.rate, 1 / (1 / result.rate + sending)))
            print(f"  {name:12}", *slower, f" {result}; sending {sending * 1e6:.0f} µs each")


def _run(rig, engine, receiver, count, are_personal, seconds):
    """The load's result, and the seconds for each Action that sending then takes."""
    askonce = rig.askonce(rig.database_url(engine))
    admin = Admin(**vars(askonce.server.person("--admin")))
    for number in range(count):
        email = f"reader-{number}@example.com"
        data(admin.write("POST", "/v1/admin/users", {"email": email}))
        admin.listen(receiver, user_id=email if are_personal else None)
    # Past the import of Apprise and each destination's first messages, after which it gets one a minute.
    wrk.run(askonce.creates(), port=askonce.port, connections=64, seconds=2)
    with closing(Database(askonce.database_url)) as database:
        _send_all(database)
        database.transact(lambda tx: tx.execute("UPDATE paced_lanes SET busy_until_ms = ?", 2**50))
        result = wrk.run(askonce.creates(), port=askonce.port, connections=64, seconds=seconds)
        sending = _send_all(database) / result.correct if count else 0
    askonce.server.kill()
    return result, sending


def _send_all(database):
    """Lift the limit on messages, as time would. Returns the seconds until all are sent and recorded."""

    def lift(tx):
        tx.execute("UPDATE paced_lanes SET busy_until_ms = 0")
        tx.notify([TOPIC])

    database.transact(lift)
    began = time.perf_counter()
    while database.read(lambda db: db.execute(_PENDING)):
        time.sleep(0.01)
    return time.perf_counter() - began
