"""Under gevent the layer reaches the database from operating-system threads of its own."""

import subprocess
import sys
from pathlib import Path

import pytest

PATCH = "from gevent import monkey; monkey.patch_all()"
IMPORT = """
import sys
from askonce.db import Database
database = Database(sys.argv[1].replace("127.0.0.1", "localhost"))  # A name, so that it is looked up.
"""
USE = """
from tests.db.notes import SCHEMA, insert, stored

database.transact(lambda tx: tx.execute_script(SCHEMA))
finished = []

def write(thread):
    listener = database.connect(writes=False)
    signals = listener.listen()
    next(signals)
    for n in range(20):
        database.transact(lambda tx: (tx.lock(["notes"]), insert(tx, [(f"{thread}-{n}", n, b"")])))
        database.autocommit(lambda db: db.execute("UPDATE notes SET size = -1 WHERE id = ?", f"{thread}-{n}"))
    database.transact(lambda tx: tx.notify([thread]))
    next(topics for topics in signals if thread in topics)
    listener.close()
    finished.append(stored(database))

for thread in "abc":
    monkey.get_original("_thread", "start_new_thread")(write, (thread,))
while len(finished) < 3:
    monkey.get_original("time", "sleep")(0.01)  # No greenlet runs, as when a handler blocks.
print(sum(size for _, size, _ in stored(database)))
database.close()
"""


@pytest.mark.parametrize("steps", [(PATCH, IMPORT), (IMPORT, PATCH)], ids=["patched first", "imported first"])
def test_real_threads_work_while_the_hub_is_blocked(database_url, steps):
    command = [sys.executable, "-c", "\n".join([*steps, USE]), database_url]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=30)
    assert (done.stdout, "Traceback" in done.stderr) == ("-60\n", False), done.stderr
