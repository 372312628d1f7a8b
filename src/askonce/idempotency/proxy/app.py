"""Passes each request to the upstream, and its response back.

The proxy cannot see inside its upstream. So a key is released only when the request was certainly not acted
on; any other failure leaves its outcome unknown.
"""

import logging

from starlette.requests import ClientDisconnect
from starlette.responses import StreamingResponse
from starlette.types import Message, Receive, Scope, Send

from askonce.idempotency.asgi.relay import respond
from askonce.idempotency.http import responses
from askonce.idempotency.http.bodies import parse_length
from askonce.idempotency.http.responses import Headers, Response
from askonce.idempotency.proxy.errors import NotSentError, SilentError, UpstreamError
from askonce.idempotency.proxy.messages import Upload
from askonce.idempotency.proxy.upstream import Answer, Upstream
from askonce.idempotency.runs.attempt import current
from askonce.idempotency.runs.run import active

log = logging.getLogger("askonce.idempotency")

_REWRITTEN = frozenset(
    b"host expect content-length x-forwarded-for x-forwarded-host x-forwarded-proto".split()
)
_READ_WHOLE_BYTES = 64 * 1024
# uvicorn drops the body of such a request, so passing it on would ask the upstream for something else.
_NO_UPGRADE = "A request with a body cannot ask for another protocol. Set the client to HTTP/1.1."


class Proxy:
    """An ASGI application that streams each request to the upstream, and its response back."""

    def __init__(self, upstream: Upstream, *, preserve_host: bool) -> None:
        self._upstream = upstream
        self._prefix = upstream.path.rstrip(b"/")
        self._preserve_host = preserve_host

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._prefix and ".." in scope["path"].replace("\\", "/").split("/"):
            return await respond(responses.problem(400, "invalid_path", "A path may not contain '..'."), send)
        given = dict(scope["headers"])
        length = parse_length(given.get(b"content-length"))
        chunked = b"transfer-encoding" in given
        upgrades = b"upgrade" in given and b"upgrade" in given.get(b"connection", b"").lower()
        if upgrades and (chunked or length):
            return await respond(responses.problem(400, "upgrade_with_body", _NO_UPGRADE), send)
        upload = Upload(receive, None if chunked else length) if chunked or length is not None else None
        host = given.get(b"host") if self._preserve_host else None
        headers = forwarded(scope, host or self._upstream.host)
        started = False
        try:
            path = self._prefix + target(scope)
            with await self._upstream.send(scope["method"], path, headers, upload) as answer:
                if answer.status == 503 and (run := active.get()):
                    # It may come from a gateway that gave up waiting, so it is no refusal unless named.
                    _tell(nothing_happened=run.release_on.names(503, None))
                headers = self._returned(answer)
                if answer.arrived or (answer.length is not None and answer.length <= _READ_WHOLE_BYTES):
                    response = Response(answer.status, headers, await answer.read())
                else:
                    started = True
                    return await _stream(answer, headers, scope, receive, send)
            await respond(response, send)
        except ClientDisconnect:
            return None
        except UpstreamError as error:
            log.warning("The upstream failed: %s", error)
            _tell(nothing_happened=isinstance(error, NotSentError))
            if started:
                raise
            await respond(_gateway_problem(error), send)

    def _returned(self, answer: Answer) -> Headers:
        headers = responses.end_to_end(answer.headers)
        if answer.status in (204, 304):  # The server in front of us would wait for a body of that length.
            headers = [header for header in headers if header[0] != b"content-length"]
        return [(name, self._local(value) if name == b"location" else value) for name, value in headers]

    def _local(self, location: bytes) -> bytes:
        """A redirect to the upstream must lead back through the proxy."""
        for base in (self._upstream.origin + self._prefix, self._prefix):
            rest = location.removeprefix(base)
            if location.startswith(base + b"/") and not rest.startswith((b"//", b"/\\")):
                return rest
        return location


async def _stream(answer: Answer, headers: Headers, scope: Scope, receive: Receive, send: Send) -> None:
    async def after_the_upload() -> Message:
        """The response listens for a disconnect, and would throw away what is left of the request."""
        await answer.uploaded()
        return await receive()

    response = StreamingResponse(answer.stream(), answer.status)
    response.raw_headers = headers
    await response(scope, after_the_upload, send)


def _tell(*, nothing_happened: bool) -> None:
    if active.get() is not None:
        current().nothing_happened() if nothing_happened else current().outcome_unknown()


def target(scope: Scope) -> bytes:
    return bytes(scope["raw_path"] + (b"?" + scope["query_string"] if scope["query_string"] else b""))


def forwarded(scope: Scope, host: bytes) -> Headers:
    """The request's headers as the next server gets them, without the length of its body."""
    given: Headers = scope["headers"]
    first = dict(reversed(given))
    chain = [value for name, value in given if name == b"x-forwarded-for"]
    if client := scope.get("client"):
        chain.append(client[0].encode())
    return [
        (b"host", host),
        *[header for header in responses.end_to_end(given) if header[0] not in _REWRITTEN],
        (b"x-forwarded-for", b", ".join(chain)),
        (b"x-forwarded-host", first.get(b"x-forwarded-host") or first.get(b"host", b"")),
        (b"x-forwarded-proto", first.get(b"x-forwarded-proto") or scope["scheme"].encode()),
    ]


def _gateway_problem(error: UpstreamError) -> Response:
    if isinstance(error, NotSentError):
        return responses.problem(
            502, "upstream_unreachable", "The request was not sent. It is safe to retry."
        )
    if isinstance(error, SilentError):
        return responses.problem(504, "upstream_timeout", "The request was sent, and not answered in time.")
    return responses.problem(502, "upstream_failed", "The request was sent, and the connection broke.")
