"""The layer as WSGI middleware."""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextvars import copy_context
from typing import Any, Unpack
from urllib.parse import quote
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from askonce.idempotency import responses
from askonce.idempotency.bodies import Body
from askonce.idempotency.claim import active
from askonce.idempotency.errors import RefusedError
from askonce.idempotency.exchange import Exchange, Layer, Options
from askonce.idempotency.routes import UNMARKED, Marker
from askonce.idempotency.stores import Store
from askonce.idempotency.streams import RecordedChunks

#: Where the request's `Exchange` is in the environ, while the application has yet to reserve its key.
EXCHANGE = "askonce.exchange"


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
        name = name.upper().replace("-", "_")
        return str(self._environ[name if name in ("CONTENT_TYPE", "CONTENT_LENGTH") else f"HTTP_{name}"])

    def __contains__(self, name: str) -> bool:
        return self.get(name) is not None

    def get(self, name: str, default: str | None = None) -> str | None:
        try:
            return self[name]
        except KeyError:
            return default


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
        self._layer = Layer(store, scope, **options)
        self._flask_marker: Callable[[WSGIEnvironment], Marker | None] = lambda _: None
        if "flask" in sys.modules:
            from askonce.idempotency.flask import marker_finder

            self._flask_marker = marker_finder(app)

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        method = environ["REQUEST_METHOD"]
        of_flask = self._flask_marker(environ)
        marker = self._layer.patterns.over(of_flask or UNMARKED, method, _path(environ))
        if not marker.covers(method):
            return self.app(environ, start_response)

        path = quote((environ.get("SCRIPT_NAME", "") + environ.get("PATH_INFO", "")).encode("latin-1"))
        query = environ.get("QUERY_STRING", "").encode("latin-1")
        exchange = Exchange(self._layer, marker, method, path.encode(), query)
        try:
            if body := admit(exchange, environ):
                body.read_from(environ["wsgi.input"], to_end=environ.get("wsgi.input_terminated", False))
                environ.update({"wsgi.input": body.stream(), "CONTENT_LENGTH": str(body.size)})
                environ.pop("HTTP_TRANSFER_ENCODING", None)
                if not of_flask:
                    exchange.reserve(self._layer.scope(WSGIRequest(environ)))
                    environ["wsgi.input"] = body.stream()
        except RefusedError as error:
            exchange.refuse(error)
        # Flask reserves the key, or gives the refusal, once it has authenticated the caller. A body that was
        # refused part-way is not fit for it to read.
        if of_flask and (exchange.answer is None or exchange.body is None):
            environ[EXCHANGE], exchange.withheld, exchange.answer = exchange, exchange.answer, None
        if exchange.answer is None:
            call = _Call(exchange, start_response)
            chunks = RecordedChunks(exchange, call.start(self.app, environ), then=call.close)
            if exchange.answer is None:
                return chunks
            chunks.close()
        exchange.close()
        start_response(exchange.answer.status_line, exchange.answer.text_headers)
        return [exchange.answer.body]


class _Call:
    """Runs the application, and later its iterator, in a context in which `current()` works."""

    def __init__(self, exchange: Exchange, start_response: StartResponse) -> None:
        self._exchange, self._start_response = exchange, start_response
        self._written: deque[bytes] = deque()
        self._context = copy_context()
        self._context.run(active.set, exchange)

    def start(self, app: WSGIApplication, environ: WSGIEnvironment) -> Iterator[bytes]:
        with self._exchange.ending_on_error():
            self._iterable = self._context.run(app, environ, self._record_start)
        return self._chunks()

    def close(self) -> None:
        try:
            if close := getattr(self._iterable, "close", None):
                self._context.run(close)
        finally:
            self._exchange.close()

    def _record_start(self, status: str, headers: list[tuple[str, str]], exc_info: Any = None) -> Any:
        if self._exchange.answer is None:
            self._start_response(status, headers, exc_info)
            if self._exchange.running:
                self._exchange.start(int(status[:3]), responses.from_text(headers))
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


def admit(exchange: Exchange, environ: WSGIEnvironment) -> Body | None:
    """`Exchange.admit` for headers in CGI's spelling."""
    return exchange.admit(
        environ.get("HTTP_IDEMPOTENCY_KEY"),
        environ.get("CONTENT_LENGTH"),
        environ.get("CONTENT_TYPE", ""),
        environ.get("HTTP_ACCEPT_ENCODING", ""),
    )


def _path(environ: WSGIEnvironment) -> str:
    return str(environ.get("PATH_INFO", "").encode("latin-1").decode(errors="replace"))
