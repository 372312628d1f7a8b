"""One protected HTTP request, apart from how any server interface moves its bytes."""

import logging
import re
import sys
from collections.abc import Callable
from functools import lru_cache
from hashlib import sha256
from typing import Any
from urllib.parse import quote, unquote

from askonce.idempotency.errors import (
    FailedAfterEffectError,
    KeyInvalidError,
    KeyRequiredError,
    KeyReusedError,
    RefusedError,
    ScopeRequiredError,
)
from askonce.idempotency.http import responses
from askonce.idempotency.http.bodies import Body, parse_length
from askonce.idempotency.http.headers import RequestHeaders, host_name
from askonce.idempotency.http.markers import Marker
from askonce.idempotency.http.responses import Headers, Response
from askonce.idempotency.http.scopes import NoScopeError
from askonce.idempotency.http.settings import HTTPSettings
from askonce.idempotency.rules.keys import InvalidKeyError, digest, parse_key
from askonce.idempotency.rules.records import KeyOutcome
from askonce.idempotency.runs.foreign import http_status
from askonce.idempotency.runs.run import Run
from askonce.idempotency.runs.scopes import Scope, scope_parts

log = logging.getLogger("askonce.idempotency")

#: Where the request's `Exchange` is in an ASGI scope or a WSGI environ, for a framework that reserves later.
EXCHANGE = "askonce.exchange"
_AROUND_THE_PATH = re.compile(r"^(https?:)?//[^/]*|[?#].*", re.IGNORECASE)


class Exchange(Run):
    """Feed it the request, then the response. It says what to answer, and when and how the key ends."""

    settings: HTTPSettings
    body: Body | None = None
    #: The layer's own answer, a replay or a refusal, to send in place of the application's.
    answer: Response | None = None
    #: An answer that the caller may have only if it passes the application's remaining checks.
    withheld: Response | None = None
    #: The handler's exception, where the framework makes a response of it.
    error: BaseException | None = None
    #: Makes the framework's response of what a handler may return.
    make_response: Callable[[Any], Any] | None = None
    #: Whether the application's own code, such as a commit, may follow its response.
    may_commit_late = False
    #: Then a success waits here until the application is done: a list of the one result, which may be None.
    pending: list[bytes | None] | None = None
    status = 0
    length: int | None = None  # Of the response, if its headers say.
    _size = 0
    _chunks: list[bytes] | None = None

    def __init__(
        self,
        settings: HTTPSettings,
        marker: Marker,
        method: str,
        path: bytes,
        query: bytes,
        headers: RequestHeaders,
    ) -> None:
        """`path` is percent-encoded."""
        # The query is left out of the name, which is logged, because it may hold secrets.
        operation = f"{method} {path[:200].decode('latin-1')}"
        if not operation.isprintable():
            operation = quote(operation, safe=" /%")
        super().__init__(settings, operation, marker.rerun, marker.transactional, marker.release_on)
        self._method, self._path, self._query, self._request_headers = method, path, query, headers
        self._optional = marker.optional
        self._key_source = source = marker.key_source or settings.key_source
        #: The route's own scope, if it has one in place of the application's.
        self.route_scope = source.scope if source else None
        self._outer_error = sys.exception()  # The server may have been started in an `except` block.

    # The request.

    def open_body(self) -> Body | None:
        """The body to fill before `reserve`, or None if the request runs unprotected. Raises a refusal."""
        source, headers = self._key_source, self._request_headers
        if source is None or source.header:
            sent = headers.get(source.header if source else b"idempotency-key", b"")
            if not self._take_key(sent.decode(errors="backslashreplace")):
                return None
        self.body = Body(self.settings.max_request_bytes, headers.get(b"content-length", b""))
        return self.body

    def body_filled(self) -> None:
        if (source := self._key_source) and source.field and self.body:
            self._take_key(source.find_in(self.body, self._request_headers.get(b"content-type", b"")))

    def reserve(self, request: Any) -> None:
        """Find the caller, and take the key or set `answer`."""
        try:
            self.ask_as((self.route_scope or self.settings.scope)(request))
        except Exception as error:
            self.found_no_caller(error)
        else:
            self.take(self.send())

    async def areserve(self, identify: Callable[[Any], Any], request: Any) -> None:
        try:
            scope = identify(request)
            self.ask_as(await scope if hasattr(scope, "__await__") else scope)
        except Exception as error:
            self.found_no_caller(error)
        else:
            self.take(await self.asend())

    def ask_as(self, scope: Scope) -> None:
        assert self.body is not None
        headers, identity = self._request_headers, ["http", *scope_parts(scope)]
        host = host_name(headers)
        variant = [headers.get(name, b"").decode("latin-1") for name in self.settings.vary]
        if self._key_source is None:
            target = self._path + b"?" + self._query if self._query else self._path
            request = self.body.hash_request(self._method, target, headers.get(b"content-type", b""))
            self.begin(identity, request, _variant_of(host, *variant))
        else:  # One event may be sent to several endpoints, and each is to run once.
            path, query = unquote(self._path).rstrip("/"), self._key_source.lasting_part_of(self._query)
            endpoint = digest(host, self._method, path, query, *variant)
            self.begin(["endpoint", endpoint, *identity], sha256(), "")

    def found_no_caller(self, error: Exception) -> None:
        """The scope raised `error`. Where the key is optional, so is a caller: think of a login form."""
        anonymous = (
            isinstance(error, ScopeRequiredError | NoScopeError)
            or http_status(error) in (401, 403)
            or (isinstance(error, AttributeError) and error.name and error.obj is None)  # `None.id`
        )
        if self._optional and anonymous:
            self.report(KeyOutcome.UNPROTECTED)
            self.key = None
        elif isinstance(error, RefusedError):
            self.refuse(error)
        else:
            if isinstance(error, AttributeError | KeyError):
                error.add_note("This is the idempotency scope's error. For an anonymous caller, return None.")
            raise error

    def take(self, answer: KeyOutcome | None) -> None:
        """Take the store's answer to the reservation."""
        if answer is None:
            return
        try:
            stored = self.replay_or_refuse(answer)
        except RefusedError as error:
            self.refuse(error)
        else:
            self.report(answer)
            self.answer = responses.replay(stored, self._request_headers.get(b"accept-encoding", b""))

    def refuse(self, error: RefusedError) -> None:
        self.report(error.outcome)
        self.answer = responses.refusal(error, self.settings.shape_refusal)

    def reused(self, *, only_variant_differs: bool) -> KeyReusedError:
        if not only_variant_differs:
            return KeyReusedError(
                "This idempotency key was used for a different request, with another method, path, query "
                "or body. A new operation needs a new key."
            )
        names = " or ".join(name.decode() for name in [b"host", *self.settings.vary])
        return KeyReusedError(
            f"This idempotency key was used for the same request with another {names}. "
            "A new operation needs a new key."
        )

    def _take_key(self, text: str | None) -> bool:
        source = self._key_source
        try:
            self.key = parse_key(text)
        except InvalidKeyError as error:
            raise KeyInvalidError(
                str(error).replace("Idempotency-Key", f"The key, {source},") if source else str(error)
            ) from None
        if self.key is None and not self._optional:
            raise KeyRequiredError(f"Send {source}: it is this route's idempotency key." if source else None)
        return self.key is not None

    # The response.

    def start(self, status: int, headers: Headers) -> None:
        self.status, self._headers, self._chunks, self._size = status, headers, [], 0
        self.length = 0 if status in (204, 304) or self._method == "HEAD" else None
        if self.length is None:
            for name, value in headers:
                if name == b"content-length":
                    self.length = parse_length(value)

    def add(self, chunk: bytes, *, last: bool) -> bool:
        """Take a piece of the response. If it ends the run, say so: `finish` before sending the piece on.

        A client has the whole response once it has Content-Length bytes, whatever the application sends next.
        """
        self._size += len(chunk)
        if self._size > self.settings.max_response_bytes:
            self._chunks = None
        elif self._chunks is not None:
            self._chunks.append(bytes(chunk))  # The application may reuse a buffer.
        if self.length is not None and self._size >= self.length:
            self._end(whole=True)
        elif last:
            self._end(whole=self.length is None)
        else:
            return False
        return True

    @property
    def overflowed(self) -> bool:
        return self._size > self.settings.max_response_bytes

    @property
    def responding(self) -> bool:
        """The key is this run's, and its response is not yet complete."""
        return self.pending is None and self.running

    def handler_returned(self, status: int = 200) -> None:
        """If it has given a success, its work is done, and no failure from here on may free the key."""
        self.returned |= not self._is_failure(status)

    def stop(self, error: BaseException | None) -> None:
        """The application is done and the run has not ended: it returned, raised or was cancelled."""
        self.may_commit_late = False
        if self.pending is not None and error is None:
            self.succeed(*self.pending)
            return
        if self.pending is not None:
            self.may_have_worked = True
            self.fail(0, error, None)  # No status: its response was a success.
            return
        unread = not (isinstance(error, Exception) or self.may_have_worked)  # Only its reader has gone.
        if self.status and (unread or self._is_failure(self.status)):
            self._end(whole=False)
            return
        if self.status:
            self.handler_returned()
        failed = self.irreversible and responses.refusal(
            FailedAfterEffectError(), self.settings.shape_refusal
        )
        replay = responses.encode(failed.status, failed.headers, failed.body) if failed else None
        self.fail((http_status(error) or 500) if isinstance(error, Exception) else 0, error, replay)

    def encode(self, result: Any) -> bytes | None:
        response = responses.from_framework(self.make_response(result) if self.make_response else result)
        if len(response.body) > self.settings.max_response_bytes:
            return None
        return responses.encode(response.status, response.headers, response.body)

    def note_error(self, error: BaseException | None) -> None:
        """From outside the handler, so it counts only if none was seen further in."""
        if self.error is None and error is not self._outer_error:
            self.error = error

    def close(self) -> None:
        if self.body is not None:
            self.body.close()

    def _end(self, *, whole: bool) -> None:
        result = None
        if whole and self._chunks is not None:
            result = responses.encode(self.status, self._headers, b"".join(self._chunks))
        elif self.overflowed:
            log.warning(
                "The response of %s is over max_response_bytes: it cannot be replayed.", self.operation
            )
        failed = self._is_failure(self.status) or (self.status in (307, 308) and self._only_moves_the_slash())
        del self._chunks, self._headers
        if failed:
            self.fail(self.status, self.error, result)
        elif self.may_commit_late and self.recorded is None:
            self.pending = [result]
        else:
            self.succeed(result)

    def _is_failure(self, status: int) -> bool:
        return status >= 400 or (status >= 300 and status in self.release_on.statuses)

    def _only_moves_the_slash(self) -> bool:
        """A router's redirect between /posts and /posts/. The client will follow it with the same key."""
        location = dict(self._headers).get(b"location", b"").decode("latin-1")
        there, here = unquote(_AROUND_THE_PATH.sub("", location)), unquote(self._path)
        return there != here and there.rstrip("/") == here.rstrip("/")


@lru_cache(maxsize=64)
def _variant_of(host: str, *headers: str) -> str:
    return digest(host, *headers)[:12]
