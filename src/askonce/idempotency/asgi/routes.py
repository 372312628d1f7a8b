"""What the middleware needs to know of a route before the application's router has run."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol

from starlette.types import Scope

from askonce.idempotency.http.markers import UNMARKED, Marker


class Found(NamedTuple):
    marker: Marker = UNMARKED
    #: The framework reserves the key, once it has authenticated the caller, so the middleware must not.
    deferred: bool = False
    #: False only where it is certain that no handler will run.
    routed: bool = True
    #: False only where it is certain that nothing but background tasks follows the response.
    may_commit_late: bool = True


UNKNOWN = Found()
NOWHERE = Found(routed=False)


class Routes(Protocol):
    def find(self, scope: Scope, path: str, host: bytes) -> Found:
        """`path` is without the root path."""

    def handlers(self) -> Iterable[Any]: ...

    def unreadable_apps(self) -> Iterable[Any]:
        """Applications inside it whose routes cannot be read."""


class UnreadableRoutes:
    """Of an application in a framework that the layer does not know."""

    def __init__(self, app: Any) -> None:
        self._app = app

    def find(self, scope: Scope, path: str, host: bytes) -> Found:
        return UNKNOWN

    def handlers(self) -> Iterable[Any]:
        return ()

    def unreadable_apps(self) -> Iterable[Any]:
        return [self._app]


def layers_of(app: Any) -> list[Any]:
    """Middleware, and what each wraps in turn, as far as that can be seen."""
    layers: list[Any] = []
    while app is not None and len(layers) < 100:
        layers.append(app := getattr(app, "__self__", app))  # Quart's `asgi_app` is a method.
        app = getattr(app, "app", None)
    return layers
