"""Checking a decision receipt with no call to the server."""

from base64 import urlsafe_b64decode
from collections.abc import Mapping
from typing import Any

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from askonce.client.endpoint import plain
from askonce.client.errors import InvalidReceipt
from askonce.protocol.canonical import canonical_json
from askonce.protocol.fields import Environment
from askonce.protocol.receipts import KeySet, Receipt, ReceiptHeader, base64url
from askonce.protocol.tolerant import read, read_json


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
) -> Receipt:
    """The receipt's claims, if it is genuine and records a person's live approval, or choice of `option_id`.

    A genuine receipt may be for anything, so say what it must be for: `subject`, `action_id` and so on.
    """
    claims = _signed_claims(receipt or "", keys)
    if claims.status != "resolved":
        raise InvalidReceipt(f"The receipt's status is {claims.status!r}, not 'resolved'.")
    if claims.resolved_by_type != "user" and not allow_machine:
        raise InvalidReceipt(f"The decision was made by the {claims.resolved_by_type}, not by a person.")
    if not (allow_rejection or _is_a_yes(claims, option_id)):
        raise InvalidReceipt(
            "The receipt records no approval. If another option clears the work, give option_id."
        )
    required = {
        "environment": environment,
        "subject": subject,
        "action_id": action_id,
        "source_id": source_id,
        "content_fingerprint": content_fingerprint,
        "option_id": option_id,
    }
    for name, value in required.items():
        # Compared as JSON, since in Python True == 1.
        if value is not None and canonical_json(plain(value)) != canonical_json(getattr(claims, name)):
            raise InvalidReceipt(f"The receipt's {name} is {getattr(claims, name)!r}, not {value!r}.")
    return claims


def _is_a_yes(claims: Receipt, option_id: str | None) -> bool:
    if claims.verdict is None:  # 0.1.0 signed it.
        return not claims.rejected and bool(option_id or claims.approved)
    return claims.verdict == "approved" or (claims.verdict == "answered" and bool(option_id))


def _signed_claims(receipt: str, keys: KeySet | Mapping[str, Any]) -> Receipt:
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
