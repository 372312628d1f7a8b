"""One call to the server: from arguments to a request, and from its response to a value or an exception."""

import json
import os
import ssl
from dataclasses import dataclass, field
from typing import Any, Generic, Self, TypeVar
from urllib.parse import urlencode

import msgspec
from httpx2 import URL, InvalidURL, LocalProtocolError, Request, Response, Timeout, TransportError

from askonce.client.errors import ConfigurationError, Unavailable, Unreadable, api_error, invalid, refusal
from askonce.client.flow import Flow
from askonce.client.retry import KEY_HEADER, Retry, retrying
from askonce.client.reviewer_keys import ReviewerKeys
from askonce.protocol.errors import Code, ErrorBody
from askonce.protocol.fields import MAX_REQUEST_BYTES, Environment
from askonce.protocol.tolerant import read_json

T = TypeVar("T")

DEFAULT_URL = "http://127.0.0.1:8642"


class Data(msgspec.Struct, Generic[T]):
    data: T


@dataclass(frozen=True)
class Endpoint:
    """A server, and the credential and patience with which to call it."""

    url: str
    key: str = field(repr=False)
    timeout: float
    retry: Retry
    verify: ssl.SSLContext | None
    #: If there are any, an approval counts only if they signed it.
    reviewer_keys: ReviewerKeys | None = None

    @classmethod
    def configure(
        cls, url: str | None, key: str | None, timeout: float, retry: Retry, verify: ssl.SSLContext | None
    ) -> Self:
        url = (url or os.environ.get("ASKONCE_URL") or DEFAULT_URL).strip().rstrip("/")
        # An empty argument never falls back to the environment's key, which may be another Source's.
        key = (os.environ.get("ASKONCE_KEY", "") if key is None else key).strip()
        try:
            parts = URL(url)
            usable = parts.scheme in ("http", "https") and parts.host and not (parts.userinfo or parts.query)
        except InvalidURL:
            usable = False
        if not usable or "#" in url:  # Not echoed: it may be a key in the wrong place.
            raise ConfigurationError(
                "The server's URL (ASKONCE_URL) must look like https://askonce.example.com."
            )
        if not (key.isascii() and key.isprintable()):
            raise ConfigurationError("The key (ASKONCE_KEY) holds characters that no key has; copy it again.")
        return cls(url, key, timeout, retry, verify)

    @property
    def is_person(self) -> bool:
        return self.key.startswith("ask_usr_")

    @property
    def environment(self) -> Environment:
        """Of a Source's key."""
        return "test" if self.key.startswith("ask_test_") else "live"

    @property
    def tls(self) -> ssl.SSLContext | bool:
        """Loading the system's certificates is slow, so plain HTTP gets a context that trusts nothing."""
        return self.verify or not self.url.startswith("http:") or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)

    def call(
        self,
        method: str,
        path: str,
        returns: type[T],
        *,
        body: object = None,
        query: dict[str, Any] | None = None,
        idempotency_key: str | None = None,
        key_ttl: int | None = None,
    ) -> Flow[T]:
        headers = {"User-Agent": "askonce-python", "Accept-Encoding": "gzip"}
        if path.startswith("/v1/"):
            if not self.key:
                raise ConfigurationError(
                    "There is no key: set ASKONCE_KEY. `askonce admin add-source NAME` makes one."
                )
            headers["Authorization"] = f"Bearer {self.key}"
        if body is not None:
            headers["Content-Type"] = "application/json"
        if idempotency_key is not None:
            headers[KEY_HEADER] = require_key("idempotency_key", idempotency_key).strip()
        if key_ttl:
            headers["Idempotency-Key-TTL"] = str(key_ttl)
        query = given(query or {})
        request = Request(
            method,
            self.url + path + (f"?{urlencode(query, errors='backslashreplace')}" if query else ""),
            headers=[(name.encode(), _utf8(value)) for name, value in headers.items()],
            content=None if body is None else _encode(body),
            extensions={"timeout": self._timeouts(query.get("wait_seconds", 0))},
        )
        try:
            response = yield from retrying(request, self.retry)
            return self._decode(response, returns)
        except LocalProtocolError:
            raise invalid("idempotency_key: holds a line break or a control character; remove it.") from None
        except TransportError as error:
            reason = str(error).rstrip(".") or type(error).__name__
            failure = Unavailable(f"No answer from {self.url}: {reason}.", Code.UNAVAILABLE.value)
            failure.idempotency_key = request.headers.get(KEY_HEADER)
            raise failure from error
        except Unavailable as failure:
            failure.idempotency_key = request.headers.get(KEY_HEADER)
            pause = response.headers.get("Retry-After", "")
            failure.retry_after = float(pause) if pause.isdecimal() else 0
            raise

    def _timeouts(self, held_seconds: int) -> dict[str, float | None]:
        return Timeout(self.timeout, read=self.timeout + held_seconds).as_dict()

    def _decode(self, response: Response, returns: type[T]) -> T:
        try:
            if response.is_success:
                return read_json(b"null" if response.status_code == 204 else response.content, returns)
            error = read_json(response.content, ErrorBody).error
        except (ValueError, msgspec.DecodeError) as problem:
            # A gateway's page while the server restarts, the wrong address, or a format that has changed.
            why = f"HTTP {response.status_code}"
            if response.has_redirect_location:
                why += f", a redirect to {response.headers['Location']}"
            elif isinstance(problem, msgspec.ValidationError):
                why += f", in which {problem}"
            message = f"{self.url} did not answer as an askonce server does ({why})."
            if response.status_code in (502, 503, 504):
                message += " A gateway answers so while the server behind it is down."
            raise Unreadable(message, Code.UNAVAILABLE.value, {"status": response.status_code}) from problem
        raise refusal(response.status_code, error.code, error.message, error.details)


def require_key(field: str, key: object) -> str:
    """An unset variable, or a file's unseen first character, must not make a second piece of work."""
    if not (isinstance(key, str) and key.strip()):
        raise invalid(f"{field}: is empty, or is not text. Is a variable unset?")
    if "\ufeff" in key:
        raise invalid(f"{field}: holds a byte order mark (U+FEFF); remove it.")
    return key


def given(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def plain(value: object) -> Any:
    """As JSON values, which is what a reviewer sees: a `Decimal`, `UUID` or `datetime` becomes a string."""
    try:
        return msgspec.to_builtins(_sets_sorted(value), str_keys=True)
    except (TypeError, RecursionError) as error:
        raise invalid(f"The request cannot be sent as JSON: {error}.") from None


def _sets_sorted(value: object) -> object:
    """A set's order differs from one process to the next, and a re-run must send an equal request."""
    if isinstance(value, set | frozenset):
        return sorted(map(plain, value), key=repr)
    if isinstance(value, dict):
        return {name: _sets_sorted(item) for name, item in value.items()}
    return [_sets_sorted(item) for item in value] if isinstance(value, list | tuple) else value


def _encode(body: object) -> bytes:
    try:  # msgspec would quietly write NaN as null.
        content = _utf8(json.dumps(plain(body), allow_nan=False, ensure_ascii=False, separators=(",", ":")))
    except ValueError:
        raise invalid(
            "The request holds NaN or infinity, which JSON cannot; send null or a string."
        ) from None
    if len(content) > MAX_REQUEST_BYTES:
        raise api_error(
            Code.PAYLOAD_TOO_LARGE,
            f"The request is {len(content):,} bytes and the limit is {MAX_REQUEST_BYTES:,}; "
            "shorten the context, or link to it.",
        )
    return content


def _utf8(text: str) -> bytes:
    """Half of a surrogate pair goes as its JSON escape, for the server to refuse by field name."""
    return text.encode(errors="backslashreplace")
