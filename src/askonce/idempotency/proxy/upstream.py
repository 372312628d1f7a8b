"""A server behind the proxy, and the connections to it."""

import asyncio
import socket
from collections import deque
from collections.abc import AsyncIterator
from urllib.parse import quote, urlsplit

import httpcore2
from aiohappyeyeballs import start_connection

from askonce.idempotency.http.responses import Headers
from askonce.idempotency.proxy.connection import Connection
from askonce.idempotency.proxy.errors import NotSentError
from askonce.idempotency.proxy.messages import AnswerParser, Upload, request_head

_CONNECT_SECONDS = 10
_NEXT_ADDRESS_SECONDS = 0.25  # RFC 8305: how long one address is tried alone.


class Answer:
    """The upstream's answer, once its headers are in. Use it in a `with`, which frees its connection."""

    def __init__(self, parsed: AnswerParser, connection: Connection, idle: deque[Connection]) -> None:
        self.status, self.headers, self.length = parsed.status, parsed.headers, parsed.length
        self._connection, self._idle = connection, idle

    def __enter__(self) -> "Answer":
        return self

    def __exit__(self, *_: object) -> None:
        if self._connection.release():
            self._idle.append(self._connection)

    @property
    def arrived(self) -> bool:
        """Whether all of it is here already."""
        return self._connection.finished

    async def stream(self) -> AsyncIterator[bytes]:
        """The body. If it is cut off, this raises `UpstreamError`."""
        while piece := await self._connection.read():
            yield piece

    async def read(self) -> bytes:
        pieces = []
        while piece := await self._connection.read():
            pieces.append(piece)
        return b"".join(pieces)

    async def uploaded(self) -> None:
        """Wait until no more of the request will be taken from the client."""
        await self._connection.uploaded()


class Upstream:
    """Sends each request once, as it is given. No cookies are kept and no proxy variables are read."""

    def __init__(self, url: str, timeout: float) -> None:
        parts = urlsplit(url.strip())
        if parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.netloc or parts.query:
            raise ValueError("expected http://host[:port][/path] or https://…, with no credentials or query")
        self._tls = httpcore2.default_ssl_context() if parts.scheme == "https" else None
        self._hostname = parts.hostname.encode("idna").decode()
        self._port = parts.port or (443 if self._tls else 80)
        self.host, self.path = parts.netloc.encode("idna"), quote(parts.path, safe="/%").encode()
        self.origin = b"%b://%b" % (parts.scheme.encode(), self.host)
        self._timeout = timeout
        self._idle: deque[Connection] = deque()

    async def send(self, method: str, target: bytes, headers: Headers, upload: Upload | None) -> Answer:
        """`headers` say nothing of the body's length: `upload` does."""
        start = request_head(method, target, [*headers, upload.header] if upload else headers)
        if upload:  # Most bodies are one piece, and leave in one write with their headers.
            start += await upload.next_piece()
        connection = self._reuse() or await self._connect()
        try:
            return Answer(await connection.request(method, start, upload), connection, self._idle)
        except BaseException:
            connection.abort()
            connection.release()
            raise

    def _reuse(self) -> Connection | None:
        """The one used last, so that those which a burst left over grow old and are closed."""
        while self._idle and self._idle[0].expired:
            self._idle.popleft().abort()
        while self._idle:
            connection = self._idle.pop()
            if connection.can_be_reused():
                return connection
            connection.abort()
        return None

    async def _connect(self) -> Connection:
        loop = asyncio.get_running_loop()
        try:
            async with asyncio.timeout(min(self._timeout, _CONNECT_SECONDS)):
                addresses = await loop.getaddrinfo(self._hostname, self._port, type=socket.SOCK_STREAM)
                connected = await start_connection(addresses, happy_eyeballs_delay=_NEXT_ADDRESS_SECONDS)
                _, connection = await loop.create_connection(
                    lambda: Connection(self._timeout), sock=connected
                )
                if self._tls:
                    await connection.start_tls(self._tls, self._hostname)
        except Exception as error:  # Whatever it is, the request has not been written.
            raise NotSentError(f"cannot connect: {error!r}") from None
        return connection
