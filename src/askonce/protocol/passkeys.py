"""The bodies and responses of the API for people's passkeys."""

from datetime import datetime
from hashlib import sha256
from typing import Annotated

from msgspec import Meta, Struct

from askonce.protocol.fields import MAX_REVIEWERS, Input, Name


class Passkey(Struct, kw_only=True):
    id: str
    name: str
    fingerprint: str
    #: The host name for which it was made.
    rp_id: str
    #: False once the server has another host name.
    is_usable: bool
    #: Whether it may be copied between its owner's devices.
    is_synced: bool
    #: What proved who was adding it: `password`, `passkey`, `sso`, or a link, `invite` or `reset`.
    added_after: str
    created_at: datetime
    last_used_at: datetime | None


class RenamePasskey(Input):
    name: Name


class ReviewerKeysQuery(Input):
    people: Annotated[
        str, Meta(description="Addresses, ids or `group:NAME`, with commas between. By default, everyone.")
    ] = ""
    sources: Annotated[str, Meta(description="The only Sources for which the keys count, likewise.")] = ""
    required_approvals: Annotated[
        Annotated[int, Meta(ge=1, le=MAX_REVIEWERS)] | None,
        Meta(description="By default, the most that those Sources' policies need, or else 1."),
    ] = None


def fingerprint(public_key: bytes) -> str:
    """Of a COSE key. It is short enough to read aloud, and too long for another key to match."""
    return sha256(public_key).digest()[:16].hex(" ", 2)
