"""An Action shows only what its Source has uploaded, and keeps it for as long as the Action is kept."""

from collections.abc import Iterator, Sequence

from askonce.protocol.context import AttachmentBlock
from askonce.protocol.errors import invalid
from askonce.server.core.commit import Commit
from askonce.server.features.actions.rules.state import Change
from askonce.server.features.attachments import store


def require_uploaded(commit: Commit, change: Change) -> None:
    for index, block, name in _arriving(change):
        attachment = store.lock(commit.db, name)
        if not (attachment and attachment.is_verified):
            raise invalid(
                f"context[{index}]",
                f"this key has no attachment of {block.size} bytes with that digest. Upload it first, with "
                "POST /v1/attachments; an upload that no Action shows is deleted after a day.",
            )


def keep(commit: Commit, changes: Sequence[Change]) -> None:
    shown = [(one.after.id, block.digest, name) for one in changes for _, block, name in _arriving(one)]
    store.note_shown(commit.db, shown)


def _arriving(change: Change) -> Iterator[tuple[int, AttachmentBlock, str]]:
    """The attachments of a new content: each one's place among the blocks, its block and its name."""
    action = change.after
    if change.before is None or change.before.content_version != action.content_version:
        for index, block in enumerate(action.content.context):
            if isinstance(block, AttachmentBlock):
                name = store.name_of(action.source_id, action.environment, block.digest, block.size)
                yield index, block, name
