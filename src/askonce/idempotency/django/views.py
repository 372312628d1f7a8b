"""The handler behind a Django view. With django-ninja, one view stands for all the verbs of a path."""

from collections.abc import Iterator
from typing import Any

from askonce.idempotency.http.markers import Marker, free_variables, marker_of
from askonce.idempotency.runs.foreign import is_a


def marker_for(view: Any, method: str) -> Marker:
    operation = ninja_operation(view, method)
    return marker_of(operation.view_func if operation else view, method)


def ninja_operation(view: Any, method: str) -> Any:
    return next((operation for operation in _ninja_operations(view) if method in operation.methods), None)


def handlers_in(patterns: list[Any]) -> Iterator[Any]:
    for pattern in patterns:
        if hasattr(pattern, "url_patterns"):
            yield from handlers_in(pattern.url_patterns)
        else:
            operations = _ninja_operations(pattern.callback)
            yield from [operation.view_func for operation in operations] or [pattern.callback]


def _ninja_operations(view: Any) -> list[Any]:
    if getattr(view, "__module__", None) != "ninja.operation":
        return []
    owner = getattr(view, "__self__", None) or free_variables(view).get("self")
    return owner.operations if owner and is_a(owner, "ninja.operation.PathView") else []
