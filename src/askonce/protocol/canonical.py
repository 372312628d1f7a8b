"""The canonical form behind fingerprints. Stored Actions and receipts depend on it: never change it.

It is UTF-8 JSON with no spaces, object keys sorted by code point, fields at their default left out,
integers in full, and other numbers in the shortest form that reads back the same.
"""

from hashlib import sha256

import msgspec

from askonce.protocol.content import Content

canonical_json = msgspec.json.Encoder(order="sorted").encode


def content_fingerprint(content: Content) -> str:
    return _hash(content)


def action_fingerprint(action_id: str, version: int, content_fingerprint: str) -> str:
    """Names one version of one Action, so a decision fits no other."""
    return _hash(
        {"action_id": action_id, "action_version": version, "content_fingerprint": content_fingerprint}
    )


def _hash(value: object) -> str:
    return "sha256:" + sha256(canonical_json(value)).hexdigest()
