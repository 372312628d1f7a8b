"""What `WSGIIdempotencyMiddleware` does for Flask: reads its markers, and lets it authenticate first."""

from collections.abc import Iterable
from inspect import isfunction
from typing import Any
from wsgiref.types import WSGIEnvironment

from flask import Flask, request
from werkzeug.exceptions import HTTPException
from werkzeug.middleware.dispatcher import DispatcherMiddleware
from werkzeug.middleware.proxy_fix import ProxyFix

from askonce.idempotency.http import werkzeug
from askonce.idempotency.http.exchange import EXCHANGE
from askonce.idempotency.http.markers import UNMARKED, Marker, marker_of, read_only
from askonce.idempotency.http.returns import watched
from askonce.idempotency.wsgi.routes import Routes


def routes_of(outermost: Any) -> Routes:
    app, between = outermost, list[Any]()
    while app is not None and len(between) < 100:
        flask = getattr(app, "__self__", app)  # `app.wsgi_app` is a method.
        if isinstance(flask, Flask | DispatcherMiddleware):
            _require_pass_through(between)
            if isinstance(flask, DispatcherMiddleware):
                return _Mounts(flask)
            _reserve_before_views(flask, entered_whole=app is flask)
            return _FlaskRoutes(flask, direct=not between)
        between.append(app)
        app = getattr(app, "app", None)
    return Routes(outermost)


def _require_pass_through(between: list[Any]) -> None:
    """Flask reserves the key, so middleware that sent a write elsewhere would leave it unprotected."""
    for middleware in between:
        if not isinstance(middleware, ProxyFix):
            raise TypeError(
                f"{type(middleware).__name__} stands between the layer and Flask. Wrap `app.wsgi_app` in "
                "WSGIIdempotencyMiddleware first, and then in other middleware."
            )


class _FlaskRoutes(Routes):
    def __init__(self, flask: Flask, *, direct: bool) -> None:
        super().__init__(flask)
        self._direct = direct

    def marker(self, environ: WSGIEnvironment) -> Marker:
        flask = self.app
        try:
            urls = flask.create_url_adapter(
                flask.request_class(environ, populate_request=False, shallow=True)
            )
            return marker_of(flask.view_functions.get(urls.match()[0]), environ["REQUEST_METHOD"])
        except HTTPException:
            # No view will run, unless ProxyFix changes the host that a route matches on.
            return read_only if self._direct else UNMARKED

    def handlers(self) -> Iterable[Any]:
        return list(self.app.view_functions.values())

    def unreadable_apps(self) -> Iterable[Any]:
        return ()


class _Mounts(Routes):
    def __init__(self, dispatcher: DispatcherMiddleware) -> None:
        apps = {"": dispatcher.app} | dispatcher.mounts
        self._mounts = {prefix: routes_of(apps[prefix]) for prefix in sorted(apps, key=len, reverse=True)}

    def marker(self, environ: WSGIEnvironment) -> Marker | None:
        path = environ.get("PATH_INFO", "")
        for prefix, routes in self._mounts.items():
            if (path + "/").startswith(prefix + "/"):
                return routes.marker(environ | {"PATH_INFO": path[len(prefix) :]})
        return None

    def handlers(self) -> Iterable[Any]:
        return [handler for routes in self._mounts.values() for handler in routes.handlers()]

    def unreadable_apps(self) -> Iterable[Any]:
        return [app for routes in self._mounts.values() for app in routes.unreadable_apps()]


def _reserve_before_views(flask: Flask, *, entered_whole: bool) -> None:
    """`entered_whole`: the layer calls `flask` itself, so what has replaced its `wsgi_app` is inside."""
    dispatch = flask.dispatch_request

    def reserve_then_dispatch(*arguments: Any) -> Any:
        if request.routing_exception is not None or not (exchange := request.environ.pop(EXCHANGE, None)):
            return dispatch(*arguments)
        exchange.make_response = flask.make_response
        if exchange.withheld is not None:
            exchange.answer = exchange.withheld
        elif exchange.key is not None:
            exchange.reserve(request)
        if exchange.answer is not None:
            return werkzeug.stand_in(exchange, flask.response_class)
        _watch_resource(flask.view_functions.get(request.endpoint or ""), request.method.lower())
        with werkzeug.noting_errors(exchange):
            returned = dispatch(*arguments)
        with werkzeug.making_response(exchange):
            response = flask.make_response(returned)
        exchange.may_commit_late = response.is_streamed or (entered_whole and "wsgi_app" in vars(flask))
        return werkzeug.made(exchange, response)

    flask.dispatch_request = reserve_then_dispatch  # type: ignore[method-assign]


def _watch_resource(view: Any, verb: str) -> None:
    """flask-restx renders a resource's result inside the view."""
    resource = getattr(view, "view_class", None)
    if hasattr(resource, "representations") and isfunction(method := getattr(resource, verb, None)):
        setattr(resource, verb, watched(method, None, _status_beside))


def _status_beside(result: Any) -> int | None:
    return result[1] if isinstance(result, tuple) and result[1:] and isinstance(result[1], int) else None
