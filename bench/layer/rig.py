"""The stores and servers under test, and the loads put on them."""

import tempfile
import uuid
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from http.client import HTTPConnection
from pathlib import Path

from bench import wrk
from bench.environment import ROOT, install, serving
from tests.support.postgres import Postgres
from tests.support.redis import Redis

STORES = ("redis", "postgresql", "sqlite")


class Rig(ExitStack):
    """Everything that it starts is stopped when it exits."""

    def store(self, kind):
        """The URL of an empty store. PostgreSQL and SQLite sync each commit; Redis is as it ships."""
        if kind == "redis":
            return self.enter_context(Redis("--appendonly", "no")).url
        if kind == "postgresql":
            return self._postgres.new_database()
        return f"sqlite:///{self.enter_context(tempfile.TemporaryDirectory())}/keys.db"

    def uvicorn(self, library, store="", **settings):
        command = "uvicorn bench.layer.apps:fastapi_app --factory --log-level error --no-access-log --port {}"
        return self._serve(
            command,
            LIBRARY=library,
            STORE=accepted(store) if library.startswith("askonce") else store,
            **settings,
        )

    def gunicorn(self, framework, library, store=""):
        command = (
            f"gunicorn bench.layer.apps:{framework}_app() --threads 64 --log-level error -b 127.0.0.1:{{}}"
        )
        return self._serve(
            command, LIBRARY=library, STORE=accepted(store) if library.startswith("askonce") else store
        )

    def proxy(self, upstream_port, store):
        command = (
            f"askonce proxy --upstream http://127.0.0.1:{upstream_port} --scope-header x-api-key --port {{}}"
        )
        return self._serve(command, ASKONCE_STORE=accepted(store))

    @cached_property
    def _postgres(self):
        return self.enter_context(Postgres(durable=True))

    @cached_property
    def _environment(self):
        ours = ["-c", ROOT / "constraints.txt", "-e", f"{ROOT}[postgres,redis]"]
        return install("layer", Path(__file__).with_name("requirements.txt"), *ours)

    def _serve(self, command, **settings):
        return self.enter_context(serving(self._environment, command, **settings))


def accepted(store):
    """The URL with which askonce takes a Redis as it ships."""
    return store + "?allow_no_aof=true" if store.startswith("redis") else store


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
