"""The layer as ASGI middleware."""

import asyncio
import gc
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from typing import Any, Unpack
from urllib.parse import quote

from starlette.exceptions import HTTPException
from starlette.middleware.exceptions import ExceptionMiddleware
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from askonce.idempotency.asgi_routes import UNKNOWN, RouteTable, routed_app
from askonce.idempotency.bodies import Body
from askonce.idempotency.claim import active
from askonce.idempotency.errors import RefusedError, RequestIncompleteError
from askonce.idempotency.exchange import Exchange, Layer, Options
from askonce.idempotency.responses import Response
from askonce.idempotency.scopes import HeaderScope
from askonce.idempotency.stores import Store

#: Where the request's `Exchange` is in the ASGI scope. It holds None if the request passes through.
EXCHANGE = "askonce.exchange"
#: Where the `RouteTable` is, if a dependency will reserve the key.
ROUTES = "askonce.routes"
# With these, part of a response would bypass `send` and so the store.
_UNRECORDABLE = frozenset({"http.response.pathsend", "http.response.zerocopysend", "http.response.trailers"})
_SERIALIZERS = {("fastapi.routing", "serialize_response"), ("starlette.responses", "__init__")}
_BUSY = 16  # Writes waiting at once.
_WANTED = frozenset({b"idempotency-key", b"content-length", b"content-type", b"accept-encoding", b"host"})


class IdempotencyMiddleware:
    """Makes every write of an ASGI application safe to retry.

    `scope` takes a Starlette `Request` and returns its caller's verified identity. It may be async, and may
    raise `HTTPException`. Add this middleware first, so that authentication and CORS are outside it.
    """

    def __init__(
        self,
        app: ASGIApp,
        *,
        store: str | Store,
        scope: Callable[[Request], Any],
        tune_gc: bool = True,
        **options: Unpack[Options],
    ) -> None:
        self.app = app
        self._layer = Layer(store, scope, **options)
        self._by_header = scope if isinstance(scope, HeaderScope) else None
        self._wanted = _WANTED.union(self._by_header.raw_names if self._by_header else ())
        self._tune_gc = tune_gc
        self._table: RouteTable | None = None
        self._introduced = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not self._introduced:
            self._introduce(scope)
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        headers: dict[bytes, bytes] = {}
        for name, value in scope["headers"]:
            if name in self._wanted:
                headers[name] = headers[name] + b"," + value if name in headers else value
        method, path = scope["method"], _route_path(scope)
        found = self._table.find(method, path, headers.get(b"host", b"")) if self._table else UNKNOWN
        marker = self._layer.patterns.over(found.marker, method, path)
        outer = scope.setdefault(EXCHANGE, None)
        if not marker.covers(method) or not found.routed:
            return await self.app(scope, receive, send)
        if outer is not None:
            raise RuntimeError(f"Two idempotency layers cover {path}. Mark it read_only in the outer one.")

        if self._tune_gc and self._layer.ledger.writer.queued >= _BUSY:
            self._tune_gc = False
            _collect_less_often()
        raw_path = scope.get("raw_path") or quote(scope["path"]).encode()
        exchange = Exchange(self._layer, marker, method, raw_path, scope.get("query_string", b""))
        token = active.set(exchange)
        try:
            try:
                body = exchange.admit(
                    headers.get(b"idempotency-key", b"").decode("latin-1"),
                    headers.get(b"content-length"),
                    headers.get(b"content-type", b"").decode("latin-1"),
                    headers.get(b"accept-encoding", b"").decode("latin-1"),
                )
                if body is not None:
                    await _read(body, receive)
                    if found.deferred:
                        scope[ROUTES] = self._table
                    elif self._by_header:
                        await exchange.areserve(self._by_header.of_raw(headers))
                    else:
                        caller = self._layer.scope(Request(scope, _Call(exchange, receive, send).receive))
                        await exchange.areserve(await caller if hasattr(caller, "__await__") else caller)
            except RefusedError as error:
                exchange.refuse(error)
            except HTTPException as error:
                return await _answer_as_the_app_would(error, scope, receive, send)
            if exchange.answer is None:
                if body is None:
                    return await self.app(scope, receive, send)
                await _Call(exchange, receive, send).run(self.app, scope)
            if exchange.answer is not None:
                await respond(exchange.answer, send)
        finally:
            active.reset(token)
            exchange.close()

    def _introduce(self, scope: Scope) -> None:
        """Middleware is built without its application, and before all routes exist; now both are known."""
        # Until a router has run, `scope["app"]` is the application that this middleware was added to.
        owner = None if "router" in scope else scope.get("app")
        inner = routed_app(self.app)
        if app := inner or routed_app(owner):
            self._table = RouteTable(app, entered_by=self.app)
        if "fastapi" in sys.modules:
            from askonce.idempotency.fastapi import document

            added_to = scope.get("app")
            document(added_to if getattr(added_to, "router", None) is app else app, self._layer.patterns)
        self._introduced = True


class _Call:
    """Stands between the application and the server for one request.

    A client that hangs up is hidden from the application for one lease, so that the response can be finished
    and stored for the retry. After that the application is told, or an endless stream would never stop.
    """

    _unread = -1
    _gone_at: float | None = None
    _ended: asyncio.Event | None = None
    _start: Message | None = None

    def __init__(self, exchange: Exchange, receive: Receive, send: Send) -> None:
        self._exchange, self._receive, self._send = exchange, receive, send

    async def run(self, app: ASGIApp, scope: Scope) -> None:
        exchange = scope[EXCHANGE] = self._exchange
        if (extensions := scope.get("extensions")) and not _UNRECORDABLE.isdisjoint(extensions):
            scope["extensions"] = {k: v for k, v in extensions.items() if k not in _UNRECORDABLE}
        try:
            await app(scope, self.receive, self.send)
        except BaseException as error:
            if not exchange.running and self._may_be_cut_off(error):
                await exchange.arun(exchange.retraction())
            elif _failed_to_serialize(error):
                exchange.handler_returned()
            await exchange.aend(error)
            raise
        finally:
            scope[EXCHANGE] = None
        if exchange.running:
            await exchange.arun(exchange.stopped_by(None))

    async def receive(self) -> Message:
        if self._unread:
            body = self._exchange.body
            assert body is not None
            if self._unread < 0:
                self._chunks, self._unread = body.chunks(), body.size
            chunk = next(self._chunks, b"")
            self._unread -= len(chunk)
            return {"type": "http.request", "body": chunk, "more_body": self._unread > 0}
        message = await self._receive()
        if message["type"] == "http.disconnect" and self._exchange.running:
            self._ended = self._ended or asyncio.Event()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._ended.wait(), self._grace_left())
        return message

    async def send(self, message: Message) -> None:
        exchange = self._exchange
        if exchange.answer is not None:
            return
        if exchange.running:
            if message["type"] == "http.response.start":
                # Held back: the headers may be the whole response. Copied: outer middleware edits them.
                headers = message["headers"] = list(message.get("headers", ()))
                exchange.start(message["status"], [(name.lower(), value) for name, value in headers])
                self._start = message
                if exchange.length is not None:
                    return
            elif message["type"] == "http.response.body":
                ending = exchange.add(message.get("body", b""), last=not message.get("more_body", False))
                if ending is not None:
                    await exchange.arun(ending)
                if self._ended and (ending is not None or exchange.overflowed):
                    self._ended.set()
        try:
            start, self._start = self._start, None
            if start is not None and start is not message:
                await self._send(start)
            await self._send(message)
        except OSError:
            if not exchange.running or exchange.overflowed or self._grace_left() <= 0:
                raise

    def _grace_left(self) -> float:
        self._gone_at = self._gone_at or time.monotonic()
        return self._gone_at + self._exchange.terms.lease_ms / 1000 - time.monotonic()

    def _may_be_cut_off(self, error: BaseException) -> bool:
        """`BaseHTTPMiddleware` ends a broken stream as if it were whole, and only then raises its error."""
        exchange = self._exchange
        if not exchange.number or not 0 < exchange.status < 400 or exchange.length is not None:
            return False
        modules = {module for module, _ in _raised_through(error)}
        cut = "starlette.middleware.base" in modules and "starlette.background" not in modules
        return cut and isinstance(error, Exception) and not exchange.recorded


def _failed_to_serialize(error: BaseException) -> bool:
    """Whether FastAPI raised it while making a response of what the handler had returned."""
    return any(
        caller == ("fastapi.routing", "app") and called in _SERIALIZERS
        for caller, called in pairwise(_raised_through(error))
    )


def _raised_through(error: BaseException) -> list[tuple[str, str]]:
    frames = traceback.walk_tb(error.__traceback__)
    return [(frame.f_globals.get("__name__", ""), frame.f_code.co_name) for frame, _ in frames]


def _collect_less_often() -> None:
    """Requests that wait for one commit look like long-lived objects to a collector that runs every 700
    allocations. It then walks the whole heap several times a second, finds nothing, and stalls every request.
    """
    young, *older = gc.get_threshold()
    if young in (700, 2000):  # Python's defaults. An application's own choice stands.
        gc.set_threshold(10_000, *older)


async def respond(response: Response, send: Send) -> None:
    await send({"type": "http.response.start", "status": response.status, "headers": response.headers})
    await send({"type": "http.response.body", "body": response.body})


async def _read(body: Body, receive: Receive) -> None:
    while True:
        message = await receive()
        if message["type"] != "http.request":
            raise RequestIncompleteError
        if chunk := message.get("body"):
            body.add(chunk)
        if not message.get("more_body"):
            return


async def _answer_as_the_app_would(error: HTTPException, scope: Scope, receive: Receive, send: Send) -> None:
    async def fail(scope: Scope, receive: Receive, send: Send) -> None:
        raise error

    handlers = getattr(scope.get("app"), "exception_handlers", {})
    handlers = {key: handler for key, handler in handlers.items() if key not in (500, Exception)}
    await ExceptionMiddleware(fail, handlers)(scope, receive, send)


def _route_path(scope: Scope) -> str:
    path: str = scope["path"]
    root = scope.get("root_path")
    return path[len(root) :] if root and (path + "/").startswith(root + "/") else path
