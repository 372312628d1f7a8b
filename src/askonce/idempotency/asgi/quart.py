"""The routes of a Quart application. As with Flask, the key is reserved after `before_request` functions."""

from collections.abc import Iterable
from typing import Any

from quart import Quart, request
from starlette.datastructures import Headers
from starlette.types import Scope
from werkzeug.datastructures import Headers as WerkzeugHeaders
from werkzeug.exceptions import HTTPException

from askonce.idempotency.asgi.relay import caller_request
from askonce.idempotency.asgi.routes import NOWHERE, UNKNOWN, Found
from askonce.idempotency.http import werkzeug
from askonce.idempotency.http.exchange import EXCHANGE, Exchange
from askonce.idempotency.http.markers import marker_of


class QuartRoutes:
    def __init__(self, app: Quart, *, direct: bool) -> None:
        """`direct`: no middleware stands between the layer and Quart, which might send a write elsewhere."""
        self._app, self._direct = app, direct
        _reserve_before_views(app)

    def find(self, scope: Scope, path: str, host: bytes) -> Found:
        method, headers = scope["method"], WerkzeugHeaders(Headers(scope=scope).items())
        make: Any = self._app.request_class
        asked = make(method, scope["scheme"], path, b"", headers, "", "1.1", scope, send_push_promise=None)
        try:
            urls = self._app.create_url_adapter(asked)
            assert urls is not None
            view = self._app.view_functions.get(urls.match()[0])
        except HTTPException:
            return NOWHERE if self._direct else UNKNOWN
        return Found(marker_of(view, method), deferred=self._direct, may_commit_late=not self._direct)

    def handlers(self) -> Iterable[Any]:
        return self._app.view_functions.values()

    def unreadable_apps(self) -> Iterable[Any]:
        return ()


def _reserve_before_views(app: Quart) -> None:
    dispatch = app.dispatch_request

    async def reserve_then_dispatch(*arguments: Any) -> Any:
        exchange: Exchange | None = request.scope.get(EXCHANGE)  # type: ignore[assignment]
        if exchange is None or request.routing_exception is not None:
            return await dispatch(*arguments)
        if exchange.key is not None and exchange.hold is None:
            identify = exchange.route_scope or exchange.settings.scope
            await exchange.areserve(identify, caller_request(request.scope, exchange))  # type: ignore[arg-type]
        if exchange.answer is not None:
            return werkzeug.stand_in(exchange, app.response_class)
        with werkzeug.noting_errors(exchange):
            returned = await dispatch(*arguments)
        with werkzeug.making_response(exchange):
            response = await app.make_response(returned)
        return werkzeug.made(exchange, response)

    app.dispatch_request = reserve_then_dispatch  # type: ignore[method-assign,assignment]
