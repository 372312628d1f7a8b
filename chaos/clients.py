"""Clients that create, merge, decide, execute and report, and that get in each other's way on purpose."""

import json
import random
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPConnection, HTTPException
from itertools import count
from urllib.parse import urlsplit

from chaos.history import Call
from tests.support.server import OPTIONS, binding

_HOT_KEYS = 4
_LOSSY_SHARE = 0.1
_TRY_SECONDS = 15
_GIVE_UP_SECONDS = 120
_KEPT = (
    "id",
    "action_version",
    "fingerprint",
    "content_fingerprint",
    "occurrence_count",
    "subject",
    "status",
)


class Workload:
    """The clients send only as many writes as have been allowed, so that faults fall while they are busy."""

    def __init__(self, history, *, url, lossy_url, source, people, callback_url):
        self.history = history
        self.urls = (url, lossy_url)
        self.source, self.people, self.callback_url = source, people, callback_url
        # Short lists, so that several clients pick the same entry at once.
        self.sent, self.asked, self.approved = deque(maxlen=16), deque(maxlen=16), deque(maxlen=8)
        self.stopping = False
        self._allowed = threading.Semaphore(0)

    @contextmanager
    def running(self, clients, seed):
        with ThreadPoolExecutor(clients) as pool:
            self._running = [pool.submit(Client(self, f"{seed}-{n}").run) for n in range(clients)]
            try:
                yield self
            finally:
                self.stopping = True
                self._allowed.release(clients)

    def allow(self, writes):
        self._allowed.release(writes)

    def wait_for(self, writes):
        while len(self.history.calls) < writes:
            for client in self._running:
                if client.done():
                    client.result()
            time.sleep(0.005)

    def take_turn(self):
        self._allowed.acquire()
        if self.stopping:
            raise _Stopped


class _Stopped(Exception):
    pass


class Client:
    def __init__(self, workload, name):
        self.shared, self.history = workload, workload.history
        self.random = random.Random(name)
        self.names = (f"{name}-{n}" for n in count())
        self.connections = [
            HTTPConnection(urlsplit(url).netloc, timeout=_TRY_SECONDS) for url in workload.urls
        ]

    def run(self):
        stories = {self.ask: 20, self.merge: 25, self.duplicate: 12, self.decide: 25, self.cancel: 3}
        stories[self.execute] = 15
        try:
            while True:
                self.random.choices(list(stories), list(stories.values()))[0]()
        except _Stopped:
            pass
        finally:
            for connection in self.connections:
                connection.close()

    def ask(self):
        key = next(self.names)
        deadline = {"expires_in": 1} if self.random.random() < 0.05 else {}
        self._create(key, {"subject": {"build": key}, **deadline})

    def merge(self):
        """Mostly identical repeats, and now and then other content under the same dedupe key."""
        build = self.random.choices("abc", [4, 1, 1])[0]
        hot_key = f"hot-{self.random.randrange(_HOT_KEYS)}"
        self._create(next(self.names), {"subject": {"build": build}, "dedupe_key": hot_key})

    def duplicate(self):
        """Send a create that another client has sent, or is sending now."""
        if first := self._pick(self.shared.sent):
            self._write(Call("create", first.key, first.body), self.shared.source)

    def decide(self):
        """Answer what was just read or, half of the time, what was read a while ago."""
        if not (seen := self._pick(self.shared.asked)):
            return
        person, key = self.random.choice(self.shared.people), next(self.names)
        if self.random.random() < 0.5:
            seen = self._request("GET", f"/v1/actions/{seen['id']}", person)[1] or seen
        option = self.random.choices(["approve", "reject"], [5, 1])[0]
        body = {
            **binding(seen),
            "option_id": option,
            "reason": key,
            "allow_repeats": self.random.random() < 0.5,
        }
        decided = self._write(Call("decision", key, body, seen), person)
        if decided.acknowledged:  # Rejections too: no worker may get those.
            self.shared.approved.append(decided.answer)

    def cancel(self):
        if seen := self._pick(self.shared.asked):
            body = {"content_fingerprint": seen["content_fingerprint"]}
            self._write(Call("cancel", next(self.names), body, seen), self.shared.source)

    def execute(self):
        """Race the other workers for an approval. One winner in ten dies before it reports."""
        if not (seen := self._pick(self.shared.approved)):
            return
        worker = next(self.names)
        claim = {"content_fingerprint": seen["content_fingerprint"], "worker_id": worker, "lease_seconds": 2}
        if not self._write(Call("execution", None, claim, seen), self.shared.source).acknowledged:
            return
        self.history.effects.append(seen["id"])
        if self.random.random() < 0.9:
            outcome = {**binding(seen), "status": "success", "worker_id": worker, "note": worker}
            self._write(Call("outcome", f"outcome-{seen['id']}", outcome, seen), self.shared.source)

    def _create(self, key, fields):
        callback_url = f"{self.shared.callback_url}/{self.random.randrange(2)}"
        call = Call(
            "create", key, {"title": "Ship?", "options": OPTIONS, "callback_url": callback_url, **fields}
        )
        self.shared.sent.append(call)
        if self._write(call, self.shared.source).acknowledged:
            self.shared.asked.append(call.answer)

    def _pick(self, recent):
        return self.random.choice(recent) if recent else None

    def _write(self, call, secret):
        self.shared.take_turn()
        path = f"/v1/actions/{call.seen['id']}/{call.verb}" if call.seen else "/v1/actions"
        call.status, call.answer = self._request(
            "POST", path, secret, call.key, json.dumps(call.body).encode()
        )
        self.history.calls.append(call)
        return call

    def _request(self, method, path, secret, key=None, body=None):
        headers = {"Authorization": f"Bearer {secret}"} | ({"Idempotency-Key": key} if key else {})
        give_up_at, pause = time.monotonic() + _GIVE_UP_SECONDS, 0.01
        while True:
            status, text = self._try(method, path, body, headers)
            if status in (200, 201):
                answer = json.loads(text)["data"]
                return status, {name: answer[name] for name in _KEPT if name in answer}
            if status not in (409, 502, 503, 504) and isinstance(status, int):
                self.history.surprises.append(f"{method} {path}: {status} {text[:200]}")
                return status, {}
            if status == 409:
                return status, {}
            self.history.retries[status] += 1
            if self.shared.stopping:
                raise _Stopped
            if time.monotonic() > give_up_at:
                raise TimeoutError(f"{method} {path} got no answer in {_GIVE_UP_SECONDS} s; last: {status}")
            time.sleep(pause := min(pause * 2, 0.5))

    def _try(self, method, path, body, headers):
        connection = self.connections[self.random.random() < _LOSSY_SHARE]
        try:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            return response.status, response.read()
        except (OSError, HTTPException) as error:
            connection.close()
            return type(error).__name__, b""
