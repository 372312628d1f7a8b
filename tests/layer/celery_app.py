"""Tasks for `test_workers.py`. Their effects are counted in files, which outlast a killed child."""

import os
import signal
import time

from celery import Celery
from celery.exceptions import SoftTimeLimitExceeded

from askonce.idempotency import current, idempotent
from tests.layer.work import count_run

app = Celery(broker=os.environ["BROKER"], backend=os.environ["BROKER"])
app.conf.update(task_acks_late=True, task_reject_on_worker_lost=True, worker_lost_wait=0.1)
STORE = os.environ["STORE"]


@app.task(name="survives")
@idempotent(store=STORE, key="name", lease=8, rerun_if_abandoned=True)
def survives(name) -> int:
    if current().number == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    return count_run(name)


@app.task(name="overruns", bind=True, soft_time_limit=0.3)
@idempotent(store=STORE, key="name")
def overruns(self, name):
    count_run(name)
    try:
        time.sleep(60)
    except SoftTimeLimitExceeded as error:
        raise self.retry(countdown=0) from error


@app.task(name="reconnects", bind=True)
@idempotent(store=STORE, key="name")
def reconnects(self, name) -> int:
    if self.request.retries == 0:
        current().nothing_happened()
        raise self.retry(countdown=0)
    return count_run(name)
