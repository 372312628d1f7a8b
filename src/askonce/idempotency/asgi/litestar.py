"""The routes of a Litestar application, which the layer may wrap or be listed in as middleware."""

from collections.abc import Iterable, Iterator
from typing import Any

from litestar.exceptions import HTTPException
from litestar.handlers import ASGIRouteHandler, BaseRouteHandler, HTTPRouteHandler
from litestar.utils import normalize_path
from starlette.types import Scope

from askonce.idempotency.asgi.routes import NOWHERE, UNKNOWN, Found
from askonce.idempotency.http.markers import marker_of
from askonce.idempotency.http.returns import watched


class LitestarRoutes:
    def __init__(self, app: Any, *, inside: bool, direct: bool) -> None:
        """`inside`: its router runs before the layer. `direct`: no middleware stands between the two."""
        self._app, self._inside, self._direct = app, inside, direct

    def find(self, scope: Scope, path: str, host: bytes) -> Found:
        if self._inside:
            handler = scope["route_handler"]
        else:
            try:
                handler = self._app.asgi_router.handle_routing(normalize_path(path), scope["method"])[1]
            except HTTPException:
                return NOWHERE if self._direct else UNKNOWN
        if isinstance(handler, HTTPRouteHandler):
            BaseRouteHandler.__call__(handler, watched(handler.fn, handler.status_code))
        return Found(marker_of(_function(handler), scope["method"]))

    def handlers(self) -> Iterable[Any]:
        return map(_function, self._route_handlers())

    def unreadable_apps(self) -> Iterable[Any]:
        return [handler.fn for handler in self._route_handlers() if isinstance(handler, ASGIRouteHandler)]

    def _route_handlers(self) -> Iterator[Any]:
        for route in self._app.routes:
            yield from getattr(route, "route_handlers", None) or [route.route_handler]


def _function(handler: Any) -> Any:
    return getattr(handler.fn, "func", handler.fn)  # A synchronous one is wrapped, to run on a thread.
