"""The limits, and the small types that carry them."""

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

MAX_REQUEST_BYTES = 512 * 1024
#: A receipt repeats the subject, and ActionBox's clients read at most 1 MiB of a response.
MAX_SUBJECT_BYTES = 256 * 1024
MAX_JSON_DEPTH = 32
MAX_INTEGER_DIGITS = 100
MAX_CHOICES = 50
MAX_REVIEWERS = 50
MAX_WAIT_SECONDS = 30
MAX_KEY_TTL_SECONDS = 90 * 24 * 3600
MAX_DEADLINE_SECONDS = 10 * 365 * 24 * 3600
DEFAULT_VALID_SECONDS = 7 * 24 * 3600
MAX_GRANT_SECONDS = 8 * 3600
#: Past this, JavaScript and many JSON readers round integers.
MAX_EXACT_INTEGER = 2**53 - 1

Title = Annotated[str, Meta(min_length=1, max_length=500, pattern=r"\S")]
Label = Title
ShortText = Annotated[str, Meta(max_length=500)]
Description = Annotated[str, Meta(max_length=100_000)]
Prose = Annotated[str, Meta(max_length=10_000)]
Name = Annotated[str, Meta(min_length=1, max_length=255)]
OptionalName = Annotated[str, Meta(max_length=255)]
Url = Annotated[str, Meta(max_length=2048)]
Count = Annotated[int, Meta(ge=0, le=MAX_EXACT_INTEGER)]
Version = Annotated[int, Meta(ge=1, le=MAX_EXACT_INTEGER)]
Fingerprint = Annotated[str, Meta(max_length=71, pattern=r"^sha256:[0-9a-f]{64}$")]
Timestamp = Annotated[datetime, Meta(tz=True)]
JsonObject = dict[str, Any]

Environment = Literal["live", "test"]
Status = Literal["open", "resolved", "cancelled", "expired"]
Priority = Literal["low", "normal", "high", "urgent"]
Visibility = Literal["workspace", "restricted"]
ActorType = Literal["user", "source", "system"]
ExecutionState = Literal["running", "outcome_unknown", "finished"]
OutcomeStatus = Literal["success", "failed"]
#: What people said. `answered` is neither a yes nor a no, and a machine's answer is `not_answered`.
Verdict = Literal["pending", "approved", "rejected", "answered", "not_answered"]
RuleEffect = Literal["approve", "reject", "ask"]
#: Why an approval that was never spent no longer can be.
WithdrawalCause = Literal["revoked", "lapsed", "superseded"]
#: Where the work stands now: its verdict, or what has happened since. Only `approved` says "claim it".
State = Literal[
    "pending",
    "approved",
    "rejected",
    "answered",
    "not_answered",
    "abandoned",
    "revoked",
    "lapsed",
    "superseded",
    "running",
    "outcome_unknown",
    "done",
    "failed",
]

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)


class Input(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """Something that a caller sends.

    The server refuses an unknown field by name; a client that gets the part back does not (see `tolerant`).
    Defaults are left out when it is encoded, so spelling one out changes no fingerprint, and neither does a
    field that a later release adds.
    """


@lru_cache(64)  # Most moments in a commit are the same one.
def from_ms(ms: int) -> datetime:
    return _EPOCH + ms * _MILLISECOND


def from_ms_if_set(ms: int | None) -> datetime | None:
    return from_ms(ms) if ms else None


def to_ms(moment: datetime) -> int:
    return (moment - _EPOCH) // _MILLISECOND


def require_unique(what: str, names: Sequence[str]) -> None:
    if len(set(names)) < len(names):
        raise ValueError(f"{what} {Counter(names).most_common(1)[0][0]!r} appears more than once")


def require_clean_key(field: str, key: str | None) -> None:
    """A key read from a file brings these along unseen, and would name a second piece of work."""
    if key and "\ufeff" in key:
        raise ValueError(f"`{field}` holds a byte order mark (U+FEFF); remove it")
    if key and key != key.strip():
        raise ValueError(f"`{field}` begins or ends with a space or a line break; remove it")


def require_web_url(field: str, url: str | None) -> None:
    """Links are clicked by reviewers, so `javascript:` and its kind never get in."""
    if url and not url.lower().startswith(("https://", "http://")):
        raise ValueError(f"`{field}` must start with https:// or http://")
