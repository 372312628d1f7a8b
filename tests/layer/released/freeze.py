"""At a release, has that version write the records which every later one must honour.

    python -m tests.layer.released.freeze VERSION PYTHON

PYTHON has that version installed. A version that is frozen already is never written again.
"""

import gzip
import json
import sqlite3
import subprocess
import sys
import tempfile
import time
from base64 import b64encode
from contextlib import closing
from hashlib import sha256
from pathlib import Path

import redis

from tests.layer.released.driver import HERE, Shop, ways
from tests.support.postgres import Postgres
from tests.support.programs import eventually
from tests.support.redis import Redis

ENDINGS = ["fails after its effect", "returns too much", "raises", "is abandoned", "hangs"]


def calls_on(store):
    cases = [(way, "succeeds") for way in ways(store)]
    cases += [(way, ending) for way in ("asgi", "wsgi", "plain") for ending in ENDINGS]
    cases += [("asgi", "refuses"), ("wsgi", "refuses"), ("rerun", "hangs")]
    cases += [(way, "hangs") for way in ways(store) if "transactional" in way]
    return [{"store": store, "way": way, "ending": ending, "key": f"{way} {ending}"} for way, ending in cases]


def write(python, version, store, runs_file):
    """Make the records, and say for each what its run was given and how that version answers a retry."""
    calls = calls_on(store)
    with Shop([python], version, runs_file) as shop:
        shop([call for call in calls if call["ending"] != "hangs"])
        kept = [call for call in calls if call["ending"] in ("succeeds", "fails after its effect")]
        replays = {call["key"]: outcome["result"] for call, outcome in zip(kept, shop(kept), strict=True)}
        shop.start([call for call in calls if call["ending"] == "hangs"])
        eventually(lambda: all(shop.runs(calls)))
    return {
        call["key"]: {"way": call["way"], "ending": call["ending"], "replay": replays.get(call["key"])}
        | {name: run[name] for name in ("downstream_key", "step_key")}
        for call, [run] in zip(calls, shop.runs(calls), strict=True)
    }


def main(version, python):
    (frozen := HERE / version).mkdir()
    with tempfile.TemporaryDirectory() as folder, Postgres() as postgres, Redis() as node:
        file, database, cases = Path(folder, "keys.db"), postgres.new_database(), {}
        for store in (f"sqlite:///{file}", database, node.url):
            for key, case in write(python, version, store, Path(folder, "runs")).items():
                assert cases.setdefault(key, case) == case, "the stores disagree"
        time.sleep(1.5)  # The leases of the runs that were killed lapse.
        with closing(sqlite3.connect(file)) as connection:
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        dump = subprocess.check_output([postgres.bin / "pg_dump", "--no-owner", database]).splitlines(True)
        with redis.Redis.from_url(node.url) as client:
            values = {name.decode(): b64encode(client.get(name)).decode() for name in sorted(client.keys())}
        record = {"frozen_at_ms": round(time.time() * 1000), "cases": cases}
        files = {
            "sqlite.db.gz": gzip.compress(file.read_bytes()),
            # An older psql does not know these two commands.
            "postgresql.sql": b"".join(x for x in dump if not x.startswith((b"\\restrict", b"\\unrestrict"))),
            "redis.json": json.dumps(values, indent=1).encode(),
            "cases.json": json.dumps(record, indent=1).encode(),
        }
    with (HERE / "SHA256SUMS").open("a") as sums:
        for name, content in files.items():
            (frozen / name).write_bytes(content)
            print(f"{sha256(content).hexdigest()}  {version}/{name}", file=sums)


if __name__ == "__main__":
    main(*sys.argv[1:])
