"""One protected HTTP request, apart from how any server interface moves its bytes."""

import logging
import re
from collections.abc import Callable, Mapping
from typing import Any, TypedDict, Unpack
from urllib.parse import quote, unquote

from askonce.idempotency import responses
from askonce.idempotency.bodies import Body, parse_length
from askonce.idempotency.claim import DEFAULT_MAX_RESULT_BYTES, Claim, Event, Terms
from askonce.idempotency.errors import KeyInvalidError, KeyRequiredError, RefusedError
from askonce.idempotency.leases import Command, Reserve, State
from askonce.idempotency.responses import Headers, Response
from askonce.idempotency.routes import Marker, Patterns
from askonce.idempotency.rules import InvalidKeyError, parse_key
from askonce.idempotency.scopes import Scope
from askonce.idempotency.stores import Store

log = logging.getLogger("askonce.idempotency")

DEFAULT_MAX_REQUEST_BYTES = 100 * 1024 * 1024
_ANYONE_CAN_CAUSE = (307, 308, 401, 403, 404, 405)
_AROUND_THE_PATH = re.compile(r"^(https?:)?//[^/]*|[?#].*", re.IGNORECASE)
_FAILED = responses.problem(
    500,
    "idempotency_failed_after_effect",
    "The first request with this idempotency key failed after taking effect. Do not send it again.",
)


class Options(TypedDict, total=False):
    """What each middleware accepts beside `store` and `scope`."""

    lease: float
    ttl: float
    routes: Mapping[str, Marker | str]
    namespace: str
    max_request_bytes: int
    max_response_bytes: int
    on_outcome: Callable[[Event], object] | None


class Layer(Terms):
    """A middleware's settings."""

    def __init__(self, store: str | Store, scope: Callable[[Any], Any], **options: Unpack[Options]) -> None:
        if not callable(scope):
            raise TypeError("scope is a function of the request that returns its caller; see by_header.")
        rest: dict[str, Any] = dict(options)
        self.scope = scope
        self.patterns = Patterns(rest.pop("routes", {}))
        self.max_request_bytes: int = rest.pop("max_request_bytes", DEFAULT_MAX_REQUEST_BYTES)
        self.max_response_bytes: int = rest.pop("max_response_bytes", DEFAULT_MAX_RESULT_BYTES)
        super().__init__(store, **rest)


class Exchange(Claim):
    """Feed it the request, then the response. It says what to answer, and when and how the key ends."""

    terms: Layer
    body: Body | None = None
    #: The layer's own answer, a replay or a refusal, to send in place of the application's.
    answer: Response | None = None
    #: An answer that the caller may have only if it passes the application's remaining checks.
    withheld: Response | None = None
    status = 0
    length: int | None = None  # Of the response, if its headers say.
    _size = 0
    _chunks: list[bytes] | None = None

    def __init__(self, layer: Layer, marker: Marker, method: str, path: bytes, query: bytes) -> None:
        """`path` is percent-encoded."""
        # The query is left out of the name, which is logged, because it may hold secrets.
        operation = f"{method} {path[:200].decode('latin-1')}"
        if not operation.isprintable():
            operation = quote(operation, safe=" /%")
        super().__init__(layer, operation, marker.rerun, marker.transactional)
        self._method, self._path = method, path
        self._target = path + b"?" + query if query else path
        self._optional = marker.optional

    def admit(
        self, key: str | None, length: str | bytes | None, content_type: str, accepts: str
    ) -> Body | None:
        """Take the request's headers. Return the body to fill, or None if it runs unprotected."""
        if key and not key.isascii():  # Servers give headers as Latin-1; clients send UTF-8.
            key = key.encode("latin-1", "backslashreplace").decode(errors="backslashreplace")
        try:
            self.key = parse_key(key)
        except InvalidKeyError as error:
            raise KeyInvalidError(str(error)) from None
        if self.key is None:
            if self._optional:
                return None
            raise KeyRequiredError
        self._content_type, self._accepts = content_type, accepts
        self.body = Body(self.terms.max_request_bytes, length)
        return self.body

    def reserve(self, scope: Scope) -> None:
        """Take the key, or set `answer`."""
        try:
            self._replay(self.run(self._reservation(scope)))
        except RefusedError as error:
            self.refuse(error)

    async def areserve(self, scope: Scope) -> None:
        try:
            self._replay(await self.arun(self._reservation(scope)))
        except RefusedError as error:
            self.refuse(error)

    def refuse(self, error: RefusedError) -> None:
        self.report(error.outcome)
        self.answer = responses.refusal(error)

    def start(self, status: int, headers: Headers) -> None:
        self.status, self._headers, self._chunks, self._size = status, headers, [], 0
        self.length = 0 if status in (204, 304) or self._method == "HEAD" else None
        if self.length is None:
            for name, value in headers:
                if name == b"content-length":
                    self.length = parse_length(value)

    def add(self, chunk: bytes, *, last: bool) -> Command | None:
        """Take a piece of the response. If a command comes back, run it before sending the piece on.

        A client has the whole response once it has Content-Length bytes, whatever the application sends next.
        """
        self._size += len(chunk)
        if self._size > self.terms.max_response_bytes:
            self._chunks = None
        elif self._chunks is not None:
            self._chunks.append(bytes(chunk))  # The application may reuse a buffer.
        if self.length is not None and self._size >= self.length:
            return self._ending(whole=True)
        return self._ending(whole=self.length is None) if last else None

    def handler_returned(self) -> None:
        """Its work is done. If the framework can make no response of its result, that must free no key."""
        self.in_doubt |= not self.irreversible

    @property
    def overflowed(self) -> bool:
        return self._size > self.terms.max_response_bytes

    def stopped_by(self, error: BaseException | None) -> Command:
        """The application stopped before the response's end: it raised, was cancelled or gave up."""
        if self.status and not self.in_doubt:
            return self._ending(whole=False)
        if isinstance(error, Exception):
            return self.failure(responses.encode(_FAILED.status, _FAILED.headers, _FAILED.body))
        return self.interruption()

    def encode(self, result: Any) -> bytes | None:
        response = responses.from_framework(result)
        if len(response.body) > self.terms.max_response_bytes:
            return None
        return responses.encode(response.status, response.headers, response.body)

    def close(self) -> None:
        if self.body is not None:
            self.body.close()

    def __del__(self) -> None:
        # A response was dropped unclosed. Without this its lease would be renewed while the process lives.
        if self.running and self.lease:
            self.stopped_by(None)
            assert self.lease.ending is not None
            self.lease.leave_to_keeper(self.lease.ending)

    def _reservation(self, scope: Scope) -> Reserve:
        assert self.body is not None
        fingerprint = self.body.fingerprint(self._method, self._target, self._content_type)
        return self.reservation("http", scope, fingerprint)

    def _replay(self, stored: bytes | None) -> None:
        if stored is not None:
            self.answer = responses.replay(stored, self._accepts)

    def _ending(self, *, whole: bool) -> Command:
        result = None
        if whole and self._chunks is not None:
            result = responses.encode(self.status, self._headers, b"".join(self._chunks))
        elif self.overflowed:
            log.warning(
                "The response of %s is over max_response_bytes: it cannot be replayed.", self.operation
            )
        self._chunks = None
        if self.status >= 400 or (self.status in (307, 308) and self._only_moves_the_slash()):
            ending = self.failure(result)
            if self.status in _ANYONE_CAN_CAUSE and ending.state is State.RELEASED:
                ending.keep_ms = 1  # Counting such attempts would let a stranger fill the store.
            return ending
        return self.success(result)

    def _only_moves_the_slash(self) -> bool:
        """A router's redirect between /posts and /posts/. The client will follow it with the same key."""
        location = dict(self._headers).get(b"location", b"").decode("latin-1")
        there, here = unquote(_AROUND_THE_PATH.sub("", location)), unquote(self._path)
        return there != here and there.rstrip("/") == here.rstrip("/")
