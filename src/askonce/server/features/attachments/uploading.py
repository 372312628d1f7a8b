"""Taking a file in, a piece to a commit, so that other writers never wait for more than one piece."""

from hashlib import sha256

from askonce.protocol.attachments import MAX_ATTACHMENT_BYTES, PIECE_BYTES, TOO_LARGE, Piece, Upload
from askonce.protocol.errors import Code, Refusal, invalid
from askonce.server.core.callers import SOURCES, SourceCaller
from askonce.server.core.commit import Commit
from askonce.server.core.context import Context, allow
from askonce.server.core.replies import Reply
from askonce.server.core.usage import Charge
from askonce.server.features.attachments import store
from askonce.server.features.attachments.reading import stream
from askonce.server.features.attachments.store import Attachment


@allow(SOURCES)
async def upload(context: Context[SourceCaller], body: Piece) -> Upload:
    """Upload the next piece of a file that an Action will show.

    Send the 256 KiB that start at `received`, until `status` is `stored`. A piece from any other offset
    changes nothing.
    """
    _check(body)
    source_id, environment = context.caller.source.id, context.caller.environment
    name = store.name_of(source_id, environment, body.digest, body.size)

    def run(commit: Commit, caller: SourceCaller) -> Reply[Attachment]:
        attachment = store.lock(commit.db, name)
        if attachment is None:
            commit.meter.require_room(more_bytes=body.size)
            if body.offset or not body.data:
                return Reply.of(Attachment("", body.size))
            attachment = store.add(commit.db, source_id, environment, name, body.size, commit.now_ms)
            commit.meter.add(Charge(caller.key_scope, attachment.id, body.size))
        data = body.data if body.offset == attachment.received else b""
        return Reply.of(store.append(commit.db, attachment, data, commit.now_ms))

    attachment = (await context.transact(run, lock=name)).read(Attachment)
    if attachment.received < body.size:
        return Upload(body.digest, body.size, attachment.received, "partial")
    if not attachment.is_verified:
        await _verify(context, name, attachment, body.digest)
    return Upload(body.digest, body.size, body.size, "stored")


def _check(piece: Piece) -> None:
    if piece.size > MAX_ATTACHMENT_BYTES:
        raise Refusal(Code.PAYLOAD_TOO_LARGE, f"The file {TOO_LARGE}")
    if piece.offset % PIECE_BYTES or piece.offset >= piece.size:
        raise invalid("offset", f"must be a multiple of {PIECE_BYTES}, and below `size`.")
    if piece.data and len(piece.data) != (expected := min(PIECE_BYTES, piece.size - piece.offset)):
        raise invalid("data", f"has {len(piece.data)} bytes, and the piece at this offset has {expected}.")


async def _verify(context: Context[SourceCaller], name: str, attachment: Attachment, digest: str) -> None:
    """By what was stored, since the pieces may have come through several servers."""
    hashed = sha256()
    async for data in stream(context, attachment):
        hashed.update(data)
    found = f"sha256:{hashed.hexdigest()}"

    def run(commit: Commit, caller: SourceCaller) -> Reply[None]:
        (store.mark_verified if found == digest else store.give_up)(commit.db, attachment.id)
        return Reply.of(None)

    await context.transact(run, lock=name)
    if found != digest:
        raise invalid("digest", f"what was uploaded has {found}. Did the file change? Upload it again.")
