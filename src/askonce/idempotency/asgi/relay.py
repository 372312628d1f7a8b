"""Stands between an ASGI application and its server for one protected request."""

import asyncio
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from askonce.idempotency.http.exchange import EXCHANGE, Exchange
from askonce.idempotency.http.responses import Response
from askonce.idempotency.rules.records import KeyOutcome

# How long a response waits for a commit that may follow it. What takes longer may be a background task.
_LATE_COMMIT_SECONDS = 0.1


class Relay:
    """Gives the application the body that was kept, and stores the response before the client has all of it.

    A client that hangs up is hidden from the application for one lease, so that the response can be finished
    and stored for the retry. After that the application is told, or an endless stream would never stop.

    A response that comes in one piece waits here while it is stored, and the application is let go. So its
    whole stack is freed meanwhile, which is most of what a waiting request would cost the garbage collector.

    Where a commit may follow the response, a success is stored only once the application is done. The
    response waits for that too, but not for long.
    """

    _chunks: Iterator[bytes] | None = None
    _unread = -1
    _gone_at: float | None = None
    _ended: asyncio.Event | None = None
    #: Messages that are held back: the headers, and those from the one that completes the response.
    _start: Message | None = None
    _last: list[Message] | None = None
    _stored: asyncio.Future[KeyOutcome | None] | None = None
    _patience: asyncio.TimerHandle | None = None
    _sending: asyncio.Task[None] | None = None
    _app_done = False

    def __init__(self, exchange: Exchange, receive: Receive, send: Send) -> None:
        self._exchange, self._receive, self._send = exchange, receive, send

    async def receive(self) -> Message:
        if self._unread:
            if self._chunks is None:
                body = self._exchange.body
                assert body is not None
                self._chunks, self._unread = body.chunks(), body.size
            chunk = next(self._chunks, b"")
            self._unread -= len(chunk)
            return {"type": "http.request", "body": chunk, "more_body": self._unread > 0}
        message = await self._receive()
        if message["type"] == "http.disconnect" and self._exchange.responding:
            self._ended = self._ended or asyncio.Event()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._ended.wait(), self._grace_left())
        return message

    async def send(self, message: Message) -> None:
        exchange = self._exchange
        if exchange.answer is not None:
            return
        if self._sending is not None:
            await self._sending
        elif self._last is not None:
            self._last.append(message)
            return
        elif exchange.running:
            if message["type"] == "http.response.start":
                self._started(message)
                if exchange.length is not None:  # Held back: the headers may be the whole response.
                    self._start = message
                    return
            elif message["type"] == "http.response.body":
                last = not message.get("more_body", False)
                ended = exchange.add(message.get("body", b""), last=last)
                if self._ended and (ended or exchange.overflowed):
                    self._ended.set()
                if exchange.pending is not None:
                    self._last, loop = [message], asyncio.get_running_loop()
                    self._patience = loop.call_later(_LATE_COMMIT_SECONDS, self._send_unless_app_done)
                    return
                # A transaction that is still open must hear that it came too late, so that it rolls back.
                if ended and last and self._start is not None and not exchange.transactional:
                    self._last, self._stored = [message], exchange.submit()
                    self._stored.add_done_callback(self._send_unless_app_done)
                    return
                if ended:
                    await exchange.afinish()
        await self._pass_on(message)

    def app_done(self) -> None:
        self._app_done = True
        if self._patience is not None:
            self._patience.cancel()

    async def flush(self) -> None:
        """Once the run has ended, see a response that was held back to its client."""
        if self._last is not None:
            await (self._sending or self._send_the_rest())

    def abandon(self) -> None:
        """The request was cancelled. A response that is on its way to the store gets there all the same."""
        if self._sending is not None:
            self._sending.cancel()

    def _started(self, message: Message) -> None:
        exchange, status = self._exchange, message["status"]
        # Copied: outer middleware edits them.
        headers = message["headers"] = list(message.get("headers", ()))
        exchange.start(status, [(name.lower(), value) for name, value in headers])
        _note_error(exchange, status)

    def _send_unless_app_done(self, _: object = None) -> None:
        """The application is still busy, with a background task perhaps. Its client need not wait."""
        if not self._app_done:
            self._sending = asyncio.create_task(self._send_the_rest())

    async def _send_the_rest(self) -> None:
        if self._stored is not None:
            try:
                answer = await self._stored
            except BaseException:
                self._exchange.stopped_waiting()
                raise
            self._exchange.ended(answer)
        for message in self._last or ():
            await self._pass_on(message)

    async def _pass_on(self, message: Message) -> None:
        try:
            if (start := self._start) is not None:
                self._start = None
                await self._send(start)
            await self._send(message)
        except OSError:
            if not self._exchange.attempt:
                raise
            # The application would take a hang-up after its last word for a failure of its own.
            if self._exchange.responding and (self._exchange.overflowed or self._grace_left() <= 0):
                raise

    def _grace_left(self) -> float:
        self._gone_at = self._gone_at or time.monotonic()
        return self._gone_at + self._exchange.settings.lease_ms / 1000 - time.monotonic()


class ErrorWatch:
    """Goes inside other middleware, which may catch an error, or send its page from another task."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    def __getattr__(self, name: str) -> Any:
        """The middleware around it takes it for the application, and may read `state` or the like."""
        return getattr(object.__getattribute__(self, "app"), name)

    @classmethod
    def around(cls, app: ASGIApp) -> "ErrorWatch":
        return app if isinstance(app, cls) else cls(app)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (exchange := scope.get(EXCHANGE)) is None:
            await self.app(scope, receive, send)
            return

        async def note(message: Message) -> None:
            if message["type"] == "http.response.start":
                _note_error(exchange, message["status"])
            await send(message)

        try:
            await self.app(scope, receive, note)
        except Exception as error:
            exchange.note_error(error)
            raise


def _note_error(exchange: Exchange, status: int) -> None:
    """A framework sends its page for an exception while it is still handling that exception."""
    if status >= 400:
        exchange.note_error(sys.exception())


def caller_request(scope: Scope, exchange: Exchange) -> Request:
    """What a `scope` function is given. It may read the body."""

    async def receive() -> Message:
        assert exchange.body is not None
        return {"type": "http.request", "body": exchange.body.stream().read()}

    return Request(scope, receive)


async def respond(response: Response, send: Send) -> None:
    await send({"type": "http.response.start", "status": response.status, "headers": response.headers})
    await send({"type": "http.response.body", "body": response.body})
