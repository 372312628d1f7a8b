"""A middleware's settings."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypedDict, Unpack

from askonce.idempotency.errors import RefusedError
from askonce.idempotency.http.headers import header_names
from askonce.idempotency.http.hidden_markers import check_markers
from askonce.idempotency.http.key_sources import KeySource
from askonce.idempotency.http.markers import Marker, Patterns
from askonce.idempotency.rules.failures import Failures
from askonce.idempotency.runs.settings import DEFAULT_MAX_RESULT_BYTES, Event, Secret, Settings
from askonce.idempotency.stores import Store
from askonce.protocol.durations import Duration

DEFAULT_MAX_REQUEST_BYTES = 100 * 1024 * 1024


class Options(TypedDict, total=False):
    """What each middleware accepts beside `store` and `scope`."""

    lease: Duration
    ttl: Duration
    routes: Mapping[str, Marker | str]
    release_on: Failures
    vary: str | Sequence[str]
    key_from: str | None
    secret: Secret
    namespace: str
    max_request_bytes: int
    max_response_bytes: int
    shape_refusal: Callable[[RefusedError], Any] | None
    on_outcome: Callable[[Event], object] | None


class HTTPSettings(Settings):
    def __init__(self, store: str | Store, scope: Callable[[Any], Any], **options: Unpack[Options]) -> None:
        if not callable(scope):
            raise TypeError("scope is a function of the request that returns its caller; see by_header.")
        if unknown := options.keys() - Options.__annotations__.keys():
            raise TypeError(
                f"The idempotency layer has no option {', '.join(sorted(unknown))}. "
                f"It has store, scope, {', '.join(Options.__annotations__)}."
            )
        rest: dict[str, Any] = dict(options)
        self.scope = scope
        self.patterns = Patterns(rest.pop("routes", {}))
        self.vary = sorted(set(header_names(rest.pop("vary", ()))))
        self.key_source = KeySource.parse(source) if (source := rest.pop("key_from", None)) else None
        self.max_request_bytes: int = rest.pop("max_request_bytes", DEFAULT_MAX_REQUEST_BYTES)
        self.max_response_bytes: int = rest.pop("max_response_bytes", DEFAULT_MAX_RESULT_BYTES)
        self.shape_refusal: Callable[[RefusedError], Any] | None = rest.pop("shape_refusal", None)
        super().__init__(store, **rest)

    def check_routes(self, handlers: Iterable[Any], unreadable_apps: Iterable[Any]) -> None:
        """Refuse, at start-up, a marker that could not be honoured."""
        markers = self.patterns.markers + check_markers(handlers, unreadable_apps)
        if any(marker.transactional for marker in markers):
            self.client().require_transactions()
