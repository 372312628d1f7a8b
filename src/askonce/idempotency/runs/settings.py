"""The settings that middleware, decorator and proxy share."""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from askonce.idempotency.rules.failures import Failures, ReleaseOn
from askonce.idempotency.rules.keys import DEFAULT_TTL_SECONDS
from askonce.idempotency.rules.records import KeyOutcome
from askonce.idempotency.runs.open_stores import client_finder
from askonce.idempotency.runs.sealing import parse_secrets
from askonce.idempotency.stores import Store, scheme_of
from askonce.protocol.durations import Duration, in_seconds

DEFAULT_MAX_RESULT_BYTES = 8 * 1024 * 1024
Secret = str | bytes | Sequence[str | bytes] | None


@dataclass(frozen=True, slots=True)
class Event:
    """What `on_outcome` is told about a request or call."""

    outcome: KeyOutcome
    operation: str
    key: str | None
    id: str | None  # As `askonce keys` shows it.
    attempt: int  # 0 if nothing ran under the key.
    seconds: float


class Settings:
    def __init__(
        self,
        store: str | Store,
        *,
        lease: Duration = 30,
        ttl: Duration = DEFAULT_TTL_SECONDS,
        namespace: str = "",
        release_on: Failures = (),
        secret: Secret = None,
        on_outcome: Callable[[Event], object] | None = None,
    ) -> None:
        lease, ttl = in_seconds(lease), in_seconds(ttl)
        for name, seconds in (("lease", lease), ("ttl", ttl)):
            if not isinstance(seconds, int | float) or not 0.1 <= seconds <= 10 * 365 * 24 * 3600:
                raise ValueError(
                    f"{name} is a number of seconds or a timedelta, from 0.1 s to ten years; got {seconds!r}."
                )
        if not isinstance(store, str | Store):
            raise TypeError(f"store is a URL, such as 'sqlite:///keys.db', or a Store; got {store!r}.")
        self.client = client_finder(store)
        self.lease_ms, self.ttl_ms = round(lease * 1000), round(ttl * 1000)
        # Each `memory://` starts empty, so that tests do not meet, yet all share one pair of threads.
        self.namespace = secrets.token_hex() if scheme_of(store) == "memory" else namespace
        self.release_on = ReleaseOn.parse(release_on)
        self.secrets = parse_secrets(secret)
        self.on_outcome = on_outcome
