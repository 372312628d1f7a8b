"""What a person signs with a passkey, and the public keys that check it. Never change the signed form.

The challenge is the SHA-256 of a `Statement` in canonical form. Bytes are base64url, without padding.
"""

from hashlib import sha256
from typing import Annotated

from msgspec import Meta, Struct

from askonce.protocol.canonical import canonical_json
from askonce.protocol.fields import MAX_REVIEWERS, Environment, JsonObject, Name, Verdict
from askonce.protocol.interactions import Response

Base64Url = Annotated[str, Meta(min_length=1, max_length=16_384, pattern=r"^[A-Za-z0-9_-]+$")]


class Statement(Struct, frozen=True, kw_only=True, tag_field="type", tag="askonce-decision-1"):
    """One person's answer to one version of one Action. A new field needs a new tag."""

    action_id: str
    source_id: str
    environment: Environment
    #: The version that the person read.
    action_version: int
    #: Of the content as it was asked. It covers the subject, the files shown, and a gate's key and attempt.
    content_fingerprint: str
    #: What the answer means, so that a verifier without the question can tell a yes from a no.
    verdict: Verdict
    #: `response_fingerprint` of the answer, which may be too long to repeat.
    response: str | None
    #: `subject_fingerprint` of the whole subject as reviewers have changed it. Null if it is as it was asked.
    amended_subject: str | None


class Signature(Struct, frozen=True, kw_only=True):
    """A WebAuthn assertion, with the statement that its challenge came from."""

    statement: Statement
    user_id: str
    credential_id: str
    authenticator_data: str
    client_data_json: str
    signature: str


class ReviewerKey(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The public half of one passkey."""

    user_id: Name
    email: Name
    #: What its owner calls it.
    name: str = ""
    credential_id: Base64Url
    #: In COSE form, as the authenticator gave it.
    public_key: Base64Url


class ReviewerKeyFile(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """Whose signatures a verifier accepts. It is read strictly, or a misspelt limit would be no limit."""

    rp_id: Name
    origin: Name
    #: If there are any, these keys count for no other Source.
    source_ids: list[Name] = []
    #: How many different people must have signed an approval.
    required_approvals: Annotated[int, Meta(ge=1, le=MAX_REVIEWERS)] = 1
    keys: list[ReviewerKey]


def challenge(statement: Statement) -> bytes:
    """32 bytes. A challenge for anything else, such as signing in, must have another length."""
    return sha256(canonical_json(statement)).digest()


def response_fingerprint(response: Response | None) -> str | None:
    return None if response is None else _fingerprint(response)


def subject_fingerprint(subject: JsonObject) -> str:
    return _fingerprint(subject)


def _fingerprint(value: object) -> str:
    return "sha256:" + sha256(canonical_json(value)).hexdigest()
