"""WebAuthn's two exchanges with a browser: making a passkey, and having one sign a challenge.

The options are for `static/passkeys.js`, and `Assertion` and `Attestation` are what it gives back. The
library is an extra, so it is imported where it is used.
"""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Sequence
from typing import Annotated, NamedTuple, TypeVar

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from askonce.db import Connection
from askonce.protocol.errors import Code, Refusal
from askonce.protocol.fields import JsonObject
from askonce.protocol.requests import Assertion
from askonce.server.core import passkeys
from askonce.server.core.passkeys import StoredPasskey
from askonce.server.core.relying_party import RelyingParty
from askonce.server.core.settings import Settings

#: ES256, Ed25519 and RS256, which are those that a worker can check.
_ALGORITHMS = (-7, -8, -257)
_TIMEOUT_MS = 300_000
_MAX_CREDENTIAL_ID_BYTES = 1023

Encoded = Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]+\Z", max_length=16_384)]


class Attestation(Struct, frozen=True):
    credential_id: Encoded
    client_data_json: Encoded
    attestation_object: Encoded


Answer = TypeVar("Answer", Assertion, Attestation)


class Made(NamedTuple):
    credential_id: str
    rp_id: str
    public_key: bytes
    is_synced: bool
    sign_count: int


class CopiedError(Refusal):
    """The signature is good, but a passkey that should be on one device has counted backwards."""

    def __init__(self, passkey: StoredPasskey) -> None:
        super().__init__(
            Code.FORBIDDEN,
            f"The passkey “{passkey.name}” gave a count that it has given before, so it may have been "
            "copied. Try again. If this comes back, remove it and add another.",
        )
        self.passkey = passkey


def relying_party(settings: Settings) -> RelyingParty:
    """Refuses, with the cause, if passkeys cannot work on this server."""
    party = RelyingParty.at(settings.public_url)
    if obstacle := party.obstacle:
        raise Refusal(Code.INVALID_STATE, obstacle)
    return party


def usable_by(db: Connection, settings: Settings, person_id: str) -> list[StoredPasskey]:
    """A person's passkeys that were made for the server's present host name."""
    rp_id = RelyingParty.at(settings.public_url).id
    return [one for one in passkeys.held_by(db, person_id) if one.rp_id == rp_id]


def parse(text: str, kind: type[Answer]) -> Answer:
    """What the script has put in a form's field."""
    try:
        return msgspec.json.decode(text, type=kind)
    except msgspec.DecodeError:
        raise Refusal(
            Code.VALIDATION_ERROR, "No passkey's answer came with this form. Passkeys need JavaScript."
        ) from None


def signing_options(settings: Settings, challenge: bytes, among: Sequence[StoredPasskey] = ()) -> JsonObject:
    """With none to choose `among`, the browser offers every passkey that it has for this server."""
    party = relying_party(settings)
    return {
        "origin": party.origin,
        "rpId": party.id,
        "challenge": encode(challenge),
        "allowCredentials": _descriptors(among),
        "userVerification": "required",
        "timeout": _TIMEOUT_MS,
    }


def making_options(
    settings: Settings, challenge: bytes, handle: str, email: str, besides: Sequence[StoredPasskey] = ()
) -> JsonObject:
    """A device keeps one passkey for each `handle`, and makes none if it has one of those `besides`."""
    party = relying_party(settings)
    return {
        "origin": party.origin,
        "rp": {"id": party.id, "name": "askonce"},
        "user": {"id": encode(handle.encode()), "name": email, "displayName": email},
        "challenge": encode(challenge),
        "pubKeyCredParams": [{"type": "public-key", "alg": one} for one in _ALGORITHMS],
        "excludeCredentials": _descriptors(besides),
        "authenticatorSelection": {
            "residentKey": "required",
            "requireResidentKey": True,
            "userVerification": "required",
        },
        "timeout": _TIMEOUT_MS,
    }


def check(
    db: Connection, settings: Settings, assertion: Assertion, challenge: bytes, person_id: str | None
) -> StoredPasskey:
    """Refuse unless this person's passkey signed the challenge here, once it had verified them.

    `None` stands for anyone. It only reads: give the result to `passkeys.save_use`.
    """
    party = relying_party(settings)
    from webauthn import verify_authentication_response

    passkey = passkeys.find(db, assertion.credential_id)
    if passkey is None or person_id not in (None, passkey.person_id):
        whose = "is not one of yours" if person_id else "belongs to no account here"
        raise Refusal(Code.FORBIDDEN, f"That passkey {whose}. It may have been removed; choose another.")
    response = {
        "authenticatorData": assertion.authenticator_data,
        "clientDataJSON": assertion.client_data_json,
        "signature": assertion.signature,
    }
    try:
        verified = verify_authentication_response(
            credential=_credential(assertion.credential_id, response),
            expected_challenge=challenge,
            expected_rp_id=party.id,
            expected_origin=party.origin,
            credential_public_key=passkey.public_key,
            credential_current_sign_count=0,  # The library would judge it before the signature.
            require_user_verification=True,
        )
    except Exception as error:  # Malformed bytes raise whatever the parser that meets them does.
        raise _not_accepted(error) from None
    count = verified.new_sign_count
    # Each copy of a synced passkey counts by itself, and some authenticators do not count at all.
    if not passkey.is_synced and passkey.sign_count > 0 and count <= passkey.sign_count:
        raise CopiedError(passkey)
    return replace(passkey, sign_count=count, used_at_ms=db.now_ms())


def check_made(settings: Settings, attestation: Attestation, challenge: bytes) -> Made:
    party = relying_party(settings)
    from webauthn import verify_registration_response
    from webauthn.helpers import decode_credential_public_key, decoded_public_key_to_cryptography
    from webauthn.helpers.cose import COSEAlgorithmIdentifier

    response = {
        "clientDataJSON": attestation.client_data_json,
        "attestationObject": attestation.attestation_object,
    }
    try:
        made = verify_registration_response(
            credential=_credential(attestation.credential_id, response),
            expected_challenge=challenge,
            expected_rp_id=party.id,
            expected_origin=party.origin,
            require_user_verification=True,
            supported_pub_key_algs=[COSEAlgorithmIdentifier(one) for one in _ALGORITHMS],
        )
        decoded_public_key_to_cryptography(decode_credential_public_key(made.credential_public_key))
        if len(made.credential_id) > _MAX_CREDENTIAL_ID_BYTES:
            raise ValueError("Its id is too long")
    except Exception as error:
        raise _not_accepted(error) from None
    is_synced = made.credential_device_type == "multi_device"
    return Made(encode(made.credential_id), party.id, made.credential_public_key, is_synced, made.sign_count)


def encode(data: bytes) -> str:
    return urlsafe_b64encode(data).rstrip(b"=").decode()


def decode(text: str) -> bytes:
    return urlsafe_b64decode(text + "==")


def _credential(credential_id: str, response: dict[str, str]) -> JsonObject:
    return {"id": credential_id, "rawId": credential_id, "type": "public-key", "response": response}


def _descriptors(held: Sequence[StoredPasskey]) -> list[JsonObject]:
    return [{"type": "public-key", "id": one.credential_id} for one in held]


def _not_accepted(error: Exception) -> Refusal:
    reason = str(error).partition(". See __cause__")[0][:300]
    return Refusal(Code.FORBIDDEN, f"The passkey's answer was not accepted. {reason}.")
