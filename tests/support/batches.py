"""Deciding which writes share a batch."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from askonce.server.core.callers import OPERATOR
from askonce.server.core.replies import Reply
from askonce.server.core.writes import Write
from tests.support.programs import eventually


@contextmanager
def held_still(server):
    began, go_on = threading.Event(), threading.Event()

    def run(commit, caller):
        began.set()
        go_on.wait(4)  # Less than PostgreSQL lets a transaction stand idle.
        return Reply.of(None)

    holder = threading.Thread(target=server.service.writer.call, args=[Write(run, OPERATOR, {OPERATOR.role})])
    holder.start()
    began.wait()
    yield
    go_on.set()
    holder.join()


def in_one_batch(server, *requests):
    """The results of these functions, each of which makes one write. They are applied in this order."""
    with ThreadPoolExecutor(len(requests)) as pool, held_still(server):
        sent = []
        for request in requests:
            before = server.service.writer.queued
            sent.append(pool.submit(request))
            eventually(lambda before=before: server.service.writer.queued > before)
    return [one.result() for one in sent]
