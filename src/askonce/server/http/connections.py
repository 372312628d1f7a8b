"""Limits on connections, so that no client, however slow or large its requests, takes unbounded memory.

uvicorn bounds none of these: the size of a request's head, the time that a request may take to arrive or a
response to leave, the requests sent ahead on one connection, or the bytes held for all connections together.
`HttpToolsProtocol` is not part of its public interface, so `pyproject.toml` allows only tested releases.
"""

import asyncio
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import msgspec
import uvicorn
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from askonce.protocol.errors import Code, Refusal
from askonce.server.core.settings import Settings

MAX_HEAD_BYTES = 32 * 1024
MAX_HELD_BYTES = 64 * 1024 * 1024
# A request this small is served even when the large ones have used up their room.
_SMALL_BYTES = 16 * 1024
_SECONDS_WHEN_FULL = 2.0
_MAX_HEADERS = 200
_MAX_SENT_AHEAD = 64
_SHUTDOWN_SECONDS = 15
# Longer than a reverse proxy's usual 60 s, so that it never reuses a connection just as we close it.
_KEEP_ALIVE_SECONDS = 75
BUSY = Refusal(Code.UNAVAILABLE, "The server has too many requests in hand. Retry shortly.")
_HEAD_TOO_LARGE = Refusal(
    Code.PAYLOAD_TOO_LARGE,
    f"The URL and headers are over {MAX_HEAD_BYTES // 1024} KiB, or there are over {_MAX_HEADERS} headers.",
)


def server_config(app: Any, settings: Settings, **options: Any) -> uvicorn.Config:
    """How every askonce server speaks HTTP."""
    return uvicorn.Config(
        app,
        http=cast(type[asyncio.Protocol], partial(BoundedProtocol, _Shared(settings.max_connections))),
        lifespan="on",
        ws="none",
        log_config=None,
        access_log=False,  # It would show the secrets in one-time links.
        server_header=False,
        forwarded_allow_ips=settings.trusted_proxies,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        **options,
    )


@dataclass
class _Shared:
    """By all of one server's connections."""

    max_connections: int
    held_bytes: int = 0


class BoundedProtocol(HttpToolsProtocol):
    """One connection.

    The methods that run for every request name the base class, which is quicker than `super()`.
    """

    #: How long a request may take to arrive, and a client to take what has been sent to it.
    patience_seconds = 60.0

    def __init__(self, shared: _Shared, **named: Any) -> None:
        super().__init__(**named)
        self._shared = shared
        self._app: ASGIApp = self.app
        self.app = self._serve
        self._head_bytes = 0
        self._request_bytes = 0
        self._body_bytes = 0
        self._unsent_bytes = 0
        self._serving = 0
        self._is_between_requests = False
        self._read_deadline: asyncio.TimerHandle | None = None
        self._write_deadline: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        if len(self.connections) > self._shared.max_connections:
            self._refuse(503, BUSY)
        else:
            self._await_request()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._stop_awaiting_request()
        self._forget_unsent()
        self._forget_bodies()
        self.app = self._app  # Ends a cycle of references, which only a full collection would free.

    def data_received(self, data: bytes) -> None:
        # The parser keeps a header to itself until it is whole, so it gets only what the head has room for.
        while data and not self.transport.is_closing():
            room = MAX_HEAD_BYTES - self._head_bytes
            part, data = data[:room], data[room:]
            self._head_bytes += len(part)
            self._is_between_requests = False
            HttpToolsProtocol.data_received(self, part)
            if self._head_bytes >= MAX_HEAD_BYTES or len(self.headers or ()) > _MAX_HEADERS:
                self._refuse(431, _HEAD_TOO_LARGE)
        if not self._is_between_requests:
            self._await_request()

    def on_headers_complete(self) -> None:
        if len(self.headers) > _MAX_HEADERS:
            self._refuse(431, _HEAD_TOO_LARGE)
        if self.transport.is_closing() or len(self.pipeline) >= _MAX_SENT_AHEAD:
            raise ValueError("This stops the parser, and closes the connection.")
        self._head_bytes = self._request_bytes = 0
        HttpToolsProtocol.on_headers_complete(self)

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        if self.cycle.response_complete or self.transport.is_closing():
            return  # The rest of a refused body is read and dropped, so that its sender gets the answer.
        self._request_bytes += len(body)
        if self._request_bytes > _SMALL_BYTES:
            if self._shared.held_bytes > MAX_HELD_BYTES:
                self._refuse(503, BUSY)
                return
            self._body_bytes += len(body)
            self._shared.held_bytes += len(body)
        HttpToolsProtocol.on_body(self, body)

    def on_message_complete(self) -> None:
        if self.transport.is_closing():
            return  # Part of the body may have been dropped.
        self._head_bytes = 0
        self._is_between_requests = True
        self._stop_awaiting_request()
        if self.cycle.response_complete:
            self.timeout_keep_alive_task = self.loop.call_later(self.timeout_keep_alive, self.transport.close)
        HttpToolsProtocol.on_message_complete(self)

    def pause_writing(self) -> None:
        super().pause_writing()
        seconds = _SECONDS_WHEN_FULL if self._shared.held_bytes > MAX_HELD_BYTES else self.patience_seconds
        self._write_deadline = self.loop.call_later(seconds, self.transport.abort)
        self._unsent_bytes = self.transport.get_write_buffer_size()
        self._shared.held_bytes += self._unsent_bytes

    def resume_writing(self) -> None:
        super().resume_writing()
        self._forget_unsent()

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        """A body counts until its request is done, even if the client has gone: the write is still queued."""
        self._serving += 1
        try:
            await self._app(scope, receive, send)
        finally:
            self._serving -= 1
            if self._body_bytes:
                self._forget_bodies()

    def _forget_bodies(self) -> None:
        if not self._serving and (self.transport.is_closing() or not self.pipeline):
            self._shared.held_bytes -= self._body_bytes
            self._body_bytes = 0

    def _await_request(self) -> None:
        if self._read_deadline is None:
            self._read_deadline = self.loop.call_later(self.patience_seconds, self.transport.abort)

    def _stop_awaiting_request(self) -> None:
        if self._read_deadline:
            self._read_deadline.cancel()
            self._read_deadline = None

    def _forget_unsent(self) -> None:
        if self._write_deadline:
            self._write_deadline.cancel()
        self._shared.held_bytes -= self._unsent_bytes
        self._unsent_bytes = 0

    def _refuse(self, status: int, refusal: Refusal) -> None:
        if self.transport.is_closing():
            return
        body = msgspec.json.encode(refusal.body())
        self.transport.write(
            STATUS_LINE[status]
            + b"content-type: application/json\r\nconnection: close\r\n"
            + b"retry-after: 1\r\n" * (status == 503)
            + b"content-length: %d\r\n\r\n%s" % (len(body), body)
        )
        self.transport.close()
