"""What a failure does to its key. One table, for middleware, decorator and proxy.

A failure frees its key only when nothing is known to have happened.
"""

import errno
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from socket import gaierror
from typing import NamedTuple

#: What `release_on` takes: statuses and exception classes, one or several.
Failures = int | type[Exception] | Iterable[int | type[Exception]]
_GENERAL_ERRORS = (
    ArithmeticError,
    AssertionError,
    AttributeError,
    LookupError,
    NameError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
)
_NETWORK_PACKAGES = {"aiohttp", "http", "httpx", "httpx2", "requests", "smtplib", "ssl", "urllib", "urllib3"}
_NO_ROUTE = {errno.EHOSTDOWN, errno.EHOSTUNREACH, errno.ENETDOWN, errno.ENETRESET, errno.ENETUNREACH}


class Fact(Enum):
    """Something that is known of a run that failed."""

    INTERRUPTED = auto()  # Cancelled or shut down, so its thread may still be at work.
    REPEATABLE = auto()  # Transactional or `rerun_if_abandoned`, and not irreversible.
    MAY_HAVE_WORKED = auto()  # It said `outcome_unknown()`, or had already given its result.
    IRREVERSIBLE = auto()
    NOTHING_HAPPENED = auto()
    NAMED_IN_RELEASE_ON = auto()
    MAY_BE_A_BUG = auto()  # An error handler called it a bad request, but see `may_be_a_bug`.
    CALL_IN_DOUBT = auto()  # Whatever it answered, it failed because a call did: see `is_a_call_in_doubt`.
    REFUSED = auto()  # It answered 4xx or 503.


class Fate(Enum):
    FREED = auto()
    UNKNOWN = auto()
    REPLAYED = auto()


#: The first row whose fact holds decides. If none does, the outcome is unknown.
FAILURE_RULE = {
    Fact.INTERRUPTED: Fate.UNKNOWN,
    Fact.REPEATABLE: Fate.FREED,
    Fact.MAY_HAVE_WORKED: Fate.UNKNOWN,
    Fact.IRREVERSIBLE: Fate.REPLAYED,
    Fact.NOTHING_HAPPENED: Fate.FREED,
    Fact.NAMED_IN_RELEASE_ON: Fate.FREED,
    Fact.MAY_BE_A_BUG: Fate.REPLAYED,
    Fact.CALL_IN_DOUBT: Fate.UNKNOWN,
    Fact.REFUSED: Fate.FREED,
}


def fate_of(facts: dict[Fact, bool]) -> Fate:
    return next((fate for fact, fate in FAILURE_RULE.items() if facts[fact]), Fate.UNKNOWN)


def may_be_a_bug(status: int, error: BaseException | None, *, is_http_error: bool = False) -> bool:
    """Any line may raise one of Python's general errors, so the work may have been done before it.

    Their subclasses count, since libraries' errors are among them: `JSONDecodeError`, `requests.Timeout`.
    A web framework's own error is raised on purpose, so only what led to it counts.
    """
    if status not in (400, 422):
        return False
    if isinstance(error, ExceptionGroup):
        return any(may_be_a_bug(status, each) for each in error.exceptions)
    return (isinstance(error, _GENERAL_ERRORS) and not is_http_error) or _came_of_a_failed_call(error)


def is_a_call_in_doubt(error: BaseException | None) -> bool:
    """One that was neither refused nor unable to connect, so the other side may have acted."""
    return any(
        _is_a_network_error(one)
        and not _was_refused(one)
        and not any(isinstance(cause, ConnectionRefusedError | gaierror) for cause in _with_causes(one))
        for one in _with_causes(error)
    )


def _came_of_a_failed_call(error: BaseException | None) -> bool:
    return any(
        _is_a_network_error(one) and (one is error or not _was_refused(one)) for one in _with_causes(error)
    )


def _with_causes(error: BaseException | None) -> Iterator[BaseException]:
    """Whatever an SDK or a task group has wrapped them in."""
    left, seen = [error], set()  # An error can be made its own cause.
    while left:
        if (one := left.pop()) is None or id(one) in seen:
            continue
        seen.add(id(one))
        yield one
        left += [one.__cause__, one.__context__, *(one.exceptions if isinstance(one, ExceptionGroup) else ())]


def _is_a_network_error(error: BaseException) -> bool:
    return (
        isinstance(error, ConnectionError | TimeoutError)
        or (isinstance(error, OSError) and error.errno in _NO_ROUTE)
        or any(kind.__module__.partition(".")[0] in _NETWORK_PACKAGES for kind in type(error).__mro__)
    )


def _was_refused(error: BaseException) -> bool:
    """The other side has said that it did nothing. A 409 may mean that it is still at work."""
    status = getattr(getattr(error, "response", None), "status_code", None) or getattr(error, "status", None)
    return status in range(400, 500) and status != 409


class Failure(NamedTuple):
    """How a run failed, as its record keeps it. Never an error's message, which may quote a secret."""

    status: int = 0
    error: str = ""  # The exception's type.

    def __str__(self) -> str:
        return " ".join([str(part) for part in self if part]) or "interrupted"

    @property
    def is_refusal(self) -> bool:
        return self.blames_the_request or self.status == 503

    @property
    def blames_the_request(self) -> bool:
        """Then the caller may mend the request and send it under the same key."""
        return 300 <= self.status < 500

    def encode(self) -> bytes:
        return f"{self.status} {self.error}".encode()

    @classmethod
    def decode(cls, stored: bytes | None) -> "Failure":
        status, _, error = (stored or b"0").decode().partition(" ")
        return cls(int(status), error)


@dataclass(frozen=True, slots=True)
class ReleaseOn:
    """The failures that an application says leave nothing behind."""

    statuses: frozenset[int] = frozenset()
    errors: tuple[type[Exception], ...] = ()

    @classmethod
    def parse(cls, failures: Failures) -> "ReleaseOn":
        several = isinstance(failures, Iterable) and not isinstance(failures, str)
        statuses, errors = set(), []
        for named in failures if several else [failures]:  # type: ignore[union-attr]
            if isinstance(named, int) and 300 <= named <= 599:
                statuses.add(named)
            elif isinstance(named, type) and issubclass(named, Exception):
                errors.append(named)
            else:
                raise TypeError(
                    f"release_on takes statuses from 300 to 599 and exception classes; got {named!r}."
                )
        return cls(frozenset(statuses), tuple(errors))

    def __or__(self, other: "ReleaseOn") -> "ReleaseOn":
        return ReleaseOn(self.statuses | other.statuses, self.errors + other.errors)

    def names(self, status: int, error: BaseException | None) -> bool:
        if Exception in self.errors or status in self.statuses or isinstance(error, self.errors):
            return True
        return isinstance(error, ExceptionGroup) and all(self.names(0, each) for each in error.exceptions)
