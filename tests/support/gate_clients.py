"""The steps of a gate through each kind of client, with one set of results, so that a test can mix them."""

import secrets
from contextlib import contextmanager
from typing import NamedTuple

from msgspec.structs import replace

import askonce
from askonce.client.errors import ApiError
from tests.support.server import binding

#: What the gate's own route fills in, and so what the other route has to say to ask the same.
_OPTIONS = [
    {"id": "approve", "label": "Approve", "style": "primary"},
    {"id": "reject", "label": "Reject", "style": "destructive"},
]


class Refused(Exception):
    def __init__(self, code, message, details=None):
        super().__init__(f"{code}: {message}")
        self.code, self.details = code, details or {}


class Standing(NamedTuple):
    state: str
    #: Its `id` and `content_fingerprint`, if the gate has an Action of its own.
    action: dict | None


def answer_of(response):
    """Its `data`, or `Refused`."""
    if response.is_error:
        raise Refused(**response.json()["error"])
    return response.json()["data"]


def _standing(state, action_id=None, content_fingerprint=None):
    return Standing(state, action_id and {"id": action_id, "content_fingerprint": content_fingerprint})


class ByGatesRoute:
    def __init__(self, source):
        self.source = source

    def ask(self, key, attempt=1, **fields):
        gate = answer_of(self.source.ask_gate(key, attempt, **fields))
        action = gate.get("action") or {}
        return _standing(gate["state"], action.get("id"), action.get("content_fingerprint"))

    def claim(self, action, lease_seconds):
        """The worker's id."""
        answer_of(self.source.claim(action, worker := secrets.token_hex(8), lease_seconds=lease_seconds))
        return worker

    def report(self, action, worker, status):
        bound = binding(self.source.read(action))
        answer_of(self.source.act(action, "outcome", status=status, worker_id=worker, **bound))

    def release(self, action, worker):
        """MCP has no tool for this. The key lets a request whose answer was lost be sent again."""
        answer_of(self.source.act(action, "release", key=secrets.token_hex(8), worker_id=worker))

    def revoke(self, action):
        answer_of(self.source.act(action, "revocation", content_fingerprint=action["content_fingerprint"]))

    def close(self):
        pass


class ByActionsRoute(ByGatesRoute):
    def ask(self, key, attempt=1, **fields):
        body = {"options": _OPTIONS, "gate": {"key": key, "attempt": attempt}, **fields}
        try:
            action = answer_of(self.source.post("/v1/actions", body))
        except Refused as refusal:
            if refusal.code != "INVALID_STATE":
                raise
            return _standing(refusal.details["state"])
        return _standing(action["state"], action["id"], action["content_fingerprint"])


class ByMcp(ByGatesRoute):
    def ask(self, key, attempt=1, **fields):
        said = self._call("ask", key=key, attempt=attempt, **fields)
        is_approved = (said["state"], said.get("verdict")) == ("answered", "approved")
        state = "approved" if is_approved else said["state"]
        return _standing(state, said.get("action_id"), said.get("content_fingerprint"))

    def claim(self, action, lease_seconds):
        return self._call("take_execution", **self._pin(action), lease_seconds=lease_seconds)["worker_id"]

    def report(self, action, worker, status):
        self._call("report_outcome", action_id=action["id"], worker_id=worker, status=status)

    def revoke(self, action):
        self._call("revoke", **self._pin(action))

    def _pin(self, action):
        return {"action_id": action["id"], "content_fingerprint": action["content_fingerprint"]}

    def _call(self, tool, **arguments):
        call = {
            "jsonrpc": "2.0",
            "id": 1,
            "method": "tools/call",
            "params": {"name": tool, "arguments": arguments},
        }
        headers = {"Accept": "application/json, text/event-stream", "Content-Type": "application/json"}
        result = self.source.post("/mcp", call, headers=headers).raise_for_status().json()["result"]
        if result["isError"]:
            raise Refused(**result["structuredContent"]["error"])
        return result["structuredContent"]


class BySdk:
    def __init__(self, source, **options):
        self.client = askonce.Client(source.url, source.secret, **options)

    def ask(self, key, attempt=1, **fields):
        with self._refusing():
            gate = self.client.request(key=key, attempt=attempt, **fields)
        action = gate.action
        return _standing(gate.state, action and action.id, action and action.content_fingerprint)

    def claim(self, action, lease_seconds):
        with self._refusing():
            pinned = replace(self.client.get(action["id"]), **action)
            self.client.claim(pinned, worker_id=(worker := secrets.token_hex(8)), lease_seconds=lease_seconds)
        return worker

    def report(self, action, worker, status):
        with self._refusing():
            self.client.report_outcome(self.client.get(action["id"]), status, worker_id=worker)

    def release(self, action, worker):
        with self._refusing():
            self.client.release(self.client.get(action["id"]), worker_id=worker)

    def revoke(self, action):
        with self._refusing():
            self.client.revoke(action["id"], content_fingerprint=action["content_fingerprint"])

    def close(self):
        self.client.close()

    @contextmanager
    def _refusing(self):
        try:
            yield
        except ApiError as error:
            raise Refused(error.code, str(error), error.details) from error
        except (askonce.RunningElsewhere, askonce.OutcomeUnknown) as error:
            raise Refused("ATTEMPT_REFUSED", str(error)) from error


CLIENTS = (ByGatesRoute, ByActionsRoute, ByMcp, BySdk)
