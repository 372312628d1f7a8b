"""Timing one call at a time, as one user would feel it."""

import statistics
import time
from contextlib import closing

from askonce.db import Database
from askonce.server.core import credentials
from askonce.server.http.pages.cookies import SESSION
from tests.support.server import http


def median_ms(call, *, times=9):
    """After one call that warms up."""
    call()
    return statistics.median(elapsed_ms(call) for _ in range(times))


def elapsed_ms(call):
    started = time.perf_counter()
    call()
    return (time.perf_counter() - started) * 1000


def page_reader(askonce, person):
    """`get(path)`, signed in as this person."""
    with closing(Database(askonce.database_url)) as database:
        secret = database.transact(lambda tx: credentials.issue(tx, "session", person.id, tx.now_ms()))
    headers = {"Cookie": f"askonce_{SESSION}={secret}"}
    return lambda path: http().get(askonce.server.url + path, headers=headers).raise_for_status()
