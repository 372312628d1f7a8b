"""Showing a file to reviewers: within the request if it fits, and as an attachment if not."""

import os
from hashlib import sha256
from pathlib import Path
from typing import IO, Literal

import msgspec

from askonce.client.endpoint import Data, Endpoint, given
from askonce.client.errors import api_error, invalid
from askonce.client.fields import Json
from askonce.client.flow import Flow
from askonce.client.patience import Patience
from askonce.protocol.attachments import MAX_ATTACHMENT_BYTES, PIECE_BYTES, TOO_LARGE, Piece, Upload
from askonce.protocol.durations import Duration
from askonce.protocol.errors import Code
from askonce.protocol.fields import MAX_REQUEST_BYTES

#: It leaves some of a request for its other fields.
DEFAULT_ROOM = MAX_REQUEST_BYTES - 64 * 1024


def show(
    api: Endpoint,
    content: bytes | os.PathLike[str] | IO[bytes],
    *,
    title: str | None = None,
    kind: Literal["code", "diff", "logs", "command"] = "code",
    language: str | None = None,
    room: int = DEFAULT_ROOM,
    timeout: Duration | None = None,
) -> Flow[Json]:
    """The context block for a text of up to 32 MiB, which is uploaded if it would take over `room` bytes."""
    if isinstance(content, os.PathLike):
        title = Path(content).name if title is None else title
    data, name = _read(content), title or "The file"
    if len(data) > MAX_ATTACHMENT_BYTES:
        raise api_error(Code.PAYLOAD_TOO_LARGE, f"{name} {TOO_LARGE}")
    if b"\0" in data:
        raise invalid(f"{name} is binary or UTF-16; show it as UTF-8 text, or --pin it.")
    if len(data) <= max(room, 0):
        # A stray byte is shown as its escape: it should not hold up a deploy, nor vanish from a review.
        text = data.decode("utf-8-sig", "backslashreplace")
        if not data or len(msgspec.json.encode(text)) <= room:
            return given({"type": kind, "content": text, "title": title, "language": language})
    digest = yield from Patience(api, timeout).send(lambda api: _upload(api, data))
    described = {"title": title, "language": "diff" if kind == "diff" else language}
    return {"type": "attachment", "digest": digest, "size": len(data), **given(described)}


def _read(content: bytes | os.PathLike[str] | IO[bytes]) -> bytes:
    """All at once, so that what is hashed is what is sent, and only just past the limit."""
    if isinstance(content, os.PathLike):
        with open(content, "rb") as file:
            return _read(file)
    if isinstance(content, bytes):
        return content
    data = bytearray()
    # An unbuffered pipe gives only what it has so far.
    while hasattr(content, "read") and isinstance(more := content.read(PIECE_BYTES), bytes):
        data += more
        if not more or len(data) > MAX_ATTACHMENT_BYTES:
            return bytes(data)
    raise invalid("content: give a `Path`, bytes, or a file that is open in binary mode.")


def _upload(api: Endpoint, data: bytes) -> Flow[str]:
    """The first request sends nothing, since the server may have some or all of it already."""
    piece = Piece(f"sha256:{sha256(data).hexdigest()}", len(data))
    while True:
        upload = (yield from api.call("POST", "/v1/attachments", Data[Upload], body=piece)).data
        if upload.status == "stored":
            return piece.digest
        at = upload.received
        piece = Piece(piece.digest, piece.size, at, data[at : at + PIECE_BYTES])
