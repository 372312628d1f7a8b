"""Checking what a passkey has signed."""

import pytest

from askonce.protocol.errors import Refusal
from askonce.protocol.requests import Assertion
from askonce.server.core import passkeys
from askonce.server.core.relying_party import RelyingParty
from askonce.server.features.passkeys import ceremonies
from tests.support.passkeys import new_passkey

CHALLENGE = bytes(range(32))


def use(server, answer, person):
    def run(tx):
        assertion = Assertion(**answer)
        passkeys.save_use(
            tx, used := ceremonies.check(tx, server.service.settings, assertion, CHALLENGE, person.id)
        )
        return used

    return server.service.database.transact(run)


@pytest.mark.parametrize("algorithm", ["ES256", "EdDSA", "RS256"])
def test_only_the_persons_verified_signature_of_this_challenge_counts(server, person, admin, algorithm):
    device = new_passkey(server, person, algorithm=algorithm)
    assert use(server, device.get(CHALLENGE), person).id == device.id
    for answer, cause in [
        (device.get(bytes(32)), "challenge"),
        (device.get(CHALLENGE, is_verified=False), "not verified"),
        (device.get(CHALLENGE, origin="https://elsewhere.example"), "origin"),
        (device.get(CHALLENGE) | {"signature": device.get(CHALLENGE)["signature"]}, "signature"),
        (device.get(CHALLENGE) | {"authenticator_data": "A"}, "not accepted"),
        (new_passkey(server, admin).get(CHALLENGE), "not one of yours"),
    ]:
        with pytest.raises(Refusal, match=cause):
            use(server, answer, person)


@pytest.mark.parametrize(
    ("url", "origin", "obstacle"),
    [
        ("http://127.0.0.1:8642", "http://localhost:8642", None),
        ("http://[::1]:8642", "http://localhost:8642", None),
        ("https://bücher.example", "https://xn--bcher-kva.example", None),
        ("http://ask.example.com", "http://ask.example.com", "https://"),
        ("https://10.0.0.5", "https://10.0.0.5", "host name"),
    ],
)
def test_where_passkeys_work(url, origin, obstacle):
    party = RelyingParty.at(url)
    assert party.origin == origin
    assert obstacle in party.obstacle if obstacle else party.obstacle is None
