"""Whose key it is. Two callers who send the same key must never meet."""

from collections.abc import Callable, Sequence
from typing import Any
from uuid import UUID

from starlette.requests import Request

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
    wanted = [name.strip().lower() for name in names]
    raw_names = [name.encode() for name in wanted]

    def scope(request: Any) -> Scope:
        # A repeated header counts whole, whichever of its values the application reads. WSGI joins them.
        if type(request) is Request:
            found = dict.fromkeys(raw_names, "")
            for name, value in request.scope["headers"]:
                if name in found:
                    found[name] += ("," if found[name] else "") + value.decode("latin-1")
            values = list(found.values())
        else:
            values = [request.headers.get(name) for name in wanted]
        if not all(values):
            raise ScopeRequiredError(f"Send {' and '.join(names)}: an idempotency key belongs to one caller.")
        return values

    return scope


def from_dependency(request: Any) -> Scope:
    """The middleware's scope in a FastAPI application whose routes get theirs from `scoped_by`."""
    raise RuntimeError(
        f"{request.method} {request.url.path} has no idempotency scope, so it was not run. "
        "Give the route a scoped_by(...) dependency, or mark it read_only."
    )
