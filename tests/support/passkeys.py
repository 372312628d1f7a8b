"""Authenticators: one in software, for tests over plain HTTP, and Chromium's virtual one."""

import json
import os
from base64 import b64encode, urlsafe_b64encode
from hashlib import sha256

import cbor2
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa

from askonce.server.core import passkeys
from askonce.server.core.ids import new_id
from askonce.server.core.relying_party import RelyingParty
from tests.support.pages import new_session

_PRESENT, _VERIFIED, _SYNCED, _HAS_KEY = 0x01, 0x04, 0x18, 0x40


def encode(data):
    return urlsafe_b64encode(data).rstrip(b"=").decode()


def party_of(server):
    return RelyingParty.at(server.service.settings.public_url)


class Authenticator:
    """One passkey. `get` and `create` give what passkeys.js would, as a dict; a form takes it as JSON."""

    def __init__(self, rp_id, origin, *, algorithm="ES256", is_synced=False):
        self.rp_id, self.origin, self.is_synced = rp_id, origin, is_synced
        self.raw_id, self.count = os.urandom(16), 0
        self.credential_id = encode(self.raw_id)
        if algorithm == "ES256":
            self.key, self._how = ec.generate_private_key(ec.SECP256R1()), [ec.ECDSA(hashes.SHA256())]
            point = self.key.public_key().public_numbers()
            cose = {1: 2, 3: -7, -1: 1, -2: point.x.to_bytes(32), -3: point.y.to_bytes(32)}
        elif algorithm == "RS256":
            self.key, self._how = rsa.generate_private_key(65537, 2048), [padding.PKCS1v15(), hashes.SHA256()]
            cose = {1: 3, 3: -257, -1: self.key.public_key().public_numbers().n.to_bytes(256), -2: b"\1\0\1"}
        else:
            self.key, self._how = ed25519.Ed25519PrivateKey.generate(), []
            cose = {1: 1, 3: -8, -1: 6, -2: self.key.public_key().public_bytes_raw()}
        self.public_key = cbor2.dumps(cose)

    def get(self, challenge, *, is_verified=True, origin=None):
        """`challenge` is bytes, or base64url as a page has it."""
        self.count += 1
        client_data = self._client_data("webauthn.get", challenge, origin)
        signed = self._authenticator_data(_VERIFIED * is_verified)
        return {
            "credential_id": self.credential_id,
            "authenticator_data": encode(signed),
            "client_data_json": encode(client_data),
            "signature": encode(self.key.sign(signed + sha256(client_data).digest(), *self._how)),
        }

    def create(self, challenge, *, is_verified=True, origin=None):
        key = bytes(16) + len(self.raw_id).to_bytes(2) + self.raw_id + self.public_key
        data = self._authenticator_data(_VERIFIED * is_verified | _HAS_KEY) + key
        return {
            "credential_id": self.credential_id,
            "client_data_json": encode(self._client_data("webauthn.create", challenge, origin)),
            "attestation_object": encode(cbor2.dumps({"fmt": "none", "attStmt": {}, "authData": data})),
        }

    def _client_data(self, kind, challenge, origin):
        challenge = challenge if isinstance(challenge, str) else encode(challenge)
        return json.dumps({"type": kind, "challenge": challenge, "origin": origin or self.origin}).encode()

    def _authenticator_data(self, flags):
        flags |= _PRESENT | _SYNCED * self.is_synced
        return sha256(self.rp_id.encode()).digest() + bytes([flags]) + self.count.to_bytes(4)


def new_passkey(server, person, **options):
    """An authenticator whose passkey the person already has. Its `id` is the server's name for that."""
    device = Authenticator(*party_of(server), **options)

    def add(tx):
        device.id = new_id("pky", tx.now_ms())
        stored = passkeys.StoredPasskey(
            id=device.id,
            person_id=person.id,
            credential_id=device.credential_id,
            rp_id=device.rp_id,
            public_key=device.public_key,
            name="Laptop",
            is_synced=device.is_synced,
            sign_count=0,
            added_after="password",
            created_at_ms=tx.now_ms(),
        )
        passkeys.add(tx, stored)

    server.service.database.transact(add)
    return device


def plug_in(page, server, person=None, device=None):
    """Give a Chromium tab an authenticator, holding `device`'s passkey, and return the origin to use it at.

    That origin is `localhost`, which has cookies of its own, so `person` is signed in there too.
    """
    cdp, party = page.context.new_cdp_session(page), party_of(server)
    cdp.send("WebAuthn.enable")
    abilities = {"hasResidentKey": True, "hasUserVerification": True, "isUserVerified": True}
    options = {"protocol": "ctap2", "transport": "internal", **abilities}
    added = cdp.send("WebAuthn.addVirtualAuthenticator", {"options": options})
    if device:
        key = device.key.private_bytes(
            serialization.Encoding.DER, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        credential = {
            "credentialId": b64encode(device.raw_id).decode(),
            "isResidentCredential": True,
            "rpId": party.id,
            "privateKey": b64encode(key).decode(),
            "userHandle": b64encode(device.raw_id).decode(),
            "signCount": device.count,
        }
        cdp.send("WebAuthn.addCredential", added | {"credential": credential})
    if person:
        name, value = new_session(server, person)
        page.context.add_cookies([{"name": name, "value": value, "url": party.origin, "httpOnly": True}])
    return party.origin
