"""Ready-made scopes."""

from collections.abc import Callable, Sequence
from typing import Any

from askonce.idempotency.errors import ScopeRequiredError
from askonce.idempotency.http.headers import RequestHeaders, header_names
from askonce.idempotency.runs.scopes import Scope


def by_header(*names: str, optional: str | Sequence[str] = ()) -> Callable[[Any], Scope]:
    """Scope keys by these headers, all of which must be present, and by those in `optional` that are.

    It verifies nothing. Use it for fixed API keys, and for identity headers set by a trusted gateway.
    """
    if not names:
        raise ValueError("by_header needs the name of at least one header.")
    return HeaderScope(header_names(names), header_names(optional))


class HeaderScope:
    """A repeated header counts whole, whichever of its values the application reads."""

    def __init__(self, required: list[bytes], optional: list[bytes]) -> None:
        self._required, self._optional = required, optional

    def __call__(self, request: Any) -> Scope:
        headers = request.headers
        # WSGI has joined a repeated header's values already.
        values = getattr(headers, "getlist", None) or (lambda name: [headers.get(name) or ""])
        names = self._required + self._optional
        return self.of_raw({name: ",".join(values(name.decode())).encode("latin-1") for name in names})

    def of_raw(self, headers: RequestHeaders) -> Scope:
        """The same from joined headers, which spares ASGI a `Request` for each write."""
        parts = [headers.get(name, b"").decode("latin-1") for name in self._required]
        if not all(parts):
            names = b" and ".join(self._required).decode()
            raise ScopeRequiredError(f"Send {names}: an idempotency key belongs to one caller.")
        for name in self._optional:
            if value := headers.get(name, b""):
                parts += [name.decode(), value.decode("latin-1")]
        return parts


class NoScopeError(RuntimeError):
    """A route was left without a scope."""


def from_dependency(request: Any) -> Scope:
    """The middleware's scope in a FastAPI application whose routes get theirs from `scoped_by`."""
    raise NoScopeError(
        f"{request.method} {request.url.path} has no idempotency scope, so it was not run. "
        "Give the route a scoped_by(...) dependency, or mark it read_only."
    )
