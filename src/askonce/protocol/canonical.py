"""The canonical form behind fingerprints. Stored Actions and receipts depend on it: never change it.

It is UTF-8 JSON with no spaces, object keys sorted by code point, fields at their default left out,
integers in full, and other numbers in the shortest form that reads back the same.
"""

from collections.abc import Iterable
from hashlib import sha256

import msgspec
from msgspec.structs import replace

from askonce.protocol.content import Content
from askonce.protocol.interactions import SingleChoice

canonical_json = msgspec.json.Encoder(order="sorted").encode


def content_fingerprint(content: Content) -> str:
    return _hash(content)


def action_fingerprint(action_id: str, version: int, content_fingerprint: str) -> str:
    """Names one version of one Action, so a decision fits no other."""
    return _hash(
        {"action_id": action_id, "action_version": version, "content_fingerprint": content_fingerprint}
    )


def work_content(content: Content) -> Content:
    """The content, less what may differ between two clients, or two attempts, that ask for the same work."""
    question = content.interaction
    if isinstance(question, SingleChoice):
        question = replace(question, options=[replace(one, style="default") for one in question.options])
    return replace(
        content,
        interaction=question,
        gate=None,
        requested_by=[],
        reviewer_user_ids=[],
        approval_option_id=None,
    )


def work_fingerprint(content: Content, reviewer_ids: Iterable[str], dedupe_key: str | None) -> str:
    """What a gate's key stands for, for good."""
    return _hash([work_content(content), sorted(reviewer_ids), dedupe_key])


def _hash(value: object) -> str:
    return "sha256:" + sha256(canonical_json(value)).hexdigest()
