"""A file too large for one request. It is uploaded in pieces, and a context block names it by its digest."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from askonce.protocol.fields import MAX_EXACT_INTEGER, Count, Fingerprint, Input

MAX_ATTACHMENT_BYTES = 32 * 1024 * 1024
#: In base64 a piece still fits in a request, so no proxy or limit has to know of uploads.
PIECE_BYTES = 256 * 1024
TOO_LARGE = (
    f"is over {MAX_ATTACHMENT_BYTES // 2**20} MiB, the most that can be attached. "
    "Show a summary, and --pin the whole, which puts its digest in the subject."
)

Size = Annotated[int, Meta(ge=1, le=MAX_EXACT_INTEGER)]


class Piece(Input):
    #: These two are of the whole file.
    digest: Fingerprint
    size: Size
    offset: Count = 0
    data: Annotated[bytes, Meta(description="Leave it out to learn how much the server has.")] = b""


class Upload(Struct):
    digest: str
    size: int
    #: The offset of the piece to send next.
    received: int
    #: Once it is `stored`, the digest has been checked and an Action may show it.
    status: Literal["partial", "stored"]
