"""Checking a decision receipt with no call to the server."""

from base64 import urlsafe_b64decode
from collections.abc import Mapping
from typing import Any

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from askonce.client.endpoint import plain
from askonce.client.errors import ConfigurationError, InvalidReceipt
from askonce.client.proof import Signer, amended_subject, require_content, signers
from askonce.client.reviewer_keys import KeyFiles, ReviewerKeys
from askonce.protocol import canonical
from askonce.protocol.canonical import canonical_json
from askonce.protocol.content import Content
from askonce.protocol.fields import Environment
from askonce.protocol.receipts import KeySet, Receipt, ReceiptHeader, base64url
from askonce.protocol.responses import Action
from askonce.protocol.tolerant import read, read_json

AnyContent = Action | Content | Mapping[str, Any]


def verify_receipt(
    receipt: str | None,
    keys: KeySet | Mapping[str, Any],
    *,
    subject: Mapping[str, Any] | None = None,
    action_id: str | None = None,
    source_id: str | None = None,
    content_fingerprint: str | None = None,
    option_id: str | None = None,
    environment: Environment = "live",
    allow_machine: bool = False,
    allow_rejection: bool = False,
    content: AnyContent | None = None,
    reviewer_keys: KeyFiles | ReviewerKeys | None = None,
) -> Receipt:
    """The receipt's claims, if it is genuine and records a person's live approval, or choice of `option_id`.

    A genuine receipt may be for anything, so say what it must be for: `subject`, `action_id` and so on.

    With `reviewer_keys`, or ASKONCE_REVIEWER_KEYS, those passkeys must have signed it, and `content` is
    needed. The claims then keep only the `signatures` that were checked, and `resolved_by` is a signer.
    """
    reviewers = ReviewerKeys.configured(reviewer_keys)
    claims, _, found = examine(receipt or "", keys, content, reviewers)
    if reviewers:
        claims.signatures = [one.signature for one in found]
    if found:
        claims.resolved_by, claims.resolved_by_name = found[-1].key.user_id, found[-1].key.email
    if claims.resolved_by_type != "user" and not allow_machine:
        raise InvalidReceipt(f"The decision was made by the {claims.resolved_by_type}, not by a person.")
    if not (allow_rejection or is_a_yes(claims, option_id)):
        raise InvalidReceipt(
            "The receipt records no approval. If another option clears the work, give option_id."
        )
    require_claims(
        claims,
        environment=environment,
        subject=subject,
        action_id=action_id,
        source_id=source_id,
        content_fingerprint=content_fingerprint,
        option_id=option_id,
    )
    return claims


def examine(
    receipt: str, keys: KeySet | Mapping[str, Any], content: AnyContent | None, reviewers: ReviewerKeys | None
) -> tuple[Receipt, Content | None, list[Signer]]:
    """What a genuine receipt says, of what, and who signed it, whether or not that is an approval."""
    claims = signed_claims(receipt, keys)
    if claims.status != "resolved":
        raise InvalidReceipt(f"The receipt's status is {claims.status!r}, not 'resolved'.")
    if content is None:
        if reviewers:
            raise ConfigurationError(
                "Checking signatures needs the Action's content too: they name only its fingerprint."
            )
        return claims, None, []
    checked = content_behind(claims, content)
    return claims, checked, signers(reviewers, claims, checked) if reviewers else []


def content_behind(claims: Receipt, given: AnyContent) -> Content:
    """The content, if it is the receipt's, and the receipt repeats its subject and gate truly."""
    content = require_content(given) if isinstance(given, Action) else given
    # A mapping is hashed as it is, so that reading it drops nothing unnoticed.
    if canonical.content_fingerprint(content) != claims.content_fingerprint:  # type: ignore[arg-type]
        raise InvalidReceipt("The content is not what the receipt's fingerprint stands for.")
    try:
        content = content if isinstance(content, Content) else read(dict(content), Content)
    except msgspec.ValidationError as error:
        raise InvalidReceipt(f"The content is not an Action's: {error}.") from None
    amended_subject(content, claims.subject, claims.amendment or None)
    if claims.gate != content.gate:
        raise InvalidReceipt("The receipt names another gate key or attempt than its content does.")
    return content


def require_claims(claims: Receipt, **required: object) -> None:
    for name, value in required.items():
        # Compared as JSON, since in Python True == 1.
        if value is not None and canonical_json(plain(value)) != canonical_json(getattr(claims, name)):
            raise InvalidReceipt(f"The receipt's {name} is {getattr(claims, name)!r}, not {value!r}.")


def is_a_yes(claims: Receipt, option_id: str | None) -> bool:
    if claims.verdict is None:  # 0.1.0 signed it.
        return not claims.rejected and bool(option_id or claims.approved)
    return claims.verdict == "approved" or (claims.verdict == "answered" and bool(option_id))


def signed_claims(receipt: str, keys: KeySet | Mapping[str, Any]) -> Receipt:
    key_set = keys if isinstance(keys, KeySet) else read(dict(keys), KeySet)
    public_keys = {key.kid: key.x for key in key_set.keys if key.x}
    try:
        header, payload, signature = receipt.strip().split(".")
        key_id = msgspec.json.decode(_decode(header), type=ReceiptHeader).kid
        if key_id not in public_keys:
            raise InvalidReceipt(
                f"The receipt was signed by the key {key_id!r}, which is not in the key set."
            )
        public_key = Ed25519PublicKey.from_public_bytes(_decode(public_keys[key_id]))
        public_key.verify(_decode(signature), f"{header}.{payload}".encode())
        return read_json(_decode(payload), Receipt)
    except InvalidSignature:
        raise InvalidReceipt("The receipt's signature does not match its contents.") from None
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise InvalidReceipt(
            "This is not a decision receipt, or none that this version can check."
        ) from error


def _decode(part: str) -> bytes:
    """Only one spelling passes, so a caller that remembers used receipts by their text cannot be fooled."""
    data = urlsafe_b64decode(part + "==")
    if base64url(data) != part:
        raise ValueError("not base64url")
    return data
