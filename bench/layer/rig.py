"""The stores and servers under test, and the interleaved rounds that compare them."""

import os
import subprocess
import sys
import tempfile
import uuid
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from http.client import HTTPConnection
from pathlib import Path

from bench import wrk
from tests.support.postgres import Postgres
from tests.support.programs import eventually, free_port, is_listening
from tests.support.redis import Redis

ROOT = Path(__file__).parents[2]
ENVIRONMENT = ROOT / ".venv-bench-layer"
STORES = ("redis", "postgresql", "sqlite")


def install():
    """The peers never enter the project's own environment."""
    requirements, constraints = Path(__file__).with_name("requirements.txt"), ROOT / "constraints.txt"
    stamp, wanted = ENVIRONMENT / "installed", requirements.read_text() + constraints.read_text()
    if not stamp.exists() or stamp.read_text() != wanted:
        subprocess.run([sys.executable, "-m", "venv", ENVIRONMENT], check=True)
        packages = ["-c", constraints, "-r", requirements, "-e", f"{ROOT}[postgres,redis]"]
        subprocess.run([ENVIRONMENT / "bin/pip", "install", "--quiet", *packages], check=True)
        stamp.write_text(wanted)


class Rig(ExitStack):
    """Everything that it starts is stopped when it exits."""

    def store(self, kind):
        """The URL of an empty store. PostgreSQL and SQLite sync each commit; Redis is as it ships."""
        if kind == "redis":
            return self.enter_context(Redis()).url
        if kind == "postgresql":
            return self._postgres.new_database()
        return f"sqlite:///{self.enter_context(tempfile.TemporaryDirectory())}/keys.db"

    def uvicorn(self, library, store="", **settings):
        command = "uvicorn bench.layer.apps:fastapi_app --factory --log-level error --no-access-log --port {}"
        return self._serve(command, LIBRARY=library, STORE=store, **settings)

    def gunicorn(self, framework, library, store=""):
        command = (
            f"gunicorn bench.layer.apps:{framework}_app() --threads 64 --log-level error -b 127.0.0.1:{{}}"
        )
        return self._serve(command, LIBRARY=library, STORE=store)

    def proxy(self, upstream_port, store):
        command = (
            f"askonce proxy --upstream http://127.0.0.1:{upstream_port} --scope-header x-api-key --port {{}}"
        )
        return self._serve(command, ASKONCE_STORE=store)

    @cached_property
    def _postgres(self):
        return self.enter_context(Postgres(durable=True))

    def _serve(self, command, **settings):
        port = free_port()
        program, *arguments = command.format(port).split()
        process = subprocess.Popen(
            [ENVIRONMENT / "bin" / program, *arguments], cwd=ROOT, env=os.environ | settings
        )
        self.callback(_stop, process)
        eventually(lambda: is_listening(port))
        return port


def _stop(process):
    process.terminate()
    try:
        process.wait(2)
    except subprocess.TimeoutExpired:  # Some peers leave a thread that never ends.
        process.kill()
        process.wait()


def first_time(path="/orders", body=b'{"item": "book"}', contains="created", replayed="idempotent-replayed"):
    headers = {"Idempotency-Key": "{n}", "X-API-Key": "shop", "Content-Type": "application/json"}
    return wrk.Load("POST", path, headers, body, status=201, contains=contains, without_header=replayed)


def replays(load, port, *, keys=256):
    """Send some requests once, and return the load that repeats them."""
    values = [uuid.uuid4().hex for _ in range(keys)]
    connection = HTTPConnection("127.0.0.1", port)
    for value in values:
        headers = {**load.headers, "Idempotency-Key": value}
        connection.request(load.method, load.path.replace("{n}", value), load.body, headers)
        connection.getresponse().read()
    connection.close()
    return replace(load, values=values, with_header=load.without_header, without_header="")


def interleaved(runs, *, connections, seconds, rounds):
    """Each of `{name: (load, port)}` in turn, round after round, so that drift falls on all alike."""
    results = {name: [] for name in runs}
    for _ in range(rounds):
        for name, (load, port) in runs.items():
            results[name].append(wrk.run(load, port=port, connections=connections, seconds=seconds))
    return {name: wrk.median(measured) for name, measured in results.items()}
