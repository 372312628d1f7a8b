"""Whose key it is. Two callers who send the same key must never meet."""

from collections.abc import Sequence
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
