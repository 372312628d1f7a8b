"""A reverse proxy to put behind the middleware: the same protection for an API in any language.

The proxy cannot see inside its upstream. So a key is released only when the request was certainly not acted
on; any other failure leaves its outcome unknown.
"""

import logging
from collections.abc import Collection, Sequence
from types import SimpleNamespace
from typing import Any
from urllib.parse import quote, urlsplit

import httpcore2
from starlette.datastructures import Headers as HeaderMap
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from askonce.idempotency import responses
from askonce.idempotency.asgi import respond
from askonce.idempotency.attempt import current
from askonce.idempotency.bodies import parse_length
from askonce.idempotency.claim import active
from askonce.idempotency.responses import Headers, Response
from askonce.idempotency.scopes import by_header

log = logging.getLogger("askonce.idempotency")

_NOT_SENT = (httpcore2.ConnectError, httpcore2.ConnectTimeout)
_BROKEN = (httpcore2.NetworkError, httpcore2.TimeoutException, httpcore2.ProtocolError)
_REWRITTEN = frozenset(b"host expect x-forwarded-for x-forwarded-host x-forwarded-proto".split())
# Shorter than any common server's idle timeout: a request sent as the server hangs up has no known outcome.
_KEEP_ALIVE_SECONDS = 1
_READ_WHOLE_BYTES = 64 * 1024


class Upstream:
    """A server and the connections to it. No cookies are kept and no proxy variables are read."""

    def __init__(self, url: str, timeout: float) -> None:
        parts = urlsplit(url.strip())
        if parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.netloc or parts.query:
            raise ValueError("expected http://host[:port][/path] or https://…, with no credentials or query")
        self._scheme, self._hostname = parts.scheme.encode(), parts.hostname.encode("idna")
        self._port = parts.port
        self.host, self.path = parts.netloc.encode("idna"), quote(parts.path, safe="/%").encode()
        self.origin = b"%b://%b" % (self._scheme, self.host)
        self._timeouts = {"timeout": {"connect": min(timeout, 10), "read": timeout, "write": timeout}}
        self._pool = httpcore2.AsyncConnectionPool(max_connections=None, keepalive_expiry=_KEEP_ALIVE_SECONDS)

    async def send(self, method: str, target: bytes, headers: Headers, body: Any) -> httpcore2.Response:
        """The caller closes the response."""
        url = httpcore2.URL(scheme=self._scheme, host=self._hostname, port=self._port, target=target)
        request = httpcore2.Request(method, url, headers=headers, content=body, extensions=self._timeouts)
        return await self._pool.handle_async_request(request)


class Proxy:
    """An ASGI application that streams each request to the upstream, and its response back."""

    def __init__(self, upstream: Upstream, *, release_on: Collection[int], preserve_host: bool) -> None:
        self._upstream = upstream
        self._prefix = upstream.path.rstrip(b"/")
        self._release_on = release_on
        self._preserve_host = preserve_host

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._prefix and ".." in scope["path"].replace("\\", "/").split("/"):
            return await respond(responses.problem(400, "invalid_path", "A path may not contain '..'."), send)
        request = Request(scope, receive)
        host = request.headers.get("host", "").encode("latin-1") if self._preserve_host else b""
        headers = _forwarded(request, host or self._upstream.host)
        if chunked := "transfer-encoding" in request.headers:
            headers.append((b"transfer-encoding", b"chunked"))
        body = request.stream() if chunked or "content-length" in request.headers else None
        started = False
        try:
            answer = await self._upstream.send(request.method, self._prefix + _target(scope), headers, body)
            try:
                if answer.status >= 500 and answer.status not in self._release_on:
                    _doubt()
                headers = self._returned(answer)
                length = parse_length(dict(headers).get(b"content-length"))
                if length is not None and length <= _READ_WHOLE_BYTES:
                    return await respond(Response(answer.status, headers, await answer.aread()), send)
                started = True
                stream = StreamingResponse(answer.aiter_stream(), answer.status)
                stream.raw_headers = headers
                await stream(scope, receive, send)
            finally:
                await answer.aclose()
        except ClientDisconnect:
            return None
        except _BROKEN as error:
            log.warning("The upstream failed: %s %s", type(error).__name__, error)
            if not isinstance(error, _NOT_SENT):
                _doubt()
            if started:
                raise
            await respond(_gateway_problem(error), send)
        except Exception:  # The transport lets some errors through as they are, TLS's among them.
            _doubt()
            raise

    def _returned(self, answer: httpcore2.Response) -> Headers:
        headers = responses.end_to_end([(name.lower(), value) for name, value in answer.headers])
        return [(name, self._local(value) if name == b"location" else value) for name, value in headers]

    def _local(self, location: bytes) -> bytes:
        """A redirect to the upstream must lead back through the proxy."""
        for base in (self._upstream.origin + self._prefix, self._prefix):
            rest = location.removeprefix(base)
            if location.startswith(base + b"/") and not rest.startswith((b"//", b"/\\")):
                return rest
        return location


class AskingScope:
    """A scope that an authentication service vouches for, asked before every protected request.

    It gets a GET with the request's headers, and answers 2xx with the identity in the named headers.
    """

    def __init__(self, service: Upstream, names: Sequence[str]) -> None:
        self._service = service
        self._identity = by_header(*names)

    async def __call__(self, request: Request) -> Any:
        asked = {b"x-forwarded-method": request.method.encode(), b"x-forwarded-uri": _target(request.scope)}
        headers = _forwarded(request, self._service.host)
        headers = [*responses.end_to_end(headers, frozenset({b"content-length", *asked})), *asked.items()]
        try:
            answer = await self._service.send("GET", self._service.path or b"/", headers, None)
            try:
                await answer.aread()
            finally:
                await answer.aclose()
        except _BROKEN as error:
            log.warning("The authentication service failed: %s %s", type(error).__name__, error)
            raise HTTPException(503, "The authentication service is unavailable.") from None
        vouched = HeaderMap(raw=[(name.lower(), value) for name, value in answer.headers])
        if answer.status in (401, 403):
            challenge = {name: value for name, value in vouched.items() if name == "www-authenticate"}
            raise HTTPException(answer.status, headers=challenge)
        if not 200 <= answer.status < 300:
            raise HTTPException(503, f"The authentication service answered {answer.status}.")
        return self._identity(SimpleNamespace(headers=vouched))


def _doubt() -> None:
    if active.get() is not None:
        current().outcome_unknown()


def _target(scope: Scope) -> bytes:
    return bytes(scope["raw_path"] + (b"?" + scope["query_string"] if scope["query_string"] else b""))


def _forwarded(request: Request, host: bytes) -> Headers:
    headers = [h for h in responses.end_to_end(request.scope["headers"]) if h[0] not in _REWRITTEN]
    chain = [*request.headers.getlist("x-forwarded-for"), *([request.client.host] if request.client else [])]
    told = {
        "x-forwarded-for": ", ".join(chain),
        "x-forwarded-host": request.headers.get("x-forwarded-host") or request.headers.get("host", ""),
        "x-forwarded-proto": request.headers.get("x-forwarded-proto") or request.scope["scheme"],
    }
    return [(b"host", host), *headers, *responses.from_text(told.items())]


def _gateway_problem(error: Exception) -> Response:
    if isinstance(error, _NOT_SENT):
        return responses.problem(
            502, "upstream_unreachable", "The request was not sent. It is safe to retry."
        )
    if isinstance(error, httpcore2.TimeoutException):
        return responses.problem(504, "upstream_timeout", "The request was sent, and not answered in time.")
    return responses.problem(502, "upstream_failed", "The request was sent, and the connection broke.")
