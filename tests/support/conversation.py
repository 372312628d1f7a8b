"""Talking about an Action over plain HTTP."""

from tests.support.programs import eventually
from tests.support.server import data

RETRY = {"key": "retry", "label": "Retry"}


def question(person, action, text="Why?"):
    return data(person.act(action, "context-request", question=text))["pending_questions"][-1]


def reply(source, action, text, **fields):
    return source.post(f"/v1/source/actions/{action['id']}/replies", {"text": text, **fields})


def said(person, action):
    return [(one["kind"], one["text"]) for one in data(person.get(f"/v1/actions/{action['id']}/messages"))]


def press(person, action, control="retry", **fields):
    seen = {"content_fingerprint": action["content_fingerprint"]}
    return person.act(action, f"controls/{control}/invoke", **seen | fields)


def report(source, pressed, status, **fields):
    return source.post(f"/v1/source/control-requests/{pressed['id']}/result", {"status": status, **fields})


def until_presses_are(source, action, *statuses):
    eventually(lambda: tuple(one["status"] for one in source.read(action)["control_requests"]) == statuses)


def open_action(source):
    """The Source's open Action, once it has one."""
    return eventually(lambda: data(source.get("/v1/source/actions", status="open")))[0]
