"""Passes each request to the upstream, and its response back.

The proxy cannot see inside its upstream. So a key is released only when the request was certainly not acted
on; any other failure leaves its outcome unknown.
"""

import logging
from collections.abc import Collection

import httpcore2
from starlette.requests import ClientDisconnect, Request
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from askonce.idempotency import responses
from askonce.idempotency.asgi import respond
from askonce.idempotency.attempt import current
from askonce.idempotency.bodies import parse_length
from askonce.idempotency.claim import active
from askonce.idempotency.proxy.upstream import BROKEN, NOT_SENT, Upstream
from askonce.idempotency.responses import Headers, Response

log = logging.getLogger("askonce.idempotency")

_REWRITTEN = frozenset(b"host expect x-forwarded-for x-forwarded-host x-forwarded-proto".split())
_READ_WHOLE_BYTES = 64 * 1024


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
        headers = forwarded(request, host or self._upstream.host)
        if chunked := "transfer-encoding" in request.headers:
            headers.append((b"transfer-encoding", b"chunked"))
        body = request.stream() if chunked or "content-length" in request.headers else None
        started = False
        try:
            answer = await self._upstream.send(request.method, self._prefix + target(scope), headers, body)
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
        except BROKEN as error:
            log.warning("The upstream failed: %s %s", type(error).__name__, error)
            if not isinstance(error, NOT_SENT):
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


def _doubt() -> None:
    if active.get() is not None:
        current().outcome_unknown()


def target(scope: Scope) -> bytes:
    return bytes(scope["raw_path"] + (b"?" + scope["query_string"] if scope["query_string"] else b""))


def forwarded(request: Request, host: bytes) -> Headers:
    headers = [h for h in responses.end_to_end(request.scope["headers"]) if h[0] not in _REWRITTEN]
    chain = [*request.headers.getlist("x-forwarded-for"), *([request.client.host] if request.client else [])]
    told = {
        "x-forwarded-for": ", ".join(chain),
        "x-forwarded-host": request.headers.get("x-forwarded-host") or request.headers.get("host", ""),
        "x-forwarded-proto": request.headers.get("x-forwarded-proto") or request.scope["scheme"],
    }
    return [(b"host", host), *headers, *responses.from_text(told.items())]


def _gateway_problem(error: Exception) -> Response:
    if isinstance(error, NOT_SENT):
        return responses.problem(
            502, "upstream_unreachable", "The request was not sent. It is safe to retry."
        )
    if isinstance(error, httpcore2.TimeoutException):
        return responses.problem(504, "upstream_timeout", "The request was sent, and not answered in time.")
    return responses.problem(502, "upstream_failed", "The request was sent, and the connection broke.")
