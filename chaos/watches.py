"""Watched jobs that fail, hang, go missing and recover, and the check that each got exactly its incident.

Each story has a Watch of its own, so what is due does not depend on how the faults fall.
"""

import random
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count
from urllib.parse import urlsplit

from chaos.stories import Insistent, telling
from tests.support.server import binding

_ALL = "/v1/source/watches"
_NOTICE_SECONDS = 5
#: By what is then due: the signal that brings it about, and the settings that make that quick.
_TROUBLES = {
    "failed": ("fail", {}),
    "timeout": ("start", {"max_runtime_seconds": 1, "grace_seconds": 1}),
    "missed": ("success", {"on_calendar": "*:*:*", "grace_seconds": 1}),
}


def jobs(history, urls, source, person, seed):
    """Tell stories until it is left."""
    kinds = [*(partial(Job.go_wrong, kind=kind) for kind in _TROUBLES), Job.fail_by_url, Job.go_well]
    stories = {}
    for number, story in enumerate(kinds):
        name = f"job-{seed}-{number}"
        stories[name] = partial(Job(history, urls, source, person, name).tell, story)
    return telling(history, stories, refusals=_Refused, pause_seconds=0.3)


class _Refused(Exception):
    pass


class Job:
    def __init__(self, history, urls, source, person, name):
        self.history, self.random, self.names = history, random.Random(name), (f"{name}-{n}" for n in count())
        self.source, self.person, self.anyone = (
            Insistent(history, urls, secret, self.random) for secret in (source, person, None)
        )

    def tell(self, story):
        story(self, next(self.names))

    def go_well(self, name):
        self._report(name, "start", run_key="1", settings={"max_runtime_seconds": 3600})
        self.history.incidents_due[self._report(name, "success", run_key="1")["id"]] = []

    def fail_by_url(self, name):
        """These signals have no key, so a retry, or a try that a frozen server held, counts again."""
        watch = self._send("POST", _ALL, self.source, {"name": name, "schedule_type": "none"}, key=name)
        for _ in range(3):
            self._send("POST", f"{urlsplit(watch['heartbeat_url']).path}/fail", self.anyone)
        self.history.incidents_due[watch["id"]] = [("failed", "open")]

    def go_wrong(self, name, kind):
        """Mostly the job then recovers, at the moment when a person pauses its Watch."""
        signal, settings = _TROUBLES[kind]
        watch_id = self._report(name, signal, settings=settings)["id"]
        self.history.incidents_due[watch_id] = [(kind, "open")]
        if self.random.random() < 0.2 or not (incident := self._incident_of(watch_id)):
            return
        with ThreadPoolExecutor(1) as pool:
            path, answer = (
                f"/v1/actions/{incident['id']}/decision",
                {"option_id": "pause", **binding(incident)},
            )
            deciding = pool.submit(self._send, "POST", path, self.person, answer, key=name, may_lose=True)
            self._report(name, "success", key="recovery", settings={"schedule_type": "none"})
        deciding.result()
        self.history.incidents_due[watch_id] = [(kind, "resolved")]

    def _incident_of(self, watch_id):
        give_up_at = time.monotonic() + _NOTICE_SECONDS
        while time.monotonic() < give_up_at:
            watch = self._send("GET", f"{_ALL}/{watch_id}", self.source)
            if watch["status"] == "down":
                action_id = watch["incident_action_id"]
                return action_id and self._send("GET", f"/v1/source/actions/{action_id}", self.source)
            time.sleep(0.3)
        return None

    def _report(self, name, signal, key="", **fields):
        body = {"name": name, "signal": signal, **fields}
        return self._send("POST", "/v1/source/heartbeats", self.source, body, key=f"{name}-{signal}{key}")

    def _send(self, method, path, caller, body=None, *, key=None, may_lose=False):
        answer = caller.request(method, path, json=body, key=key)
        if answer.status_code == 204 or (answer.status_code == 409 and may_lose):
            return None
        if not answer.is_success:
            raise _Refused(f"{method} {path[:30]}: {answer.status_code} {answer.text[:200]}")
        return answer.json()["data"]


def is_incident(action):
    return "watch_id" in action.get("metadata", {})


def no_incident_lost_or_doubled(history, incidents):
    found = defaultdict(list)
    for action in incidents.values():
        kind = action["content"]["decision_class"].removeprefix("watch.")
        found[action["metadata"]["watch_id"]].append((kind, action["status"]))
    for watch_id in found.keys() | history.incidents_due.keys():
        if found[watch_id] != (due := history.incidents_due.get(watch_id)):
            yield f"{watch_id} has the incidents {found[watch_id]}, where {due} were due"
    if not history.incidents_due:
        yield "no heartbeat was ever acknowledged"
