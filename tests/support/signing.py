"""Deciding with a passkey, through the API and through the page."""

import json

import msgspec

from askonce.protocol.interactions import Response
from askonce.protocol.signatures import Statement, challenge, response_fingerprint, subject_fingerprint
from tests.support.pages import Html

YES = Response("single_choice", "approve")


def statement(action, *, amend=None, **different):
    """What approving the Action, as the API gave it, has a person sign."""
    is_amended = amend or action["amendment"]
    said = {
        name: action[name] for name in ("source_id", "environment", "action_version", "content_fingerprint")
    }
    said |= {
        "action_id": action["id"],
        "verdict": "approved",
        "response": response_fingerprint(YES),
        "amended_subject": subject_fingerprint(action["subject"] | (amend or {})) if is_amended else None,
    }
    return Statement(**said | different)


def approve_signed(person, device, action, **fields):
    signature = device.get(challenge(statement(action, amend=fields.get("amend"))))
    return person.decide(action, "approve", signature=signature, **fields)


def signed_statements(action):
    return [msgspec.convert(one["statement"], Statement) for one in action["signatures"]]


def signed_form(visitor, device, action, **fields):
    """The decision's form as signing.js would send it."""
    path = f"/actions/{action['id']}"
    sent = Html(visitor.get(path).text).sent[path] | fields
    options = visitor.post(f"{path}/challenge", data=sent).json()["options"]
    return sent | {"signature": json.dumps(device.get(options["challenge"]))}
