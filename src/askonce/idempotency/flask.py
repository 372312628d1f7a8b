"""What `WSGIIdempotencyMiddleware` does for Flask: reads its markers, and lets it authenticate first."""

from collections.abc import Callable
from typing import Any
from wsgiref.types import WSGIEnvironment

from flask import Flask, request
from werkzeug.exceptions import HTTPException
from werkzeug.middleware.dispatcher import DispatcherMiddleware
from werkzeug.middleware.proxy_fix import ProxyFix

from askonce.idempotency.errors import RefusedError
from askonce.idempotency.routes import UNMARKED, Marker, marker_of, read_only
from askonce.idempotency.wsgi import EXCHANGE

Finder = Callable[[WSGIEnvironment], Marker | None]


def marker_finder(app: Any) -> Finder:
    """Gives a request's marker if Flask will serve it, and will reserve its key; otherwise None."""
    between: list[Any] = []
    while app is not None and len(between) < 100:
        flask = getattr(app, "__self__", app)  # `app.wsgi_app` is a method.
        if isinstance(flask, Flask | DispatcherMiddleware):
            _require_pass_through(between)
            return _finder(flask, direct=not between) if isinstance(flask, Flask) else _mounted_finder(flask)
        between.append(app)
        app = getattr(app, "app", None)
    return lambda _: None


def _require_pass_through(between: list[Any]) -> None:
    """Flask reserves the key, so middleware that sent a write elsewhere would leave it unprotected."""
    for middleware in between:
        if not isinstance(middleware, ProxyFix):
            raise TypeError(
                f"{type(middleware).__name__} stands between the layer and Flask. Wrap `app.wsgi_app` in "
                "WSGIIdempotencyMiddleware first, and then in other middleware."
            )


def _finder(flask: Flask, *, direct: bool) -> Finder:
    _reserve_before_views(flask)

    def find(environ: WSGIEnvironment) -> Marker:
        urls = flask.create_url_adapter(flask.request_class(environ, populate_request=False, shallow=True))
        assert urls is not None
        return marker_of(flask.view_functions.get(urls.match()[0]), environ["REQUEST_METHOD"])

    def find_or_default(environ: WSGIEnvironment) -> Marker:
        try:
            return find(environ)
        except HTTPException:
            # No view will run, unless ProxyFix changes the host that a route matches on.
            return read_only if direct else UNMARKED

    return find_or_default


def _mounted_finder(dispatcher: DispatcherMiddleware) -> Finder:
    apps = {"": dispatcher.app} | dispatcher.mounts
    finders = [(prefix, marker_finder(apps[prefix])) for prefix in sorted(apps, key=len, reverse=True)]

    def find(environ: WSGIEnvironment) -> Marker | None:
        path = environ.get("PATH_INFO", "")
        for prefix, finder in finders:
            if (path + "/").startswith(prefix + "/"):
                return finder(environ | {"PATH_INFO": path[len(prefix) :]})
        return None

    return find


def _reserve_before_views(flask: Flask) -> None:
    """No hook of Flask's runs after every blueprint's `before_request`, so this wraps the step that does."""
    dispatch = flask.dispatch_request

    def reserve_then_dispatch(*arguments: Any) -> Any:
        if request.routing_exception is not None or not (exchange := request.environ.pop(EXCHANGE, None)):
            return dispatch(*arguments)
        try:
            if exchange.key is not None and exchange.withheld is None:
                exchange.reserve(exchange.terms.scope(request))
        except RefusedError as error:
            exchange.refuse(error)
        if (answer := exchange.withheld or exchange.answer) is not None:
            if not answer.replayed:  # It needs what `after_request` functions add, such as CORS headers.
                exchange.answer = None
                return flask.response_class(answer.body, answer.status, answer.text_headers)
            # A replay has had theirs. They see this, and the middleware sends the replay instead.
            return flask.response_class(status=answer.status)
        returned = dispatch(*arguments)
        try:
            return flask.make_response(returned)
        except Exception:
            exchange.handler_returned()
            raise

    flask.dispatch_request = reserve_then_dispatch  # type: ignore[method-assign]
