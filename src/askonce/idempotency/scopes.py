"""Whose key it is. Two callers who send the same key must never meet."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any
from uuid import UUID

from askonce.idempotency.errors import ScopeRequiredError

Part = str | int | UUID
#: A verified, stable identity, such as a user's id or (app, tenant). None if the caller has none.
Scope = Part | Sequence[Part | None] | None
_SEVERAL = (tuple, list)


def scope_parts(scope: Scope) -> list[str]:
    parts = []
    for part in scope if isinstance(scope, _SEVERAL) else (scope,):
        if part is None or part is False or part == "":
            raise ScopeRequiredError
        # Other objects print as an address, or as a name that two callers may share.
        if part is True or not isinstance(part, Part):
            raise TypeError(f"A scope is a str, int or UUID, or a tuple of them, not {type(part).__name__}.")
        parts.append(str(part))
    if not parts:
        raise ScopeRequiredError
    return parts


def by_header(*names: str) -> Callable[[Any], Scope]:
    """Scope keys by these headers, all of which must be present.

    It verifies nothing. Use it for fixed API keys, and for identity headers set by a trusted gateway.
    """
    if not names or not all(isinstance(name, str) and name.strip() for name in names):
        raise ValueError("by_header needs the name of at least one header.")
    return HeaderScope(names)


class HeaderScope:
    """A repeated header counts whole, whichever of its values the application reads."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = [name.strip() for name in names]
        self.raw_names = [name.lower().encode() for name in self._names]

    def __call__(self, request: Any) -> Scope:
        headers = request.headers
        if hasattr(headers, "getlist"):
            return self._complete([",".join(headers.getlist(name)) for name in self._names])
        return self._complete([headers.get(name) for name in self._names])  # WSGI has joined them.

    def of_raw(self, headers: Mapping[bytes, bytes]) -> Scope:
        """The same from headers that are already joined, which spares ASGI a `Request` for each write."""
        return self._complete([headers.get(name, b"").decode("latin-1") for name in self.raw_names])

    def _complete(self, values: list[str]) -> Scope:
        if not all(values):
            names = " and ".join(self._names)
            raise ScopeRequiredError(f"Send {names}: an idempotency key belongs to one caller.")
        return values


def from_dependency(request: Any) -> Scope:
    """The middleware's scope in a FastAPI application whose routes get theirs from `scoped_by`."""
    raise RuntimeError(
        f"{request.method} {request.url.path} has no idempotency scope, so it was not run. "
        "Give the route a scoped_by(...) dependency, or mark it read_only."
    )
