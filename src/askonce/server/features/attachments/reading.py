"""Reading an attachment, always through an Action that shows it, and at most a megabyte at a time."""

import re
from collections.abc import AsyncIterator
from functools import partial
from itertools import islice

from msgspec import Struct
from starlette.responses import StreamingResponse

from askonce.db import Connection
from askonce.protocol.context import AttachmentBlock
from askonce.protocol.errors import Code, Refusal
from askonce.server.core.callers import PEOPLE, SOURCES, Caller, Role
from askonce.server.core.context import Context, allow
from askonce.server.core.lookups import Lookups
from askonce.server.features.actions.rules.reviewers import require_visible
from askonce.server.features.actions.store import actions
from askonce.server.features.attachments import store
from askonce.server.features.attachments.rules import searching
from askonce.server.features.attachments.rules.paging import Page, page_count, pages_of
from askonce.server.features.attachments.rules.searching import Hit, Sought
from askonce.server.features.attachments.store import CHUNKS_AT_ONCE, Attachment

_HITS_AT_ONCE = 100
_UNSAFE_IN_NAME = re.compile(r"[^A-Za-z0-9._-]+")


class Shown(Struct, frozen=True):
    action_title: str
    attachment: Attachment
    #: `None` if only an earlier version of the Action showed it.
    block: AttachmentBlock | None

    @property
    def title(self) -> str:
        return (self.block and self.block.title) or "Attachment"

    @property
    def pages(self) -> int:
        return page_count(self.attachment.size)


class Found(Struct, frozen=True):
    #: The matches in the whole file.
    count: int
    hits: list[Hit]
    has_more: bool = False


@allow(SOURCES | PEOPLE)
async def find(context: Context[Caller], action_id: str, digest: str) -> Shown:
    def read(db: Connection, caller: Caller) -> Shown:
        action = require_visible(caller, actions.get(db, action_id), Lookups(db))
        blocks = (one for one in action.content.context if isinstance(one, AttachmentBlock))
        block = next((one for one in blocks if one.digest == digest), None)
        # An earlier version may have been restricted to other reviewers.
        may_read = block or caller.role in SOURCES or caller.role is Role.ADMIN
        if may_read and (attachment := store.shown_by(db, action_id, digest)):
            return Shown(action.content.title, attachment, block)
        raise Refusal(Code.NOT_FOUND, "This Action does not show that attachment. It may have been changed.")

    return await context.read(read)


@allow(SOURCES | PEOPLE)
async def download(context: Context[Caller], action_id: str, digest: str) -> StreamingResponse:
    """Download a file that an Action shows, byte for byte."""
    shown = await find(context, action_id, digest)
    # Whatever the asker called it, opening it must run nothing.
    stem = _UNSAFE_IN_NAME.sub("_", shown.title)[:100].strip("._-").removesuffix(".txt") or "attachment"
    headers = {
        "content-disposition": f'attachment; filename="{stem}.txt"',
        "content-length": str(shown.attachment.size),
        "content-security-policy": "default-src 'none'; sandbox",
        "x-content-type-options": "nosniff",
        "cache-control": "no-store",
    }
    return StreamingResponse(stream(context, shown.attachment), 200, headers, "application/octet-stream")


async def stream(context: Context[Caller], attachment: Attachment) -> AsyncIterator[bytes]:
    def read(first: int, db: Connection, caller: Caller) -> list[bytes]:
        return [chunk.body for chunk in store.chunks(db, attachment.id, first, first + CHUNKS_AT_ONCE - 1)]

    for first in range(1, page_count(attachment.size) + 1, CHUNKS_AT_ONCE):
        for body in await context.read(partial(read, first)):
            yield body


async def page(context: Context[Caller], shown: Shown, number: int) -> tuple[Page, str]:
    """The page, and the text that follows it."""
    found = await context.read(lambda db, caller: _pages(db, shown.attachment, number, number))
    if not found:
        raise Refusal(Code.NOT_FOUND, "This attachment has just been deleted, with its Action.")
    return found[0]


async def search(context: Context[Caller], shown: Shown, sought: Sought, after: tuple[int, int]) -> Found:
    """The hits are those after this page and line."""

    def read(first: int, room: int, db: Connection, caller: Caller) -> Found:
        pages = _pages(db, shown.attachment, first, first + CHUNKS_AT_ONCE - 1)
        counts = [sought.count(one.text, following) for one, following in pages]
        hits = (
            hit
            for (one, following), count in zip(pages, counts, strict=True)
            if count and one.number >= after[0]
            for hit in searching.hits(sought, one, following)
            if (hit.page, hit.line) > after
        )
        return Found(sum(counts), list(islice(hits, room)))

    count = 0
    hits: list[Hit] = []
    for first in range(1, shown.pages + 1, CHUNKS_AT_ONCE):
        step = await context.read(partial(read, first, _HITS_AT_ONCE + 1 - len(hits)))
        count, hits = count + step.count, hits + step.hits
    return Found(count, hits[:_HITS_AT_ONCE], has_more=len(hits) > _HITS_AT_ONCE)


def _pages(db: Connection, attachment: Attachment, first: int, last: int) -> list[tuple[Page, str]]:
    pages = list(pages_of(store.chunks(db, attachment.id, first - 1, last + 1), attachment.size))
    following = [*(one.text for one in pages[1:]), ""]
    return [pair for pair in zip(pages, following, strict=False) if first <= pair[0].number <= last]
