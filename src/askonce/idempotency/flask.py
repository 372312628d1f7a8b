"""What `WSGIIdempotencyMiddleware` does for Flask: reads its markers, and lets it authenticate first."""

from collections.abc import Callable
from typing import Any
from wsgiref.types import WSGIEnvironment

from flask import Flask, request
from werkzeug.exceptions import HTTPException

from askonce.idempotency.errors import RefusedError
from askonce.idempotency.routes import UNMARKED, Marker, marker_of, read_only
from askonce.idempotency.wsgi import EXCHANGE

Finder = Callable[[WSGIEnvironment], Marker | None]


def marker_finder(app: Any) -> Finder:
    """Gives a request's marker if Flask will serve it, and will reserve its key; otherwise None."""
    direct = True
    for _ in range(100):
        flask = getattr(app, "__self__", app)  # `app.wsgi_app` is a method.
        if isinstance(flask, Flask):
            return _finder(flask, direct=direct)
        if isinstance(getattr(app, "mounts", None), dict):  # Werkzeug's DispatcherMiddleware.
            return _mounted_finder(app)
        if (app := getattr(app, "app", None)) is None:
            break
        direct = False
    return lambda _: None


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
            # No view will run, unless middleware further in rewrites the path.
            return read_only if direct else UNMARKED

    return find_or_default


def _mounted_finder(dispatcher: Any) -> Finder:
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
