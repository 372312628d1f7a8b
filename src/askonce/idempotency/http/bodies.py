"""A request's body, read to its end so that it can be fingerprinted, and kept for the handler."""

import io
import re
from collections.abc import Iterator
from functools import partial
from hashlib import sha256
from tempfile import TemporaryFile
from typing import IO, Any

from askonce.idempotency.errors import RequestIncompleteError, RequestTooLargeError
from askonce.idempotency.runs.sealing import Hasher

CHUNK_BYTES = 256 * 1024
_IN_MEMORY_BYTES = 1024 * 1024
_BOUNDARY = re.compile(rb'\s*multipart/.*?;\s*boundary=(?:"([^"]+)"|([^;\s]+))', re.IGNORECASE)


class Body:
    """In memory up to 1 MiB; beyond that, in a temporary file that has no name."""

    size = 0
    _file: IO[bytes] | None = None

    def __init__(self, limit: int, content_length: str | bytes | None) -> None:
        self._limit = limit
        self._chunks: list[bytes] = []
        self._expected = parse_length(content_length)
        if self._expected and self._expected > limit:
            raise self._too_large()

    def add(self, chunk: bytes) -> None:
        self.size += len(chunk)
        if self.size > self._limit:
            raise self._too_large()
        self._chunks.append(chunk)
        if self.size > _IN_MEMORY_BYTES:
            self._file = self._file or TemporaryFile()  # noqa: SIM115 (until `close`)
            self._file.writelines(self._chunks)
            self._chunks.clear()

    def read_from(self, stream: Any, *, to_end: bool) -> None:
        """Read a blocking stream: as much as Content-Length says, or, without one and if allowed, all."""
        wanted = self._expected if self._expected is not None else self._limit + 1 if to_end else 0
        try:
            while self.size < wanted and (chunk := stream.read(min(CHUNK_BYTES, wanted - self.size))):
                self.add(chunk)
        except ConnectionError as error:
            raise RequestIncompleteError from error
        if self.size < (self._expected or 0):
            raise RequestIncompleteError

    def chunks(self) -> Iterator[bytes]:
        return (
            iter(self._chunks) if self._file is None else iter(partial(self.stream().read, CHUNK_BYTES), b"")
        )

    def stream(self) -> IO[bytes]:
        """A new one each time, at the body's start."""
        if self._file is None:
            return io.BytesIO(b"".join(self._chunks))
        return io.BufferedReader(_Reader(self._file))

    def close(self) -> None:
        self._chunks.clear()
        if self._file is not None:
            self._file.close()

    def hash_request(self, method: str, target: bytes, content_type: bytes) -> Hasher:
        """The fingerprint. `target` is the path and query. A multipart boundary is random, and left out."""
        hashed = sha256(b"%b\n%b\n" % (method.encode(), target))
        pieces = self.chunks()
        if boundary := _BOUNDARY.match(content_type):
            pieces = _part_hashes(pieces, b"\r\n--" + (boundary[1] or boundary[2]))
        for piece in pieces:
            hashed.update(piece)
        return hashed

    def _too_large(self) -> RequestTooLargeError:
        return RequestTooLargeError(f"The body of a write may have at most {self._limit:,} bytes.")


class _Reader(io.RawIOBase):
    """Reads a file from its start. It has a position of its own, and closing it leaves the file open."""

    def __init__(self, file: Any) -> None:
        self._file, self._offset = file, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._file.seek(self._offset)
        count: int = self._file.readinto(buffer)
        self._offset += count
        return count


def parse_length(header: str | bytes | None) -> int | None:
    try:
        return max(int(header), 0) if header else None
    except ValueError:
        return None


def _part_hashes(chunks: Iterator[bytes], delimiter: bytes) -> Iterator[bytes]:
    """A hash of each stretch between delimiters, wherever the chunks happen to be cut."""
    part, pending = sha256(), b"\r\n"
    for chunk in chunks:
        *finished, pending = (pending + chunk).split(delimiter)
        for stretch in finished:
            part.update(stretch)
            yield part.digest()
            part = sha256()
        part.update(pending[: -len(delimiter)])
        pending = pending[-len(delimiter) :]
    part.update(pending)
    yield part.digest()
