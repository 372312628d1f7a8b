"""What a change to an Action counts towards its Source's caps."""

import msgspec
from msgspec.structs import astuple, replace

from askonce.protocol.content import Content
from askonce.server.core.commit import Commit
from askonce.server.core.parts import LARGE_DOCUMENT_BYTES
from askonce.server.core.usage import Charge, account_of
from askonce.server.features.actions.rules.state import NO_CONTENT, ActionRecord, Change

# What a row's other columns and its indexes take.
_ACTION_BYTES = 800
_ROW_BYTES = 150
_encode = msgspec.json.Encoder().encode


def require_room(commit: Commit, change: Change) -> None:
    """What the server raises itself, such as a Watch's incident, may come about in a Source's write."""
    if not (change.event and change.event.actor.type == "system"):
        commit.meter.require_room(opens_action=change.before is None)


def charge_for(change: Change) -> Charge | None:
    before, after = change.before, change.after
    if change.event is None:
        return None
    size = _ROW_BYTES + len(_encode(change.event))
    if before is None:
        size += _ACTION_BYTES + len(_encode(after))
    else:
        size += _state_bytes(after) - _state_bytes(before)
        if after.content_version != before.content_version:
            size += _ROW_BYTES + _new_bytes(before.content, after.content)
    opened = (after.status == "open") - (before is not None and before.status == "open")
    return Charge(account_of(after.source_id, after.environment), after.id, size, opened)


def _state_bytes(action: ActionRecord) -> int:
    return len(_encode(replace(action, content=NO_CONTENT)))


def _new_bytes(old: Content, new: Content) -> int:
    """A large content shares its unchanged fields with the one before."""
    if (size := len(_encode(new))) < LARGE_DOCUMENT_BYTES or len(_encode(old)) < LARGE_DOCUMENT_BYTES:
        return size
    pairs = (
        (_encode(was), _encode(now))
        for was, now in zip(astuple(old), astuple(new), strict=True)
        if was is not now
    )
    return _ACTION_BYTES + sum(len(now) for was, now in pairs if was != now)
