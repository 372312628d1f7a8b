"""Reviewers who sign their decisions, and the file of their public keys."""

import json
from pathlib import Path

import msgspec

from askonce.cli import main
from askonce.protocol.interactions import Response
from askonce.protocol.signatures import challenge, response_fingerprint
from tests.support import signing
from tests.support.cli import cli_runner
from tests.support.passkeys import encode, new_passkey
from tests.support.server import data, new_person


def statement(action, option_id="approve", amend=None):
    return signing.statement(
        msgspec.to_builtins(action),
        amend=amend,
        verdict="approved" if option_id == action.approval_option_id else "rejected",
        response=response_fingerprint(Response("single_choice", option_id)),
    )


class Reviewer:
    """A person with one of their passkeys."""

    def __init__(self, server, person=None, **options):
        self.person = person or new_person(server, is_admin=True)
        self.email, self.device = self.person.email, new_passkey(server, self.person, **options)

    def signature(self, said, **options):
        made = self.device.get(challenge(said), **options)
        return {"statement": msgspec.to_builtins(said), "user_id": self.person.id, **made}

    def decides(self, action, option_id="approve", amend=None):
        signature = self.device.get(challenge(statement(action, option_id, amend)))
        decided = self.person.decide(msgspec.to_builtins(action), option_id, signature=signature, amend=amend)
        return data(decided)


def keys_file(path, *reviewers, **more):
    keys = [
        {
            "user_id": one.person.id,
            "email": one.email,
            "name": "Laptop",
            "credential_id": one.device.credential_id,
            "public_key": encode(one.device.public_key),
        }
        for one in reviewers
    ]
    device = reviewers[0].device
    path.write_text(
        json.dumps({"rp_id": device.rp_id, "origin": device.origin, "keys": keys} | more, indent=2)
    )
    return path


def cli(*arguments):
    words = [str(one) if isinstance(one, Path) else one for one in arguments]
    return cli_runner().invoke(main, words, catch_exceptions=False)
