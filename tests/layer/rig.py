"""Real servers that run `apps`, and a client for them."""

import json
import os
import signal
import subprocess
import sys
import uuid
from contextlib import suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPMessage
from pathlib import Path
from urllib.parse import urlencode

from tests.support.programs import eventually, free_port, is_listening

INTERFACES = ["fastapi", "fastapi-dependency", "flask", "django", "django-asgi", "proxy"]
SHARED_STORES = ["sqlite", "postgresql", "redis", "cluster"]
_COMMANDS = {
    "asgi": "uvicorn tests.layer.apps:asgi --lifespan off --log-level critical --port {}",
    "wsgi": "gunicorn tests.layer.apps:wsgi --preload --threads 100 -t 0 --log-level error -b 127.0.0.1:{}",
}


class Servers:
    """A uvicorn and a gunicorn. Each is a process group of its own, so that a signal reaches its workers."""

    def __init__(self, folder):
        self.folder = folder
        self.ports = {kind: free_port() for kind in _COMMANDS}

    def __enter__(self):
        with (self.folder / "servers.log").open("a") as log:
            self._processes = [
                subprocess.Popen(
                    [sys.executable, "-m", *command.format(self.ports[kind]).split()],
                    cwd=Path(__file__).parents[2],
                    env=os.environ | {"RIG_FOLDER": str(self.folder)},
                    stderr=log,
                    process_group=0,
                )
                for kind, command in _COMMANDS.items()
            ]
        eventually(lambda: all(map(is_listening, self.ports.values())), seconds=120)
        return self

    def __exit__(self, *_):
        self.signal(signal.SIGKILL)
        for process in self._processes:
            process.wait()

    def signal(self, number):
        for process in self._processes:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, number)


@dataclass
class Answer:
    status: int
    headers: HTTPMessage
    body: bytes

    @property
    def replayed(self):
        return self.headers["idempotent-replayed"] == "true"

    @property
    def code(self):
        is_problem = self.headers["content-type"] == "application/problem+json"
        return json.loads(self.body)["code"].removeprefix("idempotency_") if is_problem else None


def answer_of(connection):
    try:
        response = connection.getresponse()
        return Answer(response.status, response.headers, response.read())
    finally:
        connection.close()


@dataclass
class Operation:
    """One logical request, which can be sent any number of times. Its name is its key."""

    servers: Servers
    interface: str
    store: str
    query: dict = field(default_factory=dict)
    path: str = "/work/plain"
    lease: float = 30
    name: str = field(default_factory=lambda: uuid.uuid4().hex)

    def port(self, servers=None):
        return (servers or self.servers).ports["wsgi" if self.interface in ("flask", "django") else "asgi"]

    def target(self, path=None, **query):
        return f"{path or self.path}?{urlencode({'name': self.name} | self.query | query)}"

    def headers(self, **changes):
        rig = json.dumps({"interface": self.interface, "store": self.store, "lease": self.lease})
        headers = {"x-rig": rig, "authorization": "Bearer a", "idempotency-key": self.name}
        headers |= {name.replace("_", "-"): value for name, value in changes.items()}
        return {name: value for name, value in headers.items() if value is not None}

    def start(self, *, to=None, method="POST", target=None, body=b"order", **headers):
        connection = HTTPConnection("127.0.0.1", self.port(to), timeout=120)
        connection.request(method, target or self.target(), body, self.headers(**headers))
        return connection

    def send(self, **how):
        return answer_of(self.start(**how))

    def settled(self, **how):
        """The first answer that a patient client would not retry."""

        def final():
            answer = self.send(**how)
            return answer.code not in ("in_progress", "store_unavailable") and answer

        return eventually(final, seconds=60)

    @property
    def runs(self):
        counter = self.servers.folder / f"{self.name}.runs"
        return counter.stat().st_size if counter.exists() else 0

    def is_held(self, run=1):
        return (self.servers.folder / f"{self.name}.{run}.held").exists()

    def wait_until_held(self, run=1):
        eventually(lambda: self.is_held(run), seconds=60)

    def let_go(self, run=1):
        (self.servers.folder / f"{self.name}.{run}.go").touch()
