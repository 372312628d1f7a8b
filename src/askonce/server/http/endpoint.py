"""Serving one route: authenticate, read, decode, run the operation, answer."""

import asyncio
import logging
from collections.abc import Sequence
from typing import Any
from urllib.parse import parse_qsl

import msgspec
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from askonce.db import ClockJumpError, CommitUnknownError, UnavailableError
from askonce.idempotency.rules import DEFAULT_TTL_SECONDS, KeyPolicy
from askonce.protocol.decoding import decode_query, require_storable
from askonce.protocol.errors import Code, Refusal
from askonce.protocol.fields import MAX_KEY_TTL_SECONDS, Input
from askonce.protocol.responses import Page
from askonce.server.core import shares
from askonce.server.core.callers import NOBODY, Caller, Role, require_role
from askonce.server.core.context import Context
from askonce.server.core.credentials import PREFIXES
from askonce.server.core.replies import Reply
from askonce.server.core.schema import OutdatedError
from askonce.server.core.service import Service
from askonce.server.http.route import Route

Header = tuple[bytes, bytes]

_JSON_HEADERS = (
    (b"content-type", b"application/json"),
    (b"cache-control", b"no-store"),
    (b"x-content-type-options", b"nosniff"),
)
_HEADERS_OF: dict[Code, Sequence[Header]] = {
    Code.UNAUTHORIZED: [(b"www-authenticate", b"Bearer")],
    Code.UNAVAILABLE: [(b"retry-after", b"1")],
    Code.RATE_LIMITED: [(b"retry-after", b"30")],
}
# A session is for pages only: its cookie comes with CSRF protection, which this API does not have.
_BEARER_PREFIXES = (PREFIXES["live"], PREFIXES["test"], PREFIXES["token"])
# A larger body can take long enough to hold every other request up.
_DECODED_IN_PLACE_BYTES = 16 * 1024
_encode = msgspec.json.Encoder().encode

log = logging.getLogger(__name__)


class _Nothing(Input):
    """The body or query of a route that takes none, so that a stray field is still refused by name."""


class Endpoint:
    def __init__(self, route: Route, service: Service) -> None:
        self._route = route
        self._service = service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            result = await self._run(scope, receive)
        except Exception as error:
            await send_refusal(send, as_refusal(error))
            return
        if isinstance(result, Reply):
            # A write's data is a non-empty object, so the flag can be spliced in without decoding it.
            flag = b"true," if result.replayed else b"false,"
            body = b"".join((b'{"data":{"idempotent_replay":', flag, result.data[1:], b"}"))
            await send_json(send, result.status, body, [(b"idempotent-replayed", b"true")] * result.replayed)
        elif isinstance(result, Response):
            await result(scope, receive, send)
        else:
            is_whole = isinstance(result, Page) or not self._route.wrapped
            await send_json(send, 200, _encode(result if is_whole else {"data": result}))

    async def _run(self, scope: Scope, receive: Receive) -> Any:
        route, types = self._route, self._route.types
        headers = dict(scope["headers"])
        caller = await authenticate(self._service, headers.get(b"authorization", b""), route.roles)
        context = Context(self._service, caller)

        arguments = dict(scope["path_params"])
        for name, value in arguments.items():
            require_storable(name, value)
        query = body = None
        if "query" in types or (scope["query_string"] and Role.NOBODY not in route.roles):
            # Blank values are kept, so that a script's unset variable is refused and drops no filter or pin.
            pairs = parse_qsl(scope["query_string"].decode(errors="replace"), keep_blank_values=True)
            query = decode_query(pairs, types.get("query", _Nothing))
        if route.method != "GET":
            if caller is NOBODY and (share := shares.current.get()):
                # A secret in the path is all that tells such callers apart.
                share.belongs_to(scope["path"], has_credential=False)
            raw = await read_body(receive, headers.get(b"content-length"), route.max_body_bytes)
            kind = types.get("body", _Nothing)
            is_large = len(raw) > _DECODED_IN_PLACE_BYTES
            body = await asyncio.to_thread(route.decode, raw, kind) if is_large else route.decode(raw, kind)
        if "query" in types:
            arguments["query"] = query
        if "body" in types:
            arguments["body"] = body

        if route.key_policy is not KeyPolicy.IGNORED:
            key = headers.get(b"idempotency-key", b"").decode(errors="surrogateescape")
            request = (route.method, scope["path"], query, body)
            context = context.keyed(key, request, _ttl_seconds(headers.get(b"idempotency-key-ttl")))
            if context.key is None and route.key_policy is KeyPolicy.REQUIRED:
                raise Refusal(
                    Code.IDEMPOTENCY_KEY_REQUIRED, "Send an Idempotency-Key header, such as a UUID."
                )
        return await route.operation(context, **arguments)


async def authenticate(service: Service, authorization: bytes, roles: frozenset[Role]) -> Caller:
    """The caller behind an `Authorization` header. A route that is open to all ignores the header."""
    scheme, _, secret = authorization.decode("latin-1").strip().partition(" ")
    if Role.NOBODY in roles or scheme.lower() != "bearer":
        return require_role(NOBODY, roles)
    if not (secret := secret.strip()).startswith(_BEARER_PREFIXES):
        raise Refusal(Code.UNAUTHORIZED, f"A key or token starts with {' or '.join(_BEARER_PREFIXES)}.")
    return await service.authenticate(secret, roles)


async def read_body(receive: Receive, content_length: bytes | None, limit: int) -> bytes:
    """Returns once it is the caller's turn to have it decoded."""
    body = bytearray()
    declared, share = int(content_length or 0), shares.current.get()
    while (size := max(declared, len(body))) <= limit:
        if share:
            share.hold_body(size)
        message = await receive()
        if message["type"] == "http.disconnect":
            raise Refusal(Code.VALIDATION_ERROR, "The connection closed before the whole body came.")
        body += message.get("body", b"")
        if not message.get("more_body") and len(body) <= limit:
            if share and len(body) > shares.FREE_BODY_BYTES:
                share.hold_body(len(body))
                await share.take_turn()
            return bytes(body)
    raise Refusal(
        Code.PAYLOAD_TOO_LARGE, f"The body is over {limit // 1024} KiB; link to the large part instead."
    )


def as_refusal(error: Exception) -> Refusal:
    """The one mapping from what went wrong to what the caller is told."""
    if isinstance(error, Refusal):
        return error
    if isinstance(error, UnavailableError):
        log.warning("The database is unavailable: %s", error)
        if isinstance(error, OutdatedError):
            return Refusal(Code.UNAVAILABLE, str(error), cause="newer_schema")
        if isinstance(error, ClockJumpError):
            return Refusal(Code.UNAVAILABLE, str(error), cause="clock_jump")
        state = (
            "may or may not have taken effect" if isinstance(error, CommitUnknownError) else "was not served"
        )
        return Refusal(
            Code.UNAVAILABLE, f"The request {state}. Retry shortly, with the same Idempotency-Key."
        )
    log.error("A request failed", exc_info=error)
    return Refusal(
        Code.INTERNAL_ERROR, "The server failed; its log says why. Retry with the same Idempotency-Key."
    )


async def send_refusal(send: Send, refusal: Refusal) -> None:
    await send_json(send, refusal.code.status, _encode(refusal.body()), _HEADERS_OF.get(refusal.code, ()))


async def send_json(send: Send, status: int, body: bytes, headers: Sequence[Header] = ()) -> None:
    headers = [(b"content-length", b"%d" % len(body)), *_JSON_HEADERS, *headers]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})


def _ttl_seconds(header: bytes | None) -> int:
    if not (text := (header or b"").strip()):
        return DEFAULT_TTL_SECONDS
    if not (text.isdigit() and len(text) < 10 and int(text) <= MAX_KEY_TTL_SECONDS):
        raise Refusal(
            Code.INVALID_IDEMPOTENCY_KEY,
            f"Idempotency-Key-TTL must be a number of seconds, at most {MAX_KEY_TTL_SECONDS} (90 days).",
        )
    return max(int(text), DEFAULT_TTL_SECONDS)
