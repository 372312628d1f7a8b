"""A file is stored in chunks of one size, and read in as many pages.

Page n is chunk n, except that it leaves its unfinished last line to page n + 1. So any page comes from two
rows, however large the file is.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

CHUNK_BYTES = 64 * 1024
#: A longer line may be broken across pages.
_MOST_CARRIED_BYTES = 4096


class Chunk(NamedTuple):
    #: From 1.
    number: int
    line_breaks_before: int
    body: bytes


class Page(NamedTuple):
    number: int
    first_line: int
    #: A byte that is not UTF-8 stands here as a lone surrogate, which no real text holds.
    text: str
    #: Whether the first line began on the page before.
    is_continued: bool


def page_count(size: int) -> int:
    return -(-size // CHUNK_BYTES)


def chunks_of(data: bytes, offset: int, line_breaks_before: int) -> Iterator[Chunk]:
    for start in range(0, len(data), CHUNK_BYTES):
        body = data[start : start + CHUNK_BYTES]
        yield Chunk((offset + start) // CHUNK_BYTES + 1, line_breaks_before, body)
        line_breaks_before += body.count(b"\n")


def pages_of(chunks: Sequence[Chunk], size: int) -> Iterator[Page]:
    """A page for each of these consecutive chunks, but for one that lacks the chunk before it."""
    carried, is_continued = b"", False
    for index, (number, line_breaks_before, body) in enumerate(chunks):
        end = len(body) if number == page_count(size) else _end_of_page(body)
        if index or number == 1:
            text = (carried + body[:end]).decode(errors="surrogateescape")
            yield Page(number, line_breaks_before + 1, text, is_continued)
        carried, is_continued = body[end:], not body.endswith(b"\n", 0, end)


def _end_of_page(body: bytes) -> int:
    if (line_break := body.rfind(b"\n", -_MOST_CARRIED_BYTES)) >= 0:
        return line_break + 1
    # Before the start of the last character, which may be unfinished, or the CR of a CRLF.
    starts = (at for at in range(len(body) - 1, len(body) - 5, -1) if body[at] & 0xC0 != 0x80)
    return next(starts, len(body))
