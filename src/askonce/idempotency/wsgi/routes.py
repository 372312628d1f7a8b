"""What the middleware needs to know of a WSGI application's routes."""

from collections.abc import Iterable
from typing import Any
from wsgiref.types import WSGIEnvironment

from askonce.idempotency.http.markers import Marker


class Routes:
    """As it stands, for an application whose routes cannot be read."""

    def __init__(self, app: Any) -> None:
        self.app = app

    def marker(self, environ: WSGIEnvironment) -> Marker | None:
        """The request's marker if Flask will serve it, and will reserve its key; otherwise None."""
        return None

    def handlers(self) -> Iterable[Any]:
        return ()

    def unreadable_apps(self) -> Iterable[Any]:
        return [self.app]
