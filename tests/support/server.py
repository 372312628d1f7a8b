"""Servers to test against, and callers that speak plain HTTP to them."""

import json
import os
import signal
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import httpx2

from tests.support.programs import eventually, free_port

OPTIONS = [{"id": "approve", "label": "Approve"}, {"id": "reject", "label": "Reject"}]


def unique(prefix):
    return f"{prefix}-{uuid.uuid4().hex[:10]}"


@cache
def http():
    return httpx2.Client(timeout=60, trust_env=False, limits=httpx2.Limits(max_connections=None))


def data(response, status=None):
    """The `data` of a response that must have succeeded."""
    assert response.status_code == status if status else response.is_success, response.text
    return response.json()["data"]


def refusal(response):
    """A refusal's status and code, such as `(409, "ACTION_CHANGED")`."""
    assert response.is_error, response.text
    return response.status_code, response.json()["error"]["code"]


def message(response):
    return response.json()["error"]["message"]


def binding(action):
    return {"action_version": action["action_version"], "fingerprint": action["fingerprint"]}


class Caller:
    """One credential. The methods named after verbs return the response; `ask` and `read` return its data."""

    def __init__(self, url, secret, **known):
        self.url = url
        self.secret = secret
        vars(self).update(known)

    def request(self, method, path, body=None, *, key=None, headers=None, **options):
        credential = {} if self.secret is None else {"Authorization": f"Bearer {self.secret}"}
        headers = credential | (headers or {})
        if key is not None:
            headers["Idempotency-Key"] = key
        if body is not None:
            options["content"] = body if isinstance(body, bytes) else json.dumps(body)
        return http().request(method, self.url + path, headers=headers, **options)

    def get(self, path, **params):
        return self.request("GET", path, params=params)

    def post(self, path, body=None, **options):
        return self.request("POST", path, body, **options)

    def create(self, *, key=None, **fields):
        question = {} if "interaction" in fields else {"options": OPTIONS}
        return self.post("/v1/actions", {"title": "Ship build 42?", **question, **fields}, key=key)

    def ask(self, **fields):
        return data(self.create(**fields))

    def ask_gate(self, key, attempt=1, **fields):
        return self.post("/v1/gates", {"title": "Ship?", "gate": {"key": key, "attempt": attempt}, **fields})

    def gate(self, key, attempt=1, **fields):
        return data(self.ask_gate(key, attempt, **fields))

    def look(self, key, **params):
        return data(self.get("/v1/gates", key=key, **params))

    def read(self, action, **params):
        return data(self.get(f"{self._actions}/{action['id']}", **params))

    def events(self, action):
        return data(self.get(f"{self._actions}/{action['id']}/events", limit=100))

    def patch(self, action, *, key=None, **fields):
        return self.request("PATCH", f"/v1/actions/{action['id']}", fields, key=key)

    def act(self, action, verb, *, key=None, **fields):
        return self.post(f"/v1/actions/{action['id']}/{verb}", fields, key=key)

    def decide(self, action, option_id=None, **fields):
        return self.act(action, "decision", option_id=option_id, **binding(action) | fields)

    def claim(self, action, worker_id="worker-1", **fields):
        pinned = {"content_fingerprint": action["content_fingerprint"]}
        return self.act(action, "execution", worker_id=worker_id, **pinned | fields)

    def report(self, action, status="success", **fields):
        return self.act(action, "outcome", status=status, **binding(action) | fields)

    def at(self, url):
        """The same caller, talking to another server of the same database."""
        return Caller(**vars(self) | {"url": url})

    @property
    def _actions(self):
        return "/v1/actions" if self.secret.startswith("ask_usr_") else "/v1/source/actions"


def new_source(server, **policy):
    """A caller with a new Source's live key; its `test` has the test key."""
    added = server.add_source(name := unique("source"), **policy)
    known = {"id": added.id, "name": name, "webhook_secret": added.webhook_secret}
    return Caller(server.url, added.live_key, test=Caller(server.url, added.test_key, **known), **known)


def new_person(server, *, is_admin=False, is_auditor=False):
    email = unique("admin" if is_admin else "reviewer") + "@example.com"
    added = server.add_user(email, is_admin=is_admin, is_auditor=is_auditor)
    return Caller(server.url, added.token, id=added.id, email=email, invite_url=added.invite_url)


def answered_by(person, source, asking, **answer):
    """The result of `asking()`, which blocks until the person has answered."""
    with ThreadPoolExecutor() as pool:
        result = pool.submit(asking)
        eventually(lambda: result.done() or data(source.get("/v1/source/actions", status="open")))
        for action in data(source.get("/v1/source/actions", status="open")):
            data(person.decide(action, **answer))
        return result.result()


class ServerProcess:
    """`askonce serve` as a real process. It can be killed and started again on the same port and data."""

    def __init__(self, data, *arguments, program=(sys.executable, "-m", "askonce"), **variables):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.program, self.arguments = program, arguments
        self.log = data.with_name(f"{data.name}-{self.port}.log")
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("ASKONCE_")}
        self.environ = inherited | {"ASKONCE_DATA": str(data), **variables}

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    def start(self):
        command = [*self.program, "serve", "--port", str(self.port), *self.arguments]
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                command, env=self.environ, cwd=self.log.parent, stdout=log, stderr=subprocess.STDOUT
            )
        eventually(self._is_up, seconds=60)
        return self

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(timeout=60)

    def kill(self):
        self.stop(signal.SIGKILL)

    def admin(self, *arguments):
        """Run `askonce admin … --json` on this server's data."""
        done = subprocess.run(
            [*self.program, "admin", *arguments, "--json"],
            env=self.environ,
            cwd=self.log.parent,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def source(self):
        added = self.admin("add-source", unique("source"))
        known = {"id": added["id"], "webhook_secret": added["webhook_secret"]}
        return Caller(self.url, added["live_key"], test=Caller(self.url, added["test_key"], **known), **known)

    def person(self, *flags):
        email = unique("reviewer") + "@example.com"
        added = self.admin("add-user", email, "--token", *flags)
        return Caller(self.url, added["token"], id=added["id"], email=email, invite_url=added["invite_url"])

    def _is_up(self):
        assert self.process.poll() is None, self.log.read_text()
        try:
            return http().get(f"{self.url}/health", timeout=5).is_success
        except httpx2.TransportError:
            return False
