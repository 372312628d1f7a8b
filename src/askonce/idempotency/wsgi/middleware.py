"""The layer as WSGI middleware."""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextvars import copy_context
from typing import Any, Unpack
from urllib.parse import quote
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from askonce.idempotency.errors import RefusedError
from askonce.idempotency.http import responses
from askonce.idempotency.http.exchange import EXCHANGE, Exchange
from askonce.idempotency.http.headers import CGIHeaders, cgi_name
from askonce.idempotency.http.markers import UNMARKED
from askonce.idempotency.http.settings import HTTPSettings, Options
from askonce.idempotency.http.streams import RecordedChunks
from askonce.idempotency.runs.run import active
from askonce.idempotency.stores import Store
from askonce.idempotency.wsgi.routes import Routes


class WSGIRequest:
    """What `scope` is given when the application is not Flask."""

    def __init__(self, environ: WSGIEnvironment) -> None:
        self.environ = environ
        self.method: str = environ["REQUEST_METHOD"]
        self.path = _path(environ)
        self.headers = _Headers(environ)


class _Headers:
    def __init__(self, environ: WSGIEnvironment) -> None:
        self._environ = environ

    def __getitem__(self, name: str) -> str:
        return str(self._environ[cgi_name(name)])

    def __contains__(self, name: str) -> bool:
        return cgi_name(name) in self._environ

    def get(self, name: str, default: str | None = None) -> str | None:
        return self._environ.get(cgi_name(name), default)


class WSGIIdempotencyMiddleware:
    """Makes every write of a WSGI application safe to retry.

    `scope` takes the request and returns its caller's verified identity. With Flask it is given Flask's own
    request, after the `before_request` functions have run, so it can use `g`, `session` and `abort`.
    """

    def __init__(
        self,
        app: WSGIApplication,
        *,
        store: str | Store,
        scope: Callable[[Any], Any],
        **options: Unpack[Options],
    ) -> None:
        self.app = app
        self._settings = HTTPSettings(store, scope, **options)
        self._routes = Routes(app)
        if "flask" in sys.modules:
            from askonce.idempotency.wsgi.flask import routes_of

            self._routes = routes_of(app)
        self._settings.client().check()
        self._check_routes()
        self._routes_complete = False

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if not self._routes_complete:  # WSGI has no start-up event, and routes may have been added since.
            self._check_routes()
            self._routes_complete = True
        method = environ["REQUEST_METHOD"]
        of_flask = self._routes.marker(environ)
        marker = self._settings.patterns.over(of_flask or UNMARKED, method, _path(environ))
        if not marker.covers(method):
            return self.app(environ, start_response)

        path = quote((environ.get("SCRIPT_NAME", "") + environ.get("PATH_INFO", "")).encode("latin-1"))
        query = environ.get("QUERY_STRING", "").encode("latin-1")
        exchange = Exchange(self._settings, marker, method, path.encode(), query, CGIHeaders(environ))
        try:
            if body := exchange.open_body():
                body.read_from(environ["wsgi.input"], to_end=environ.get("wsgi.input_terminated", False))
                exchange.body_filled()
                environ.update({"wsgi.input": body.stream(), "CONTENT_LENGTH": str(body.size)})
                environ.pop("HTTP_TRANSFER_ENCODING", None)
                if not of_flask and exchange.key is not None:
                    exchange.reserve(WSGIRequest(environ))
                    environ["wsgi.input"] = body.stream()
        except RefusedError as error:
            exchange.refuse(error)
        # Flask reserves the key, or gives the refusal, once it has authenticated the caller. A body that was
        # refused is not fit for it to read.
        if of_flask and (exchange.answer is None or exchange.body is None):
            environ[EXCHANGE], exchange.withheld, exchange.answer = exchange, exchange.answer, None
        if exchange.answer is None:
            exchange.may_commit_late = True  # Unless Flask knows better.
            call = _Call(exchange, start_response)
            chunks = RecordedChunks(exchange, call.start(self.app, environ), then=call.close)
            if exchange.answer is None:
                return chunks
            chunks.close()
        exchange.close()
        start_response(exchange.answer.status_line, exchange.answer.text_headers)
        return [exchange.answer.body]

    def _check_routes(self) -> None:
        self._settings.check_routes(self._routes.handlers(), self._routes.unreadable_apps())


class _Call:
    """Runs the application, and later its iterator, in a context in which `current()` works."""

    def __init__(self, exchange: Exchange, start_response: StartResponse) -> None:
        self._exchange, self._start_response = exchange, start_response
        self._written: deque[bytes] = deque()
        self._context = copy_context()
        self._context.run(active.set, exchange)

    def start(self, app: WSGIApplication, environ: WSGIEnvironment) -> Iterator[bytes]:
        try:
            self._iterable = self._context.run(app, environ, self._record_start)
        except BaseException as error:
            self._exchange.raised(error)
            self._exchange.close()
            raise
        return self._chunks()

    def close(self) -> None:
        try:
            if close := getattr(self._iterable, "close", None):
                self._context.run(close)
        except Exception as error:  # Some middleware commits here.
            self._exchange.raised(error)
            raise
        finally:
            self._exchange.close()

    def _record_start(self, status: str, headers: list[tuple[str, str]], exc_info: Any = None) -> Any:
        exchange = self._exchange
        if exchange.answer is None:
            self._start_response(status, headers, exc_info)
            if exchange.running:
                exchange.note_error(exc_info[1] if exc_info else sys.exception())
                exchange.start(int(status[:3]), responses.from_text(headers))
        return self._written.append

    def _chunks(self) -> Iterator[bytes]:
        iterator = self._context.run(iter, self._iterable)
        while True:
            chunk = self._context.run(next, iterator, None)
            while self._written:
                yield self._written.popleft()
            if chunk is None:
                return
            yield chunk


def _path(environ: WSGIEnvironment) -> str:
    return str(environ.get("PATH_INFO", "").encode("latin-1").decode(errors="replace"))
