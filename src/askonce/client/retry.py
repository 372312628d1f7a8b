"""When to send a request again, and how long to pause first. The transports and the SDK share this."""

import random
import time
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from uuid import uuid4

from httpx2 import (
    ByteStream,
    ConnectError,
    ConnectTimeout,
    DecodingError,
    LocalProtocolError,
    PoolTimeout,
    Request,
    Response,
    TransportError,
    UnsupportedProtocol,
)

from askonce.client.flow import Flow

KEY_HEADER = "Idempotency-Key"
_WRITE_METHODS = frozenset({"POST", "PUT", "PATCH", "DELETE"})
_GENERATED = "askonce.generated_key"


@dataclass(frozen=True, kw_only=True)
class Retry:
    """How hard to try. Pauses double from `first_pause` to `max_pause`, less up to half at random."""

    #: Tries in all. Hearing that the first try is still in progress does not use one up.
    attempts: float = 6
    #: No try starts later than this after the first.
    max_seconds: float = 60
    first_pause: float = 0.25
    max_pause: float = 5

    def pause(self, pauses_so_far: int) -> float:
        longest = min(self.max_pause, self.first_pause * 2.0 ** min(pauses_so_far, 64))
        return random.uniform(longest / 2, longest)


def retrying(request: Request, retry: Retry) -> Flow[Response]:
    """Send `request` until trying again is pointless. Ends with the last response, or the last error."""
    _give_key(request)
    give_up_at = time.monotonic() + retry.max_seconds
    failures = pauses = 0
    failed: Response | None = None  # The answer of the last try that may have run.
    while True:
        pause = retry.pause(pauses)
        last: Response | TransportError
        try:
            response: Response = yield request
        except (UnsupportedProtocol, LocalProtocolError):
            raise  # The request itself is wrong.
        except TransportError as error:
            last = error
            if not isinstance(error, ConnectError | ConnectTimeout | PoolTimeout):  # These sent nothing.
                failed = None
            failures += 1
        else:
            last, code = response, _problem_code(response)
            if code == "idempotency_outcome_unknown" and failed is not None:
                return failed  # It says what went wrong; this one says only that something did.
            if not _may_change(response, code):
                return response
            if response.is_server_error and code != "idempotency_store_unavailable":
                failed = response
            failures += code != "idempotency_in_progress"
            pause += _retry_after(response)
        if failures >= retry.attempts or time.monotonic() + pause > give_up_at:
            if isinstance(last, TransportError):
                raise last
            return last
        yield pause
        pauses += 1


def _give_key(request: Request) -> None:
    """A write keeps its key when an auth flow sends it again. A redirect is another request."""
    if request.method not in _WRITE_METHODS:
        return
    key = request.headers.get(KEY_HEADER)
    generated, for_url = request.extensions.get(_GENERATED, (None, None))
    if not key or (key == generated and request.url != for_url):
        key = request.headers[KEY_HEADER] = str(uuid4())
        request.extensions[_GENERATED] = (key, request.url)


def _may_change(response: Response, code: object) -> bool:
    """A replay is final whatever its status, and only a person can settle an unknown outcome."""
    if code == "idempotency_outcome_unknown" or response.headers.get("Idempotent-Replayed") == "true":
        return False
    return code == "idempotency_in_progress" or response.status_code == 429 or response.is_server_error


def _problem_code(response: Response) -> object:
    if code := response.headers.get("Idempotency-Error"):  # Whatever shape the API gives its refusals.
        return code
    if not (response.is_error and response.headers.get("Content-Type", "").startswith("application/problem")):
        return None
    try:
        if isinstance(response.stream, ByteStream):  # A transport's caller must find it unread.
            response = Response(
                response.status_code, headers=response.headers, content=b"".join(response.stream)
            )
        return response.json()["code"]
    except (ValueError, LookupError, TypeError, DecodingError):
        return None


def _retry_after(response: Response) -> float:
    value = response.headers.get("Retry-After", "")
    try:
        if value.isdecimal():
            return float(value)
        date = parsedate_tz(value)
        return max(0.0, mktime_tz(date) - time.time()) if date else 0.0
    except (ValueError, OverflowError):
        return 0.0
