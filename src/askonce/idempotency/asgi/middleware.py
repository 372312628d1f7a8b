"""The layer as ASGI middleware."""

import asyncio
import gc
import logging
from collections.abc import Callable
from typing import Any, Unpack
from urllib.parse import quote

from starlette.exceptions import HTTPException
from starlette.middleware.exceptions import ExceptionMiddleware
from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from askonce.idempotency.asgi.openapi import document
from askonce.idempotency.asgi.relay import Relay, caller_request, respond
from askonce.idempotency.asgi.routes import Routes, UnreadableRoutes, layers_of
from askonce.idempotency.asgi.starlette import ROUTES, StarletteRoutes, routed_app
from askonce.idempotency.errors import IdempotencyError, RefusedError, RequestIncompleteError
from askonce.idempotency.http.exchange import EXCHANGE, Exchange
from askonce.idempotency.http.headers import from_asgi
from askonce.idempotency.http.scopes import HeaderScope
from askonce.idempotency.http.settings import HTTPSettings, Options
from askonce.idempotency.runs.foreign import is_a
from askonce.idempotency.runs.run import active
from askonce.idempotency.stores import Store

log = logging.getLogger("askonce.idempotency")

# With these, part of a response would bypass `send` and so the store.
_UNRECORDABLE = frozenset({"http.response.pathsend", "http.response.zerocopysend", "http.response.trailers"})
_FAILED_LATE = (
    "%s raised %s after its response, when a commit could still follow, so its success is not stored. "
    'If a background task raised it, declare each yield dependency as Depends(..., scope="function"), '
    "and keep other middleware outside the layer."
)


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
        tune_gc: bool = False,
        **options: Unpack[Options],
    ) -> None:
        self.app = app
        self._settings = HTTPSettings(store, scope, **options)
        self._routes: Routes | None = None
        if tune_gc:
            _collect_less_often()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            if scope["type"] == "lifespan":
                await self._start_up(scope, receive, send)
            return await self.app(scope, receive, send)
        settings, routes = self._settings, self._routes or self._read_routes(scope)
        headers, method, path = from_asgi(scope["headers"]), scope["method"], _route_path(scope)
        found = routes.find(scope, path, headers.get(b"host", b""))
        marker = settings.patterns.over(found.marker, method, path)
        outer = scope.setdefault(EXCHANGE, None)
        if not marker.covers(method) or not found.routed:
            return await self.app(scope, receive, send)
        if outer is not None:
            raise RuntimeError(f"Two idempotency layers cover {path}. Mark it read_only in the outer one.")

        # Some ASGI servers and test clients leave the query on it.
        raw_path = (scope.get("raw_path") or quote(scope["path"]).encode()).partition(b"?")[0]
        exchange = Exchange(settings, marker, method, raw_path, scope.get("query_string", b""), headers)
        try:
            try:
                if (body := exchange.open_body()) is not None:
                    more = True
                    while more:
                        more = _keep(await receive(), body.add)
                    exchange.body_filled()
                    identify = exchange.route_scope or settings.scope
                    if exchange.key is None:
                        pass
                    elif found.deferred and not (
                        exchange.route_scope and isinstance(routes, StarletteRoutes)
                    ):
                        scope[ROUTES] = routes
                    elif isinstance(identify, HeaderScope):
                        await exchange.areserve(identify.of_raw, headers)
                    else:
                        await exchange.areserve(identify, caller_request(scope, exchange))
            except RefusedError as error:
                exchange.refuse(error)
            except HTTPException as error:
                return await _answer_as_the_app_would(error, scope, receive, send)
            if exchange.answer is None:
                exchange.may_commit_late = found.may_commit_late
                await self._run(exchange, scope, receive, send)
            if exchange.answer is not None:
                await respond(exchange.answer, send)
        finally:
            exchange.close()

    async def _run(self, exchange: Exchange, scope: Scope, receive: Receive, send: Send) -> None:
        token = active.set(exchange)
        if exchange.body is None:
            try:
                await self.app(scope, receive, send)
            finally:
                active.reset(token)
            return
        scope[EXCHANGE], relay = exchange, Relay(exchange, receive, send)
        if (extensions := scope.get("extensions")) and not _UNRECORDABLE.isdisjoint(extensions):
            scope["extensions"] = {k: v for k, v in extensions.items() if k not in _UNRECORDABLE}
        try:
            await self.app(scope, relay.receive, relay.send)
        except BaseException as error:
            relay.app_done()
            if exchange.pending is not None and isinstance(error, Exception):
                log.warning(_FAILED_LATE, exchange.operation, type(error).__name__)
            await exchange.araised(error)
            if isinstance(error, Exception):
                await relay.flush()
            else:
                relay.abandon()
            raise
        finally:
            scope[EXCHANGE] = None
            active.reset(token)
        relay.app_done()
        if exchange.running:
            exchange.stop(None)
            await exchange.afinish()
        await relay.flush()
        exchange.raise_mistake()

    async def _start_up(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            self._routes or self._read_routes(scope)
            await asyncio.to_thread(self._settings.client().check)
        except IdempotencyError as error:
            # A server takes a bare exception to mean that the application knows no lifespan, and carries on.
            await receive()
            await send({"type": "lifespan.startup.failed", "message": str(error)})
            raise

    def _read_routes(self, scope: Scope) -> Routes:
        """Middleware is built without its application, and before all routes exist; now both are known."""
        routes = _routes_of(self.app, scope)
        self._settings.check_routes(routes.handlers(), routes.unreadable_apps())
        if isinstance(routes, StarletteRoutes):
            added_to = scope.get("app")
            app = added_to if getattr(added_to, "router", None) is routes.app else routes.app
            document(app, self._settings)
        self._routes = routes
        return routes


def _routes_of(inner: ASGIApp, scope: Scope) -> Routes:
    for depth, app in enumerate(layers_of(inner)):
        if is_a(app, "litestar.Litestar"):
            from askonce.idempotency.asgi.litestar import LitestarRoutes

            return LitestarRoutes(app, inside=False, direct=not depth)
        if is_a(app, "quart.Quart"):
            from askonce.idempotency.asgi.quart import QuartRoutes

            return QuartRoutes(app, direct=not depth)
    if app := routed_app(inner):
        return StarletteRoutes(app, entered_by=inner)
    if "route_handler" in scope and is_a(scope.get("app"), "litestar.Litestar"):
        from askonce.idempotency.asgi.litestar import LitestarRoutes

        return LitestarRoutes(scope["app"], inside=True, direct=False)
    # Until a router has run, `scope["app"]` is the application that this middleware was added to.
    if "router" not in scope and (app := routed_app(scope.get("app"))):
        return StarletteRoutes(app, entered_by=inner)
    return UnreadableRoutes(inner)


def _keep(message: Any, add: Callable[[bytes], None]) -> bool:
    """Keep a piece of the body. True if there is more."""
    if message["type"] != "http.request":
        raise RequestIncompleteError
    if chunk := message.get("body"):
        add(chunk)
    return bool(message.get("more_body"))


def _collect_less_often() -> None:
    """Requests that wait for one commit look like long-lived objects to a collector that runs every 700
    allocations. It then walks the whole heap, finds nothing, and stalls every request.
    """
    young, *older = gc.get_threshold()
    if young in (700, 2000):  # Python's defaults. An application's own choice stands.
        gc.set_threshold(10_000, *older)


async def _answer_as_the_app_would(error: HTTPException, scope: Scope, receive: Receive, send: Send) -> None:
    async def fail(scope: Scope, receive: Receive, send: Send) -> None:
        raise error

    app = scope.get("app")
    handlers = app.exception_handlers if app and is_a(app, "starlette.applications.Starlette") else {}
    handlers = {key: handler for key, handler in handlers.items() if key not in (500, Exception)}
    await ExceptionMiddleware(fail, handlers)(scope, receive, send)


def _route_path(scope: Scope) -> str:
    path: str = scope["path"]
    root = scope.get("root_path")
    return path[len(root) :] if root and (path + "/").startswith(root + "/") else path
