"""Real Celery and gevent workers."""

import os
import signal
import subprocess
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import celery
import httpx2
import psycopg

from tests.layer.rig import SHARED_STORES
from tests.support.programs import eventually, free_port, is_listening
from tests.support.redis import Redis


@contextmanager
def running(command, folder, **environment):
    with (folder / "log").open("a") as log:
        process = subprocess.Popen(
            [sys.executable, "-m", *command.split()],
            cwd=Path(__file__).parents[2],
            env=os.environ | environment | {"RIG_FOLDER": str(folder)},
            stdout=log,
            stderr=log,
            process_group=0,
        )
    try:
        yield process
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def runs(folder, name):
    counter = folder / f"{name}.runs"
    return counter.stat().st_size if counter.exists() else 0


def test_celery_loses_no_task_and_repeats_no_charge(stores, tmp_path):
    command = "celery -A tests.layer.celery_app worker -c 2 --without-mingle --without-gossip"
    with Redis() as broker, running(command, tmp_path, BROKER=broker.url, STORE=stores["postgresql"]):
        queue = celery.Celery(broker=broker.url, backend=broker.url, set_as_current=False)
        sent = {name: queue.send_task(name, [name]) for name in ("survives", "overruns", "reconnects")}
        results = {name: task.get(60, propagate=False) for name, task in sent.items()}
        again = queue.send_task("survives", ["survives"]).get(60)
        del sent  # While Redis is still there to be told.
    assert (results["survives"], again, results["reconnects"]) == (1, 1, 1)
    assert (type(results["overruns"]).__name__, runs(tmp_path, "overruns")) == ("OutcomeUnknownError", 1)


def test_gevent_with_and_without_preload(stores, postgres, tmp_path):
    urls, database = [stores[name] for name in SHARED_STORES], postgres.new_database()
    ports = {"--preload": free_port(), "": free_port()}

    def post(port, store, name, **query):
        headers = {"x-store": store, "idempotency-key": name}
        return client.post(f"http://127.0.0.1:{port}/{name}", headers=headers, params=query)

    with ExitStack() as stack:
        client = stack.enter_context(httpx2.Client(timeout=60))
        threads = stack.enter_context(ThreadPoolExecutor(20))
        workers = []
        for flag, port in ports.items():
            command = f"gunicorn tests.layer.gevent_app:app -k gevent {flag} -b 127.0.0.1:{port}"
            workers.append(stack.enter_context(running(command, tmp_path, STORES=" ".join(urls))))
        eventually(lambda: all(map(is_listening, ports.values())))

        names = [(store, uuid.uuid4().hex) for store in urls for _ in range(10)]
        for port in ports.values():
            answers = threads.map(lambda each, port=port: post(port, *each).text, names)
            assert list(answers) == ["1"] * len(names)

        for (blocked, other), store in zip(
            [ports.values(), reversed(ports.values())], urls[1:], strict=False
        ):
            with psycopg.connect(database, autocommit=True) as lock:
                lock.execute("SELECT pg_advisory_lock(1)")
                first = threads.submit(post, blocked, store, name := uuid.uuid4().hex, block=database)
                eventually(lambda name=name: runs(tmp_path, name))
                time.sleep(2)  # Twice the lease, which is what is under test.
                duplicate = threads.submit(post, other, store, name, block=database)
                eventually(
                    lambda name=name, duplicate=duplicate: duplicate.done() or runs(tmp_path, name) > 1
                )
            assert (duplicate.result().status_code, first.result().text) == (409, "1")

        for worker in workers:
            worker.terminate()
        eventually(lambda: (tmp_path / "log").read_text().count("Shutting down") == 2)
    assert "Traceback" not in (tmp_path / "log").read_text()
